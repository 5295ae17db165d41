"""Weighted means of an outcome in each arm."""

from dataclasses import dataclass

import numpy as np

from equipoise.inference.estimator import Estimate
from equipoise.numerics.arrays import Array, Codes, groups_first, indicators
from equipoise.numerics.blocks import map_rows, sum_rows
from equipoise.numerics.weights import AnalysisWeights, Sensitivity


@dataclass(frozen=True, eq=False)
class Hajek:
    """Σwy / Σw in each group of rows. Rows whose code is not a group's are in none."""

    outcome: Array
    codes: Codes
    n_groups: int

    def __call__(self, weights: AnalysisWeights, start: Estimate | None = None) -> Estimate:
        totals, sums = _group_totals(weights.values, self.outcome, self.codes, self.n_groups)
        with np.errstate(invalid="ignore"):
            means = sums / totals

        def terms(weights: Array, outcome: Array, codes: Codes) -> Array:
            shares = indicators(codes, self.n_groups) * weights[..., None, :] / totals[..., None]
            return groups_first(shares * (outcome[..., None, :] - means[..., None]))

        return Estimate(
            np.moveaxis(means, -1, 0),
            weights,
            lambda: Sensitivity(weight=map_rows(terms, weights.values, self.outcome, self.codes)),
        )


@dataclass(frozen=True, eq=False)
class HorvitzThompson:
    """Σwy in each arm over the size of the target population, with any stabilising numerator taken out of w."""

    outcome: Array
    codes: Codes
    n_groups: int

    def __call__(self, weights: AnalysisWeights, start: Estimate | None = None) -> Estimate:
        weights = weights.unstabilised()
        _, sums = _group_totals(weights.values, self.outcome, self.codes, self.n_groups)
        size = weights.target.sum(axis=-1)
        means = np.moveaxis(sums / size[..., None], -1, 0)

        def sensitivity() -> Sensitivity:
            terms = weights.values * self.outcome / size[..., None]
            return Sensitivity(
                weight=groups_first(indicators(self.codes, self.n_groups) * terms[..., None, :]),
                target=-(means / size)[..., None] * weights.target,
            )

        return Estimate(means, weights, sensitivity)


def _group_totals(weights: Array, outcome: Array, codes: Codes, n_groups: int) -> tuple[Array, ...]:
    """Σw and Σwy, each as (..., groups)."""

    def sums(weights: Array, outcome: Array, codes: Codes) -> tuple[Array, Array]:
        in_group = indicators(codes, n_groups) * weights[..., None, :]
        return in_group.sum(axis=-1), np.vecdot(in_group, outcome[..., None, :])

    return sum_rows(sums, weights, outcome, codes)
