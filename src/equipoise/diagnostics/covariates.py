"""The covariates as people know them, rather than as a model codes them."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from equipoise.data.columns import Column, Factor, as_factor
from equipoise.data.expressions import MISSING_LEVEL, Scope
from equipoise.data.formula import Expression, Formula
from equipoise.lazy import cached_property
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
        return isinstance(self.values, Factor) and self.values.truths == [False, True]


@dataclass(frozen=True, eq=False)
class Covariates(Mapping[str, Covariate]):
    """A formula's variables, by name. Each is read when it is looked up, so that only one need be in memory."""

    formula: Formula
    scope: Scope
    rows: Codes | slice

    def __iter__(self) -> Iterator[str]:
        return iter(self.formula.variables)

    def __len__(self) -> int:
        return len(self.formula.variables)

    def __getitem__(self, name: str) -> Covariate:
        column, missing, rows = self.scope.variables[name], self.scope.incomplete.get(name), self.rows
        if isinstance(column, Factor) or name in self._declared:
            factor = as_factor(column if isinstance(column, Factor) else np.asarray(column))
            label = f"({MISSING_LEVEL})" if MISSING_LEVEL in factor.levels else MISSING_LEVEL
            codes = np.where(factor.codes < 0, np.intp(len(factor.levels)), factor.codes)
            return Covariate(name, Factor(codes[rows], (*factor.levels, label)).restrict())
        values = np.asarray(column if missing is None else self.scope.evaluate(Expression.of_column(name)))[rows]
        filled = None if missing is None or not missing[rows].any() else missing[rows]
        return Covariate(name, as_factor(values) if is_two_valued(values) else np.asarray(values, float), filled)

    @cached_property
    def _declared(self) -> set[str | None]:
        return {_declared_factor(part) for term in self.formula.terms for part in term}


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
