"""The caller's table, read a column at a time, and results handed back in the caller's library."""

import os
import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from equipoise.data.columns import Column, Factor, as_factor, tidy_labels
from equipoise.data.sparse_columns import SparseColumn, pandas_sparse
from equipoise.errors import DataError, OptionError, count, listing, suggestion
from equipoise.lazy import cached_property

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

Frame: TypeAlias = Any  # A pandas, Polars or Arrow table.
Columns: TypeAlias = Mapping[str, Any]  # A plain table: each name's array or list.
Library: TypeAlias = Literal["pandas", "polars", "arrow"]


def make_frame(columns: Columns, library: Library, index: Any = None) -> Frame:
    """A plain table in one of the libraries. NaN becomes that library's missing value."""
    if library == "pandas":
        import pandas as pd

        return pd.DataFrame(dict(columns), index=index)
    import polars as pl

    frame = pl.DataFrame(dict(columns), nan_to_null=True, strict=False)
    return frame.to_arrow() if library == "arrow" else frame


class Table(ABC):
    """A snapshot of the caller's table, which later changes to the original do not reach."""

    library: Library
    streamed = False  # It is read a part at a time, here or on a cluster.

    @property
    @abstractmethod
    def names(self) -> Mapping[str, Any]:
        """Each column's name as text, with its key in the table."""

    @property
    @abstractmethod
    def n_rows(self) -> int: ...

    @abstractmethod
    def _read(self, name: str) -> Column: ...

    def require(self, names: Iterable[str]) -> None:
        for name in names:
            if not isinstance(name, str) or name not in self.names:
                raise DataError(f"There is no column {name!r}.", suggestion(name, self.names))

    def require_memory(self, feature: str) -> None:
        """Refuse something that is not offered for a streamed table."""
        if self.streamed:
            raise self.refusal(feature)

    def refusal(self, feature: str) -> OptionError:
        return OptionError(
            f"{feature} needs a table in memory, and this one of {count(self.n_rows)} is read a part at a time.",
            "If the columns that it needs fit, load them: collect() a LazyFrame, compute() a Dask DataFrame, or open "
            "Parquet with stream=False. Otherwise use a sample of the rows.",
        )

    def raw(self, name: str) -> Column:
        """A column with its labels as they are spelt."""
        self.require([name])
        return self._read(name)

    def columns(self, names: Iterable[str]) -> Mapping[str, Column]:
        """Several variables. A streamed table reads one whenever it is looked up, and keeps none."""
        return {name: self.column(name) for name in names}

    def column(self, name: str) -> Column:
        """A variable: numbers in their own dtype, without a copy where possible, or a factor."""
        column = self.raw(name)
        return tidy_labels(name, column) if isinstance(column, Factor) else column

    def how_read(self, name: str) -> str | None:
        """Whatever had to be decided in reading a column from its file, such as `decimal commas`."""
        return None

    def sparse(self, names: Iterable[str]) -> dict[str, SparseColumn]:
        """Those of these columns that are held sparse, and are complete."""
        return {}

    def keys(self, name: str) -> Factor:
        """A column that identifies things, such as people or clusters. Its values are taken exactly as they are."""
        return as_factor(self.raw(name))

    def frame(self, columns: Columns) -> Frame:
        """A result in the caller's library."""
        return make_frame(columns, self.library)

    def row_frame(self, columns: Columns) -> Frame:
        """A result with one row for each of this table's."""
        return self.frame(columns)


@dataclass(frozen=True, eq=False)
class PandasTable(Table):
    data: "pd.DataFrame"
    library: Library = "pandas"

    @cached_property
    def names(self) -> Mapping[str, Any]:
        return named_columns(self.data.columns)

    @property
    def n_rows(self) -> int:
        return len(self.data)

    def _read(self, name: str) -> Column:
        series = self.data[self.names[name]]
        dtype = series.dtype
        if dtype.kind in "biuf":
            if isinstance(dtype, np.dtype):
                return np.asarray(series.values)
            return np.asarray(series.to_numpy(float, na_value=np.nan) if series.hasnans else series.to_numpy())
        if dtype.name == "category":
            return Factor(series.cat.codes.to_numpy(), tuple(series.cat.categories.tolist()), declared=True)
        try:
            codes, values = series.factorize(sort=True)
        except (TypeError, NotImplementedError):
            raise _unusable(name, dtype) from None
        levels = tuple(values.tolist())
        if all(isinstance(level, Real | Decimal) for level in levels):
            return np.asarray(np.array([*levels, np.nan], float)[codes])
        return Factor(codes, levels)

    def sparse(self, names: Iterable[str]) -> dict[str, SparseColumn]:
        return pandas_sparse(self.data, {name: self.names[name] for name in names if name in self.names})

    def row_frame(self, columns: Columns) -> Frame:
        return make_frame(columns, self.library, self.data.index)


