"""Formulas on a streamed table: learnt from whole columns, one at a time, and then applied to each part."""

import ast
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from equipoise.data.columns import Column, Factor, is_missing
from equipoise.data.expressions import Scope
from equipoise.data.formula import Expression, Formula
from equipoise.data.functions import LEARNT
from equipoise.data.streamed.parts import Part
from equipoise.data.streamed.table import Coding, StreamedColumns
from equipoise.numerics.arrays import Array, Codes, Mask

FEW_ROWS = 15


class PackedMasks(Mapping[str, Mask]):
    """Masks that are kept at one bit a row."""

    def __init__(self, masks: Iterable[tuple[str, Mask]]) -> None:
        self._packed = {name: (np.packbits(mask), len(mask)) for name, mask in masks}

    def __getitem__(self, name: str) -> Mask:
        bits, n_rows = self._packed[name]
        return np.unpackbits(bits, count=n_rows).view(bool)

    def __contains__(self, name: object) -> bool:
        return name in self._packed

    def __iter__(self) -> Iterator[str]:
        return iter(self._packed)

    def __len__(self) -> int:
        return len(self._packed)


@dataclass(frozen=True, eq=False)
class StreamedScope(Scope):
    """It evaluates an expression as any scope does, and holds the columns that it reads for only that long."""

    variables: StreamedColumns

    def take(self, rows: Codes) -> Scope:
        raise self.variables.table.refusal("A model of some of the rows")

    def with_values(self, changed: Mapping[str, Column]) -> Scope:
        raise self.variables.table.refusal("Predicting at other values")

    def glimpse(self, name: str) -> Column:
        return self.variables.surveys[name].sample

    def learn(self, formula: Formula) -> "Encoder":
        """Check every term on all rows, and learn its levels, knots and medians."""
        for expression in dict.fromkeys(part for term in formula.terms for part in term):
            self._remember(f"checked {expression.key}", lambda: self._learn(expression))  # noqa: B023
        codings = {name: self.variables.surveys[name].coding for name in formula.variables}
        return Encoder(codings, tuple(self.incomplete), dict(self.learnt))

    def _learn(self, expression: Expression) -> None:
        match expression.node:
            case ast.Name(name) if name not in self.incomplete:
                survey = self.variables.surveys[name]
                if not isinstance(survey.sample, Factor):
                    return
                if self.used is None:  # One row of each level tells all.
                    each = {name: replace(survey.sample, codes=survey.present)}
                    Scope(each, self.n_rows, learnt=self.learnt).evaluate(expression)
                    self.learnt[_key(expression.node)] = survey.sample.levels
                    return
            case ast.Call(ast.Name(function)) if function in LEARNT:
                _Unapplied(**vars(self), outermost=ast.dump(expression.node)).evaluate(expression)
                return
        self.evaluate(expression)

    def sample(self, encoder: "Encoder") -> Scope:
        """That of the table's sample."""
        rows = self.variables.table.sample_rows
        return self._of_rows(encoder, rows, {name: self.variables.surveys[name].sample for name in encoder.codings})

    def few(self, encoder: "Encoder") -> Scope:
        """That of some rows, among which are a few in the analysis."""
        table = self.variables.table
        if self.used is None or np.count_nonzero(self.used[table.sample_rows]) >= FEW_ROWS:
            return self.sample(encoder)
        rows = np.flatnonzero(self.used)
        rows = rows[:: max(len(rows) // FEW_ROWS, 1)]
        return self._of_rows(encoder, rows, table.take(list(encoder.codings), rows))

    def _of_rows(self, encoder: "Encoder", rows: Codes, columns: Mapping[str, Column]) -> Scope:
        return encoder.scope(columns, len(rows), None if self.used is None else self.used[rows])

    def _factor(self, node: ast.expr) -> Factor:
        factor = super()._factor(node)
        self.learnt[_key(node)] = factor.levels
        return factor


@dataclass(frozen=True, eq=False, kw_only=True)
class _Unapplied(StreamedScope):
    """Learns the `outermost` function without computing it, since a basis has many columns."""

    outermost: str

    def _remember(self, key: str, learn: Callable[[], Any]) -> Any:
        learnt = super()._remember(key, learn)
        return np.asarray if key == self.outermost else learnt


@dataclass(frozen=True, eq=False)
class Encoder:
    """All that was learnt about some columns, which is small enough to send to wherever a part is."""

    codings: Mapping[str, Coding]
    filled: tuple[str, ...]
    learnt: dict[str, Any]

    def of_part(self, part: Part, used: Mask | None = None) -> Scope:
        columns = {name: self.codings[name].apply(column) for name, column in part.items()}
        first = next(iter(part.values()))
        return self.scope(columns, len(first.codes if isinstance(first, Factor) else first), used)

    def scope(self, columns: Mapping[str, Column], n_rows: int, used: Mask | None) -> Scope:
        incomplete = {name: is_missing(columns[name]) for name in self.filled if name in columns}
        return _PartScope(columns, n_rows, used, incomplete, self.learnt)


class _PartScope(Scope):
    """It learns nothing and checks nothing, since a part is no fair view of the table."""

    def _remember(self, key: str, learn: Callable[[], Any]) -> Any:
        return self.learnt[key]

    def _factor(self, node: ast.expr) -> Factor:
        factor, levels = super()._factor(node), self.learnt[_key(node)]
        if factor.levels == levels:
            return replace(factor, levels=levels)  # A part may have 1.0 where the whole has 1.
        position = {level: i for i, level in enumerate(levels)}
        return factor.recode(levels, [position.get(level, -1) for level in factor.levels])

    def _refuse_dates_and_ids(self, name: str, factor: Factor) -> None:
        pass

    def _require_finite(self, values: Array) -> Array:
        return values


def _key(node: ast.expr) -> str:
    return f"values {node.id if isinstance(node, ast.Name) else ast.dump(node)}"
