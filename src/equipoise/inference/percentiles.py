"""Intervals from bootstrap replicates: percentile, BCa and normal, each with the Monte Carlo error of its ends."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from equipoise.inference.bootstrap import Replicates
from equipoise.inference.intervals import Estimates, Intervals, Transform, jacobian, wald_intervals
from equipoise.numerics.arrays import Array, Mask, ratio

_FURTHEST_Z = 12.0  # A p-value of 4e-33.


@dataclass(frozen=True, eq=False)
class BootstrapIntervals(Intervals):
    """With the standard deviation that each end would have over seeds."""

    lower_mc_error: Array
    upper_mc_error: Array

    def exponentiated(self) -> "BootstrapIntervals":
        ratios = super().exponentiated()
        with np.errstate(invalid="ignore"):
            lower, upper = self.lower_mc_error * ratios.lower, self.upper_mc_error * ratios.upper
        return replace(ratios, lower_mc_error=lower, upper_mc_error=upper)


@dataclass(frozen=True, eq=False)
class BootstrapEstimates(Estimates):
    """Estimates with their replicates, whose spread is `damping` times what it stands for."""

    replicates: Replicates
    options: Any  # The `Bootstrap` that asked for them, which names the kind of `interval`.
    scheme: str  # How the replicates were made, in words.
    damping: float
    multiplier_skewness: float
    unit_influence: Array | None  # (q, independent units), for BCa.

    @np.errstate(all="ignore")
    def intervals(self, level: float, transform: Transform = np.positive) -> BootstrapIntervals:
        from scipy.special import ndtr, ndtri

        estimate, draws = transform(self.values), transform(self.replicates.values)
        se = draws.std(axis=-1, ddof=1) / self.damping
        # A replicate can lie where the transform is infinite, such as the log of a risk of 0.
        se = np.where(np.isfinite(se), se, super().intervals(level, transform).se)
        wald = wald_intervals(estimate, se, self.degrees_of_freedom, level)
        if self.options.interval == "normal":
            squares = np.square(draws - draws.mean(axis=-1, keepdims=True))
            error = (wald.upper - estimate) * ratio(squares.std(axis=-1), 2 * squares.mean(axis=-1))
            error /= np.sqrt(draws.shape[-1])
            return BootstrapIntervals(**vars(wald), lower_mc_error=error, upper_mc_error=error)

        ends = _Ends(self, estimate, draws, se * self.damping, self._skewness(transform))
        z = np.full(len(estimate), ndtri((1 + level) / 2))
        p_value = np.where(se > 0, 2 * ndtr(-np.abs(ends.root())), wald.p_value)  # Its interval just reaches 0.
        results = (ends.at(-z), ends.at(z), p_value, ends.error(-z), ends.error(z))
        return BootstrapIntervals(estimate, se, *(np.where(np.isfinite(estimate), x, np.nan) for x in results))

    def known_to_be(self, known: Mask, values: Array) -> Self:
        draws = np.where(known[:, None], values[:, None], self.replicates.values)
        return replace(super().known_to_be(known, values), replicates=replace(self.replicates, values=draws))

    def _skewness(self, transform: Transform) -> Array | None:
        """Of each quantity's linear part."""
        if self.unit_influence is None:
            return None
        influence = jacobian(transform, self.values) @ np.nan_to_num(self.unit_influence)
        squares = np.square(influence)
        return ratio(np.vecdot(squares, influence), squares.sum(axis=-1) ** 1.5)


