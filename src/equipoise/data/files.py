"""Reading tables from files."""

import csv
import os
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from equipoise.data.tables import PolarsTable, Table
from equipoise.errors import DataError, OptionError

if TYPE_CHECKING:
    import polars as pl

PARQUET = (".parquet", ".pq")
STREAMED_CELLS = 250_000_000  # 2 GB of numbers. It is fixed, so that a script does the same on every machine.


def read(
    path: str | os.PathLike[str],
    *,
    decimal: str | None = None,
    date_format: str | None = None,
    missing_values: Sequence[str | float] | None = None,
    sheet: str | None = None,
    value_labels: bool = True,
    stream: bool | None = None,
    scheduler: str | None = None,
) -> "File":
    """Name a file together with what settles its ambiguities. Pass the result wherever a table or a path goes.

    Args:
        path: CSV or TSV (also gzipped), Parquet, Arrow, Excel, Stata, SAS or SPSS, told apart by its ending; or a
            folder of Parquet files.
        decimal: The decimal mark, `"."` or `","`.
        date_format: The layout of dates, such as `"%d/%m/%Y"`.
        missing_values: What marks a missing value, besides an empty cell. It replaces the usual `NA`, `.` and so on.
        sheet: The sheet of a workbook.
        value_labels: Whether labelled numbers in a Stata or SPSS file become their labels.
        stream: Whether to read Parquet a part at a time, in each pass. By default, if it has over 250 million cells.
        scheduler: The address of a Dask scheduler whose workers are to read the Parquet, at this same path.
    """
    if decimal not in (None, ".", ","):
        raise OptionError(f"decimal={decimal!r} is not a decimal mark.", 'Pass "." or ",".')
    if isinstance(missing_values, str | int | float):
        missing_values = [missing_values]
    if not isinstance(stream, bool | None):
        raise OptionError(f"stream={stream!r} is not understood.", "Pass True or False, or leave it out.")
    if scheduler is not None and not (isinstance(scheduler, str) and scheduler):
        raise OptionError(f"scheduler={scheduler!r} is not an address.", "Give the one that `dask scheduler` prints.")
    if scheduler is not None and stream is False:
        raise OptionError("A table on a cluster is always read in parts.", "Leave out stream= or scheduler=.")
    codes = None if missing_values is None else tuple(map(str, missing_values))
    return File(Path(path).expanduser(), decimal, date_format, codes, sheet, value_labels, stream, scheduler)


@dataclass(frozen=True)
class File:
    """The arguments of `read`. The file is opened once the columns wanted are known, since they locate its header."""

    path: Path
    decimal: str | None
    date_format: str | None
    missing_values: tuple[str, ...] | None
    sheet: str | None
    value_labels: bool
    stream: bool | None = None
    scheduler: str | None = None

    def open(self, expected: Collection[str] = ()) -> Table:
        if not self.path.exists():
            raise DataError(f"There is no file {str(self.path)!r}.", "Check the path.")
        with reading(self.path):
            return self._table(expected)

    def _table(self, expected: Collection[str]) -> Table:
        import polars as pl

        from equipoise.data.delimited import read_delimited
        from equipoise.data.labelled import READERS, LabelledTable, read_labelled
        from equipoise.data.workbooks import WORKBOOKS, read_sheet

        ending = PARQUET[0] if self.path.is_dir() else self.path.suffix.lower()
        if ending not in PARQUET and (self.stream or self.scheduler):
            raise OptionError(
                f"Only Parquet can be streamed or read on a cluster, and {self.path.name!r} is not.",
                "Convert it, or pass a Polars LazyFrame or a Dask DataFrame of it.",
            )
        self._refuse_unless(ending in WORKBOOKS, "sheet", self.sheet)
        self._refuse_unless(ending in READERS, "value_labels", None if self.value_labels else False)
        if ending in READERS:
            table, labels = read_labelled(self.path)
            return LabelledTable(self._typed(table), value_labels=labels if self.value_labels else {})
        if ending in PARQUET:
            return self._parquet(expected)
        if ending in (".arrow", ".feather", ".ipc"):
            return PolarsTable(self._typed(pl.read_ipc(self.path.read_bytes())))
        if ending in WORKBOOKS:
            return self._text_table(read_sheet(self.path, self.sheet, expected), ".")
        cells, separator = read_delimited(self.path, expected)
        return self._text_table(cells, "." if separator == "," else None)

    def _parquet(self, expected: Collection[str]) -> Table:
        from equipoise.data.parquet import open_parquet
        from equipoise.data.streamed.parts import part_rows
        from equipoise.data.streamed.table import stream

        source = open_parquet(self.path, self._typed)
        large = sum(source.sizes) * len(source.names) > STREAMED_CELLS
        if self.scheduler is None and not (large if self.stream is None else self.stream):
            return PolarsTable(source.whole())
        source = source.in_parts(part_rows(expected))
        if self.scheduler is None:
            return stream(source, expected)
        from equipoise.data.streamed.cluster import Cluster

        return stream(source, expected, Cluster(self.scheduler))

    def _refuse_unless(self, applies: bool, option: str, value: object) -> None:
        if value is not None and not applies:
            raise OptionError(f"{option}={value!r} does not apply to {self.path.name!r}.", "Leave it out.")

    def _typed(self, table: "pl.DataFrame") -> "pl.DataFrame":
        """A table whose file gave it types, less the user's missing codes."""
        import polars as pl

        self._refuse_unless(False, "decimal", self.decimal)
        self._refuse_unless(False, "date_format", self.date_format)
        if not self.missing_values:
            return table
        words = pl.Series(self.missing_values)
        numbers = words.cast(pl.Float64, strict=False).drop_nulls().to_list()
        numeric, text = pl.selectors.numeric(), pl.selectors.string()
        return table.with_columns(
            pl.when(~numeric.cast(pl.Float64).is_in(numbers)).then(numeric),
            pl.when(~text.is_in(words.to_list())).then(text),
        )

    def _text_table(self, cells: "pl.DataFrame", usual_decimal: str | None) -> Table:
        from equipoise.data.cells import MISSING, TextTable
        from equipoise.data.header import below_header

        return TextTable(
            below_header(cells),
            missing_values=MISSING if self.missing_values is None else ("", *self.missing_values),
            decimal=self.decimal,
            date_format=self.date_format,
            usual_decimal=usual_decimal,
        )


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Words what a reader raises."""
    import polars as pl

    try:
        yield
    except (pl.exceptions.PolarsError, OSError, EOFError, ValueError, csv.Error, zlib.error) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise DataError(
            f"Cannot read {str(path)!r}: {cause}.", "Check that the file is whole and that its ending is right."
        ) from error
