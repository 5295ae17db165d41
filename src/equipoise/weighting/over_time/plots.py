"""The figures of a weighting over time."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from equipoise.data.tables import Columns
from equipoise.errors import OptionError
from equipoise.lazy import cached_property
from equipoise.report.charts import relabel
from equipoise.report.figure import Figure
from equipoise.report.time_charts import balance_map, counts_plot, weights_plot
from equipoise.weighting.over_time.periods import Periods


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
        balance, columns = self.periods.balance, self._balance
        if not self.has_balance:
            raise OptionError("There is no balance to draw.", "The model has no covariate besides time and treatment.")
        names = [relabel(name, labels or {}) for name in columns["covariate"]]
        time = self.periods.analysis.panel.time
        return balance_map({**columns, "covariate": names}, balance.statistic, self._columns["period"], time)

    @property
    def has_balance(self) -> bool:
        """Whether `balance` has anything to draw."""
        return bool(self._balance["period"])

    @cached_property
    def _balance(self) -> dict[str, list[Any]]:
        """Without the periods, and the levels of a covariate, that too few units have."""
        analysis, balance = self.periods.analysis, self.periods.balance
        shown, text = set(self._columns["period"]), " ".join(balance.names)
        rare = analysis.rare_labels(text, balance.design) if self.least > 1 else []
        common = {name for name in balance.names if not any(f"[{label}]" in name for label in rare)}
        cells = zip(balance.columns["period"], balance.columns["covariate"], strict=True)
        return _rows(balance.columns, [period in shown and name in common for period, name in cells])

    @property
    def _columns(self) -> Columns:
        return _rows(self.periods.columns, self.periods.columns["at_risk"] >= self.least)


def _rows(columns: Columns, chosen: Any) -> dict[str, list[Any]]:
    return {name: [values[i] for i in np.flatnonzero(chosen)] for name, values in columns.items()}
