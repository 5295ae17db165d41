"""Reading tables from files."""

import csv
import os
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from equipoise.data.tables import PolarsTable, Table
from equipoise.errors import DataError, OptionError

if TYPE_CHECKING:
    import polars as pl


def read(
    path: str | os.PathLike[str],
    *,
    decimal: str | None = None,
    date_format: str | None = None,
    missing_values: Sequence[str | float] | None = None,
    sheet: str | None = None,
    value_labels: bool = True,
) -> "File":
    """Name a file together with what settles its ambiguities. Pass the result wherever a table or a path goes.

    Args:
        path: CSV or TSV (also gzipped), Parquet, Arrow, Excel, Stata, SAS or SPSS, told apart by its ending.
        decimal: The decimal mark, `"."` or `","`.
        date_format: The layout of dates, such as `"%d/%m/%Y"`.
        missing_values: What marks a missing value, besides an empty cell. It replaces the usual `NA`, `.` and so on.
        sheet: The sheet of a workbook.
        value_labels: Whether labelled numbers in a Stata or SPSS file become their labels.
    """
    if decimal not in (None, ".", ","):
        raise OptionError(f"decimal={decimal!r} is not a decimal mark.", 'Pass "." or ",".')
    if isinstance(missing_values, str | int | float):
        missing_values = [missing_values]
    codes = None if missing_values is None else tuple(map(str, missing_values))
    return File(Path(path).expanduser(), decimal, date_format, codes, sheet, value_labels)


@dataclass(frozen=True)
class File:
    """The arguments of `read`. The file is opened once the columns wanted are known, since they locate its header."""

    path: Path
    decimal: str | None
    date_format: str | None
    missing_values: tuple[str, ...] | None
    sheet: str | None
    value_labels: bool

    def open(self, expected: Collection[str] = ()) -> Table:
        import polars as pl

        if not self.path.exists() or self.path.is_dir():
            raise DataError(f"There is no file {str(self.path)!r}.", "Check the path.")
        try:
            return self._table(expected)
        except (pl.exceptions.PolarsError, OSError, EOFError, ValueError, csv.Error, zlib.error) as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise DataError(
                f"Cannot read {str(self.path)!r}: {cause}.",
                "Check that the file is whole and that its ending is right.",
            ) from error

    def _table(self, expected: Collection[str]) -> Table:
        import polars as pl

        from equipoise.data.delimited import read_delimited
        from equipoise.data.labelled import READERS, LabelledTable, read_labelled
        from equipoise.data.workbooks import WORKBOOKS, read_sheet

        ending = self.path.suffix.lower()
        self._refuse_unless(ending in WORKBOOKS, "sheet", self.sheet)
        self._refuse_unless(ending in READERS, "value_labels", None if self.value_labels else False)
        if ending in READERS:
            table, labels = read_labelled(self.path)
            return LabelledTable(self._typed(table), value_labels=labels if self.value_labels else {})
        if ending in (".parquet", ".pq"):
            return PolarsTable(self._typed(pl.read_parquet(self.path, glob=False)))
        if ending in (".arrow", ".feather", ".ipc"):
            return PolarsTable(self._typed(pl.read_ipc(self.path.read_bytes())))
        if ending in WORKBOOKS:
            return self._text_table(read_sheet(self.path, self.sheet, expected), ".")
        cells, separator = read_delimited(self.path, expected)
        return self._text_table(cells, "." if separator == "," else None)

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
