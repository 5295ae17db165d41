"""The cells of a spreadsheet."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import polars as pl

from equipoise.data.header import SEARCHED_ROWS, find_header
from equipoise.errors import DataError, OptionError, suggestion

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_sheet(path: Path, sheet: str | None, expected: Collection[str]) -> pl.DataFrame:
    """The cells from the header down, of the named sheet or else of the one that has the expected columns."""
    sheets = _filled_sheets(path, sheet)
    if not sheets:
        raise ValueError("it is empty")
    headers = {
        name: find_header([list(map(_text, row)) for row in rows[:SEARCHED_ROWS]], expected)
        for name, rows in sheets.items()
    }
    most = max(header.n_expected for header in headers.values())
    name, *rivals = (name for name, header in headers.items() if header.n_expected == most)
    if rivals:
        raise DataError(
            f"The data could be on sheet {name!r} or {rivals[0]!r}.",
            "Name one: --sheet NAME or, in Python, eq.read(path, sheet=...).",
        )
    columns = zip(*sheets[name][headers[name].position :], strict=True)
    return pl.DataFrame({str(j): list(map(_text, column)) for j, column in enumerate(columns)})


def _filled_sheets(path: Path, sheet: str | None) -> dict[str, list[list[Any]]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            if sheet is not None and sheet not in book.sheet_names:
                raise OptionError(f"There is no sheet {sheet!r}.", suggestion(sheet, book.sheet_names))
            names = book.sheet_names if sheet is None else [sheet]
            sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False).to_python() for name in names}
    except CalamineError as error:
        raise ValueError(error) from error
    return {name: rows for name, rows in sheets.items() if rows}


def _text(value: object) -> str:
    """A cell as text that reads back exactly, so that sheets and text files share one set of rules."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
