"""Views of a long table: some of its rows, and its columns as a lag reads them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from equipoise.data.columns import Column, is_missing
from equipoise.data.expressions import take_rows
from equipoise.data.formula import Formula
from equipoise.data.panel import Panel
from equipoise.data.tables import Table
from equipoise.numerics.arrays import Codes


@dataclass(frozen=True, eq=False)
class SomeRows(Table):
    whole: Table
    rows: Codes

    @property
    def names(self) -> Mapping[str, Any]:
        return self.whole.names

    @property
    def n_rows(self) -> int:
        return len(self.rows)

    def _read(self, name: str) -> Column:
        return take_rows(self.whole._read(name), self.rows)


def as_read_by(formulas: Sequence[Formula], table: Table, panel: Panel) -> Table:
    """The table with nothing missing where the formulas do not look: in a unit's last row, under `lag`.

    So `lag(y)` can be a confounder even though a row that is lost has no `y`.
    """
    current = {name for formula in formulas for name in (*formula.unlagged, formula.response)}
    lagged = {name for formula in formulas for name in formula.variables} - current
    return _Padded(table, panel, lagged) if lagged else table


@dataclass(frozen=True, eq=False)
class _Padded(Table):
    whole: Table
    panel: Panel
    lagged: Collection[str]

    @property
    def names(self) -> Mapping[str, Any]:
        return self.whole.names

    @property
    def n_rows(self) -> int:
        return self.whole.n_rows

    def _read(self, name: str) -> Column:
        column = self.whole._read(name)
        if name not in self.lagged or not (unread := is_missing(column) & self.panel.is_last).any():
            return column
        known = np.flatnonzero(~is_missing(column))
        if not len(known):
            return column
        # The median, so that it changes no value that is filled in elsewhere by more than one rank.
        values = column if isinstance(column, np.ndarray) else column.codes
        middle = known[values[known].argpartition(len(known) // 2)[len(known) // 2]]
        return take_rows(column, np.where(unread, middle, np.arange(len(unread))))
