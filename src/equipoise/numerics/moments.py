"""Weighted summaries: moments of the design's columns, quantiles, and distances between distributions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from equipoise.numerics.arrays import Array, Codes, Mask, indicators, ratio
from equipoise.numerics.blocks import Matrix, sum_rows
from equipoise.numerics.products import cross, cross_squares
from equipoise.numerics.sparse import Sparse


@dataclass(frozen=True, eq=False)
class Moments:
    """Of each column in each group of rows. Variances have divisor Σw."""

    total: Array  # (..., groups, 1)
    mean: Array  # (..., groups, columns)
    variance: Array

    def __getitem__(self, groups: slice) -> "Moments":
        return Moments(self.total[..., groups, :], self.mean[..., groups, :], self.variance[..., groups, :])


def column_moments(matrix: Matrix, codes: Codes, n_groups: int, by_group: list[Array], whole: list[Array]) -> Moments:
    """Moments under several sets of weights in one pass over the matrix.

    The groups of the result are the `n_groups` that `codes` marks, under each of `by_group` in turn, and then all rows
    together under each of `whole`. The design's columns are shifted to lie near 0, so raw sums of squares are safe.
    """

    def sums(block: Array, codes: Codes, *weights: Array) -> tuple[Array, Array, Array]:
        member = indicators(codes, n_groups)
        sets = [w[..., None, :] * member if i < len(by_group) else w[..., None, :] for i, w in enumerate(weights)]
        batch = np.broadcast_shapes(*(values.shape[:-2] for values in sets))
        if batch:
            sets = [np.broadcast_to(values, batch + values.shape[-2:]) for values in sets]
        stacked = np.concatenate(sets, axis=-2, dtype=float)
        return stacked.sum(axis=-1, keepdims=True), cross(stacked, block), cross_squares(stacked, block)

    total, first, second = matrix.sum(sums, codes, *by_group, *whole)
    with np.errstate(invalid="ignore"):
        mean, mean_square = first / total, second / total
    variance = mean_square - np.square(mean)
    return Moments(total, mean, np.where(variance < 1e-13 * mean_square, 0.0, variance))


def weighted_columns(matrix: Matrix, weights: Array) -> Callable[[int], tuple[Array, Array]]:
    """A function from a column's position to its values and their (..., n) weights. A sparse column's zeros come as
    one value, with the sum of their weights.
    """
    if not isinstance(matrix, Sparse):
        return lambda position: (matrix.column(position), weights)
    totals = weights.sum(axis=-1, keepdims=True)

    def column(position: int) -> tuple[Array, Array]:
        rows, values = matrix.entries(position)
        own = weights.take(rows, axis=-1)
        return np.append(values, 0.0), np.concatenate([own, totals - own.sum(axis=-1, keepdims=True)], axis=-1)

    return column


def column_values(matrix: Matrix, rows: Mask) -> Callable[[int], Array]:
    """A function from a column's position to the values that it takes in these rows, perhaps with repeats."""
    columns = weighted_columns(matrix, rows)

    def values(position: int) -> Array:
        column, times = columns(position)
        return np.asarray(column[times > 0])

    return values


def group_sums(values: Array, codes: Codes, n_groups: int) -> Array:
    """The sum of (..., n) values in each of a few groups, as (..., groups)."""
    (sums,) = sum_rows(lambda v, g: (np.vecdot(v[..., None, :], indicators(g, n_groups).astype(float)),), values, codes)
    return sums


def effective_sample_size(weights: Array, codes: Codes, n_groups: int) -> Array:
    """Kish's (Σw)² / Σw² in each group, as (..., groups)."""
    return ratio(np.square(group_sums(weights, codes, n_groups)), group_sums(np.square(weights), codes, n_groups))


def weighted_quantiles(values: Array, weights: Array, levels: Array) -> Array:
    """The smallest value at which the weighted distribution function reaches each level, as (..., levels).

    No other definition both ignores the weights' scale and treats a whole-number weight as repeated rows.
    """
    values, weights = np.broadcast_arrays(values, weights)
    order = values.argsort(axis=-1)
    cumulative = np.take_along_axis(weights, order, axis=-1).cumsum(axis=-1, dtype=float)
    needed = np.maximum(levels * (1 - 1e-12), 1e-300) * cumulative[..., -1:]  # 0.1 × 30 must not exceed 3.
    positions = (cumulative[..., None, :] < needed[..., None]).sum(axis=-1)
    return np.take_along_axis(values, np.take_along_axis(order, positions, axis=-1), axis=-1)


def distribution_functions(values: Array, weights: Array) -> Array:
    """The distribution function of (n,) values under each of (sets, n) weights, at each distinct value."""
    order = values.argsort()
    ordered = values[order]
    cumulative = weights.take(order, axis=-1).cumsum(axis=-1)
    last_of_tie = np.append(ordered[1:] != ordered[:-1], True)
    if not last_of_tie.all():
        cumulative = cumulative[:, last_of_tie]
    return np.asarray(cumulative / cumulative[:, -1:])
