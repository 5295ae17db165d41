"""Statements about several estimates at once: Wald tests, and simultaneous bands."""

from dataclasses import dataclass

import numpy as np

from equipoise.errors import DataError
from equipoise.inference.intervals import Estimates, Transform, jacobian
from equipoise.inference.pooling import PooledEstimates
from equipoise.numerics.arrays import Array, ratio
from equipoise.numerics.linear import independent_columns, invert

_BAND_DRAWS = 100_000


@dataclass(frozen=True)
class Wald:
    """A test that several quantities are all 0: χ², or F when there are clusters."""

    statistic: float
    df: int
    denominator_df: float  # Infinite for χ².
    p_value: float

    def __str__(self) -> str:
        if np.isinf(self.denominator_df):
            return f"χ²({self.df}) = {self.statistic:.2f}"
        return f"F({self.df}, {self.denominator_df:g}) = {self.statistic:.2f}"


def transformed_covariance(estimates: Estimates, transform: Transform) -> Array:
    slopes = jacobian(transform, estimates.values)
    return np.asarray(slopes @ estimates.covariance @ slopes.T)


def wald_test(estimates: Estimates, transform: Transform) -> Wald:
    """Test that the quantities are 0, none being a combination of the others.

    With d degrees of freedom in the covariance, k quantities get Hotelling's F(k, d − k + 1), as in survey software.
    """
    from scipy.special import chdtrc, fdtrc

    if isinstance(estimates, PooledEstimates):
        for part in estimates.parts:
            wald_test(part, transform)  # It refuses what any one table cannot test.
        return Wald(*estimates.joint_test(transform))
    values, covariance = transform(estimates.values), transformed_covariance(estimates, transform)
    k, freedom = len(values), estimates.degrees_of_freedom
    if k > freedom or not independent_columns(covariance).all():
        raise DataError(
            f"These {k} quantities cannot be tested together, since their covariance is singular.",
            "There are too few clusters, rows or replicates for so many. Test fewer at a time.",
        )
    statistic = float(values @ invert(covariance, np.ones(k, bool)) @ values)
    if np.isinf(freedom):
        return Wald(statistic, k, np.inf, float(chdtrc(k, statistic)))
    statistic *= (freedom - k + 1) / (freedom * k)
    return Wald(statistic, k, freedom - k + 1, float(fdtrc(k, freedom - k + 1, statistic)))


def band_multiplier(estimates: Estimates, level: float) -> float:
    """How many standard errors either side of every estimate cover them all at once: the quantile of the largest |t|.

    It is simulated from a fixed seed, so that the same estimates always give the same band.
    """
    errors = np.sqrt(estimates.covariance.diagonal())
    variances, axes = np.linalg.eigh(ratio(estimates.covariance, np.outer(errors, errors)))
    root = (axes * np.sqrt(np.maximum(variances, 0)))[:, variances > 1e-10]
    generator, freedom = np.random.default_rng(0), estimates.degrees_of_freedom
    draws = (root @ generator.standard_normal((root.shape[1], _BAND_DRAWS // 20)) for _ in range(20))
    largest = np.concatenate([np.abs(part).max(axis=0) for part in draws])
    if np.isfinite(freedom):
        largest /= np.sqrt(generator.chisquare(freedom, _BAND_DRAWS) / freedom)
    return float(np.quantile(largest, level))