class _Ends:
    """The end of each quantity's interval as a function of z, the normal quantile of its nominal level."""

    def __init__(
        self, source: BootstrapEstimates, estimate: Array, draws: Array, spread: Array, skewness: Array | None
    ) -> None:
        from scipy.special import ndtri

        self.source, self.estimate, self.spread, self.n_draws = source, estimate, spread, draws.shape[-1]
        self.ordered, self.n_undefined = np.sort(draws, axis=-1), np.isnan(draws).sum(axis=-1)
        self.furthest = ndtri(self.n_draws / (self.n_draws + 1))
        self.bias = self.acceleration = np.zeros(len(estimate))
        self.below: Array | None = None
        if skewness is not None:
            below = (np.sign(estimate[:, None] - draws) + 1) / 2
            self.below = np.nan_to_num(below, nan=0.5).mean(axis=-1).clip(1 / self.n_draws, 1 - 1 / self.n_draws)
            # Efron's constants are for multipliers of skewness 1. With more, the replicates are already skewed by that
            # much more, and equating Cornish–Fisher expansions says how much to take out of each constant.
            excess = source.multiplier_skewness - 1
            self.bias = ndtri(self.below) - excess * skewness / 12
            self.acceleration = (1 - excess) * skewness / 6

    def at(self, z: Array, nudge: Array | float = 0.0) -> Array:
        """Past the last replicate, a normal tail goes on. With few clusters, the distance from the estimate grows by
        the ratio of t's quantile to the normal's.
        """
        from scipy.special import ndtr, stdtrit

        score, freedom = self._adjusted(z) + nudge, self.source.degrees_of_freedom
        within = score.clip(-self.furthest, self.furthest)
        quantile = self._quantile(ndtr(within), z < 0) + (score - within) * self.spread
        if np.isinf(freedom):
            return np.asarray(quantile)
        size = np.maximum(np.abs(z), 1e-3)
        stretch = -stdtrit(freedom, ndtr(-size)) / size / self.source.damping
        return np.asarray(self.estimate + stretch * (quantile - self.estimate))

    def error(self, z: Array) -> Array:
        """Half the change in an end when the normal score of its rank moves one standard deviation each way."""
        from scipy.special import ndtr, ndtri

        def density(z: Array) -> Array:
            return np.asarray(np.exp(-z * z / 2) / np.sqrt(2 * np.pi))

        score = self._adjusted(z).clip(-self.furthest, self.furthest)
        p = ndtr(score)
        variance = p * (1 - p) / density(score) ** 2
        if self.below is not None:  # BCa's score moves by twice the error in its bias, which the same draws give.
            below, slope = self.below, 2 / density(ndtri(self.below))
            shared = (np.minimum(p, below) - p * below) / density(score)
            variance += slope**2 * below * (1 - below) - 2 * slope * shared
        step = np.sqrt(variance / self.n_draws)
        return np.asarray((self.at(z, step) - self.at(z, -step)) / 2)

    def root(self) -> Array:
        """The z at which the end is 0, by bisection."""
        high = np.full(len(self.estimate), _FURTHEST_Z)
        low = -high
        for _ in range(36):
            middle = (low + high) / 2
            above = self.at(middle) * np.sign(self.estimate) > 0
            downward = above == (self.estimate > 0)
            low, high = np.where(downward, low, middle), np.where(downward, middle, high)
        return np.where(self.estimate == 0, 0.0, (low + high) / 2)

    def _adjusted(self, z: Array) -> Array:
        shifted = self.bias + z
        return np.asarray(self.bias + shifted / np.maximum(1 - self.acceleration * shifted, 1e-9))

    def _quantile(self, p: Array, is_lower: Array) -> Array:
        """The (B + 1)p-th smallest replicate. One that the transform leaves undefined counts against both ends."""
        rank = np.nan_to_num(p * (self.n_draws + 1) - 1).clip(0, self.n_draws - 1) - is_lower * self.n_undefined
        rows, floor = np.arange(len(rank)), np.floor(rank).clip(0)
        left, right = (self.ordered[rows, i.astype(int)] for i in (floor, np.ceil(rank).clip(0)))
        between = np.where(left == right, left, left * (floor + 1 - rank) + right * (rank - floor))
        return np.where(np.isnan(between) | (rank < 0), np.where(is_lower, -np.inf, np.inf), between)
