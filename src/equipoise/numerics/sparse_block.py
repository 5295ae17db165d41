"""A block of the design matrix that holds only its entries other than 0."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from equipoise.numerics.arrays import Array

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_FEW = 0.3  # Up to this share of the columns, picking them out costs less than multiplying the rest by 0.


class NotAProductError(AttributeError):
    """A block function asked a sparse block for more than `numerics/products.py` does."""


@dataclass(frozen=True, eq=False)
class SparseBlock(NDArrayOperatorsMixin):
    """It offers the products and its shape. Any other use raises, upon which its matrix passes dense blocks instead."""

    values: "csr_array"  # (columns, rows)

    ndim = 2

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def linear_index(self, coefficients: Array) -> Array:
        values, flat = self.values, coefficients.reshape(-1, coefficients.shape[-1])
        used = np.flatnonzero(flat.any(axis=0))
        if len(used) < _FEW * flat.shape[-1]:
            values, flat = values[used], flat[:, used]
        return _times(values.T, flat).reshape(*coefficients.shape[:-1], -1)

    def cross(self, values: Array) -> Array:
        return _times(self.values, values.reshape(-1, values.shape[-1])).reshape(*values.shape[:-1], -1)

    def gram(self, weights: Array) -> Array:
        values, by_row = self.values, self.values.T.tocsr()
        grams = [
            (self._with_entries(values.data * own[values.indices]).values @ by_row).toarray()
            for own in weights.reshape(-1, weights.shape[-1])
        ]
        return np.reshape(grams, (*weights.shape[:-1], *grams[0].shape))

    def squared(self) -> "SparseBlock":
        return self._with_entries(np.square(self.values.data))

    def _with_entries(self, entries: Array) -> "SparseBlock":
        return SparseBlock(type(self.values)((entries, self.values.indices, self.values.indptr), self.values.shape))

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise NotAProductError

    __array_ufunc__ = __array_function__ = __array__ = __getitem__ = __getattr__ = __len__ = _refuse


def _times(matrix: Any, vectors: Array) -> Array:
    """The matrix times each of (k, columns) vectors, as (k, rows)."""
    return np.ascontiguousarray((matrix @ np.ascontiguousarray(vectors.T, float)).T)
