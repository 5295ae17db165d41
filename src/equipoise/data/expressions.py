"""Computing a formula's expressions on a table."""

import ast
from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date, time, timedelta
from typing import Any

import numpy as np

from equipoise.data.columns import Column, Factor, as_factor, refuse_disguised_numbers, truth
from equipoise.data.formula import Expression
from equipoise.data.functions import LEARNT, PLAIN, WITHIN_UNIT
from equipoise.data.panel import Panel
from equipoise.data.sparse_columns import Densified, SparseColumn
from equipoise.errors import DataError, FormulaError, count, listing, suggestion
from equipoise.numerics.arrays import Array, Codes, Mask

MISSING_LEVEL = "missing"

_OPERATORS: dict[type, Callable[..., Array]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}


@dataclass(frozen=True, eq=False)
class Scope:
    """The columns that expressions read, and what was learnt from them: levels, knots and medians.

    Learning uses only the `used` rows (None for all) and happens once, so that the same encoding can be applied to
    other values later.
    """

    variables: Mapping[str, Column]
    n_rows: int
    used: Mask | None = None
    incomplete: Mapping[str, Mask] = field(default_factory=dict)  # Where to fill in missing values.
    learnt: dict[str, Any] = field(default_factory=dict)
    panel: Panel | None = None  # What `lag` and `cumsum` need.
    sparse: Mapping[str, SparseColumn] = field(default_factory=dict)  # Those variables that are held sparse.

    def with_sparse(self, columns: Mapping[str, SparseColumn]) -> "Scope":
        """With these variables too. Each is made dense only while it is in use."""
        return replace(self, variables=_either(self.variables, Densified(columns)), sparse=columns) if columns else self

    def take(self, rows: Codes) -> "Scope":
        """The scope of these rows alone."""
        variables = {name: take_rows(column, rows) for name, column in self.variables.items()}
        incomplete = {name: where[rows] for name, where in self.incomplete.items()}
        used = None if self.used is None else self.used[rows]
        return _SomeRows(variables, len(rows), used, incomplete, self.learnt, whole=self, rows=rows)

    def with_values(self, changed: Mapping[str, Column]) -> "Scope":
        # A column that was filled in keeps its flag, which no row has any longer.
        incomplete = {name: rows & (name not in changed) for name, rows in self.incomplete.items()}
        sparse = {name: column for name, column in self.sparse.items() if name not in changed}
        return replace(self, variables=_either(changed, self.variables), incomplete=incomplete, sparse=sparse)

    def glimpse(self, name: str) -> Column:
        """A variable or, if reading it whole is costly, a random sample of it."""
        return self.variables[name]

    def flagged(self) -> list[str]:
        """The columns whose missing values were replaced by a median, and so need a flag."""
        return [name for name in self.incomplete if f"median {name}" in self.learnt]

    def stored(self, expression: Expression) -> Any:
        """As `evaluate`, except that a sparse variable stays a `SparseColumn`."""
        column = self.sparse.get(expression.label) if isinstance(expression.node, ast.Name) else None
        return self.evaluate(expression) if column is None else column

    def evaluate(self, expression: Expression) -> Column:
        """A factor, one number a row, or a basis of (columns, rows)."""
        if isinstance(expression.node, ast.Name):
            value = self._variable(expression.label)
            if isinstance(value, Factor):
                refuse_disguised_numbers(expression.label, value, f"write C({expression.label}) in a formula")
                self._refuse_dates_and_ids(expression.label, value)
        else:
            value = self._call(expression)
        return self._with_learnt_levels(expression, value) if isinstance(value, Factor) else value

    def _call(self, expression: Expression) -> Column:
        try:
            with np.errstate(all="ignore"):
                value = self._compute(expression.node)
            if not expression.variables:
                raise ValueError("it reads no column")
            if isinstance(value, Factor):
                return value
            self._require_finite(value)
        except (TypeError, ValueError, OverflowError) as error:
            cause = str(error).rpartition("() ")[2]
            raise FormulaError(f"Cannot compute {expression.label}: {cause}.", "Change that term.") from None
        return np.asarray(value)

    def _compute(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.List(items) | ast.Tuple(items):
                return [self._compute(item) for item in items]
            case ast.Name(name):
                return self._variable(name)
            case ast.UnaryOp(operator, operand):
                return _OPERATORS[type(operator)](self._number(operand))
            case ast.BinOp(left, operator, right):
                return _OPERATORS[type(operator)](self._number(left), self._number(right))
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as operator], [ast.Constant(str(label))]):
                factor = self._factor(left)
                if (position := factor.position(label)) is None:
                    raise ValueError(f"there is no level {label!r}. {suggestion(label, factor.levels)[:-1]}")
                return _OPERATORS[type(operator)](factor.codes, position)
            case ast.Compare(left, [operator], [right]):
                return _OPERATORS[type(operator)](self._require_finite(self._number(left)), self._number(right))
            case ast.Call(ast.Name(function), [first, *others], keywords):
                options = {str(keyword.arg): self._compute(keyword.value) for keyword in keywords}
                if function in PLAIN:
                    return PLAIN[function](*map(self._number, [first, *others]), **options)
                settings = [self._compute(other) for other in others]
                if function in WITHIN_UNIT:
                    return self._within_unit(function, self._compute(first), settings, options)
                if function == "C":
                    return _categorical(self._factor(first), *settings, **options)
                x = self._require_finite(self._number(first))
                learn = LEARNT[function]
                return self._remember(ast.dump(node), lambda: learn(self._used(x), *settings, **options))(x)
        raise ValueError("give a function its column, and compare two things at a time")

    def _within_unit(self, function: str, values: Any, settings: list[Any], options: dict[str, Any]) -> Column:
        if self.panel is None:
            raise FormulaError(
                f"{function}() works within a unit's periods, and these rows have none.",
                "Use weight_over_time(), or compute it as a column first.",
            )
        if not isinstance(values, Factor) and np.ndim(values) != 1:
            raise ValueError(f"{function} takes one column")
        return (_lag if function == "lag" else _cumsum)(self.panel, values, *settings, **options)

    def _number(self, node: ast.expr) -> Array:
        value = self._compute(node)
        if isinstance(value, Factor | str | list):
            raise TypeError(f"{ast.unparse(node)} is not numeric")
        return np.asarray(value, float)

    def _factor(self, node: ast.expr) -> Factor:
        if not isinstance(node, ast.Name):
            value = self._compute(node)
            return value if isinstance(value, Factor) else as_factor(self._require_finite(np.asarray(value, float)))
        factor = as_factor(self.variables[node.id])
        if node.id not in self.incomplete:
            return factor
        label = f"({MISSING_LEVEL})" if MISSING_LEVEL in factor.levels else MISSING_LEVEL
        codes = np.where(factor.codes < 0, np.intp(len(factor.levels)), factor.codes)
        return Factor(codes, (*factor.levels, label), factor.declared)

    def _variable(self, name: str) -> Column:
        column = self.variables[name]
        if isinstance(column, Factor) and self.panel is not None and name == self.panel.time:
            panel = self.panel  # A date stands for its period's number.
            return panel.periods.codes if panel.dated else np.array(panel.periods.levels)[panel.periods.codes]
        if isinstance(column, Factor):
            return self._factor(ast.Name(name))
        if name not in self.incomplete:
            return column
        median = self._remember(f"median {name}", lambda: np.nanmedian(self._used(column)))
        return np.where(self.incomplete[name], median, column)

    def _with_learnt_levels(self, expression: Expression, factor: Factor) -> Factor:
        levels = self._remember(f"levels {expression.key}", lambda: factor.restrict(self.used).levels)
        if levels == factor.levels:
            return factor
        position = {level: i for i, level in enumerate(levels)}
        if unseen := [level for level in factor.restrict(self.used).levels if level not in position]:
            raise DataError(
                f"The model has not seen {listing(map(repr, unseen))} in {expression.label}.",
                f"Its levels are {listing(map(repr, levels))}.",
            )
        return factor.recode(levels, [position.get(level, -1) for level in factor.levels])

    def _refuse_dates_and_ids(self, name: str, factor: Factor) -> None:
        if factor.levels and isinstance(factor.levels[0], date | time | timedelta):
            raise DataError(f"Column {name!r} holds dates or times.", "Turn it into a number, such as a year.")
        if not factor.declared and len(factor.levels) > max(20, self.n_rows / 2):
            raise DataError(
                f"Column {name!r} has {len(factor.levels):,} different labels in {count(self.n_rows)}, like an id.",
                f"Leave it out or, if it is a factor, write C({name}).",
            )

    @np.errstate(over="ignore")
    def _require_finite(self, values: Array) -> Array:
        if values.ndim and not np.isfinite(np.square(values, dtype=float).sum()):
            usable = np.abs(np.atleast_2d(self._used(values))) < 1e150
            if n_bad := int((~usable.all(axis=0)).sum()):
                raise ValueError(f"it is undefined or infinite in {count(n_bad)}")
        return values

    def _used(self, values: Array) -> Array:
        return values if self.used is None else values[..., self.used]

    def _remember(self, key: str, learn: Callable[[], Any]) -> Any:
        if key not in self.learnt:
            self.learnt[key] = learn()
        return self.learnt[key]


