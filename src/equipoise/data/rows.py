"""Which rows an analysis can use: checks for missing and impossible values."""

from collections.abc import Collection, Mapping
from functools import reduce

import numpy as np

from equipoise.data.columns import Column, Factor, is_missing, refuse_disguised_numbers
from equipoise.data.expressions import Scope
from equipoise.data.streamed.scope import PackedMasks, StreamedScope
from equipoise.data.streamed.table import StreamedColumns
from equipoise.data.tables import Table
from equipoise.errors import DataError, count, listing
from equipoise.numerics.arrays import Array, Mask
from equipoise.numerics.blocks import sum_rows

MISSING_RULES = ("error", "drop", "indicator")


def find_missing(columns: Mapping[str, Column], used: Mask | None) -> Mapping[str, Mask]:
    """Where each incomplete column is missing among the `used` rows. An infinite value there is an error."""
    if isinstance(columns, StreamedColumns):
        each = (find_missing({name: columns[name]}, used) for name in columns.doubtful)
        return PackedMasks(item for found in each for item in found.items())
    floats = {name: c for name, c in columns.items() if not isinstance(c, Factor) and c.dtype.kind == "f"}
    # One quick pass clears most columns: a sum of squares is finite only if every value is, and none is vast.
    squares = np.zeros(0)
    if floats:
        (squares,) = sum_rows(lambda *pieces: (np.array([piece.dot(piece) for piece in pieces]),), *floats.values())
    suspects = {name for name, finite in zip(floats, np.isfinite(squares), strict=True) if not finite}
    found = {}
    for name, column in columns.items():
        if name in suspects or isinstance(column, Factor):
            missing = is_missing(column) if used is None else is_missing(column) & used
            if missing.any():
                found[name] = missing
        if name in suspects:
            vast = np.abs(floats[name], dtype=float) > 1e150
            if n_vast := int((vast if used is None else vast & used).sum()):
                raise DataError(
                    f"Column {name!r} is infinite, or too large to square, in {count(n_vast)}.",
                    "Correct those values or mark them as missing.",
                )
    return found


def missing_error(missing: Mapping[str, Mask], hint: str) -> DataError:
    counts = (f"{name!r} ({count(int(rows.sum()))})" for name, rows in missing.items())
    return DataError(f"Values are missing in {listing(counts, limit=20)}.", hint)


def make_scope(columns: Mapping[str, Column], fillable: Collection[str], used: Mask | None, missing: str) -> Scope:
    """Apply the rule for missing values. Only the `fillable` columns, the covariates, can be filled in."""
    found = find_missing(columns, used)
    if found and missing == "drop":
        complete = ~reduce(np.logical_or, found.values())
        used = complete if used is None else used & complete
        if not used.any():
            raise missing_error(found, "That leaves no complete row. Leave out the emptiest columns.")
        return scope_of(columns, used)
    if essential := {name: found[name] for name in found if name not in fillable}:
        hint = 'Pass missing="drop" to leave those rows out; only covariates can be filled in.'
        raise missing_error(found if missing == "error" else essential, hint)
    if found and missing == "error":
        raise missing_error(
            found, 'Pass missing="drop" to leave those rows out, or missing="indicator" to fill them in with a flag.'
        )
    scope = scope_of(columns, used, found)
    n_used = scope.n_rows if used is None else used.sum()
    if empty := {name: rows for name, rows in found.items() if rows.sum() == n_used}:
        raise missing_error(empty, "There is nothing to fill them in from. Leave those columns out.")
    return scope


def scope_of(columns: Mapping[str, Column], used: Mask | None, incomplete: Mapping[str, Mask] | None = None) -> Scope:
    """For columns that have been checked."""
    if isinstance(columns, StreamedColumns):
        return StreamedScope(columns, columns.table.n_rows, used, incomplete or {})
    first = next(iter(columns.values()))
    return Scope(columns, len(first.codes if isinstance(first, Factor) else first), used, incomplete or {})


def as_numbers(name: str, column: Column, role: str) -> Array:
    """A column that must be numeric, as floats. Yes and no count as 1 and 0."""
    if not isinstance(column, Factor):
        return np.asarray(column, float)
    column = column.restrict()
    meanings = column.truths
    if None in meanings:
        refuse_disguised_numbers(name, column, "recode them")
        raise DataError(
            f"{role.capitalize()} {name!r} holds labels ({listing(map(repr, column.levels), 4)}), not numbers.",
            "Use a numeric column, or one of yes and no.",
        )
    return np.array([*meanings, np.nan], float)[column.codes]


def read_numbers(table: Table, name: str, used: Mask | None, role: str, hint: str) -> Array:
    """A numeric column that is complete in the `used` rows, with 0 in the others."""
    values = as_numbers(name, table.column(name), role)
    if missing := find_missing({name: values}, used):
        raise missing_error(missing, hint)
    return values if used is None else np.where(used, values, 0.0)


def refuse_negative(name: str, values: Array, role: str) -> None:
    if n_negative := int((values < 0).sum()):
        raise DataError(f"{role.capitalize()} {name!r} is negative in {count(n_negative)}.", "It must be 0 or more.")


def read_event(name: str, column: Column, used: Mask | None, meaning: str) -> Mask:
    """A column of 0 and 1, or no and yes, that is False outside the `used` rows."""
    values = as_numbers(name, column, "the column")
    values = values if used is None else np.where(used, values, 0.0)
    if n_other := int(((values != 0) & (values != 1)).sum()):
        raise DataError(f"Column {name!r} is neither 0 nor 1 in {count(n_other)}.", f"Use 1 for {meaning}.")
    return np.asarray(values == 1)
