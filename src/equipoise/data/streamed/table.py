"""A table that comes in parts. It gives one whole column at a time, and knows a little about the others."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from equipoise.data.columns import Column, Factor, tidy_labels
from equipoise.data.expressions import take_rows
from equipoise.data.streamed.parts import Part, Parts, Reading, Runner, Source, Threads, part_rows
from equipoise.data.tables import Columns, Frame, Table, make_frame
from equipoise.errors import DataError
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Codes, Mask

MIN_SAMPLE = 1_000


@dataclass(frozen=True, eq=False)
class Coding:
    """How a part's own version of a column becomes the whole table's."""

    empty: Column  # With no rows: it has the type of number, or the levels.
    positions: Mapping[Any, int]  # Of each label as it is spelt in the parts.

    def apply(self, column: Column) -> Column:
        empty = self.empty
        if not isinstance(empty, Factor):
            return np.asarray(column, empty.dtype)
        if not isinstance(column, Factor):  # A part with no label at all.
            return replace(empty, codes=np.full(len(column), -1, np.int8))
        codes = column.recode(empty.levels, [self.positions[level] for level in column.levels]).codes
        return replace(empty, codes=codes)


@dataclass(frozen=True, eq=False)
class Survey:
    """What one pass learnt about a column."""

    coding: Coding
    complete: bool  # No value is missing, infinite or vast.
    sample: Column  # Its values in the table's `sample_rows`.
    present: Codes  # The levels that some row has.


@dataclass(frozen=True, eq=False)
class StreamedTable(Table):
    parts: Parts
    sample_size: int
    _surveys: dict[str, Survey] = field(default_factory=dict)
    streamed = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "library", self.parts.source.library)

    @cached_property
    def names(self) -> Mapping[str, Any]:
        return {name: name for name in self.parts.source.names}

    @cached_property
    def n_rows(self) -> int:
        return sum(self.parts.source.sizes)

    def _read(self, name: str) -> Column:
        if (survey := self._surveys.get(name)) is None or isinstance(survey.sample, Factor):
            return _join(name, [part[name] for part in self.parts.run(Reading((name,)), dict)])
        values = np.empty(self.n_rows, survey.sample.dtype)
        for part, span in zip(self.parts.run(Reading((name,)), dict), self.parts.spans, strict=True):
            values[span] = part[name]
        return values

    def columns(self, names: Iterable[str]) -> "StreamedColumns":
        return StreamedColumns(self, self.survey(list(names)))

    def row_frame(self, columns: Columns) -> Frame:
        return make_frame(columns, self.library, self.parts.source.index())

    @cached_property
    def sample_rows(self) -> Codes:
        """Rows drawn at random, which are kept from the first pass to start each fit from."""
        size = min(self.sample_size, max(self.n_rows // 4, MIN_SAMPLE))
        if size >= self.n_rows:
            return np.arange(self.n_rows)
        ends = np.arange(size + 1) * self.n_rows // size
        return np.random.default_rng(0).integers(ends[:-1], ends[1:])

    def survey(self, names: Sequence[str]) -> dict[str, Survey]:
        """One pass covers all the columns that are new."""
        self.require(names)
        if new := tuple(name for name in dict.fromkeys(names) if name not in self._surveys):
            found = list(self.parts.run(Reading(new), _inspect, self.mask(self.sample_rows)))
            self._surveys.update({name: _combine(name, [of_part.pop(name) for of_part in found]) for name in new})
        return {name: self._surveys[name] for name in names}

    def take(self, names: Sequence[str], rows: Codes) -> dict[str, Column]:
        """These columns, which have been surveyed, in a few distinct and ascending rows."""
        found = list(self.parts.run(Reading(tuple(names)), _pick, self.mask(rows)))
        return {name: self._surveys[name].coding.apply(_join(name, [own[name] for own in found])) for name in names}

    def mask(self, rows: Codes) -> Mask:
        chosen = np.zeros(self.n_rows, bool)
        chosen[rows] = True
        return chosen


def stream(source: Source, expected: Collection[str], runner: Runner | None = None) -> StreamedTable:
    """A table of which mainly the `expected` columns will be read."""
    return StreamedTable(Parts(source, runner or Threads()), part_rows(expected))


@dataclass(frozen=True, eq=False)
class StreamedColumns(Mapping[str, Column]):
    """Columns that are read whenever they are looked up, and not kept; and a few more that are `held`."""

    table: StreamedTable
    surveys: Mapping[str, Survey]
    held: Mapping[str, Column] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Column:
        if name not in self:
            raise KeyError(name)
        return self.held[name] if name in self.held else self.table.column(name)

    def __contains__(self, name: object) -> bool:
        return name in self.surveys or name in self.held

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys((*self.surveys, *self.held)))

    def __len__(self) -> int:
        return len(self.surveys.keys() | self.held.keys())

    def __or__(self, held: Mapping[str, Column]) -> "StreamedColumns":
        return replace(self, held={**self.held, **held})

    @property
    def doubtful(self) -> list[str]:
        """Those that may have a value missing or out of range."""
        return [name for name in self if name in self.held or not self.surveys[name].complete]


@dataclass(frozen=True, eq=False)
class _Inspection:
    sample: Column
    complete: bool
    blank: bool
    present: tuple[Any, ...]


def _pick(part: Part, chosen: Mask) -> dict[str, Column]:
    return dict(zip(part, map(partial(take_rows, rows=np.flatnonzero(chosen)), part.values()), strict=True))


def _inspect(part: Part, chosen: Mask) -> dict[str, _Inspection]:
    def one(column: Column, sample: Column) -> _Inspection:
        if isinstance(column, Factor):
            return _Inspection(sample, bool(column.codes.min() >= 0), False, column.restrict().levels)
        complete = column.dtype.kind != "f" or bool(np.isfinite(column.dot(column)))
        return _Inspection(sample, complete, not complete and bool(np.isnan(column).all()), ())

    return {name: one(part[name], sample) for name, sample in _pick(part, chosen).items()}


def _combine(name: str, parts: list[_Inspection]) -> Survey:
    if len({isinstance(part.sample, Factor) for part in parts if not part.blank}) > 1:
        raise _mixed(name)
    sample, positions = _join(name, [part.sample for part in parts]), {}
    if isinstance(sample, Factor):
        tidy = tidy_labels(name, replace(sample, codes=np.arange(len(sample.levels))))
        positions = dict(zip(sample.levels, tidy.codes.tolist(), strict=True))
        sample = sample.recode(tidy.levels, tidy.codes)
    present = np.array(sorted({positions[level] for part in parts for level in part.present}), int)
    coding = Coding(take_rows(sample, np.zeros(0, int)), positions)
    return Survey(coding, all(part.complete for part in parts), sample, present)


def _join(name: str, parts: Sequence[Column]) -> Column:
    """One column from those of the parts, each of which has its own levels."""
    factors = [part for part in parts if isinstance(part, Factor)]
    if not factors:
        return np.concatenate([np.asarray(part) for part in parts])
    if not all(isinstance(part, Factor) or np.isnan(part).all() for part in parts):
        raise _mixed(name)
    # An order that the user declared is kept, if some part has all of it.
    levels, seen = max((factor.levels for factor in factors), key=len), {x for f in factors for x in f.levels}
    if len(seen) > len(levels):
        try:
            levels = tuple(sorted(seen))
        except TypeError:
            raise _mixed(name) from None
    empty = Factor(np.zeros(0, np.int8), levels, any(factor.declared for factor in factors))
    coding = Coding(empty, {level: i for i, level in enumerate(levels)})
    recoded = (coding.apply(part) for part in parts)
    return replace(empty, codes=np.concatenate([part.codes for part in recoded if isinstance(part, Factor)]))


def _mixed(name: str) -> DataError:
    return DataError(f"Column {name!r} has different types in different parts of the table.", "Give it one type.")
