"""The design matrix of a formula, and what its columns mean."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from equipoise.data.columns import Column, Factor
from equipoise.data.expressions import MISSING_LEVEL, Scope
from equipoise.data.formula import Expression, Formula, Term, pairs, power, term_label
from equipoise.errors import DataError
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Codes
from equipoise.numerics.blocks import InMemory, Matrix, spans
from equipoise.numerics.threads import in_parallel

MAX_COLUMNS = 5_000
INTERCEPT = "Intercept"


class DesignColumn(NamedTuple):
    name: str  # Such as `age`, `region[south]` or `age:female`.
    term: str  # The term that it comes from, such as `region`.
    variables: tuple[str, ...]
    is_level: bool = False  # It marks a level of a factor, or a combination of levels.


@dataclass(frozen=True, eq=False)
class Design:
    """One matrix serves both fitting and checking.

    Its first `n_model` columns are the model's, beginning with the intercept. Then come those that only a balance
    table needs: the reference level of each factor, and the variable behind each spline or polynomial. Every column
    is stored less its entry in `shifts`, which keeps a variable far from 0 from being mistaken for the intercept.
    """

    matrix: Matrix
    columns: tuple[DesignColumn, ...]
    n_model: int
    reported: tuple[int, ...]  # The columns of a balance table, in its order.
    shifts: Array
    formula: Formula
    scope: Scope

    @cached_property
    def model(self) -> Matrix:
        return self.matrix.select(range(self.n_model))

    @property
    def model_names(self) -> list[str]:
        return [column.name for column in self.columns[: self.n_model]]

    @property
    def unshift(self) -> Array:
        """The matrix that turns coefficients of the stored columns into those of the columns in their own units."""
        matrix = np.eye(self.n_model)
        matrix[0] -= self.shifts[: self.n_model]
        return matrix

    def values(self, position: int) -> Array:
        """A column in its own units. Rows outside the analysis hold the shift."""
        return np.asarray(self.matrix.column(position) + self.shifts[position])

    def model_at(self, changed: Mapping[str, Column]) -> Matrix:
        """The model's columns had these variables taken other values, with levels and knots as they were learnt."""
        return self.model_on(self.scope.with_values(changed))

    def model_on(self, scope: Scope) -> Matrix:
        """The model's columns for other rows, whose scope shares what this design's has learnt."""
        recipes = [planned for planned in _plan(self.formula, scope) if planned.in_model]
        return InMemory(_fill(recipes, self.shifts, scope))

    def take(self, rows: Codes) -> "Design":
        """The same columns for these ascending rows alone."""
        return replace(self, matrix=InMemory(self.matrix.take(rows)), scope=self.scope.take(rows))


class _Planned(NamedTuple):
    """A column that has yet to be computed: the product of its pieces, each numbers or one level's indicator."""

    column: DesignColumn
    pieces: tuple[tuple[Array, int | None], ...]
    in_model: bool
    reported: bool

    def compute(self, rows: slice | Codes) -> Array | float:
        result: Array | float = 1.0
        for i, (values, level) in enumerate(self.pieces):
            piece = values[rows] if level is None else values[rows] == level
            result = np.multiply(result, piece, dtype=float) if i else piece
        return result


def build_design(formula: Formula, scope: Scope) -> Design:
    planned = _plan(formula, scope)
    order = sorted(range(len(planned)), key=lambda i: not planned[i].in_model)
    stored = [planned[i] for i in order]
    shifts = _typical_values(stored, scope)
    return Design(
        matrix=InMemory(_fill(stored, shifts, scope)),
        columns=tuple(item.column for item in stored),
        n_model=sum(item.in_model for item in stored),
        reported=tuple(position for position in np.argsort(order).tolist() if stored[position].reported),
        shifts=shifts,
        formula=formula,
        scope=scope,
    )


def with_higher_terms(formula: Formula, scope: Scope, moments: int = 1, interactions: bool = False) -> Formula:
    """The formula with powers, up to `moments`, of its numeric columns, and perhaps all their two-way products."""
    mains = main_effects(formula)
    added: list[Term] = []
    for main in mains if moments > 1 else ():
        values = scope.evaluate(main)
        if not isinstance(values, Factor):
            n_distinct = len(np.unique(values if scope.used is None else values[scope.used]))
            added += [power(main, exponent) for exponent in range(2, min(moments + 1, n_distinct))]
    return formula.plus([*added, *(pairs(mains) if interactions else ())])


