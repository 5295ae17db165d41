"""How far weights are from balance on the covariates, and on every square and product of them.

The products are never formed: one Gram matrix of the standardised columns holds all their weighted means.
"""

from dataclasses import dataclass

import numpy as np

from equipoise.data.design import Design
from equipoise.data.treatment import Arms, Treatment
from equipoise.numerics.arrays import Array, ratio
from equipoise.numerics.moments import column_moments
from equipoise.numerics.products import gram


@dataclass(frozen=True, eq=False)
class Mismatch:
    """Each arm's standardised distance from the target on each term; for a dose, each term's correlation with it."""

    first: Array  # (arms or 1, covariates)
    second: Array  # (arms or 1, squares and products), of the centred covariates.
    ess: Array  # (arms or 1,)

    @classmethod
    def of(cls, design: Design, treatment: Treatment, case_weights: Array, weights: Array, target: Array) -> "Mismatch":
        if isinstance(treatment, Arms):
            codes, shares = treatment.codes, _shares(treatment.member * weights)
            contrasts = shares - _shares(target)
        else:
            codes, shares, before = np.zeros(len(weights), np.int8), _shares(weights[None]), _shares(case_weights)
            sd = np.sqrt(before @ np.square(treatment.values - before @ treatment.values))
            contrasts = shares * (treatment.values - shares @ treatment.values) / sd
        moments, reported = column_moments(design.matrix, codes, len(shares), [case_weights], []), list(design.reported)
        centre = np.average(moments.mean[:, reported], axis=0, weights=moments.total[:, 0])[:, None]
        scale = ratio(np.ones(()), np.sqrt(moments.variance[:, reported].mean(axis=0)))[:, None]

        def sums(block: Array, contrasts: Array, before: Array) -> tuple[Array, ...]:
            standard = np.vstack([np.ones(len(before)), (block[reported] - centre) * scale])
            products = np.array([gram(contrast, standard) for contrast in contrasts])
            return products, gram(before, standard), gram(before, np.square(standard))

        products, mean, mean_square = design.matrix.sum(sums, contrasts, _shares(case_weights))
        variance = mean_square - np.square(mean)
        j, k = np.triu_indices(len(reported))
        varies = variance[j + 1, k + 1] > 1e-9
        j, k = j[varies] + 1, k[varies] + 1
        return cls(products[:, 0, 1:], products[:, j, k] / np.sqrt(variance[j, k]), 1 / np.square(shares).sum(axis=1))

    @property
    def largest(self) -> float:
        """The largest standardised difference between two arms, or correlation with the dose."""
        return _largest(self.first)

    @property
    def largest_second(self) -> float:
        return _largest(self.second)

    @property
    def expected_error(self) -> float:
        """The root mean squared error of an effect, were the outcome made in equal parts of the covariates, their
        squares and products, and noise, each of variance 1 and with coefficients drawn at random.
        """
        bias = sum(np.square(terms).mean(axis=1).sum() for terms in (self.first, self.second) if terms.size)
        return float(np.sqrt(bias + (1 / self.ess).sum()))


@np.errstate(invalid="ignore")  # Under complete separation an arm can have no weight at all.
def _shares(weights: Array) -> Array:
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def _largest(distances: Array) -> float:
    return float((np.ptp(distances, axis=0) if len(distances) > 1 else np.abs(distances)).max(initial=0.0))
