"""Passes over a table that comes in parts: where the parts come from, and who works on them."""

import logging
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np

from equipoise.data.columns import Column, Factor
from equipoise.data.tables import Library, Table
from equipoise.errors import DataError, count
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array
from equipoise.numerics.blocks import cut, spans
from equipoise.numerics.threads import in_turn
from equipoise.progress import progress

PART_CELLS = 2**24  # 128 MB of numbers. Shorter parts decode more of a Parquet row group twice.
MIN_PART_ROWS = 2**15
MAX_PART_ROWS = 2**19

Part: TypeAlias = Mapping[str, Column]  # Some columns, in the rows of one part.
Fingerprint: TypeAlias = tuple[float, float, int]  # A sum that depends on the order, its scale, and a hash of labels.

_log = logging.getLogger("equipoise")


def part_rows(names: Collection[str]) -> int:
    """The length of a part from which these columns are read at once."""
    return min(max(PART_CELLS // max(len(names), 1), MIN_PART_ROWS), MAX_PART_ROWS)


class Source(ABC):
    """Where the parts come from. None is empty."""

    library: Library = "polars"
    repeatable = False  # Whether every reading is sure to give the same rows in the same order.

    @property
    @abstractmethod
    def names(self) -> Sequence[str]: ...

    @property
    @abstractmethod
    def sizes(self) -> Sequence[int]: ...

    @abstractmethod
    def handles(self, names: Sequence[str]) -> Iterable[Any]:
        """For each part in turn, what `open` needs."""

    @staticmethod
    @abstractmethod
    def open(handle: Any, names: Sequence[str]) -> Table:
        """A part that has at least these columns. It runs wherever the work on that part does."""

    def index(self) -> Any:
        """The pandas index, if there is one."""
        return None


@dataclass(frozen=True, eq=False)
class Reading:
    """The columns that a pass needs, and what `prepare(part, *row_slices)` makes of them before any work."""

    names: tuple[str, ...]
    prepare: Callable[..., Any] = dict
    rows: tuple[Array, ...] = ()
    kept: bool = False  # Many passes will follow, so a cluster keeps what was prepared.


@dataclass(frozen=True, eq=False)
class Pass:
    """`work(prepared, *row_slices)` on every part. Each part has a loader, called with its handle and its slices."""

    source: Source
    reading: Reading
    loaders: Sequence[Callable[..., Any]]
    spans: Sequence[slice]
    work: Callable[..., Any]
    rows: tuple[Array, ...]


class Runner(ABC):
    @abstractmethod
    def results(self, job: Pass) -> Generator[Any, None, None]:
        """One for each part, in order. Closing the generator stops the work."""


class Threads(Runner):
    """Works on a few parts at a time in this process, and keeps none."""

    def results(self, job: Pass) -> Generator[Any, None, None]:
        def work(item: tuple[Any, Callable[..., Any], slice]) -> Any:
            handle, load, span = item
            return job.work(load(handle, *cut(job.reading.rows, span)), *cut(job.rows, span))

        return in_turn(work, zip(job.source.handles(job.reading.names), job.loaders, job.spans, strict=True))


@dataclass(frozen=True, eq=False)
class Parts:
    """A source and a runner. Values of one pass are matched to those of another by position, so any source that could
    change its order between them, as a join or a shuffle may, is checked at every reading.
    """

    source: Source
    runner: Runner
    _fingerprints: dict[str, list[Fingerprint]] = field(default_factory=dict)

    @cached_property
    def spans(self) -> list[slice]:
        return [slice(start, stop) for start, stop in pairwise(accumulate(self.source.sizes, initial=0))]

    def run(self, reading: Reading, work: Callable[..., Any], *rows: Array) -> Generator[Any, None, None]:
        """`work(prepared, *row_slices)` for each part in turn."""
        if not self.source.repeatable and not self._fingerprints.keys() >= set(reading.names):
            # New columns are read beside all the known ones, which show that the order is the same.
            names = tuple(dict.fromkeys((*self._fingerprints, *reading.names)))
            found = list(self._run(Reading(names), _fingerprints, ()))
            self._fingerprints.update({name: [of_part[name] for of_part in found] for name in names})
        return self._run(reading, work, rows)

    def _run(self, reading: Reading, work: Callable[..., Any], rows: tuple[Array, ...]) -> Generator[Any, None, None]:
        source, names, sizes = self.source, reading.names, self.source.sizes
        known = {name: self._fingerprints[name] for name in names if name in self._fingerprints}
        loaders = [
            partial(_load, source.open, names, size, {name: own[i] for name, own in known.items()}, reading.prepare)
            for i, size in enumerate(sizes)
        ]
        _log.debug("A pass over %d of the columns", len(names))
        results = self.runner.results(Pass(source, reading, loaders, self.spans, work, rows))
        with closing(results), progress(sum(sizes), f"Passing over {count(len(names), 'column')}") as advance:
            for result, size in zip(results, sizes, strict=True):
                yield result
                advance(size)


def changed_rows() -> DataError:
    return DataError(
        "The table gave other rows, or another order, when it was read again, as it may after a join, a grouping, a "
        "shuffle or a random sample, or if its files change.",
        "Write it to Parquet once, with sink_parquet() or to_parquet(), and pass that path.",
    )


def _load(
    open_part: Callable[[Any, Sequence[str]], Table],
    names: tuple[str, ...],
    size: int,
    expected: Mapping[str, Fingerprint],
    prepare: Callable[..., Any],
    handle: Any,
    *rows: Array,
) -> Any:
    table = open_part(handle, names)
    part = {name: table.raw(name) for name in names}
    if table.n_rows != size or not all(_agree(_fingerprint(part[name]), own) for name, own in expected.items()):
        raise changed_rows()
    return prepare(part, *rows)


def _fingerprints(part: Part) -> dict[str, Fingerprint]:
    return {name: _fingerprint(column) for name, column in part.items()}


def _fingerprint(column: Column) -> Fingerprint:
    values = np.asarray(column.codes if isinstance(column, Factor) else column, float)
    if not np.isfinite(squares := values.dot(values)):
        values = np.where(np.abs(values) < 1e150, values, -np.pi)
        squares = values.dot(values)
    noise = _noise()
    total = sum(
        values[span].dot(noise[: len(values[span])]) * (i + 1) for i, span in enumerate(spans(len(values), len(noise)))
    )
    labels = zlib.crc32(repr(column.levels).encode()) if isinstance(column, Factor) else 0
    return float(total), float(np.sqrt(squares * len(values))), labels


def _agree(found: Fingerprint, expected: Fingerprint) -> bool:
    """To rounding, since a query that subtracts a mean may add it up in another order each time."""
    return abs(found[0] - expected[0]) <= 1e-13 * expected[1] and found[2] == expected[2]


@cache
def _noise() -> Array:
    """The same on every machine, whatever its version of NumPy."""
    return np.asarray(np.square(np.arange(MAX_PART_ROWS)) % 1_000_003 / 1_000_003 - 0.5)
