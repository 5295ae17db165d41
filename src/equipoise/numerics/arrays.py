"""Array types and the shape conventions that every layer follows.

Rows are always the last axis, `n`. Anything written `...` is an optional batch: bootstrap replicates on the case
weights, simulated draws on the data too. Arms and linear indices sit just before the rows, as (..., arms, n).
Estimated quantities come first, as (q, ..., n), so that they broadcast against everything else.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# NumPy's stubs lose the dtype in most arithmetic, so these aliases inform the reader more than the type checker.
Array: TypeAlias = NDArray[Any]
Mask: TypeAlias = NDArray[Any]
Codes: TypeAlias = NDArray[Any]


def constant(value: float, n_rows: int) -> Array:
    """A read-only vector of one value that takes no memory."""
    return np.ndarray((n_rows,), type(value), np.array(value).tobytes(), strides=(0,))


def is_constant(values: Array, value: float) -> bool:
    """Whether `values` came from `constant(value, ...)`, so that work on it can be skipped."""
    return values.ndim == 1 and values.strides == (0,) and values[0] == value


def multiply(left: Array, right: Array) -> Array:
    """The product, without a copy when either side is the constant 1."""
    if is_constant(left, 1):
        return right
    return left if is_constant(right, 1) else left * right


def indicators(codes: Codes, n_levels: int) -> Mask:
    """(..., n) codes as a (..., levels, n) mask."""
    mask: Mask = codes[..., None, :] == np.arange(n_levels, dtype=codes.dtype)[:, None]
    return mask


def groups_first(values: Array) -> Array:
    """(..., groups, n) as (groups, ..., n), the layout of estimated quantities."""
    return values if values.ndim == 2 else np.moveaxis(values, -2, 0)


def ratio(numerator: Array, denominator: Array) -> Array:
    """The quotient, taken as 0 where the denominator is 0."""
    quotient = np.zeros(np.broadcast_shapes(numerator.shape, denominator.shape))
    np.divide(numerator, denominator, out=quotient, where=denominator != 0)
    return quotient


def read_only(values: Array) -> Array:
    """A view that the holder cannot write through."""
    view = values.view()
    view.flags.writeable = False
    return view