@dataclass(frozen=True, eq=False, kw_only=True)
class _SomeRows(Scope):
    """Expressions are computed on the whole table and then cut, because a lag reaches into other rows."""

    whole: Scope
    rows: Codes

    def evaluate(self, expression: Expression) -> Column:
        return take_rows(self.whole.evaluate(expression), self.rows)


def _either(*variables: Any) -> Mapping[str, Column]:
    """Each name's column in the first mapping that has it."""
    return ChainMap(*variables)


def take_rows(column: Column, rows: Codes) -> Column:
    return replace(column, codes=column.codes[rows]) if isinstance(column, Factor) else column.take(rows, axis=-1)


def _lag(panel: Panel, values: Column, k: int = 1, fill: Any = 0) -> Column:
    """The value `k` periods before. For labels, a `fill` that is not one of them becomes a level of its own."""
    if not (isinstance(k, int) and k >= 1):
        raise ValueError("k must be a whole number of at least 1")
    rows = panel.earlier(k)
    if not isinstance(values, Factor):
        if isinstance(fill, Factor | str | list):
            raise TypeError("fill must be numeric")
        return np.where(rows < 0, np.asarray(fill, float), values[rows])
    if not isinstance(fill, str | int | float):
        raise TypeError("fill must be one label")
    alike = (i for i, level in enumerate(values.levels) if truth(fill) is not None and truth(level) == truth(fill))
    position = next(alike, values.position(fill))
    levels = (*values.levels, fill) if position is None else values.levels
    start = np.intp(len(values.levels) if position is None else position)
    return Factor(np.where(rows < 0, start, values.codes[rows]), levels, values.declared)


def _cumsum(panel: Panel, values: Column) -> Array:
    if isinstance(values, Factor):
        meanings = [truth(level) for level in values.levels]
        if None in meanings:
            raise TypeError(f"labels cannot be added; count one of them, as cumsum(x == {values.levels[-1]!r})")
        values = np.array([*meanings, np.nan], float)[values.codes]
    return panel.accumulate(values)


def _categorical(factor: Factor, reference: object = None) -> Factor:
    """C(): a factor, with `reference` as its first level."""
    if reference is None:
        return factor
    first = factor.position(reference)
    if first is None:
        raise ValueError(f"there is no level {reference!r}")
    order = [first, *(i for i in range(len(factor.levels)) if i != first)]
    return factor.recode([factor.levels[i] for i in order], np.argsort(order))
