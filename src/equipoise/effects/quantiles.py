"""Weighted quantiles of an outcome in each arm."""

from dataclasses import dataclass

import numpy as np

from equipoise.data.treatment import Arms
from equipoise.errors import DataError
from equipoise.inference.estimator import Estimate
from equipoise.numerics.arrays import Array
from equipoise.numerics.moments import effective_sample_size, weighted_quantiles
from equipoise.numerics.weights import AnalysisWeights, Sensitivity

MIN_BEYOND = 2  # Effective rows on the far side of a quantile.


@dataclass(frozen=True, eq=False)
class Quantiles:
    """Every arm's quantile at the first level, then at the second, and so on.

    A quantile is a step function of the weights, so its sensitivity is that of the large-sample limit: the distribution
    function's, times the slope of the quantile function. That slope is a difference quotient, with Hall and Sheather's
    bandwidth for the arm's effective sample size.
    """

    name: str
    outcome: Array
    arms: Arms
    levels: Array

    def __call__(self, weights: AnalysisWeights, start: Estimate | None = None) -> Estimate:
        values = weights.values
        by_arm = [self._quantiles(values, arm, self.levels) for arm in range(len(self.arms))]
        notes = self._check(values, by_arm) if start is None and values.ndim == 1 else ()

        def sensitivity() -> Sensitivity:
            terms = [self._influence(values, arm, quantiles) for arm, quantiles in enumerate(by_arm)]
            return Sensitivity(weight=np.stack(terms, axis=1).reshape(-1, values.shape[-1]))

        quantiles = np.stack(by_arm, axis=-1).reshape(*values.shape[:-1], -1)
        return Estimate(np.moveaxis(quantiles, -1, 0), weights, sensitivity, notes=notes)

    def _quantiles(self, weights: Array, arm: int, levels: Array) -> Array:
        rows = self.arms.member[arm]
        own = weights[..., rows]
        return np.where(
            own.sum(axis=-1, keepdims=True) > 0, weighted_quantiles(self.outcome[rows], own, levels), np.nan
        )

    def _shares(self, weights: Array, arm: int) -> tuple[Array, float]:
        """Each row's share of the arm's weight, and the arm's effective size."""
        own = weights * self.arms.member[arm]
        return own / own.sum(), float(effective_sample_size(weights, self.arms.codes, len(self.arms))[arm])

    def _check(self, weights: Array, by_arm: list[Array]) -> tuple[str, ...]:
        notes = []
        for arm, quantiles in enumerate(by_arm):
            shares, size = self._shares(weights, arm)
            for level, quantile in zip(self.levels, quantiles, strict=True):
                what = f"The {level:g} quantile of {self.name!r} for {self.arms.describe(arm)}"
                if size * min(level, 1 - level) < MIN_BEYOND:
                    raise DataError(
                        f"{what} is beyond what {size:.0f} effective rows can show.", "Choose one nearer the median."
                    )
                tied = shares[(self.outcome == quantile) & (shares > 0)]
                if tied.sum() - tied.max() > 2 * np.sqrt(level * (1 - level) / size):
                    notes.append(
                        f"{what} is a value that {tied.sum():.0%} of the arm share. Intervals assume a continuous "
                        "outcome, and are rough here."
                    )
        return tuple(notes)

    def _influence(self, weights: Array, arm: int, quantiles: Array) -> Array:
        from scipy.special import ndtri

        shares, size = self._shares(weights, arm)
        z = ndtri(self.levels)
        reach = np.cbrt(1.5 * ndtri(0.975) ** 2 * np.exp(-z * z) / (2 * np.pi) / (2 * z * z + 1) / size)
        low, high = np.maximum(self.levels - reach, 0), np.minimum(self.levels + reach, 1)
        slopes = (self._quantiles(weights, arm, high) - self._quantiles(weights, arm, low)) / (high - low)
        for level, quantile in zip(self.levels[slopes == 0], quantiles[slopes == 0], strict=True):
            raise DataError(
                f"So many rows with {self.arms.describe(arm)} have {self.name} = {quantile:g} that its {level:g} "
                "quantile has no standard error by formula.",
                'Choose another quantile, compare the share above that value, or pass se="bootstrap".',
            )
        below = self.outcome <= quantiles[:, None]
        return np.asarray(slopes[:, None] * shares * (np.vecdot(below, shares)[:, None] - below))
