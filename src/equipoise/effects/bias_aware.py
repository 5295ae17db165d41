"""The bias-aware interval: about the estimate, and wide enough for the bias that this sample's imbalance leaves.

Given the covariates and who was treated, a weighted mean is off by its imbalance in the outcome's regression function.
The sandwich counts that as noise, and cannot see it when a part of the target population is missing from an arm. An
augmented estimate removes it, so their difference B measures it. With σ the augmented estimate's standard error, the
interval is the estimate ± c, where P(|B + σZ| ≤ c) is the level.
"""

from dataclasses import dataclass

import numpy as np

from equipoise.errors import DataError
from equipoise.inference.intervals import Estimates, Intervals, Transform, jacobian
from equipoise.numerics.arrays import Array, Mask, ratio
from equipoise.numerics.blocks import sum_rows
from equipoise.numerics.weights import AnalysisWeights

_BISECTIONS = 45


@dataclass(frozen=True, eq=False)
class BiasAwareEstimates(Estimates):
    """`covariance` is the sandwich of the augmented estimates. The `se` of an interval is √(B² + σ²)."""

    augmented: Array
    floor: Array | None  # A second covariance for them. Each quantity takes the larger of its two variances.

    def intervals(self, level: float, transform: Transform = np.positive) -> Intervals:
        from scipy.special import stdtr, stdtrit

        with np.errstate(divide="ignore", invalid="ignore"):
            slopes, augmented = jacobian(transform, self.augmented), transform(self.augmented)
        if self.values.ndim == 1 and not np.isfinite(augmented).all():
            raise DataError(
                'The outcome model behind se="bias_aware" gives an arm a mean that has no value on this scale.',
                'Use scale="difference", or se="bootstrap".',
            )
        covariances = [self.covariance] if self.floor is None else [self.covariance, self.floor]
        variance = np.einsum("rp...,k...pq,rq...->kr...", slopes, np.array(covariances), slopes).max(axis=0)
        estimate, noise = transform(self.values), np.sqrt(np.maximum(variance, 0))
        bias, freedom = np.abs(estimate - augmented), self.degrees_of_freedom

        def beyond(reach: Array) -> Array:
            """P(|B + σZ| > reach)."""
            with np.errstate(divide="ignore", invalid="ignore"):
                tails = stdtr(freedom, (bias - reach) / noise) + stdtr(freedom, (-bias - reach) / noise)
            return np.asarray(np.where(noise == 0, reach <= bias, tails))

        low, high = np.zeros_like(bias), bias + stdtrit(freedom, (1 + level) / 2) * noise
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            enough = beyond(middle) <= 1 - level
            low, high = np.where(enough, low, middle), np.where(enough, middle, high)
        return Intervals(estimate, np.hypot(bias, noise), estimate - high, estimate + high, beyond(np.abs(estimate)))


def model_covariance(weights: AnalysisWeights, member: Mask, outcome: Array, predictions: Array, ranks: Array) -> Array:
    """The (..., arms, arms) covariance of augmented means if the outcome's model and its variance are right.

    A sandwich gives the few rows with large weights their own squared residuals, which are often small by chance. This
    gives them their arm's average, in proportion to m(1 − m) for a binary outcome.
    """
    binary = ((outcome == 0) | (outcome == 1)).all()

    def totals(values: Array, target: Array, c: Array, member: Mask, outcome: Array, m: Array) -> tuple[Array, ...]:
        weights, known = member * values[..., None, :], member * (c * (values > 0))[..., None, :]
        shape, target = m * (1 - m) if binary else np.ones_like(m), target[..., None, :]
        return (
            weights.sum(axis=-1),
            np.vecdot(weights, weights * shape),
            (known > 0).sum(axis=-1),
            np.vecdot(known, np.square(outcome[..., None, :] - m)),
            np.vecdot(known, shape),
            (target * m).sum(axis=-1, keepdims=True),
            target.sum(axis=-1, keepdims=True),
        )

    rows = weights.values, weights.target, weights.case_weights, member, outcome, predictions
    total, squares, n_rows, residual, expected, predicted, size = sum_rows(totals, *rows)
    dispersion = ratio(residual, expected) * n_rows / np.maximum(n_rows - ranks, 1)

    def of_target(target: Array, predictions: Array) -> tuple[Array]:
        influence = target[..., None, :] * (predictions - predicted / size) / size
        return (influence @ influence.mT,)

    (covariance,) = sum_rows(of_target, weights.target, predictions)
    return np.asarray(covariance + (dispersion * squares / np.square(total))[..., None] * np.eye(total.shape[-1]))
