"""Products with one block of the design matrix, dense or sparse."""

import math
import threading
from collections.abc import Callable

import numpy as np

from equipoise.errors import DataError
from equipoise.numerics.arrays import Array
from equipoise.numerics.sparse_block import SparseBlock

MAX_GRAM_COLUMNS = 5_000

_SYMMETRIC_COLUMNS = 24
_MAX_SCRATCH = 2**21  # Each thread keeps at most 16 MB.
_scratch = threading.local()


def linear_index(coefficients: Array, block: Array | SparseBlock) -> Array:
    """Xβ for (..., k, columns) coefficients, as (..., k, rows)."""
    if isinstance(block, SparseBlock):
        return block.linear_index(coefficients)
    return _as_one_product(np.matmul, coefficients, block)


def cross(values: Array, block: Array | SparseBlock) -> Array:
    """Xᵀv for (..., k, rows) values, as (..., k, columns)."""
    if isinstance(block, SparseBlock):
        return block.cross(values)
    return _as_one_product(_sum_over_rows, values, block)


def gram(weights: Array, block: Array | SparseBlock) -> Array:
    """XᵀWX for (..., rows) weights, as (..., columns, columns)."""
    if block.shape[-2] > MAX_GRAM_COLUMNS + 1:  # With the intercept.
        raise DataError(
            f"This needs the product of every pair of {block.shape[-2] - 1:,} columns, past the limit of "
            f"{MAX_GRAM_COLUMNS:,}.",
            "Give it fewer covariates.",
        )
    if isinstance(block, SparseBlock):
        return block.gram(weights)
    if block.shape[-2] >= _SYMMETRIC_COLUMNS and weights.ndim == 1 and weights.min() >= 0:
        rooted = _scratch_product(block, np.sqrt(weights))
        return np.asarray(rooted @ rooted.mT)  # NumPy sees the symmetry, and computes half.
    return _sum_over_rows(_scratch_product(block, weights[..., None, :]), block)


def cross_squares(values: Array, block: Array | SparseBlock) -> Array:
    """`cross` with the square of each entry of the block."""
    return cross(values, block.squared() if isinstance(block, SparseBlock) else _scratch_product(block, block))


def _scratch_product(block: Array, other: Array) -> Array:
    """The elementwise product, valid until this thread's next. First touching fresh memory costs more than this."""
    shape = np.broadcast(block, other).shape
    size = math.prod(shape)
    if size > _MAX_SCRATCH:
        return np.asarray(block * other)
    if len(getattr(_scratch, "values", ())) < size:
        _scratch.values = np.empty(size)
    return np.asarray(np.multiply(block, other, out=_scratch.values[:size].reshape(shape)))


def _as_one_product(product: Callable[[Array, Array], Array], left: Array, block: Array) -> Array:
    """A batch on one shared block is a single large product, not many small ones."""
    if block.ndim == 2 and left.ndim > 2:
        return product(left.reshape(-1, left.shape[-1]), block).reshape(*left.shape[:-1], -1)
    return product(left, block)


def _sum_over_rows(left: Array, right: Array) -> Array:
    """left @ right.mT. OpenBLAS is up to five times faster on a thin product when each call stays under a million
    multiplications, where it skips packing its operands, so a longer one is cut into tiles.
    """
    if right.ndim > 2 and left.shape[-2] > 1 and left.shape[-2] * right.shape[-2] <= 25:  # Tiny, and many of them.
        return np.asarray(np.vecdot(left[..., :, None, :], right[..., None, :, :]))
    n_rows, tile = right.shape[-1], 1_000_000 // (left.shape[-2] * right.shape[-2]) // 64 * 64
    if not 256 <= tile < n_rows:
        return np.asarray(left @ right.mT)
    whole = n_rows - n_rows % tile
    left_tiles, right_tiles = (x[..., :whole].reshape(*x.shape[:-1], -1, tile).swapaxes(-2, -3) for x in (left, right))
    return np.asarray((left_tiles @ right_tiles.mT).sum(axis=-3) + left[..., whole:] @ right[..., whole:].mT)
