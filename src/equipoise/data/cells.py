"""Tables of text cells, and how a column of them becomes numbers, dates or labels."""

import re
from dataclasses import dataclass, field

import polars as pl

from equipoise.data.columns import Column
from equipoise.data.tables import PolarsTable, read_series
from equipoise.errors import DataError
from equipoise.lazy import cached_property

# "None" is not here: it is too often the name of a level.
MISSING = ("", ".", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")

_CODE = r"^(0[0-9]+|[0-9]{16,})$"  # Leading zeros, or more digits than a float holds: an id, not an amount.
_NUMBER = {
    ".": r"^[-+]?(([0-9]{1,3}([, '\u{a0}\u{202f}][0-9]{3})+|[0-9]+)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?$",
    ",": r"^[-+]?(([0-9]{1,3}([. '\u{a0}\u{202f}][0-9]{3})+|[0-9]+)(,[0-9]*)?|,[0-9]+)([eE][-+]?[0-9]+)?$",
}
_THOUSAND_OR_NOT = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_DATES = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d %B %Y", "%d-%B-%Y", "%d%B%Y", "%B %d, %Y", "%B %d %Y", "%d.%m.%y", "%d/%m/%y", "%m/%d/%y", "%d-%B-%y"),
)
_CLOCKS = ("", " %H:%M", " %H:%M:%S%.f", "T%H:%M:%S%.f", "T%H:%M:%S%.fZ")


@dataclass(frozen=True, eq=False)
class TextTable(PolarsTable):
    """A column gets its type from all of its rows, when it is first used."""

    missing_values: tuple[str, ...] = MISSING
    decimal: str | None = None
    date_format: str | None = None
    usual_decimal: str | None = "."  # What a point before three digits is when nothing in the file says.
    _columns: dict[str, Column] = field(default_factory=dict, init=False)
    _decisions: dict[str, str] = field(default_factory=dict, init=False)

    def how_read(self, name: str) -> str | None:
        self._read(name)
        return self._decisions.get(name)

    def _read(self, name: str) -> Column:
        if name not in self._columns:
            cells = self.data.get_column(name).str.strip_chars()
            cells = cells.set(cells.is_in(self.missing_values).fill_null(False), None)
            typed = None if cells.str.contains(_CODE).any() else self._numbers(cells)
            typed = self._dates(cells) if typed is None else typed
            self._columns[name] = read_series(cells if typed is None else typed)
        return self._columns[name]

    def _numbers(self, cells: pl.Series) -> pl.Series | None:
        if (whole := _cast(cells, pl.Int64)) is not None:
            return whole
        if (self.decimal or self.usual_decimal) == "." and (plain := _cast(cells, pl.Float64)) is not None:
            return plain
        cells = cells.str.replace("\N{MINUS SIGN}", "-", literal=True)
        marks = [mark for mark in _fitting_marks(cells) if self.decimal in (None, mark)]
        if len(marks) == 2 and (doubtful := cells.filter(cells.str.contains(_THOUSAND_OR_NOT))).len():
            if self._files_decimal is None:
                raise DataError(
                    f"In column {cells.name!r}, {doubtful[0]!r} could have a decimal mark or a thousands separator.",
                    'Name the decimal mark: --decimal . or --decimal , or, in Python, eq.read(path, decimal=",").',
                )
            marks = [self._files_decimal]
        if not marks:
            return None
        self._decisions[cells.name] = _describe_marks(cells, marks[0])
        return cells.str.replace_all(rf"[^-+0-9eE{marks[0]}]", "").str.replace(",", ".").cast(pl.Float64)

    @cached_property
    def _files_decimal(self) -> str | None:
        """The decimal mark, if the columns that leave no doubt agree on one."""
        fitting = (_fitting_marks(column.head(10_000).str.strip_chars(), self.missing_values) for column in self.data)
        certain = {marks[0] for marks in fitting if len(marks) == 1}
        return certain.pop() if len(certain) == 1 else None

    def _dates(self, cells: pl.Series) -> pl.Series | None:
        distinct = cells.drop_nulls().unique(maintain_order=True)
        if not re.search(r"\d.*\d\d", distinct[0]):
            return None
        readings = {}
        for layout in [self.date_format] if self.date_format else [day + clock for day in _DATES for clock in _CLOCKS]:
            # Polars reads "20" as the year 20 under %Y, so an early year means that the layout is wrong.
            if all(
                (_parse_dates(part, layout).dt.year() >= 1000).fill_null(False).all()
                for part in (distinct[:1], distinct)
            ):
                readings[layout] = _parse_dates(distinct, layout)
        if not readings:
            return None
        (layout, dates), *others = readings.items()
        for other, other_dates in others:
            if not dates.equals(other_dates):
                doubtful = distinct.filter(dates != other_dates)[0]
                raise DataError(
                    f"In column {cells.name!r}, {doubtful!r} could have the day or the month first.",
                    f"Pass --date-format {layout} or {other} or, in Python, eq.read(path, date_format=...).",
                )
        self._decisions[cells.name] = f"dates as {layout}"
        timeless = dates.dt.truncate("1d").equals(dates)
        return cells.replace_strict(distinct, dates.dt.date() if timeless else dates, default=None)


def _cast(cells: pl.Series, dtype: type[pl.DataType]) -> pl.Series | None:
    """The cells as this type, if they all are. A few are tried first, since most attempts fail at once."""
    for part in (cells.head(64), cells):
        numbers = part.cast(dtype, strict=False)
        if numbers.null_count() > part.null_count():
            return None
    return numbers


def _fitting_marks(cells: pl.Series, missing_values: tuple[str, ...] = ()) -> list[str]:
    """The decimal marks under which every cell is a number."""
    present = cells.filter(~cells.is_in(missing_values)) if missing_values else cells
    return [mark for mark, pattern in _NUMBER.items() if present.str.contains(pattern).all()]


def _describe_marks(cells: pl.Series, decimal: str) -> str:
    found = {
        "decimal commas" if decimal == "," else "decimal points": cells.str.contains(decimal, literal=True).any(),
        "thousands separators": cells.str.contains(rf"[^-+0-9eE{decimal}]").any(),
    }
    return " and ".join(words for words, present in found.items() if present)


def _parse_dates(cells: pl.Series, layout: str) -> pl.Series:
    return cells.str.to_datetime(layout, strict=False, time_unit="us")
