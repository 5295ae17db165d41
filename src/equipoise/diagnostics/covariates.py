"""The covariates as people know them, rather than as a model codes them."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from equipoise.data.columns import Column, Factor, as_factor, truth
from equipoise.data.expressions import MISSING_LEVEL, Scope
from equipoise.data.formula import Expression, Formula
from equipoise.numerics.arrays import Codes, Mask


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
    declared = set(_declared_factors(formula))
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
        binary = len(set(values[:64].tolist())) <= 2 and ((values == values.min()) | (values == values.max())).all()
        filled = None if missing is None or not missing[rows].any() else missing[rows]
        covariates.append(Covariate(name, as_factor(values) if binary else np.asarray(values, float), filled))
    return covariates


def _declared_factors(formula: Formula) -> Iterable[str]:
    for part in (part for term in formula.terms for part in term):
        match part.node:
            case ast.Call(ast.Name("C"), [ast.Name(name), *_]):
                yield name
