"""The functions that a formula may call.

One that learns from the data, such as a spline's knots, takes the rows in the analysis and returns the transformation
to apply to any rows.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from equipoise.numerics.arrays import Array

Transform: TypeAlias = Callable[[Array], Array]

MAX_BASIS = 100

PLAIN: dict[str, Callable[..., Array]] = {
    "I": lambda x: x,
    "log": lambda x: np.log(x),
    "log2": lambda x: np.log2(x),
    "log10": lambda x: np.log10(x),
    "log1p": lambda x: np.log1p(x),
    "exp": lambda x: np.exp(x),
    "sqrt": lambda x: np.sqrt(x),
    "abs": lambda x: np.abs(x),
    "minimum": lambda x, y: np.minimum(x, y),
    "maximum": lambda x, y: np.maximum(x, y),
}


def center(x: Array) -> Transform:
    return partial(_affine, x.mean(), 1.0)


def scale(x: Array) -> Transform:
    return partial(_affine, x.mean(), x.std(ddof=1))


def _affine(origin: float, unit: float, x: Array) -> Array:
    return (x - origin) / unit


def poly(x: Array, degree: int = 1) -> Transform:
    """Orthonormal polynomials, by their three-term recurrence, which stays accurate where raw powers do not."""
    _check_size("degree", degree, 1)
    if len(np.unique(x)) <= degree:
        raise ValueError("the degree must be less than the number of distinct values")
    centres, norms = [], [np.sqrt(len(x))]
    previous, current = np.zeros_like(x), np.full_like(x, 1 / norms[0])
    for _ in range(degree):
        centres.append(np.dot(x * current, current))
        following = (x - centres[-1]) * current - norms[-1] * previous
        norms.append(np.linalg.norm(following))
        previous, current = current, following / norms[-1]
    return partial(_polynomials, centres, norms)


def _polynomials(centres: list[float], norms: list[float], x: Array) -> Array:
    rows = [np.zeros_like(x), np.full_like(x, 1 / norms[0])]
    for j, centre in enumerate(centres):
        rows.append(((x - centre) * rows[-1] - norms[j] * rows[-2]) / norms[j + 1])
    return np.array(rows[2:])


def bs(x: Array, df: int | None = None, knots: Sequence[float] | None = None, degree: int = 3) -> Transform:
    """B-splines, `df` columns of them, with knots at quantiles."""
    from scipy.interpolate import BSpline

    _check_size("degree", degree, 1)
    breaks = _knots(x, degree if df is None and knots is None else df, knots, degree)
    padded = np.pad(breaks, degree, mode="edge")
    return partial(_spline, BSpline(padded, np.eye(len(padded) - degree - 1)[:, 1:], degree))


def cr(x: Array, df: int | None = None, knots: Sequence[float] | None = None) -> Transform:
    """Natural cubic splines, `df` columns of them, with knots at quantiles and straight lines beyond the data."""
    from scipy.interpolate import CubicSpline

    breaks = _knots(x, 3 if df is None and knots is None else df, knots, 1)
    spline = CubicSpline(breaks, np.eye(len(breaks))[:, 1:], bc_type="natural")
    return partial(_natural_spline, spline, spline.derivative(), breaks[0], breaks[-1])


def _spline(spline: Transform, x: Array) -> Array:
    return np.ascontiguousarray(spline(x).T)


def _natural_spline(spline: Transform, slope: Transform, low: float, high: float, x: Array) -> Array:
    inside = x.clip(low, high)
    return np.asarray(_spline(spline, inside) + (x - inside) * _spline(slope, inside))


def _knots(x: Array, df: int | None, knots: Sequence[float] | None, without_knots: int) -> Array:
    """The ends of the data and the distinct knots between them."""
    if df is not None and knots is not None:
        raise ValueError("give df or knots, not both")
    if x.min() == x.max():
        raise ValueError("the column is constant")
    if df is not None:
        _check_size("df", df, without_knots)
        return np.unique(np.quantile(x, np.linspace(0, 1, df - without_knots + 2)))
    inner = np.array(knots, float).ravel()
    if ((inner < x.min()) | (inner > x.max())).any():
        raise ValueError(f"knots must lie within the data, from {x.min():g} to {x.max():g}")
    return np.unique(np.r_[x.min(), inner, x.max()])


def _check_size(name: str, value: object, least: int) -> None:
    if not (isinstance(value, int) and least <= value <= MAX_BASIS):
        raise ValueError(f"{name} must be a whole number from {least} to {MAX_BASIS}")


LEARNT: dict[str, Callable[..., Transform]] = {"center": center, "scale": scale, "poly": poly, "bs": bs, "cr": cr}
WITHIN_UNIT = ("lag", "cumsum")  # Only for treatments over time.
FUNCTION_NAMES = ("C", *PLAIN, *LEARNT, *WITHIN_UNIT)
