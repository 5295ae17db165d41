"""The covariates as people know them, rather than as a model codes them."""

import ast
from dataclasses import dataclass

import numpy as np

from equipoise.data.columns import Column, Factor, as_factor, truth
from equipoise.data.expressions import MISSING_LEVEL, Scope
from equipoise.data.formula import Expression, Formula
from equipoise.numerics.arrays import Array, Codes, Mask


@dataclass(frozen=True, eq=False)
class Covariate:
    """One column, in the rows of an analysis. Numbers with just two values count as a factor."""

    name: str
    values: Column
    filled: Mask | None = None  # Where a missing number was replaced by the median. A factor has a level for that.

    @property
    def is_flag(self) -> bool:
        """Whether it is no and then yes, so that its second level tells all."""
        return isinstance(self.values, Factor) and [truth(level) for level in self.values.levels] == [False, True]


def read_covariates(formula: Formula, scope: Scope, rows: Codes | slice) -> list[Covariate]:
    declared = {_declared_factor(part) for term in formula.terms for part in term}
    covariates = []
    for name in formula.variables:
        column, missing = scope.variables[name], scope.incomplete.get(name)
        if isinstance(column, Factor) or name in declared:
            factor = as_factor(column)
            label = f"({MISSING_LEVEL})" if MISSING_LEVEL in factor.levels else MISSING_LEVEL
            codes = np.where(factor.codes < 0, np.intp(len(factor.levels)), factor.codes)
            covariates.append(Covariate(name, Factor(codes[rows], (*factor.levels, label)).restrict()))
            continue
        values = np.asarray(scope.evaluate(Expression.of_column(name)))[rows]
        filled = None if missing is None or not missing[rows].any() else missing[rows]
        coded = as_factor(values) if is_two_valued(values) else np.asarray(values, float)
        covariates.append(Covariate(name, coded, filled))
    return covariates


def is_two_valued(values: Array) -> bool:
    """Or constant."""
    return len(set(values[:64].tolist())) <= 2 and bool(((values == values.min()) | (values == values.max())).all())


def plain_terms(formula: Formula) -> dict[str, str]:
    """The variable behind each term that is a column as it stands, or `C()` of one. Every variable's name is a key."""
    terms = {name: name for name in formula.variables}
    for part in (term[0] for term in formula.terms if len(term) == 1):
        if name := _declared_factor(part):
            terms[part.label] = name
    return terms


def _declared_factor(part: Expression) -> str | None:
    match part.node:
        case ast.Call(ast.Name("C"), [ast.Name(name), *_]):
            return name
    return None
