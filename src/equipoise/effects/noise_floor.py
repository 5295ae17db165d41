"""The variance of augmented means if the outcome's model, and its variance, are right.

A sandwich gives the few rows with large weights their own squared residuals, which are often small by chance. This
gives them their arm's residual variance. In the equations, m is an arm's prediction, t a row's share of the target
population, s its share of its arm's weight, and l the derivative of its arm's mean in its outcome.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from equipoise.data.sampling import Clusters
from equipoise.effects.augmented import Augmented, Targeted
from equipoise.effects.outcome_models import ArmRegressions
from equipoise.inference.estimator import Estimate
from equipoise.inference.variance import sums_by
from equipoise.numerics.arrays import Array, Mask, ratio
from equipoise.numerics.blocks import map_rows, sum_rows
from equipoise.numerics.moments import effective_sample_size, group_sums
from equipoise.numerics.products import cross, linear_index


@dataclass(frozen=True, eq=False)
class NoiseFloor:
    """Two parts: which rows make up the target population, and the noise in each arm's outcomes."""

    of_target: Array  # (..., arms, arms)
    of_outcomes: Array  # (..., arms)
    freedom: Array  # (..., arms), of each arm's residual variance.

    def of(self, slopes: Array) -> tuple[Array, Array]:
        """The variances of r quantities with these (r, arms, ...) derivatives, and Welch's degrees of freedom."""
        by_arm = np.square(np.moveaxis(slopes, 1, -1)) * self.of_outcomes
        variance = np.einsum("rp...,...pq,rq...->r...", slopes, self.of_target, slopes) + by_arm.sum(axis=-1)
        with np.errstate(divide="ignore", invalid="ignore"):
            return variance, 1 / (np.square(by_arm / variance[..., None]) / self.freedom).sum(axis=-1)


@np.errstate(all="ignore")
def noise_floor(
    robust: Augmented | Targeted, anchor: Estimate, clusters: Clusters | None, *, normalised: bool
) -> NoiseFloor:
    """The floor for `anchor`, which is `robust`'s estimate.

    It is also at least the noise of the plain weighted means, `normalised` or not, that the interval is about. Where
    those are the noisier, the bias that is measured errs in the same direction as the anchor.
    """
    weights, arms, outcome, (fit,) = anchor.weights, robust.arms, robust.outcome, anchor.models
    totals, size = group_sums(weights.values, arms.codes, len(arms)), weights.target.sum(axis=-1, keepdims=True)
    target = weights.target / size
    shares = map_rows(lambda w, member: member * (w[..., None, :] / totals[..., None]), weights.values, arms.member)
    if isinstance(robust.model, ArmRegressions):
        reach = shares + _through_regressions(fit, target, shares, arms.member)
        ranks = fit.model.free.reshape(*fit.model.free.shape[:-1], len(arms), -1).sum(axis=-1)
    else:  # A cross-fitted learner predicts no row from its own outcome.
        reach, ranks = shares, 0
    binary = bool(((outcome == 0) | (outcome == 1)).all())
    effective = effective_sample_size(weights.values, arms.codes, len(arms))[..., None]

    def sums(reach: Array, shares: Array, c: Array, y: Array, m: Array, t: Array) -> tuple[Array, ...]:
        known = (shares > 0) * c[..., None, :]
        # One event and one non-event are added to each arm, since a risk near 0 or 1 is least sure where rows are few.
        risk = (m.clip(0, 1) * effective + 1) / (effective + 2) if binary else None
        shape = 1.0 if risk is None else risk * (1 - risk)
        return (
            np.vecdot(reach, reach * shape),
            np.vecdot(shares, shares * shape),
            np.count_nonzero(known, axis=-1),
            known.sum(axis=-1),
            (known * shape).sum(axis=-1),
            np.vecdot(known, np.square(y[..., None, :] - m)),
            np.vecdot(m, t[..., None, :]),
        )

    rows = reach, shares, weights.case_weights, outcome, fit.values, target
    augmented, plain, n_rows, known, expected, residual, means = sum_rows(sums, *rows)
    freedom = np.maximum(n_rows - ranks, 1)
    dispersion = 1.0 if binary else ratio(residual, known) * n_rows / freedom
    noise = dispersion * np.maximum(augmented, plain if normalised else plain * np.square(totals / size))
    if clusters is not None:  # What a cluster or a stratum shares may cancel from a contrast, so it is no floor.
        residuals = ((outcome - fit.values) * (shares > 0)).sum(axis=0)
        unshared = 1 - _correlation_within(clusters, residuals, np.asarray(shares.any(axis=0)))
        return NoiseFloor(np.zeros((len(arms), len(arms))), noise * unshared, freedom)

    def products(t: Array, m: Array) -> tuple[Array]:
        influence = t[..., None, :] * (m - means[..., None])
        return (influence @ influence.mT,)

    # Each fitted slope spreads the predictions by chance, which would count the outcomes' noise a second time.
    by_chance = dispersion * ratio(expected, known) * np.maximum(ranks - 1, 0) / n_rows
    noise = np.maximum(noise - by_chance * np.vecdot(target, target)[..., None], 0)
    return NoiseFloor(sum_rows(products, target, fit.values)[0], noise, freedom)


def _through_regressions(fit: Any, target: Array, shares: Array, member: Mask) -> Array:
    """l − s: how an outcome moves its arm's coefficients, and with them Σ (t − s) m. It grows with extrapolation."""
    model, family, objective = fit.model, fit.family, fit.model.objective

    def sums(block: Array, t: Array, s: Array, m: Array) -> tuple[Array]:
        return (cross((t[..., None, :] - s) * family.slope(m), block),)

    (imbalance,) = objective.matrix.sum(sums, target, shares, fit.values)
    solved = model.solve(objective.gather(imbalance)) / (objective.total_weight[..., None] * family.dispersion)
    direction = objective.by_index(solved)

    def terms(block: Array, fitted: Array, member: Mask) -> Array:
        return np.asarray(linear_index(direction, block) * (member * fitted[..., None, :]))

    return np.asarray(objective.matrix.map(terms, objective.case_weights, member))


def _correlation_within(clusters: Clusters, residuals: Array, known: Mask) -> float:
    """Of two residuals in the same cluster, or in the same stratum if each row is its own cluster; from 0 to 1."""
    codes = clusters.of_row[known]
    if np.bincount(codes).max() == 1:
        codes = clusters.stratum[codes]
    residuals = residuals[known]
    sizes, totals = sums_by(np.array([np.ones_like(residuals), residuals]), codes, int(codes.max()) + 1)
    squares = residuals @ residuals
    return float(ratio((totals @ totals - squares) * len(residuals), sizes @ (sizes - 1) * squares).clip(0, 1))
