"""A long table's structure: which unit and period each row belongs to, and sums and shifts within a unit."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np

from equipoise.data.columns import Column, Factor, as_factor
from equipoise.errors import DataError, OptionError, count, listing
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Codes, Mask


@dataclass(frozen=True, eq=False)
class Panel:
    """The periods are the distinct times in the table. Rows stay in the caller's order."""

    id: str
    time: str
    units: Factor
    periods: Factor
    order: Codes  # The rows by unit, and within a unit by period.

    @property
    def n_units(self) -> int:
        return len(self.units.levels)

    @property
    def n_periods(self) -> int:
        return len(self.periods.levels)

    @property
    def dated(self) -> bool:
        return not isinstance(self.periods.levels[0], Real)

    @cached_property
    def lengths(self) -> Codes:
        """Each unit's number of rows."""
        return np.bincount(self.units.codes)

    @cached_property
    def first_rows(self) -> Codes:
        return np.asarray(self.order[self.lengths.cumsum() - self.lengths])

    @cached_property
    def last_rows(self) -> Codes:
        return np.asarray(self.order[self.lengths.cumsum() - 1])

    @cached_property
    def previous(self) -> Codes:
        """The row before each row in its unit, or −1."""
        previous = np.empty_like(self.order)
        previous[self.order[1:]] = self.order[:-1]
        previous[self.first_rows] = -1
        return previous

    @cached_property
    def is_last(self) -> Mask:
        last = np.zeros(len(self.order), bool)
        last[self.last_rows] = True
        return last

    @cached_property
    def rows_by_period(self) -> list[Codes]:
        """Each period's rows, ascending."""
        codes = self.periods.codes
        return np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()[:-1])

    @cached_property
    def labels(self) -> list[str]:
        """Each period's time as text."""
        return [str(time).removesuffix(" 00:00:00") for time in self.periods.levels]

    def describe(self, period: int) -> str:
        return f"{self.time} = {self.labels[period]}"

    def find(self, time: Any) -> int:
        """Which period a time is. A date may be given as text, and stands for its midnight."""
        same = (i for i, level in enumerate(self.periods.levels) if self.dated and _moment(level) == _moment(time))
        if (period := next(same, self.periods.position(time))) is None:
            raise OptionError(
                f"There is no period with {self.time} = {time}.",
                f"Follow-up runs from {self.labels[0]} to {self.labels[-1]}; name one of the table's own times.",
            )
        return period

    def earlier(self, steps: int = 1) -> Codes:
        """The row that is `steps` periods before each row, or −1 if its unit had not begun."""
        self.refuse_gaps("lag()")
        rows = self.previous
        for _ in range(min(steps, self.n_periods) - 1):
            rows = np.where(rows < 0, -1, self.previous[rows])
        return rows

    def accumulate(self, values: Array, *, backwards: bool = False) -> Array:
        """For (..., n) values, each row's sum with its unit's earlier rows or, going `backwards`, its later ones.

        One running sum over the table, less its value at each unit's start, would let one unit's large or infinite
        value spoil the next units'.
        """
        rows, places, starts = self._by_step
        sums = np.asarray(values, float).take(rows, axis=-1)
        steps = list(zip(starts[:-2], pairwise(starts[1:]), strict=True))
        for before, (start, stop) in reversed(steps) if backwards else steps:
            earlier, later = sums[..., before : before + stop - start], sums[..., start:stop]
            np.add(earlier, later, out=earlier if backwards else later)
        return sums.take(places, axis=-1)

    @cached_property
    def _by_step(self) -> tuple[Codes, Codes, list[int]]:
        """Every unit's first row, then every second row, and so on; each row's place in that; where each step starts.

        The longest units come first, so that the units of one step are the leading ones of the step before.
        """
        lengths, n_rows = self.lengths, len(self.order)
        rank = np.empty_like(lengths)
        rank[(-lengths).argsort(kind="stable")] = np.arange(len(lengths))
        step = np.arange(n_rows) - np.repeat(lengths.cumsum() - lengths, lengths)
        starts = np.r_[0, np.bincount(step).cumsum()]
        place = starts[step] + np.repeat(rank, lengths)
        rows, places = np.empty_like(self.order), np.empty_like(self.order)
        rows[place], places[self.order] = self.order, place
        return rows, places, starts.tolist()

    def varying(self, column: Column) -> Mask:
        """The rows whose value differs from that in their unit's first row. Missing values are all alike."""
        values = column.codes if isinstance(column, Factor) else column
        first = values[self.first_rows][self.units.codes]
        return np.asarray((values != first) & ~(np.isnan(values) & np.isnan(first)))

    def follows_time(self, column: Column) -> bool:
        """Whether a column is only another way to write the time, such as the start of each period."""
        values = column.codes if isinstance(column, Factor) else column
        of_period = np.empty(self.n_periods, values.dtype)
        of_period[self.periods.codes] = values
        return bool((of_period[self.periods.codes] == values).all())

    def evolving(self, columns: Mapping[str, Column], names: Iterable[str]) -> list[str]:
        """The named columns that neither the unit alone nor the time alone determines."""
        return [name for name in names if self.varying(columns[name]).any() and not self.follows_time(columns[name])]

    def name_units(self, rows: Mask) -> str:
        """Such as '3 units (id 4, 7 and 9)'."""
        units = np.unique(self.units.codes[rows]).tolist()
        return f"{count(len(units), 'unit')} ({self.id} {listing((self.units.levels[i] for i in units), 4)})"

    def refuse(self, rows: Mask, problem: str, hint: str) -> None:
        """Raise if there are any such rows, naming the first of their units."""
        if rows.any():
            raise DataError(f"{problem} in {self.name_units(rows)}.", hint)

    def refuse_gaps(self, needed_by: str, among: Mask | bool = True) -> None:
        """Raise if the unit of any of these rows skips a period."""
        period = self.periods.codes.astype(np.intp)
        skipping = period[self.last_rows] - period[self.first_rows] >= self.lengths
        if skipping.any():
            self.refuse(
                skipping[self.units.codes] & among,
                f"{needed_by} needs consecutive periods, and {self.time!r} has a gap",
                "Add the missing rows or, if units keep their own calendars, number each unit's visits as the time.",
            )


