"""From one row a unit to one row a unit and period."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from equipoise.data.columns import Column, Factor, as_factor, is_missing
from equipoise.data.expressions import take_rows
from equipoise.data.tables import Frame, Table, open_table
from equipoise.errors import DataError, OptionError, listing


def wide_to_long(
    data: Any,
    varying: Mapping[str, Sequence[str | None]],
    *,
    id: str = "id",
    time: str = "period",
    times: Sequence[Any] | None = None,
) -> Frame:
    """Turn a table with a column for each period into the long table that `weight_over_time` takes.

    Columns that `varying` does not list are repeated in each of a unit's rows. A unit's rows end with the last period
    in which any listed column has a value.

    Args:
        data: A pandas, Polars or Arrow table, or the path of a file, with one row a unit.
        varying: Each new column's sources in time order, as `{"a": ["a1", "a2"], "cd4": ["cd4_0", "cd4_1"]}`. Put
            a covariate in the period whose treatment it precedes. `None` marks a period with no such column.
        id: The column that identifies units. If there is none of this name, rows are numbered from 0.
        time: The name of the new column of times.
        times: Each period's time; by default 0, 1, 2 and so on.
    """
    table = open_table(data)
    lengths = {0 if isinstance(names, str) or not any(names) else len(names) for names in varying.values()}
    if len(lengths | ({len(times)} if times is not None else set())) != 1 or not lengths - {0}:
        raise OptionError(
            "Each entry of varying=, and times=, must be a list with one item for every period.",
            'Write {"a": ["a1", "a2"], "x": ["x1", "x2"]}, with None for a period that lacks a column.',
        )
    (n_periods,) = lengths
    sources = [name for names in varying.values() for name in names if name is not None]
    table.require(sources)
    fixed = [name for name in table.names if name not in sources and name != id]
    names = [id, time, *fixed, *varying]
    if clashes := [repr(name) for name in dict.fromkeys(names) if names.count(name) > 1]:
        raise OptionError(f"The long table would have two columns named {listing(clashes)}.", "Choose other names.")

    stacked = {name: _stack(table, name, own) for name, own in varying.items()}
    seen = ~np.logical_and.reduce([is_missing(column) for column in stacked.values()]).reshape(n_periods, -1)
    seen[0] = True  # A unit with no value at all must not vanish.
    unit, period = np.nonzero(np.logical_or.accumulate(seen[::-1])[::-1].T)
    columns = {
        id: _values(take_rows(table._read(id), unit)) if id in table.names else unit,
        time: period if times is None else np.array(list(times), object)[period].tolist(),
    }
    columns |= {name: _values(take_rows(table._read(name), unit)) for name in fixed}
    columns |= {name: _values(take_rows(column, period * table.n_rows + unit)) for name, column in stacked.items()}
    return table.frame(columns)


def _stack(table: Table, name: str, sources: Sequence[str | None]) -> Column:
    """The periods' columns end to end."""
    columns = [np.full(table.n_rows, np.nan) if source is None else table._read(source) for source in sources]
    numeric = [column for column in columns if not isinstance(column, Factor)]
    if len(numeric) == len(columns):
        return np.concatenate(numeric)
    if not all(np.isnan(column).all() for column in numeric):
        raise DataError(f"The columns for {name!r} mix numbers and labels.", "Code every period in the same way.")
    factors = [as_factor(column) for column in columns]
    levels = list(dict.fromkeys(level for factor in factors for level in factor.levels))
    codes = [factor.recode(levels, [levels.index(level) for level in factor.levels]).codes for factor in factors]
    return Factor(np.concatenate(codes), tuple(levels))


def _values(column: Column) -> Any:
    return column.labels() if isinstance(column, Factor) else column
