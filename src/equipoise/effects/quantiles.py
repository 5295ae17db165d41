"""Weighted quantiles of an outcome in each arm."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from equipoise.data.treatment import Arms
from equipoise.errors import DataError
from equipoise.inference.estimator import Estimate
from equipoise.numerics.arrays import Array
from equipoise.numerics.moments import weighted_quantiles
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
        shares = cache(partial(self._shares, values))
        notes = self._check(shares, by_arm) if start is None and values.ndim == 1 else ()

        def sensitivity() -> Sensitivity:
            terms = [self._influence(*shares(arm), arm, quantiles) for arm, quantiles in enumerate(by_arm)]
            return Sensitivity(weight=np.stack(terms, axis=1).reshape(-1, values.shape[-1]))

        quantiles = np.stack(by_arm, axis=-1).reshape(*values.shape[:-1], -1)
        return Estimate(np.moveaxis(quantiles, -1, 0), weights, sensitivity, notes=notes)

    def _quantiles(self, weights: Array, arm: int, levels: Array) -> Array:
        rows = np.flatnonzero(self.arms.member[arm])
        own = weights.take(rows, axis=-1)
        quantiles = weighted_quantiles(self.outcome[rows], own, levels)
        return np.where(own.sum(axis=-1, keepdims=True) > 0, quantiles, np.nan)

    def _shares(self, weights: Array, arm: int) -> tuple[Array, float]:
        """Each row's share of the arm's weight, and the arm's effective size."""
        shares = weights * self.arms.member[arm]
        shares /= shares.sum()
        return shares, float(1 / (shares @ shares))

    def _check(self, shares_of: Callable[[int], tuple[Array, float]], by_arm: list[Array]) -> tuple[str, ...]:
        notes = []
        for arm, quantiles in enumerate(by_arm):
            shares, size = shares_of(arm)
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

    def _influence(self, shares: Array, size: float, arm: int, quantiles: Array) -> Array:
        from scipy.special import ndtri

        z = ndtri(self.levels)
        reach = np.cbrt(1.5 * ndtri(0.975) ** 2 * np.exp(-z * z) / (2 * np.pi) / (2 * z * z + 1) / size)
        low, high = np.maximum(self.levels - reach, 0), np.minimum(self.levels + reach, 1)
        above, under = np.split(self._quantiles(shares, arm, np.concatenate([high, low])), 2)
        slopes = (above - under) / (high - low)
        for level, quantile in zip(self.levels[slopes == 0], quantiles[slopes == 0], strict=True):
            raise DataError(
                f"So many rows with {self.arms.describe(arm)} have {self.name} = {quantile:g} that its {level:g} "
                "quantile has no standard error by formula.",
                "Choose another quantile, compare the share above that value, or use the percentile bootstrap, "
                'se="bootstrap".',
            )
        terms = (self.outcome <= quantiles[:, None]).astype(float)
        terms -= (terms @ shares)[:, None]
        terms *= shares
        terms *= -slopes[:, None]
        return np.asarray(terms)
