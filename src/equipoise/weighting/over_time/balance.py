"""Balance in each period, given treatment history."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from equipoise.data.design import Design, build_design
from equipoise.data.formula import Formula
from equipoise.data.tables import Frame
from equipoise.data.treatment import Arms
from equipoise.diagnostics.history import Cell, average, compare_arms, correlate_dose
from equipoise.diagnostics.verdict import MAX_SMD, Finding, Verdict, beyond
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Codes, ratio
from equipoise.report.summary import Grid, Paragraph, Printable, Summary, fixed
from equipoise.weighting.over_time.analysis import OverTimeAnalysis
from equipoise.weighting.over_time.recipe import TREATMENT
from equipoise.weighting.views.balance import verdict_part

FALSE_ALARMS = 0.05  # The chance that randomised treatments would fail in some cell.


@dataclass(frozen=True, eq=False, repr=False)
class BalanceOverTime(Printable):
    """How each period's treatment is related to the covariates, among units with the same previous treatment."""

    analysis: OverTimeAnalysis
    design: Design

    @property
    def statistic(self) -> str:
        """`"smd"`, or `"correlation"` for a dose."""
        return "smd" if isinstance(self.analysis.sample.treatment, Arms) else "correlation"

    @property
    def table(self) -> Frame:
        """One row a `period` and `covariate`: the statistic before and after weighting, averaged over histories."""
        return self.analysis.sample.table.frame(self.columns)

    @property
    def by_history(self) -> Frame:
        """The same for each `history`, which is the treatment in the period before."""
        return self.analysis.sample.table.frame(self._table(self._by_history))

    @cached_property
    def columns(self) -> dict[str, Any]:
        """`table` as a plain mapping from each column's name to its values."""
        columns = self._table(list(self.by_period.items()))
        del columns["history"]
        return columns

    @cached_property
    def names(self) -> list[str]:
        return [self.design.columns[position].name for position in self._checked]

    @cached_property
    def by_period(self) -> dict[int, Cell]:
        """Only the periods in which there is something to compare."""
        signed = self.analysis.sample.treatment.kind != "categorical"
        return {period: average(cells, signed=signed) for period, cells in enumerate(self._cells) if cells}

    @cached_property
    def verdict(self) -> Verdict:
        """Among so many comparisons some pass 0.1 by chance, so only one that chance cannot explain is a failure."""
        return Verdict(tuple(self._findings()))

    def _findings(self) -> Iterator[Finding]:
        from scipy.special import ndtri

        averaged = list(self.by_period.items())
        cells = averaged + [(period, cell) for period, cell in self._by_history if len(self._cells[period]) > 1]
        if not cells:
            if self.names:
                problem = "In no period do units with the same past have different treatments."
                yield Finding("fail", "overlap", problem, "Time and past treatment decide it, so nothing is compared.")
            return
        z = -ndtri(FALSE_ALARMS / 2 / (len(cells) * len(self.names)))
        words = "standardised difference" if self.statistic == "smd" else "correlation with the dose"
        if culprits := self._beyond(cells, z):
            yield Finding(
                "fail",
                self.statistic,
                f"The {words} is above {MAX_SMD}, and beyond chance, for {culprits}.",
                "Add splines, lags or interactions with time and past treatment, or pass pooled=False.",
            )
        elif culprits := self._beyond(averaged, 0.0):
            problem = f"The {words} is above {MAX_SMD} for {culprits}."
            yield Finding("caution", self.statistic, problem, "With so few units in a period, that may be chance.")

    def _beyond(self, cells: list[tuple[int, Cell]], z: float) -> str:
        panel = self.analysis.panel
        places = (panel.describe(t) + ("" if cell.history == "any" else f", {cell.history}") for t, cell in cells)
        names = [f"{name} where {place}" for place in places for name in self.names]
        values = np.concatenate([cell.after for _, cell in cells])
        noise = np.concatenate([cell.noise for _, cell in cells])
        return beyond(names, values, np.abs(values) * (np.abs(values) > z * noise), MAX_SMD)

    @cached_property
    def _checked(self) -> list[int]:
        history, design = set(self.analysis.history), self.design
        return [j for j in design.reported if not history.issuperset(design.columns[j].variables)]

    @property
    def _by_history(self) -> list[tuple[int, Cell]]:
        return [(period, cell) for period, cells in enumerate(self._cells) for cell in cells]

    @cached_property
    def _cells(self) -> list[list[Cell]]:
        analysis = self.analysis
        if not self._checked:
            return []
        choosing, weights = analysis.recipe.choosing, self._weights()
        among = analysis.kept if choosing is None else analysis.kept & choosing
        by_period = [rows[among[rows]] for rows in analysis.panel.rows_by_period]
        return [self._compare(rows, weights) if len(rows) else [] for rows in by_period]

    def _weights(self) -> Array:
        """Without a period's own numerator, its arms should be alike within any grouping of histories, however coarse.

        A dose keeps its numerator, without which weights are wild, and is compared given that model's terms instead.
        """
        weights, factors = self.analysis.weights.values, self.analysis.fitted.factors
        for name in ("censoring_numerator", "numerator") if self.statistic == "smd" else ("censoring_numerator",):
            weights = ratio(weights, factors[name].values) if name in factors else weights
        return weights

    def _compare(self, rows: Codes, weights: Array) -> list[Cell]:
        analysis, matrix = self.analysis, self.design.matrix.select(self._checked)
        treatment, before = analysis.sample.treatment, analysis.case_weights
        if not isinstance(treatment, Arms):
            numerator = analysis.recipe.models.get("numerator")
            given = numerator.sample.design.model.take(rows) if numerator else np.ones((1, len(rows)))
            return correlate_dose(matrix.take(rows), given, treatment.values[rows], before[rows], weights[rows])
        previous = analysis.panel.previous[rows]
        last = np.where(previous < 0, -1, treatment.codes[previous])
        histories = {
            "at the start" if arm < 0 else f"after {treatment.describe(arm)}": rows[last == arm]
            for arm in np.unique(last).tolist()
        }
        probabilities = np.asarray(analysis.fitted.models[TREATMENT].probabilities)
        return compare_arms(matrix, histories, treatment, probabilities, before, weights)

    def _table(self, cells: list[tuple[int, Cell]]) -> dict[str, Any]:
        times, names = self.analysis.panel.periods.levels, self.names
        return {
            "period": [times[period] for period, _ in cells for _ in names],
            "history": [cell.history for _, cell in cells for _ in names],
            "covariate": names * len(cells),
            "n": [cell.n for _, cell in cells for _ in names],
            f"{self.statistic}_before": np.ravel([cell.before for _, cell in cells]),
            self.statistic: np.ravel([cell.after for _, cell in cells]),
        }

    def summary(self) -> Summary:
        columns, statistic = self.columns, self.statistic
        heading = "SMD" if statistic == "smd" else "Correlation"
        shown = {
            "Period": [self.analysis.panel.labels[period] for period in self.by_period for _ in self.names],
            "Covariate": columns["covariate"],
            "Units": columns["n"],
            f"{heading} before": [fixed(value) for value in columns[f"{statistic}_before"]],
            f"{heading} after": [fixed(value) for value in columns[statistic]],
        }
        note = (
            "SMD is the standardised mean difference among units with the same previous treatment, averaged over those "
            "histories; by_history has each one."
            if statistic == "smd"
            else "Each correlation with the dose is partial, given the terms of the numerator."
        )
        return Summary("Balance by period", [Grid(shown, 2), Paragraph(note), verdict_part(self.verdict)])


def check_balance_over_time(analysis: OverTimeAnalysis, more: Formula | None = None) -> BalanceOverTime:
    """On the treatment model's terms, and any `more`."""
    design = analysis.sample.design
    if more is not None and (formula := design.formula.plus(more.terms)) != design.formula:
        design = build_design(formula, analysis.scope_of(formula, analysis.sample.used))
    return BalanceOverTime(analysis, design)
