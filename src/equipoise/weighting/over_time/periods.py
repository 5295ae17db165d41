"""The numbers at risk and the weights, period by period."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from equipoise.data.tables import Frame
from equipoise.data.treatment import Arms
from equipoise.diagnostics.overlap import QUANTILES, summarise_weights
from equipoise.diagnostics.verdict import MAX_WEIGHT_SHARE, MIN_ESS, MIN_ESS_SHARE, Finding, Verdict
from equipoise.errors import listing
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Codes, Mask
from equipoise.numerics.moments import weighted_quantiles
from equipoise.report.summary import Grid, Paragraph, Printable, Summary, fixed, number
from equipoise.weighting.over_time.analysis import OverTimeAnalysis
from equipoise.weighting.over_time.balance import BalanceOverTime
from equipoise.weighting.over_time.choice import BY_DESIGN
from equipoise.weighting.recipe import CENSORING
from equipoise.weighting.views.balance import verdict_part

MAX_DRIFT = 0.2  # Of a stabilised weight's mean from 1.

_WEIGHT_COLUMNS = ("mean", *QUANTILES, "ess", "largest_share")


@dataclass(frozen=True, eq=False, repr=False)
class Periods(Printable):
    """Each period's numbers at risk, weights and worst imbalance."""

    analysis: OverTimeAnalysis
    balance: BalanceOverTime

    @property
    def table(self) -> Frame:
        """One row a `period`: `at_risk`, the units in each arm and `lost`; the weights' `mean`, quantiles, `ess` and
        `largest_share`; and the worst imbalance with its `covariate`.

        The weights are those of the units not lost. Their mean and quantiles leave out the sampling weight.
        """
        return self.analysis.sample.table.frame(self.columns)

    @cached_property
    def columns(self) -> dict[str, Any]:
        """`table` as a plain mapping from each column's name to its values."""
        analysis, balance = self.analysis, self.balance
        columns: dict[str, Any] = {"period": list(analysis.panel.periods.levels), "at_risk": self._count(True)}
        if isinstance(arms := analysis.sample.treatment, Arms):
            columns |= {f"n[{label}]": self._count(rows) for label, rows in zip(arms.labels, arms.member, strict=True)}
        if analysis.recipe.lost is not None:
            columns["lost"] = self._count(analysis.recipe.lost)
        weights = [self._weights(rows[analysis.observed[rows]]) for rows in analysis.panel.rows_by_period]
        columns |= dict(zip(_WEIGHT_COLUMNS, np.transpose(weights), strict=True))
        before, after = np.full((2, analysis.panel.n_periods), np.nan)
        names: list[str | None] = [None] * len(after)
        for period, cell in balance.by_period.items():
            before[period], after[period] = np.abs(cell.before).max(), np.abs(cell.after).max()
            names[period] = balance.names[np.abs(cell.after).argmax()]
        return columns | {f"{balance.statistic}_before": before, balance.statistic: after, "covariate": names}

    def _count(self, rows: Mask | bool) -> Codes:
        panel = self.analysis.panel
        return np.bincount(panel.periods.codes[self.analysis.kept & rows], minlength=panel.n_periods)

    def _weights(self, rows: Codes) -> Array:
        if not len(rows):
            return np.full(len(_WEIGHT_COLUMNS), np.nan)
        factor, sampling = self.analysis.weights.factor.values[rows], self.analysis.case_weights[rows]
        summary = summarise_weights(None, factor * sampling, np.ones(len(rows), bool))
        quantiles = weighted_quantiles(factor, sampling, np.array(list(QUANTILES.values())))
        return np.array([summary.total / sampling.sum(), *quantiles, summary.ess, summary.largest_share])

    @cached_property
    def verdict(self) -> Verdict:
        """On every period's weights and balance."""
        separation = self.analysis.separation
        return Verdict((*([separation] if separation else []), *self._findings(), *self.balance.verdict.findings))

    def _findings(self) -> Iterator[Finding]:
        analysis, columns = self.analysis, self.columns
        n = columns["at_risk"] - columns.get("lost", 0)
        stabilised = analysis.options.stabilize is not False or analysis.sample.treatment.kind == "continuous"
        advice = "See whether truncate() changes the answer" + ("." if stabilised else ", and pass stabilize=True.")
        if where := self._where("ess", columns["ess"] < MIN_ESS_SHARE * n, ".1f"):
            problem = f"The effective sample size is under {MIN_ESS_SHARE:.0%} of the units where {where}."
            yield Finding("caution", "ess", problem, advice)
        heavy = columns["largest_share"] > np.maximum(MAX_WEIGHT_SHARE, 3 / np.maximum(n, 1))
        if where := self._where("largest_share", heavy, ".1%"):
            yield Finding("caution", "largest_weight", f"One unit carries much of the weight where {where}.", advice)
        drifted = (np.abs(columns["mean"] - 1) > MAX_DRIFT) & (n >= MIN_ESS)
        if stabilised and (where := self._where("mean", drifted, ".2f")):
            problem = f"Stabilised weights should average about 1, and do not where {where}."
            yield Finding("caution", "mean_weight", problem, "The model may be wrong, or some treatments near certain.")
        if where := self._where("at_risk", self._none_lost_by_design(), ","):
            yield Finding(
                "caution",
                "loss",
                f"No unit is lost where {where}, which the censoring model does not expect.",
                f"If that is by design, add C({analysis.panel.time}) to that model or pass pooled=False.",
            )
        if changing := analysis.panel.evolving(analysis.sample.design.scope.variables, analysis.numerator_variables):
            yield Finding(
                "caution",
                "numerator",
                f"The numerator has {listing(changing)}, which changes over time, so the weights do not adjust for it.",
                "Keep to baseline covariates, time and past treatment there.",
            )

    def _none_lost_by_design(self) -> Mask:
        analysis, panel = self.analysis, self.analysis.panel
        if (factor := analysis.fitted.models.get(CENSORING)) is None:
            return np.zeros(panel.n_periods, bool)
        log_chance = -np.bincount(panel.periods.codes, np.log(np.where(analysis.observed, factor.values, 1.0)))
        return np.asarray((self.columns["lost"] == 0) & (log_chance < np.log(BY_DESIGN)))

    def _where(self, column: str, periods: Mask, style: str) -> str:
        times, values = self.analysis.panel.labels, self.columns[column]
        found = listing((f"{times[i]} ({values[i]:{style}})" for i in np.flatnonzero(periods)), 5)
        return found and f"{self.analysis.panel.time} is {found}"

    def grid(self, least: int = 0, *, largest: bool = True) -> Grid:
        """The periods with at least so many units. The `largest` weight is one unit's own."""
        columns, statistic = self.columns, self.balance.statistic
        shown = {
            "Period": self.analysis.panel.labels,
            "At risk": columns["at_risk"],
            **({"Lost": columns["lost"]} if "lost" in columns else {}),
            "Mean weight": [number(value, 3) for value in columns["mean"]],
            "1%": [number(value, 2) for value in columns["q01"]],
            "99%": [number(value, 2) for value in columns["q99"]],
            "Largest": [number(value, 2) for value in columns["max"]],
            "ESS": [fixed(value, 1) for value in columns["ess"]],
            f"Worst {'SMD' if statistic == 'smd' else statistic}": [fixed(value) for value in columns[statistic]],
            "For": columns["covariate"],
        }
        if not largest:
            del shown["Largest"]
        periods = np.flatnonzero(columns["at_risk"] >= least)
        return Grid({name: [values[i] for i in periods] for name, values in shown.items()})

    def summary(self) -> Summary:
        note = "A weight is the product of a unit's factors so far. ESS is the effective sample size."
        return Summary("Weights by period", [self.grid(), Paragraph(note), verdict_part(self.verdict)])
