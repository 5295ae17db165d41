"""A design matrix with a few more columns, which were computed from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from equipoise.numerics.arrays import Array, Codes
from equipoise.numerics.blocks import Matrix, RowFunction, Selection, Summand

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Extended(Matrix):
    """`source` and then the (..., columns, rows) of `extra`, joined in each block as it is read."""

    source: Matrix
    extra: Array

    @property
    def shape(self) -> tuple[int, ...]:
        *batch, n_columns, n_rows = self.source.shape
        return *batch, n_columns + self.extra.shape[-2], n_rows

    def sum(self, function: Summand, *rows: Array) -> tuple[Array, ...]:
        return self.source.sum(_joining(function), self.extra, *rows)

    def map(self, function: RowFunction, *rows: Array) -> Array:
        return self.source.map(_joining(function), self.extra, *rows)

    def column(self, position: int) -> Array:
        past = position - self.source.shape[-2]
        return self.source.column(position) if past < 0 else self.extra[..., past, :]

    def take(self, rows: Codes) -> Array:
        return np.concatenate([self.source.take(rows), self.extra.take(rows, axis=-1)], axis=-2)

    def select(self, columns: Sequence[int]) -> Matrix:
        return self if list(columns) == list(range(self.shape[-2])) else Selection(self, list(columns))


def _joining(function: Callable[..., Result]) -> Callable[..., Result]:
    return lambda block, extra, *slices: function(np.concatenate([block, extra], axis=-2), *slices)
