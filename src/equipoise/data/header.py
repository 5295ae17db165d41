"""Finding the header among the first rows of a text file or a sheet, and the table below it."""

from collections import Counter
from collections.abc import Collection, Sequence
from statistics import median_low
from typing import NamedTuple

import polars as pl

from equipoise.errors import DataError, listing

SEARCHED_ROWS = 100


class Header(NamedTuple):
    position: int
    n_expected: int  # How many of the names that the user gave it has.
    width: int

    @property
    def merit(self) -> tuple[int, int]:
        return self.n_expected, self.width


def find_header(rows: Sequence[Sequence[str]], expected: Collection[str]) -> Header:
    """The row with the most of the expected names or, failing any, the first about as full as most, unlike a title."""
    filled = [[cell.strip() for cell in row if cell.strip()] for row in rows]
    typical = median_low([len(cells) for cells in filled if cells] or [0])
    candidates = [
        Header(i, len(set(cells).intersection(expected)), min(len(cells), typical)) for i, cells in enumerate(filled)
    ]
    best = max(candidates, key=lambda header: header.merit)
    return best if best.n_expected else next(header for header in candidates if header.width >= 0.8 * typical)


def below_header(cells: pl.DataFrame) -> pl.DataFrame:
    """Text cells whose first row is the header, as named columns with no empty rows."""
    names = {key: name.strip() for key, name in zip(cells.columns, cells.row(0), strict=True) if name and name.strip()}
    if repeated := [repr(name) for name, times in Counter(names.values()).items() if times > 1]:
        raise DataError(f"More than one column is named {listing(repeated)}.", "Give each column its own name.")
    body = cells.slice(1).select(pl.nth(cells.columns.index(key)).alias(name) for key, name in names.items())
    if not names or not _blank(body.to_series()).any():
        return body
    return body.filter(~pl.DataFrame([_blank(column) for column in body]).fold(lambda left, right: left & right))


def _blank(cells: pl.Series) -> pl.Series:
    return cells.str.strip_chars().fill_null("") == ""