def main_effects(formula: Formula) -> list[Expression]:
    """Each variable or function that the terms are made of, with a power or a basis reduced to its variable."""
    return list(dict.fromkeys(_main_effect(part) for term in formula.terms for part in term))


def _main_effect(part: Expression) -> Expression:
    """The variable itself, for a power or a basis of one variable."""
    match part.node:
        case ast.Call(ast.Name("poly" | "bs" | "cr"), [ast.Name(name), *_]):
            return Expression.of_column(name)
        case ast.Call(ast.Name("I"), [ast.BinOp(ast.Name(name), ast.Pow(), ast.Constant())]):
            return Expression.of_column(name)
    return part


def _plan(formula: Formula, scope: Scope) -> list[_Planned]:
    values = {part: scope.evaluate(part) for part in dict.fromkeys(part for term in formula.terms for part in term)}
    widths = {term: prod(_width(values[part]) for part in term) for term in formula.terms}
    if sum(widths.values()) > MAX_COLUMNS:
        widest = max(widths, key=widths.__getitem__)
        raise DataError(
            f"The formula makes {sum(widths.values()):,} columns, past the limit of {MAX_COLUMNS:,}; "
            f"{term_label(widest)} makes {widths[widest]:,}.",
            "Merge rare levels or leave terms out.",
        )
    present = {frozenset(term) for term in ((), *formula.terms)}
    shown = {term[0] for term in formula.terms if len(term) == 1}
    planned = [_Planned(DesignColumn(INTERCEPT, INTERCEPT, ()), (), in_model=True, reported=False)]
    for term in formula.terms:
        planned += _term_columns(term, values, present)
        for part in term:
            main = _main_effect(part) if _is_basis(values[part]) else part
            if main is not part and main not in shown:
                shown.add(main)
                column = DesignColumn(main.label, main.label, main.variables)
                planned.append(_Planned(column, ((np.asarray(scope.evaluate(main)), None),), False, True))
    for name in scope.flagged():
        if name in formula.variables:
            column = DesignColumn(f"{name}[{MISSING_LEVEL}]", name, (name,), is_level=True)
            planned.append(_Planned(column, ((scope.incomplete[name], None),), True, True))
    return planned


def _width(value: Column) -> int:
    return len(value.levels) if isinstance(value, Factor) else len(value) if value.ndim == 2 else 1


def _is_basis(value: Column) -> bool:
    return not isinstance(value, Factor) and value.ndim == 2


def _term_columns(
    term: Term, values: Mapping[Expression, Column], present: set[frozenset[Expression]]
) -> Iterator[_Planned]:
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
            reported = reported and _main_effect(part) is part
        else:
            choices.append([(part.label, (value, None), True)])
    variables = tuple(name for part in term for name in part.variables)
    for combination in product(*choices):
        names, pieces, in_model = zip(*combination, strict=True)
        column = DesignColumn(":".join(names), term_label(term), variables, is_level)
        yield _Planned(column, pieces, all(in_model), reported)


def _typical_values(planned: list[_Planned], scope: Scope) -> Array:
    """The median of a few rows: near enough to the centre, and a value of the data, so subtracting it is exact."""
    n_used = scope.n_rows if scope.used is None else int(scope.used.sum())
    rows = np.arange(15) * n_used // 15
    rows = rows if scope.used is None else np.flatnonzero(scope.used)[rows]
    few = np.zeros((len(planned), len(rows)))
    for j, item in enumerate(planned):
        if item.pieces and not item.column.is_level:
            few[j] = item.compute(rows)
    return np.sort(few)[:, len(rows) // 2]


def _fill(planned: list[_Planned], shifts: Array, scope: Scope) -> Array:
    matrix = np.empty((len(planned), scope.n_rows))

    def fill_block(span: slice) -> None:
        block = matrix[:, span]
        for item, shift, row in zip(planned, shifts, block, strict=False):
            np.subtract(item.compute(span), shift, out=row)
        if scope.used is not None:
            block[1:, ~scope.used[span]] = 0

    list(in_parallel(fill_block, spans(scope.n_rows, 32_768)))
    return matrix