@dataclass(frozen=True, eq=False)
class PolarsTable(Table):
    data: "pl.DataFrame"
    library: Library = "polars"

    @cached_property
    def names(self) -> Mapping[str, Any]:
        return {name: name for name in self.data.columns}

    @property
    def n_rows(self) -> int:
        return self.data.height

    def _read(self, name: str) -> Column:
        return read_series(self.data.get_column(name))


def named_columns(index: "pd.Index") -> dict[str, Any]:
    """Each key of a pandas table's columns, by its name as text."""
    keys = index.tolist()
    names = {str(key): key for key in keys}
    if len(names) < len(keys):
        refuse_repeated_names(map(str, keys))
    return names


def refuse_repeated_names(names: Iterable[str]) -> None:
    if repeated := [repr(name) for name, times in Counter(names).items() if times > 1]:
        raise DataError(f"More than one column is named {listing(repeated)}.", "Give each column its own name.")


def read_series(series: "pl.Series") -> Column:
    import polars as pl

    dtype = series.dtype
    if dtype.is_numeric() or dtype in (pl.Boolean, pl.Null):
        native = not (series.has_nulls() or dtype.is_decimal() or dtype == pl.Int128)
        return (series if native else series.cast(pl.Float64)).to_numpy()
    if dtype.is_temporal():
        codes = series.rank("dense").cast(pl.Int64).fill_null(0).to_numpy() - 1
        return Factor(codes, tuple(series.drop_nulls().unique().sort()))
    if dtype not in (pl.String, pl.Categorical, pl.Enum):
        raise _unusable(series.name, dtype)
    if isinstance(dtype, pl.Enum):
        levels = dtype.categories
    else:
        levels = series.drop_nulls().unique().cast(pl.String).sort()
        series = series.cast(pl.String).cast(pl.Enum(levels))
    codes = series.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
    return Factor(codes, tuple(levels), declared=dtype != pl.String)


def _unusable(name: str, dtype: object) -> DataError:
    return DataError(f"Column {name!r} holds values of type {dtype}.", "Use numbers, text or categories.")


def open_table(data: Any, expected: Collection[str] = ()) -> Table:
    """The table behind a pandas, Polars or Arrow object, or a file, in which the `expected` names locate the header."""
    table = _adapt(data, expected)
    if table.n_rows == 0:
        raise DataError("The table has no rows.", "Check the file, or the filter that made it.")
    return table


def _adapt(data: Any, expected: Collection[str]) -> Table:
    from equipoise.data.files import File, read
    from equipoise.data.streamed.parts import part_rows
    from equipoise.data.streamed.table import stream

    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike | File):
        return (data if isinstance(data, File) else read(data)).open(expected)
    # A library that has not been imported cannot have made the table.
    pandas, arrow = sys.modules.get("pandas"), sys.modules.get("pyarrow")
    if pandas and isinstance(data, pandas.DataFrame):
        copies_on_write = not pandas.__version__.startswith("2.") or pandas.options.mode.copy_on_write is True
        return PandasTable(data.copy(deep=not copies_on_write))
    if (dask := sys.modules.get("dask.dataframe")) and isinstance(data, dask.DataFrame):
        from equipoise.data.streamed.cluster import Cluster, DaskSource

        return stream(DaskSource(data.copy()), expected, Cluster())
    import polars as pl

    if isinstance(data, pl.LazyFrame):
        from equipoise.data.streamed.lazy_frame import LazySource

        return stream(LazySource(data.clone(), part_rows(expected)), expected)
    if isinstance(data, pl.DataFrame):
        return PolarsTable(data.clone())
    if arrow and isinstance(data, arrow.Table | arrow.RecordBatch):
        return PolarsTable(pl.DataFrame(data), "arrow")
    raise DataError(
        f"Cannot read data of type {type(data).__name__}.", "Pass a pandas, Polars, Arrow or Dask table, or a path."
    )
