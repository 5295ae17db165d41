"""From a formula's terms to the columns of a design matrix, and their values in a block of rows."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from equipoise.data.columns import Column, Factor
from equipoise.data.expressions import MISSING_LEVEL, Scope
from equipoise.data.formula import Expression, Formula, Term, term_label
from equipoise.data.width import check_width
from equipoise.numerics.arrays import Array, Codes, Mask
from equipoise.numerics.blocks import spans
from equipoise.numerics.threads import in_parallel

INTERCEPT = "Intercept"


class DesignColumn(NamedTuple):
    name: str  # Such as `age`, `region[south]` or `age:female`.
    term: str  # The term that it comes from, such as `region`.
    variables: tuple[str, ...]
    is_level: bool = False  # It marks a level of a factor, or a combination of levels.


class Planned(NamedTuple):
    """A column that has yet to be computed: the product of its pieces, each numbers or one level's indicator."""

    column: DesignColumn
    pieces: tuple[tuple[Array, int | None], ...]
    in_model: bool
    reported: bool

    @property
    def key(self) -> tuple[DesignColumn, tuple[int | None, ...]]:
        """The same for this column in any rows."""
        return self.column, tuple(level for _, level in self.pieces)

    def compute(self, rows: slice | Codes) -> Array | float:
        result: Array | float = 1.0
        for i, (values, level) in enumerate(self.pieces):
            piece = values[rows] if level is None else values[rows] == level
            result = np.multiply(result, piece, dtype=float) if i else piece
        return result


def main_effect(part: Expression) -> Expression:
    """The variable itself, for a power or a basis of one variable."""
    match part.node:
        case ast.Call(ast.Name("poly" | "bs" | "cr"), [ast.Name(name), *_]):
            return Expression.of_column(name)
        case ast.Call(ast.Name("I"), [ast.BinOp(ast.Name(name), ast.Pow(), ast.Constant())]):
            return Expression.of_column(name)
    return part


def plan(formula: Formula, scope: Scope, *, wide: bool = True, purpose: str = "this model") -> list[Planned]:
    values = {part: scope.stored(part) for part in dict.fromkeys(part for term in formula.terms for part in term)}
    widths = {term: prod(_width(values[part]) for part in term) for term in formula.terms}
    check_width(widths, wide=wide, purpose=purpose)
    present = {frozenset(term) for term in ((), *formula.terms)}
    shown = {term[0] for term in formula.terms if len(term) == 1}
    planned = [Planned(DesignColumn(INTERCEPT, INTERCEPT, ()), (), in_model=True, reported=False)]
    for term in formula.terms:
        planned += _term_columns(term, values, present)
        for part in term:
            main = main_effect(part) if _is_basis(values[part]) else part
            if main is not part and main not in shown:
                shown.add(main)
                column = DesignColumn(main.label, main.label, main.variables)
                planned.append(Planned(column, ((np.asarray(scope.evaluate(main)), None),), False, True))
    for name in scope.flagged():
        if name in formula.variables:
            column = DesignColumn(f"{name}[{MISSING_LEVEL}]", name, (name,), is_level=True)
            planned.append(Planned(column, ((scope.incomplete[name], None),), True, True))
    return planned


def _width(value: Column) -> int:
    return len(value.levels) if isinstance(value, Factor) else len(value) if value.ndim == 2 else 1


def _is_basis(value: Column) -> bool:
    return not isinstance(value, Factor) and value.ndim == 2


def _term_columns(
    term: Term, values: Mapping[Expression, Column], present: set[frozenset[Expression]]
) -> Iterator[Planned]:
    choices: list[list[tuple[str, tuple[Array, int | None], bool]]] = []
    reported = is_level = True
    for part in term:
        value = values[part]
        if isinstance(value, Factor):
            # As in R, the first level is left out of the model only if the rest of the term can stand in for it.
            spanned = frozenset(term) - {part} in present
            levels = enumerate(value.levels)
            choices.append([(f"{part.label}[{level}]", (value.codes, i), i > 0 or not spanned) for i, level in levels])
            continue
        is_level = False
        if value.ndim == 2:
            choices.append([(f"{part.label}[{i}]", (row, None), True) for i, row in enumerate(value, 1)])
            reported = reported and main_effect(part) is part
        else:
            choices.append([(part.label, (value, None), True)])
    variables = tuple(name for part in term for name in part.variables)
    for combination in product(*choices):
        names, pieces, in_model = zip(*combination, strict=True)
        column = DesignColumn(":".join(names), term_label(term), variables, is_level)
        yield Planned(column, pieces, all(in_model), reported)


def typical_values(planned: list[Planned], scope: Scope) -> Array:
    """The median of a few rows: near enough to the centre, and a value of the data, so subtracting it is exact."""
    n_used = scope.n_rows if scope.used is None else int(scope.used.sum())
    rows = np.arange(15) * n_used // 15
    rows = rows if scope.used is None else np.flatnonzero(scope.used)[rows]
    few = np.zeros((len(planned), len(rows)))
    for j, item in enumerate(planned):
        if item.pieces and not item.column.is_level:
            few[j] = item.compute(rows)
    return np.sort(few)[:, len(rows) // 2]


def fill(planned: Sequence[Planned], shifts: Array, scope: Scope) -> Array:
    """The (columns, rows) matrix."""
    matrix = np.empty((len(planned), scope.n_rows))
    blocks = spans(scope.n_rows, 32_768)
    list(in_parallel(lambda span: fill_block(planned, shifts, scope.used, span, matrix[:, span]), blocks))
    return matrix


def fill_block(planned: Sequence[Planned], shifts: Array, used: Mask | None, rows: slice, block: Array) -> None:
    """A row that is not used gets 0 in every column but the intercept."""
    for item, shift, row in zip(planned, shifts, block, strict=False):
        np.subtract(item.compute(rows), shift, out=row)
    if used is not None and len(unused := np.flatnonzero(~used[rows])):
        block[np.flatnonzero([bool(item.pieces) for item in planned])[:, None], unused] = 0
