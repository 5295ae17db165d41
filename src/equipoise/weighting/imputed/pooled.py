"""Effects and regressions of imputed tables: the first table's result, with pooled estimates in place of its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

import numpy as np

from equipoise.data.columns import Column
from equipoise.data.tables import Columns
from equipoise.diagnostics.verdict import Verdict
from equipoise.errors import DataError, EquipoiseError, FormulaError, OptionError, listing
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import ratio
from equipoise.progress import progress
from equipoise.weighting.estimation.effect import Effect
from equipoise.weighting.estimation.uncertainty import pool
from equipoise.weighting.imputed.balance import pool_verdicts, worst_table
from equipoise.weighting.regression.predictions import Predictions
from equipoise.weighting.regression.result import Regression
from equipoise.weighting.views.balance import Balance

Item = TypeVar("Item")
Result = TypeVar("Result")

_SAME_LEVELS = "Merge rare levels, so that every table has them all."


@dataclass(frozen=True, eq=False, repr=False)
class PooledEffect(Effect):
    """An `Effect` pooled over imputed tables. Its tables also have `df` and `missing_information`."""

    members: tuple[Effect, ...]

    @classmethod
    def of(cls, members: Sequence[Effect]) -> "PooledEffect":
        cells = [tuple(map(own.layout.describe, range(len(own.layout)))) for own in members]
        require_same("subgroups", cells, _SAME_LEVELS)
        changes: dict[str, Any] = {"estimates": pool([own.estimates for own in members]), "facts": _all_facts(members)}
        return cls(**_fields(members[0]) | changes, members=tuple(members))

    @property
    def imputations(self) -> tuple[Effect, ...]:
        return self.members

    @cached_property
    def verdict(self) -> Verdict:
        return pool_verdicts([own.verdict for own in self.members])

    @cached_property
    def error_columns(self) -> dict[str, Any]:
        """Each kind of standard error, pooled."""
        each, pooled = [own.error_columns for own in self.members], dict(self.members[0].error_columns)
        within = np.mean([np.square(own.columns["se"]) for own in self.members], axis=0)
        between = np.maximum(np.square(self.columns["se"]) - within, 0)
        for name in ("se_fixed", "se_sandwich", "se_averaged"):
            pooled[name] = np.sqrt(np.mean([np.square(own[name]) for own in each], axis=0) + between)
        fixed, sandwich = np.square([pooled["se_fixed"], pooled["se_sandwich"]])
        return pooled | {"variance_removed": ratio(fixed - sandwich, fixed)}

    @cached_property
    def subgroup_balance(self) -> dict[Any, Balance]:
        """The balance of each subgroup, in the table where it is worst."""
        each = [own.subgroup_balance for own in self.members]
        return {level: each[worst_table([own[level] for own in each])][level] for level in each[0]}


@dataclass(frozen=True, eq=False, repr=False)
class PooledRegression(Regression):
    """A `Regression` pooled over imputed tables. Predictions are made in each table, and pooled after."""

    members: tuple[Regression, ...]

    @classmethod
    def of(cls, members: Sequence[Regression]) -> "PooledRegression":
        require_same("coefficients", [tuple(own.function.design.model_names) for own in members], _SAME_LEVELS)
        require_same("outcome levels", [own.function.response.levels for own in members], _SAME_LEVELS)
        require_same("redundant columns", [tuple(np.flatnonzero(~own.estimable)) for own in members], _SAME_LEVELS)
        notes = tuple(dict.fromkeys(note for own in members for note in own.context.notes))
        changes: dict[str, Any] = {
            "estimates": pool([own.estimates for own in members]),
            "context": replace(members[0].context, notes=notes),
        }
        return cls(**_fields(members[0]) | changes, members=tuple(members))

    @cached_property
    def verdict(self) -> Verdict:
        """Every check that any table's weights fail or are cautioned on."""
        return pool_verdicts([verdict for own in self.members if (verdict := own.verdict) is not None])

    def average(self, settings: Sequence[Mapping[str, Column]], labels: Columns, **options: Any) -> Predictions:
        """As for a `Regression`, in each table."""
        each = in_each(lambda own: own.average(settings, labels, **options), self.members)
        estimates = pool([own.estimates for own in each])
        facts = tuple((label, estimates.description if label == "Error" else words) for label, words in each[0].facts)
        return replace(each[0], estimates=estimates, facts=facts, members=each)


def in_each(function: Callable[[Item], Result], items: Sequence[Item]) -> tuple[Result, ...]:
    """The same work for each table. An error says which table it came from, unless the request is at fault."""
    results = []
    with progress(len(items), "Tables") as advance:
        for number, item in enumerate(items, 1):
            try:
                results.append(function(item))
            except EquipoiseError as error:
                if number == 1 and isinstance(error, OptionError | FormulaError):
                    raise
                raise type(error)(f"In table {number}: {error.problem}", error.hint) from None
            advance(1)
    return tuple(results)


def require_same(what: str, values: Sequence[Any], hint: str) -> None:
    for number, value in enumerate(values, 1):
        if value != values[0]:
            first, other = (listing(own) if isinstance(own, tuple) else own for own in (values[0], value))
            raise DataError(f"Tables 1 and {number} differ in their {what}: {first} against {other}.", hint)


def _fields(result: Effect | Regression) -> dict[str, Any]:
    return {field.name: getattr(result, field.name) for field in fields(result)}


def _all_facts(effects: Sequence[Effect]) -> tuple[tuple[str, str], ...]:
    """The first table's, and any note that only another has."""
    return tuple(dict.fromkeys([*effects[0].facts, *(("Note", note) for own in effects for note in own.notes)]))
