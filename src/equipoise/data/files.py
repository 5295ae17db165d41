"""Reading tables from files."""

import os
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from equipoise.data.columns import Column, Factor, as_factor
from equipoise.data.tables import PolarsTable, Table, read_series
from equipoise.errors import DataError

MISSING = ["", "NA", "N/A", "#N/A", "NaN", "nan", "NULL", "."]


@dataclass(frozen=True, eq=False)
class TextTable(PolarsTable):
    """A table of text cells. A column gets its type from all of its rows, when it is first used."""

    def _read(self, name: str) -> Column:
        cells = self.data.get_column(name)
        for dtype in (pl.Int64, pl.Float64):
            if cells.head(64).cast(dtype, strict=False).null_count() == cells.head(64).null_count():
                numbers = cells.cast(dtype, strict=False)
                if numbers.null_count() == cells.null_count():
                    return read_series(numbers)
        return read_series(cells)

    def keys(self, name: str) -> Factor:
        self.require([name])
        cells = self.data.get_column(name)
        # Leading zeros, and digits beyond a float's, tell ids apart.
        exact = cells.str.contains(r"^0\d|^\d{16}").any()
        return as_factor(read_series(cells) if exact else self._read(name))


def read_table(location: str | os.PathLike[str]) -> Table:
    """A Parquet file by its ending, and anything else as CSV."""
    path = Path(location).expanduser()
    if not path.is_file():
        raise DataError(f"There is no file {str(path)!r}.", "Check the path.")
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            return PolarsTable(pl.read_parquet(path, glob=False))
        return TextTable(pl.read_csv(path, infer_schema=False, null_values=MISSING, glob=False))
    except (pl.exceptions.PolarsError, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise DataError(f"Cannot read {str(path)!r}: {cause}.", "Save it as UTF-8 CSV or as Parquet.") from error
