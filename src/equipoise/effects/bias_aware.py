"""The bias-aware interval: about the estimate, and wide enough for the bias that this sample's imbalance leaves.

Given the covariates and who was treated, a weighted mean is off by its imbalance in the outcome's regression function.
The sandwich counts that as noise, and cannot see it when a part of the target population is missing from an arm. An
augmented estimate removes it, so their difference B measures it. With σ the augmented estimate's standard error, the
interval is the estimate ± c, where P(|B + σT| ≤ c) is the level and T has Student's distribution.
"""

from dataclasses import dataclass

import numpy as np

from equipoise.effects.noise_floor import NoiseFloor
from equipoise.errors import DataError
from equipoise.inference.intervals import NORMAL_FREEDOM, Estimates, Intervals, Transform, jacobian
from equipoise.numerics.arrays import Array

_BISECTIONS = 45


@dataclass(frozen=True, eq=False)
class BiasAwareEstimates(Estimates):
    """`covariance` is the sandwich of the augmented estimates. The `se` of an interval is √(B² + σ²)."""

    augmented: Array
    floor: NoiseFloor  # Each quantity takes the larger of its two variances.
    least: Estimates | None  # Those whose intervals these must contain.

    def intervals(self, level: float, transform: Transform = np.positive) -> Intervals:
        from scipy.special import stdtr, stdtrit

        with np.errstate(divide="ignore", invalid="ignore"):
            slopes, augmented = jacobian(transform, self.augmented), transform(self.augmented)
        if self.values.ndim == 1 and not np.isfinite(augmented).all():
            raise DataError(
                'The outcome model behind se="bias_aware" gives an arm a mean that has no value on this scale.',
                'Use scale="difference", or se="bootstrap".',
            )
        floor, freedom = self.floor.of(slopes)
        freedom = np.fmin(freedom, min(self.degrees_of_freedom, NORMAL_FREEDOM))
        sandwich = np.einsum("rp...,...pq,rq...->r...", slopes, self.covariance, slopes)
        estimate, noise = transform(self.values), np.sqrt(np.maximum(sandwich, floor).clip(0))
        bias = np.abs(estimate - augmented)

        def beyond(reach: Array) -> Array:
            """P(|B + σT| > reach)."""
            with np.errstate(divide="ignore", invalid="ignore"):
                tails = stdtr(freedom, (bias - reach) / noise) + stdtr(freedom, (-bias - reach) / noise)
            return np.asarray(np.where(noise == 0, reach <= bias, tails))

        low, high = np.zeros_like(bias), bias + stdtrit(freedom, (1 + level) / 2) * noise
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            enough = beyond(middle) <= 1 - level
            low, high = np.where(enough, low, middle), np.where(enough, middle, high)
        se, p_value = np.hypot(bias, noise), beyond(np.abs(estimate))
        if self.least is not None:
            least = self.least.intervals(level, transform)
            se, high, p_value = np.maximum([se, high, p_value], [least.se, least.upper - estimate, least.p_value])
        return Intervals(estimate, se, estimate - high, estimate + high, p_value)
