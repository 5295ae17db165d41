"""Weighting of multiply imputed data: weights are fitted in each completed table, and estimates pooled after."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from equipoise.data.columns import Factor
from equipoise.data.tables import Frame, Table, open_table
from equipoise.data.treatment import Arms
from equipoise.diagnostics.verdict import Verdict
from equipoise.errors import DataError, OptionError, count
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, read_only
from equipoise.report.summary import Facts, Grid, Printable, Summary, fixed
from equipoise.weighting.describe import design_facts
from equipoise.weighting.estimation.effect import Effects
from equipoise.weighting.estimation.uncertainty import check_poolable
from equipoise.weighting.imputed.balance import PooledBalance, pool_verdicts
from equipoise.weighting.imputed.pooled import PooledEffect, PooledRegression, in_each, require_same
from equipoise.weighting.options import WeightOptions
from equipoise.weighting.regression.regress import regress
from equipoise.weighting.regression.result import Regression
from equipoise.weighting.reporting.report import write_report
from equipoise.weighting.views.balance import verdict_part
from equipoise.weighting.views.row_table import row_columns

if TYPE_CHECKING:
    from equipoise.weighting.weighting import Weighting


def weight_imputed(
    tables: Sequence[Any], options: WeightOptions, fit: Callable[[Table, WeightOptions], "Weighting"]
) -> "PooledWeighting":
    """Fit each of the completed tables, which must have the same rows in the same order."""
    if len(tables) < 2:
        raise OptionError(
            f"A list of tables means multiple imputation, which needs at least two, and this has {len(tables)}.",
            "Pass one table by itself, or every completed table.",
        )
    opened = in_each(lambda data: open_table(data, options.names()), tables)
    require_same("number of rows", [table.n_rows for table in opened], "Each must be a completed copy of one table.")
    weightings = in_each(lambda table: fit(table, options), opened)
    if options.id is not None:
        _require_same_rows(options.id, [table.keys(options.id) for table in opened])
    treatments = [weighting.analysis.sample.treatment for weighting in weightings]
    arms = [treatment.labels if isinstance(treatment, Arms) else ("a dose",) for treatment in treatments]
    require_same("arms", arms, "Impute the treatment only with levels that were observed.")
    return PooledWeighting(weightings)


def _require_same_rows(name: str, ids: Sequence[Factor]) -> None:
    """Weights and influential rows are matched across the tables by position."""
    first, *others = (np.array(own.levels, object)[own.codes] for own in ids)
    for number, own in enumerate(others, 2):
        if n_rows := int((own != first).sum()):
            raise DataError(
                f"Tables 1 and {number} have a different {name!r} in {count(n_rows)}.", "Sort every table by it."
            )


@dataclass(frozen=True, eq=False, repr=False)
class PooledWeighting(Printable):
    """One weighting for each imputed table. Methods take the arguments of those of a `Weighting`."""

    weightings: tuple["Weighting", ...]

    @cached_property
    def weights(self) -> Array:
        """(rows, tables). Never average them: analyse each table with its own, and pool the results."""
        return read_only(np.column_stack([weighting.weights for weighting in self.weightings]))

    @property
    def ess(self) -> dict[Any, float]:
        """Each arm's effective sample size, averaged over the tables."""
        each = [weighting.ess for weighting in self.weightings]
        return {arm: float(np.mean([own[arm] for own in each])) for arm in each[0]}

    @property
    def estimand(self) -> str:
        """Its name, such as `"ATE"`."""
        return self.weightings[0].estimand

    @property
    def target_population(self) -> str:
        """Whom an effect describes, in words."""
        return self.weightings[0].target_population

    @cached_property
    def verdict(self) -> Verdict:
        """Every check that any table fails or is cautioned on."""
        return pool_verdicts([weighting.verdict for weighting in self.weightings])

    def to_frame(self) -> Frame:
        """Each table's `to_frame()`, one under another, after a column `imputation` that counts from 1."""
        each = [row_columns(weighting.analysis) for weighting in self.weightings]
        n_rows = self.weightings[0].analysis.sample.n_rows
        stacked = {name: np.concatenate([own[name] for own in each]) for name in each[0]}
        numbers = np.repeat(np.arange(1, len(each) + 1), n_rows)
        return self.weightings[0].analysis.sample.table.frame({"imputation": numbers, **stacked})

    def balance(self, *arguments: Any, **options: Any) -> PooledBalance:
        """Balance within each table, summarised by its mean and its worst."""
        return PooledBalance(in_each(lambda weighting: weighting.balance(*arguments, **options), self.weightings))

    def trim(self, *arguments: Any, **options: Any) -> "PooledWeighting":
        """Trim each table by its own scores."""
        return PooledWeighting(in_each(lambda weighting: weighting.trim(*arguments, **options), self.weightings))

    def truncate(self, *arguments: Any, **options: Any) -> "PooledWeighting":
        """Truncate each table's weights."""
        return PooledWeighting(in_each(lambda weighting: weighting.truncate(*arguments, **options), self.weightings))

    @overload
    def effect(self, outcome: str, **options: Any) -> PooledEffect: ...
    @overload
    def effect(self, outcome: Sequence[str], **options: Any) -> Effects: ...
    def effect(self, outcome: str | Sequence[str], **options: Any) -> PooledEffect | Effects:
        """The effect in each table, pooled by Rubin's rules; a ratio is pooled as its log."""
        check_poolable(options.get("se"))
        each: Sequence[Any] = in_each(lambda weighting: weighting.effect(outcome, **options), self.weightings)
        if not isinstance(each[0], Effects):
            return PooledEffect.of(each)
        return Effects(tuple(PooledEffect.of([own[name] for own in each]) for name in each[0]))

    def regress(self, formula: str, **options: Any) -> PooledRegression:
        """The regression in each table, with its coefficients, tests and predictions pooled by Rubin's rules."""
        check_poolable(options.get("se"))
        each: list[Regression] = []

        def fit(weighting: "Weighting") -> None:
            each.append(regress(weighting.analysis, formula, like=each[0].function.design if each else None, **options))

        in_each(fit, self.weightings)
        return PooledRegression.of(each)

    def report(self, path: str | os.PathLike[str], outcomes: Any = (), **options: Any) -> Path:
        """Write the report, with the pooled verdict and effects, and the figures of the least balanced table."""
        return write_report(self, path, outcomes, **options)

    def summary(self) -> Summary:
        analyses = [weighting.analysis for weighting in self.weightings]
        each = [list(design_facts(analysis)) for analysis in analyses]
        facts = [("Data", f"{len(each)} imputed tables of {analyses[0].sample.n_rows:,} rows, each weighted apart")]
        told: set[str] = set()
        for number, own in enumerate(each, 1):
            for label, words in own:
                if all((label, words) in other for other in each):
                    facts += [(label, words)] * (number == 1)
                elif label not in told:
                    told.add(label)
                    facts.append((label, f"in table {number}, {words}"))
        overlaps = [weighting.overlap() for weighting in self.weightings]
        ess = np.array([[arm.ess for arm in overlap.by_arm] for overlap in overlaps])
        shares = np.array([[arm.largest_share for arm in overlap.by_arm] for overlap in overlaps])
        arms = {
            overlaps[0].heading: overlaps[0].groups,
            "Mean ESS": [fixed(value, 1) for value in ess.mean(axis=0)],
            "Least ESS": [fixed(value, 1) for value in ess.min(axis=0)],
            "Largest weight's share": [f"{value:.1%}" for value in shares.max(axis=0)],
        }
        parts = [Facts(facts), Grid(arms), Facts([("Balance", self.balance().worst)]), verdict_part(self.verdict)]
        return Summary(f"Weights for {analyses[0].sample.treatment.name}", parts)
