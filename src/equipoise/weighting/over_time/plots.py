"""The figures of a weighting over time, and its report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from equipoise.data.tables import Columns
from equipoise.diagnostics.small_cells import SMALLEST_CELL
from equipoise.errors import OptionError
from equipoise.report.charts import relabel
from equipoise.report.figure import Figure
from equipoise.report.page import Section, render_page
from equipoise.report.summary import Facts, Part, Summary
from equipoise.report.time_charts import balance_map, counts_plot, weights_plot
from equipoise.weighting.balance import verdict_part
from equipoise.weighting.over_time.describe import design_facts
from equipoise.weighting.over_time.periods import Periods
from equipoise.weighting.survival.result import Survival


@dataclass(frozen=True, eq=False)
class PlotsOverTime:
    """Diagnostics by period. Each method gives a `Figure`."""

    periods: Periods
    least: int = 1  # Periods with fewer units are not drawn.

    def weights(self) -> Figure:
        """The mean weight in each period, with the middle half and the middle 98% of the weights."""
        return weights_plot(self._columns, self.periods.analysis.panel.time)

    def at_risk(self) -> Figure:
        """The units at risk in each period, and their effective sample size."""
        return counts_plot(self._columns, self.periods.analysis.panel.time)

    def balance(self, *, labels: Mapping[str, str] | None = None) -> Figure:
        """Each covariate's imbalance in each period, before and after weighting.

        Args:
            labels: What to call covariates in the figure.
        """
        balance, shown = self.periods.balance, set(self._columns["period"])
        columns = _rows(balance.columns, [period in shown for period in balance.columns["period"]])
        if not columns["period"]:
            raise OptionError("There is no balance to draw.", "The model has no covariate besides time and treatment.")
        names = [relabel(name, labels or {}) for name in columns["covariate"]]
        time = self.periods.analysis.panel.time
        return balance_map({**columns, "covariate": names}, balance.statistic, self._columns["period"], time)

    @property
    def _columns(self) -> Columns:
        return _rows(self.periods.columns, self.periods.columns["at_risk"] >= self.least)


def _rows(columns: Columns, chosen: Any) -> dict[str, list[Any]]:
    return {name: [values[i] for i in np.flatnonzero(chosen)] for name, values in columns.items()}


def report_over_time(periods: Periods, sections: Sequence[Section] = ()) -> str:
    """The page's text. It names no unit, and leaves out periods with only a few."""
    analysis, plots = periods.analysis, PlotsOverTime(periods, SMALLEST_CELL)
    design = Summary("Design", [Facts(list(design_facts(analysis))), verdict_part(periods.verdict)])
    parts: list[Part] = [periods.grid(SMALLEST_CELL, largest=False)]
    if (periods.columns["at_risk"] >= SMALLEST_CELL).any():
        parts = [plots.weights(), plots.at_risk(), *parts]
    pages: list[Section] = [design, Summary("Weights by period", parts)]
    if any(periods.columns["at_risk"][period] >= SMALLEST_CELL for period in periods.balance.by_period):
        pages.append(Summary("Balance by period", [plots.balance()]))
    pages += [section.section() if isinstance(section, Survival) else section for section in sections]
    return render_page(f"Weights for {analysis.sample.treatment.name} over time", pages)
