"""Rubin's rules: one estimate from those of several imputed tables."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from equipoise.inference.intervals import NORMAL_FREEDOM, Estimates, Intervals, Transform, jacobian, wald_intervals
from equipoise.numerics.arrays import Array, ratio
from equipoise.numerics.linear import invert


@dataclass(frozen=True, eq=False)
class PooledIntervals(Intervals):
    """With each quantity's degrees of freedom, and the share of the information about it that is missing."""

    df: Array
    missing_information: Array


@dataclass(frozen=True, eq=False)
class PooledEstimates(Estimates):
    """Each table's estimates. A function of them is computed in each table first, and pooled after."""

    parts: tuple[Estimates, ...]

    @classmethod
    def of(cls, parts: Sequence[Estimates], description: str) -> "PooledEstimates":
        values = np.array([part.values for part in parts])
        within, between = np.mean([part.covariance for part in parts], axis=0), _between(values)
        share = ratio(between.diagonal(), (within + between).diagonal())
        freedom = _barnard_rubin(np.nan_to_num(share), len(parts), _complete_freedom(parts)).min()
        return cls(values.mean(axis=0), within + between, float(freedom), parts[0].kind, description, tuple(parts))

    def intervals(self, level: float, transform: Transform = np.positive) -> PooledIntervals:
        each = [part.intervals(level, transform) for part in self.parts]
        values, m = np.array([own.estimate for own in each]), len(each)
        between = (1 + 1 / m) * values.var(axis=0, ddof=1)
        variance = np.square([own.se for own in each]).mean(axis=0) + between
        share = ratio(between, variance)
        freedom = _barnard_rubin(share, m, _complete_freedom(self.parts))
        wald = wald_intervals(values.mean(axis=0), np.sqrt(variance), freedom, level)
        return PooledIntervals(**vars(wald), df=freedom, missing_information=share + (1 - share) * 2 / (freedom + 3))

    def joint_test(self, transform: Transform) -> tuple[float, int, float, float]:
        """Li, Raghunathan and Rubin's D₁, which does not invert the between-table covariance that few tables give
        badly. Returns the statistic (F, or χ² if the second is infinite), its two degrees of freedom, and p.
        """
        from scipy.special import chdtrc, fdtrc

        values = np.array([transform(part.values) for part in self.parts])
        slopes = [jacobian(transform, part.values) for part in self.parts]
        within = np.mean([s @ part.covariance @ s.T for s, part in zip(slopes, self.parts, strict=True)], axis=0)
        (m, k), mean = values.shape, values.mean(axis=0)
        precision = invert(within, np.ones(k, bool))
        increase = np.trace(_between(values) @ precision) / k
        statistic = float(mean @ precision @ mean / (1 + increase))

        t, complete = k * (m - 1), _complete_freedom(self.parts)
        with np.errstate(divide="ignore", over="ignore"):
            if k > 1 and t > 4:
                large_sample = 4 + (t - 4) * (1 + (1 - 2 / t) / increase) ** 2
            else:
                large_sample = t * (1 + 1 / k) * (1 + 1 / increase) ** 2 / 2
        freedom = float(_small_sample(large_sample, increase / (1 + increase), complete - k + 1))
        if freedom > NORMAL_FREEDOM:
            return statistic, k, np.inf, float(chdtrc(k, statistic))
        statistic *= (1 - (k - 1) / complete) / k  # Hotelling's factor, as in each table.
        return statistic, k, freedom, float(fdtrc(k, freedom, statistic))


def _between(values: Array) -> Array:
    """What the spread of (m, q) estimates adds to their mean's covariance."""
    return np.asarray((1 + 1 / len(values)) * np.atleast_2d(np.cov(values.T)))


def _complete_freedom(parts: Sequence[Estimates]) -> float:
    return min(part.degrees_of_freedom for part in parts)


@np.errstate(divide="ignore", over="ignore")
def _barnard_rubin(share: Array, m: int, complete: float) -> Array:
    """Degrees of freedom, given the share of the variance that lies between the m tables."""
    return _small_sample((m - 1) / np.square(share), share, complete)


@np.errstate(divide="ignore")
def _small_sample(large_sample: Array, share: Array, complete: float) -> Array:
    """Keeps the degrees of freedom below those that complete data would have."""
    if np.isinf(complete):
        return np.where(large_sample > NORMAL_FREEDOM, np.inf, large_sample)  # The tables agree but for rounding.
    return np.asarray(1 / (1 / large_sample + (complete + 3) / ((complete + 1) * complete * (1 - share))))
