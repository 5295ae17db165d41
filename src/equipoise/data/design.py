"""The design matrix of a formula, and what its columns mean."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from equipoise.data.columns import Column, Factor
from equipoise.data.expressions import Scope
from equipoise.data.formula import Expression, Formula, Term, pairs, power
from equipoise.data.planning import INTERCEPT, DesignColumn, main_effect, plan, typical_values
from equipoise.data.storage import hold
from equipoise.data.streamed.matrix import Encoding, StreamedMatrix
from equipoise.data.streamed.scope import StreamedScope
from equipoise.data.width import check_higher_terms
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Codes
from equipoise.numerics.blocks import InMemory, Matrix

__all__ = ["INTERCEPT", "Design", "DesignColumn", "build_design", "main_effects", "with_higher_terms"]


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
        if isinstance(scope, StreamedScope):
            raise scope.variables.table.refusal("Predicting at other values")
        recipes = [planned for planned in plan(self.formula, scope) if planned.in_model]
        return hold(recipes, self.shifts, scope)

    def take(self, rows: Codes) -> "Design":
        """The same columns for these ascending rows alone."""
        return replace(self, scope=self.scope.take(rows), matrix=InMemory(self.matrix.take(rows)))


def build_design(formula: Formula, scope: Scope, *, wide: bool = False, purpose: str = "this model") -> Design:
    """`wide` allows the many columns of a fit that forms no Hessian. A refusal names the `purpose`."""
    encoding = Encoding.learnt(formula, scope) if isinstance(scope, StreamedScope) and formula.terms else None
    seen = scope if encoding is None else encoding.scope.few(encoding.encoder)
    planned = plan(formula, seen, wide=wide and encoding is None, purpose=purpose)
    order = sorted(range(len(planned)), key=lambda i: not planned[i].in_model)
    stored = [planned[i] for i in order]
    shifts = typical_values(stored, seen)
    matrix: Matrix
    if encoding is None:
        matrix = hold(stored, shifts, scope)
    else:
        matrix = StreamedMatrix(encoding, tuple(item.key for item in stored), shifts)
    return Design(
        matrix=matrix,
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
    if moments > 1 or interactions:
        check_higher_terms(len(mains), interactions=interactions)
    added: list[Term] = []
    for main in mains if moments > 1 else ():
        values = scope.evaluate(main)
        if not isinstance(values, Factor):
            n_distinct = len(np.unique(values if scope.used is None else values[scope.used]))
            added += [power(main, exponent) for exponent in range(2, min(moments + 1, n_distinct))]
    return formula.plus([*added, *(pairs(mains) if interactions else ())])


def main_effects(formula: Formula) -> list[Expression]:
    """Each variable or function that the terms are made of, with a power or a basis reduced to its variable."""
    return list(dict.fromkeys(main_effect(part) for term in formula.terms for part in term))
