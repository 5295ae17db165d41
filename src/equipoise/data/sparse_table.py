"""A table with a SciPy sparse matrix beside it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from equipoise.data.columns import Column
from equipoise.data.sparse_columns import SparseColumn, is_usable
from equipoise.data.tables import Columns, Frame, Library, Table, open_table, refuse_repeated_names
from equipoise.errors import DataError, count, listing
from equipoise.lazy import cached_property


@dataclass(frozen=True, eq=False, repr=False)
class SparseTable(Table):
    table: Table
    added: Mapping[str, SparseColumn]
    library: Library

    @cached_property
    def names(self) -> Mapping[str, Any]:
        return {**self.table.names, **{name: name for name in self.added}}

    @property
    def n_rows(self) -> int:
        return self.table.n_rows

    def _read(self, name: str) -> Column:
        return self.added[name].dense() if name in self.added else self.table._read(name)

    def sparse(self, names: Iterable[str]) -> dict[str, SparseColumn]:
        wanted = list(names)
        return self.table.sparse(wanted) | {name: self.added[name] for name in wanted if name in self.added}

    def row_frame(self, columns: Columns) -> Frame:
        return self.table.row_frame(columns)

    def __repr__(self) -> str:
        columns = count(len(self.table.names), "column")
        return f"<A table of {count(self.n_rows)}, with {columns} and {len(self.added):,} sparse ones>"


def with_sparse(data: Any, matrix: Any, names: Iterable[str]) -> Table:
    """A table with the columns of a SciPy sparse matrix added to it. Pass the result wherever data is taken.

    Args:
        data: A pandas, Polars or Arrow table, or the path of a file.
        matrix: A SciPy sparse matrix or array in any format, with the table's rows in the table's order.
        names: A name for each of its columns. List them in `covariates=`, alone or beside a formula.

    Raises:
        DataError: If the shapes differ, a name repeats, or an entry is missing or infinite.
    """
    from scipy.sparse import issparse

    is_sparse = bool(issparse(matrix))
    if not is_sparse or matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise DataError(
            f"The matrix is not a two-dimensional SciPy sparse matrix of real numbers, but {type(matrix).__name__}.",
            "Convert it with scipy.sparse.csc_array, or put dense columns in the table.",
        )
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise DataError("names= must list the matrix's columns.", "Pass one name for each.")
    table, labels = open_table(data, ()), [str(name) for name in names]
    table.require_memory("A sparse matrix")
    if matrix.shape != (table.n_rows, len(labels)):
        raise DataError(
            f"The matrix is {matrix.shape[0]:,} × {matrix.shape[1]:,}, for a table of {count(table.n_rows)} and "
            f"{count(len(labels), 'name')}.",
            "Give it one row for each of the table's, and one column for each name.",
        )
    refuse_repeated_names([*table.names, *labels])
    own = matrix.tocsc(copy=True)
    own.sum_duplicates()  # It also sorts each column's rows.
    columns = {
        name: SparseColumn(own.indices[start:stop], own.data[start:stop], table.n_rows)
        for name, (start, stop) in zip(labels, pairwise(own.indptr.tolist()), strict=True)
    }
    if unusable := [repr(name) for name, column in columns.items() if not is_usable(column.values)]:
        raise DataError(
            f"The matrix has missing or infinite values in {listing(unusable)}.",
            "Correct them, or move those columns to the table, where missing= applies.",
        )
    return SparseTable(table, columns, table.library)
