"""Estimates with their uncertainty, and intervals for any smooth function of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from statistics import NormalDist
from typing import Self, TypeAlias

import numpy as np

from equipoise.errors import OptionError
from equipoise.numerics.arrays import Array, Mask

NORMAL_FREEDOM = 1e10  # With this many degrees of freedom, t is normal to ten digits.

# Maps (q, ...) estimates to (r, ...) quantities. It must accept complex numbers, as arithmetic, log and exp do.
Transform: TypeAlias = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Intervals:
    """One entry for each quantity. The p-value tests that it is 0."""

    estimate: Array
    se: Array
    lower: Array
    upper: Array
    p_value: Array

    def exponentiated(self) -> Self:
        """A ratio from its log. The standard error stays that of the log."""
        with np.errstate(over="ignore"):
            return replace(self, estimate=np.exp(self.estimate), lower=np.exp(self.lower), upper=np.exp(self.upper))

    def columns(self) -> dict[str, Array]:
        return dict(vars(self))


@dataclass(frozen=True, eq=False)
class Estimates:
    """(q, ...) estimates and their (..., q, q) covariance."""

    values: Array
    covariance: Array
    degrees_of_freedom: float  # Infinite for normal intervals.
    kind: str  # The `se=` that made the covariance.
    description: str  # The same in words.

    def intervals(self, level: float, transform: Transform = np.positive) -> Intervals:
        """Wald intervals, by the delta method."""
        slopes = jacobian(transform, self.values)
        variance = np.einsum("rp...,...pq,rq...->r...", slopes, self.covariance, slopes)
        return wald_intervals(transform(self.values), np.sqrt(np.maximum(variance, 0)), self.degrees_of_freedom, level)

    def known_to_be(self, known: Mask, values: Array) -> Self:
        """With these values, which have no sampling error, in place of the `known` estimates."""
        covariance = np.where(known | known[:, None], 0.0, self.covariance)
        return replace(self, values=np.where(known, values, self.values), covariance=covariance)


def jacobian(transform: Transform, values: Array) -> Array:
    """(r, q, ...) derivatives. A complex step has no subtraction in it, so they are exact to rounding."""
    step = 1e-100
    nudges = np.eye(len(values)).reshape(len(values), len(values), *[1] * (values.ndim - 1))
    return np.asarray(transform(values[:, None] + 1j * step * nudges).imag / step)


def wald_intervals(estimate: Array, se: Array, degrees_of_freedom: float | Array, level: float) -> Intervals:
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = np.where(estimate == 0, 0.0, -np.abs(estimate / se))
    if np.isinf(degrees_of_freedom).all():
        reach, tail = -NormalDist().inv_cdf((1 - float(level)) / 2) * se, _normal_tail(statistic)
    else:
        from scipy.special import stdtr, stdtrit

        freedom = np.minimum(degrees_of_freedom, NORMAL_FREEDOM)
        reach, tail = stdtrit(freedom, (1 + level) / 2) * se, stdtr(freedom, statistic)
    return Intervals(estimate, se, estimate - reach, estimate + reach, 2 * tail)


def _normal_tail(z: Array) -> Array:
    """Φ(z). For a few values, importing SciPy's would take far longer than this does."""
    if z.size <= 10_000:
        return np.reshape([math.erfc(-value / math.sqrt(2)) / 2 for value in z.ravel().tolist()], z.shape)
    from scipy.special import ndtr

    return np.asarray(ndtr(z))


def check_level(level: object) -> None:
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise OptionError(f"level={level!r} is not between 0 and 1.", "For a 95% interval, pass level=0.95.")
