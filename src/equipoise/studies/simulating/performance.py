"""Figures over a simulation's draws. Each function gives the figure and its Monte Carlo standard error.

A smooth figure's error comes from each draw's influence on it, which assumes nothing about the draws' distribution.
"""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from equipoise.numerics.arrays import Array

Figure: TypeAlias = tuple[float, float]
UNKNOWN = (np.nan, np.nan)


@np.errstate(all="ignore")
def performance(
    draws: Mapping[str, Array], truth: float, imbalance: Array, baseline: Array | None, kinds: Sequence[str]
) -> dict[str, float]:
    """One row of the table, from the draws that did not fail.

    `imbalance` is each draw's score at the true probabilities, (draws, columns), and `baseline` its estimate with the
    true weights.
    """
    sound = np.isfinite(draws["estimate"])
    estimates, kept = draws["estimate"][sound], {name: values[sound] for name, values in draws.items()}
    errors = estimates - truth
    explained, residual = regression(errors, imbalance[sound])
    figures = {
        "bias": mean(errors),
        "variance": variance(errors),
        "rmse": root_mean_square(errors),
        "variance_ratio": UNKNOWN if baseline is None else variance_ratio(estimates, baseline[sound]),
        "explained_by_imbalance": explained,
        "residual_variance": residual,
        "rms_smd": root_mean_square(kept["smd"]),
        "ess": mean(kept["ess"]),
    }
    for kind in kinds:
        lower, upper = kept[f"lower_{kind}"], kept[f"upper_{kind}"]
        figures[f"coverage_{kind}"] = mean((lower <= truth) & (truth <= upper))
        figures[f"width_{kind}"] = median(upper - lower)
        figures[f"power_{kind}"] = mean((lower > 0) | (upper < 0))
    return {
        column: value
        for name, pair in figures.items()
        for column, value in zip((name, f"{name}_mc_error"), pair, strict=True)
    }


def mean(values: Array) -> Figure:
    return (float(values.mean()), _error(values)) if len(values) > 1 else UNKNOWN


def variance(values: Array) -> Figure:
    if (n := len(values)) < 2:
        return UNKNOWN
    return mean(np.square(values - values.mean()) * n / (n - 1))


def root_mean_square(values: Array) -> Figure:
    square, error = mean(np.square(values))
    return square**0.5, error / (2 * square**0.5) if square else 0.0


def variance_ratio(values: Array, baseline: Array) -> Figure:
    """On the draws that both have. The pairing makes it far more precise than either variance."""
    if (paired := np.isfinite(baseline)).sum() < 2:
        return UNKNOWN
    return _ratio(*(np.square(side[paired] - side[paired].mean()) for side in (values, baseline)))


def regression(errors: Array, predictors: Array) -> tuple[Figure, Figure]:
    """The share of the errors' variance that least squares explains, and the variance that it leaves.

    Both allow for the coefficients fitted, so that predictors that know nothing explain 0 on average.
    """
    n, n_predictors = predictors.shape
    if n < n_predictors + 3:
        return UNKNOWN, UNKNOWN
    errors, predictors = errors - errors.mean(), predictors - predictors.mean(axis=0)
    predictors = predictors / np.maximum(predictors.std(axis=0), 1e-300)
    coefficients, _, rank, _ = np.linalg.lstsq(predictors, errors)
    left = np.square(errors - predictors @ coefficients) * n / (n - 1 - rank)
    share, error = _ratio(left, np.square(errors) * n / (n - 1))
    return (1 - share, error), mean(left)


def median(values: Array) -> Figure:
    """Its error is read off the order statistics that bound it with 95% confidence."""
    if len(values) < 2:
        return UNKNOWN
    reach = min(0.98 / len(values) ** 0.5, 0.5)
    low, middle, high = np.quantile(values, [0.5 - reach, 0.5, 0.5 + reach])
    return float(middle), float((high - low) / 3.92)


def _ratio(above: Array, below: Array) -> Figure:
    ratio = above.mean() / below.mean()
    return float(ratio), _error((above - ratio * below) / below.mean())


def _error(influence: Array) -> float:
    return float(influence.std(ddof=1) / len(influence) ** 0.5)