def make_panel(id: str, time: str, units: Factor, times: Column) -> Panel:
    periods = as_factor(times)
    for name, factor in ((id, units), (time, periods)):
        if n_missing := int((factor.codes < 0).sum()):
            raise DataError(f"Column {name!r} is missing in {count(n_missing)}.", "Every row needs a unit and a time.")
    units, periods = units.restrict(), _in_time_order(time, periods.restrict())
    keys = units.codes.astype(np.int64) * len(periods.levels) + periods.codes
    panel = Panel(id, time, units, periods, keys.argsort())
    ordered = keys[panel.order]
    if len(again := panel.order[1:][ordered[1:] == ordered[:-1]]):
        panel.refuse(
            np.isin(np.arange(len(keys)), again),
            f"A period is listed more than once, first {panel.describe(periods.codes[again[0]])},",
            "Give each unit one row a period.",
        )
    return panel


def _in_time_order(name: str, periods: Factor) -> Factor:
    """Labels are refused, since 'visit10' sorts before 'visit2'. Dates that arrive as text are read."""
    times = [level if isinstance(level, Real | date | timedelta) else _moment(level) for level in periods.levels]
    if None in times or len(set(times)) < len(times):
        raise DataError(
            f"The time {name!r} holds labels ({listing(map(repr, periods.levels), 4)}), whose order is not known.",
            "Use whole numbers or dates.",
        )
    order = np.array(times, object).argsort()
    return periods.recode([periods.levels[i] for i in order], order.argsort())


def _moment(time: Any) -> Any:
    try:
        return time if isinstance(time, timedelta) else datetime.fromisoformat(str(time))
    except ValueError:
        return None
