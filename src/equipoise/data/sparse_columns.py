"""Columns that are mostly 0, which stay sparse on their way from the table to the design."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from equipoise.errors import DataError, listing
from equipoise.numerics.arrays import Array, Codes
from equipoise.numerics.sparse import MAX_DENSE_ENTRIES

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class SparseColumn:
    """Finite numbers that are 0 outside the ascending `rows`. Indexing it gives dense values."""

    rows: Codes
    values: Array
    n_rows: int

    ndim = 1

    def dense(self) -> Array:
        dense = np.zeros(self.n_rows, self.values.dtype)
        dense[self.rows] = self.values
        return dense

    def __getitem__(self, rows: slice | Codes) -> Array:
        if rows is self.rows:
            return self.values
        if not len(self.rows):
            return self.dense()[rows]
        wanted = np.arange(*rows.indices(self.n_rows)) if isinstance(rows, slice) else rows
        found = np.minimum(self.rows.searchsorted(wanted.astype(self.rows.dtype)), len(self.rows) - 1)
        return np.asarray(self.values[found] * (self.rows[found] == wanted))


@dataclass(frozen=True, eq=False)
class Densified(Mapping[str, Array]):
    """Sparse columns as plain ones, each made when it is asked for."""

    columns: Mapping[str, SparseColumn]

    def __getitem__(self, name: str) -> Array:
        return self.columns[name].dense()

    def __contains__(self, name: object) -> bool:
        return name in self.columns

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)


def is_usable(values: Array) -> bool:
    """Whether no value is missing, infinite or too large to square."""
    return values.dtype.kind != "f" or not len(values) or float(np.abs(values).max()) <= 1e150


def pandas_sparse(data: "pd.DataFrame", keys: Mapping[str, Any]) -> dict[str, SparseColumn]:
    """Those of these columns that pandas holds sparse. One with missing values is left to be read as any other."""
    import pandas as pd

    dtypes = dict(zip(data.columns.tolist(), data.dtypes.tolist(), strict=True))
    found, others = {}, []
    for name, key in keys.items():
        if isinstance(dtype := dtypes[key], pd.SparseDtype) and dtype.kind in "biuf":
            array: Any = data[key].array
            if not pd.isna(dtype.fill_value) and dtype.fill_value == 0 and is_usable(array.sp_values):
                found[name] = SparseColumn(array.sp_index.to_int_index().indices, array.sp_values, len(array))
            else:
                others.append(name)
    if len(others) * len(data) > MAX_DENSE_ENTRIES:
        raise DataError(
            f"The sparse columns {listing(map(repr, others), 3)} have missing or infinite values, or a fill value "
            "other than 0, and are too many to make dense.",
            "If an absent entry means 0, convert them with .fillna(0).astype(pd.SparseDtype(float, 0)).",
        )
    return found
