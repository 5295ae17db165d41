"""A design matrix that is mostly 0, such as one with a factor of thousands of levels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from equipoise.errors import DataError
from equipoise.numerics.arrays import Array, Codes
from equipoise.numerics.blocks import Matrix, RowFunction, Summand, add_up, cut, spans
from equipoise.numerics.sparse_block import NotAProductError, SparseBlock
from equipoise.numerics.threads import in_parallel

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_DENSE_ENTRIES = 250_000_000  # 2 GB.

_BLOCK_ROWS = 32_768  # The products jump about among a block's rows, which must therefore stay in the cache.
_PIECE_ENTRIES = 2**22  # Of a dense piece of a block.

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Sparse(Matrix):
    """Blocks of the entries other than 0. Each but the last has the same number of rows."""

    blocks: tuple["csr_array", ...]

    @classmethod
    def of_columns(cls, columns: Sequence[tuple[Codes, Array]], n_rows: int) -> "Sparse":
        """From each column's ascending rows, and its values in them."""
        from scipy.sparse import csr_array

        rows, values = (np.concatenate(parts) for parts in zip(*columns, strict=True))
        edges = np.arange(0, n_rows + _BLOCK_ROWS, _BLOCK_ROWS, dtype=rows.dtype)
        counts = np.diff([own.searchsorted(edges) for own, _ in columns])
        starts = np.r_[0, counts.cumsum()].astype(np.int32 if len(rows) < 2**31 else np.int64)
        # One row of this for each column and block, so that a block is a plain selection of its rows.
        pieces = csr_array((values, rows.astype(starts.dtype, copy=False), starts), (counts.size, n_rows))

        def block(i: int) -> "csr_array":
            own = pieces[np.arange(i, counts.size, len(edges) - 1)]
            own.indices -= edges[i]
            return csr_array((own.data, own.indices, own.indptr), (len(columns), min(_BLOCK_ROWS, n_rows - edges[i])))

        return cls(tuple(in_parallel(block, range(len(edges) - 1))))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.blocks[0].shape[0], sum(block.shape[1] for block in self.blocks)

    def sum(self, function: Summand, *rows: Array) -> tuple[Array, ...]:
        return self._apply(function, rows, add_up)

    def map(self, function: RowFunction, *rows: Array) -> Array:
        return self._apply(function, rows, lambda parts: np.concatenate(list(parts), axis=-1))

    def column(self, position: int) -> Array:
        column = np.zeros(self.shape[-1])
        rows, values = self.entries(position)
        column[rows] = values
        return column

    def entries(self, position: int) -> tuple[Codes, Array]:
        """The rows in which a column is not 0, and its values there."""
        rows, values = [], []
        for block, span in zip(self.blocks, self._spans, strict=True):
            own = slice(*block.indptr[position : position + 2])
            rows.append(block.indices[own] + span.start)
            values.append(block.data[own])
        return np.concatenate(rows), np.concatenate(values)

    def take(self, rows: Codes) -> Array:
        if len(rows) * self.shape[0] > MAX_DENSE_ENTRIES:
            raise DataError(
                f"This needs all {len(rows):,} × {self.shape[0]:,} entries of a sparse design at once, past the limit "
                f"of {MAX_DENSE_ENTRIES:,}.",
                "Give it fewer covariates.",
            )
        by_block = np.split(rows, rows.searchsorted([span.start for span in self._spans[1:]]))
        parts = zip(self.blocks, self._spans, by_block, strict=True)
        return np.concatenate([block[:, own - span.start].toarray() for block, span, own in parts], axis=-1)

    def select(self, columns: Sequence[int]) -> Matrix:
        positions = np.asarray(columns)
        if np.array_equal(positions, np.arange(self.shape[0])):
            return self
        return Sparse(tuple(in_parallel(lambda block: block[positions], self.blocks)))

    @property
    def _spans(self) -> list[slice]:
        return spans(self.shape[-1], _BLOCK_ROWS)

    def _apply(
        self, function: Callable[..., Result], rows: Sequence[Array], join: Callable[[Iterator[Result]], Result]
    ) -> Result:
        def on_block(item: tuple["csr_array", slice]) -> Result:
            block, slices = item[0], cut(rows, item[1])
            try:
                return function(SparseBlock(block), *slices)
            except NotAProductError:
                by_row, pieces = block.tocsc(), spans(block.shape[1], _PIECE_ENTRIES // block.shape[0])
            return join(function(by_row[:, piece].toarray("C"), *cut(slices, piece)) for piece in pieces)

        return join(in_parallel(on_block, list(zip(self.blocks, self._spans, strict=True))))
