"""The one seam for size: all code reaches the design matrix a block of rows at a time.

A block is a (..., columns, rows) array, stored column by column so that a column's values are adjacent. A block
function takes the block and the matching slice of each per-row array that was passed with it. It gets everything
else (coefficients, say) by closure and writes to nothing, so it can run on any thread or machine. On another machine it
finds no whole column and no matrix in its closure.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from equipoise.numerics.arrays import Array, Codes
from equipoise.numerics.threads import in_parallel

BLOCK_ROWS = 16_384  # Shorter blocks make threads queue for the interpreter; longer ones fall out of the cache.
PILOT_ROWS = 32_768  # At most; a smaller matrix gives an eighth of its rows.

Summand: TypeAlias = Callable[..., tuple[Array, ...]]
RowFunction: TypeAlias = Callable[..., Array]


class Matrix(ABC):
    """A design matrix, wherever it is kept."""

    dear = False  # Whether reaching the blocks costs more than most work on them, so that passes are worth saving.

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """(..., columns, rows)."""

    @abstractmethod
    def sum(self, function: Summand, *rows: Array) -> tuple[Array, ...]:
        """Add up each array that `function(block, *row_slices)` returns, in the order of the blocks."""

    @abstractmethod
    def map(self, function: RowFunction, *rows: Array) -> Array:
        """Join what `function(block, *row_slices)` returns along its last axis."""

    @abstractmethod
    def column(self, position: int) -> Array:
        """One whole column, (..., rows)."""

    @abstractmethod
    def take(self, rows: Codes) -> Array:
        """The rows at these ascending positions, as one block. For subsamples and for methods that need it whole."""

    @abstractmethod
    def select(self, columns: Sequence[int]) -> "Matrix":
        """The matrix of these columns alone."""

    def subsample(self) -> tuple[Codes, "Matrix"]:
        """Ascending rows drawn at random, and their matrix, for a large fit to start from."""
        rows = np.sort(np.random.default_rng(0).integers(self.shape[-1], size=min(self.shape[-1] // 8, PILOT_ROWS)))
        return rows, InMemory(self.take(rows))


@dataclass(frozen=True, eq=False)
class InMemory(Matrix):
    """A matrix held as one (..., columns, rows) array, whose blocks go to the thread pool."""

    values: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def sum(self, function: Summand, *rows: Array) -> tuple[Array, ...]:
        return sum_rows(function, self.values, *rows)

    def map(self, function: RowFunction, *rows: Array) -> Array:
        return map_rows(function, self.values, *rows)

    def column(self, position: int) -> Array:
        return self.values[..., position, :]

    def take(self, rows: Codes) -> Array:
        return self.values.take(rows, axis=-1)

    def select(self, columns: Sequence[int]) -> Matrix:
        if list(columns) == list(range(columns[0], columns[0] + len(columns))):
            return InMemory(self.values[..., columns[0] : columns[-1] + 1, :])
        return Selection(self, list(columns))


@dataclass(frozen=True, eq=False)
class Selection(Matrix):
    """Some columns of another matrix, picked from each block as it is read."""

    source: Matrix
    columns: list[int]

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.source.shape[:-2], len(self.columns), self.source.shape[-1]

    def sum(self, function: Summand, *rows: Array) -> tuple[Array, ...]:
        return self.source.sum(partial(_on_columns, function, self.columns), *rows)

    def map(self, function: RowFunction, *rows: Array) -> Array:
        return self.source.map(partial(_on_columns, function, self.columns), *rows)

    def column(self, position: int) -> Array:
        return self.source.column(self.columns[position])

    def take(self, rows: Codes) -> Array:
        return self.source.take(rows)[..., self.columns, :]

    def select(self, columns: Sequence[int]) -> Matrix:
        return self.source.select([self.columns[position] for position in columns])


def _on_columns(function: Callable[..., Any], columns: list[int], block: Array, *slices: Array) -> Any:
    return function(block[..., columns, :], *slices)


def spans(n_rows: int, length: int = BLOCK_ROWS) -> list[slice]:
    """The rows of each block."""
    return [slice(start, start + length) for start in range(0, max(n_rows, 1), length)]


def sum_rows(function: Summand, *rows: Array) -> tuple[Array, ...]:
    """`Matrix.sum` for per-row arrays alone."""
    return add_up(in_parallel(lambda span: function(*cut(rows, span)), spans(rows[0].shape[-1])))


def add_up(parts: Iterator[tuple[Array, ...]]) -> tuple[Array, ...]:
    """The total of each array, added in order."""
    totals = next(parts)
    for part in parts:
        totals = tuple(total + more for total, more in zip(totals, part, strict=True))
    return totals


def map_rows(function: RowFunction, *rows: Array) -> Array:
    """`Matrix.map` for per-row arrays alone. Temporaries stay the size of a block, and every core works."""
    n_rows = rows[0].shape[-1]
    first, *others = spans(n_rows)
    (head,) = in_parallel(lambda span: function(*cut(rows, span)), [first])
    if not others:
        return head
    joined = np.empty((*head.shape[:-1], n_rows), head.dtype)
    joined[..., first] = head
    list(in_parallel(lambda span: np.copyto(joined[..., span], function(*cut(rows, span))), others))
    return joined


def cut(rows: Iterable[Array], span: slice) -> list[Array]:
    return [values[..., span] for values in rows]
