"""The design matrix of a streamed table. Each block is computed when it is needed, and then forgotten."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from equipoise.data.expressions import Scope
from equipoise.data.formula import Formula
from equipoise.data.planning import Planned, fill_block, plan
from equipoise.data.streamed.parts import Part, Reading
from equipoise.data.streamed.scope import Encoder, StreamedScope
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Codes, Mask
from equipoise.numerics.blocks import BLOCK_ROWS, InMemory, Matrix, RowFunction, Summand, add_up, cut, spans

MAX_TAKEN = 2**26  # 512 MB.
BLOCK_CELLS = 2**22


@dataclass(frozen=True, eq=False)
class StreamedMatrix(Matrix):
    encoding: "Encoding"
    columns: tuple[Any, ...]  # The `Planned.key` of each.
    shifts: Array
    dear = True

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.columns), self.encoding.scope.n_rows

    def sum(self, function: Summand, *rows: Array) -> tuple[Array, ...]:
        return add_up(self._run(add_up, function, rows))

    def map(self, function: RowFunction, *rows: Array) -> Array:
        joined: Array | None = None
        for values, span in zip(self._run(_joined, function, rows), self.encoding.spans, strict=True):
            if joined is None:
                joined = np.empty((*values.shape[:-1], self.shape[-1]), values.dtype)
            joined[..., span] = values
        assert joined is not None
        return joined

    def column(self, position: int) -> Array:
        one = self.select([position])
        return replace(one, encoding=self.encoding.reading_only(one.columns[0][0].variables)).map(_first)

    def take(self, rows: Codes) -> Array:
        table = self.encoding.scope.variables.table
        if len(rows) * len(self.columns) > MAX_TAKEN:
            raise table.refusal(f"Work on {len(rows):,} whole rows at once")
        distinct, position = np.unique(rows, return_inverse=True)
        return _joined(self._run(_joined, _chosen, (table.mask(distinct),))).take(position, axis=-1)

    def select(self, columns: Sequence[int]) -> "StreamedMatrix":
        return replace(self, columns=tuple(self.columns[j] for j in columns), shifts=self.shifts[list(columns)])

    def subsample(self) -> tuple[Codes, Matrix]:
        """It was kept from the first pass, and is large, since every digit that it gains saves part of a pass."""
        encoding = self.encoding
        rows = encoding.scope.variables.table.sample_rows
        step = -(-len(rows) * len(self.columns) // MAX_TAKEN)
        rows = rows[::step]
        sample, block = (
            _Prepared.of(encoding.formula, encoding.scope.sample(encoding.encoder)),
            np.empty((len(self.columns), len(rows))),
        )
        fill_block(
            [sample.planned[key] for key in self.columns], self.shifts, sample.used, slice(None, None, step), block
        )
        return rows, InMemory(block)

    def _run(self, gather: Callable[..., Any], function: Callable[..., Any], rows: tuple[Array, ...]) -> Iterator[Any]:
        work = partial(_on_blocks, self.columns, self.shifts, gather, function)
        return self.encoding.scope.variables.table.parts.run(self.encoding.reading, work, *rows)


@dataclass(frozen=True, eq=False)
class Encoding:
    """A formula, with all that turns a part of the table into its columns."""

    formula: Formula
    scope: StreamedScope
    encoder: Encoder
    kept: bool = True

    @classmethod
    def learnt(cls, formula: Formula, scope: StreamedScope) -> "Encoding":
        return cls(formula, scope, scope.learn(formula))

    @property
    def spans(self) -> list[slice]:
        return self.scope.variables.table.parts.spans

    @cached_property
    def reading(self) -> Reading:
        used = self.scope.used
        prepare = partial(_prepare, self.formula, self.encoder)
        return Reading(self.formula.variables, prepare, () if used is None else (used,), self.kept)

    def reading_only(self, variables: Sequence[str]) -> "Encoding":
        """For one pass over the terms that have any of these variables."""
        terms = [term for term in self.formula.terms if any(set(part.variables) & set(variables) for part in term)]
        return replace(self, formula=Formula(tuple(terms)), kept=False) if terms else self


@dataclass(frozen=True, eq=False)
class _Prepared:
    """A part with its expressions evaluated. A factor is still one column of codes."""

    planned: dict[Any, Planned]
    n_rows: int
    used: Mask | None

    @classmethod
    def of(cls, formula: Formula, scope: Scope) -> "_Prepared":
        return cls({item.key: item for item in plan(formula, scope)}, scope.n_rows, scope.used)

    def __sizeof__(self) -> int:
        """Dask moves whichever of a task's inputs it takes to be smaller."""
        return sum({id(values): values.nbytes for item in self.planned.values() for values, _ in item.pieces}.values())


def _prepare(formula: Formula, encoder: Encoder, part: Part, used: Mask | None = None) -> _Prepared:
    return _Prepared.of(formula, encoder.of_part(part, used))


def _on_blocks(
    columns: tuple[Any, ...],
    shifts: Array,
    gather: Callable[[Iterator[Any]], Any],
    function: Callable[..., Any],
    part: _Prepared,
    *rows: Array,
) -> Any:
    planned = [part.planned[key] for key in columns]

    def on_block(span: slice) -> Any:
        block = np.empty((len(planned), min(span.stop, part.n_rows) - span.start))
        fill_block(planned, shifts, part.used, span, block)
        return function(block, *cut(rows, span))

    return gather(map(on_block, spans(part.n_rows, min(BLOCK_ROWS, BLOCK_CELLS // len(planned)))))


def _joined(pieces: Iterator[Array]) -> Array:
    return np.concatenate(list(pieces), axis=-1)


def _first(block: Array) -> Array:
    return np.asarray(block[0])


def _chosen(block: Array, chosen: Mask) -> Array:
    return block[:, chosen]
