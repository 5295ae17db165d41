"""`weight_over_time`, and the weighting that it returns."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from equipoise.data.formula import parse_terms
from equipoise.data.tables import Frame, Table, open_table
from equipoise.diagnostics.verdict import Verdict
from equipoise.errors import OptionError
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Mask, read_only
from equipoise.report.output import write_files
from equipoise.report.page import Section
from equipoise.report.summary import Facts, Printable, Summary
from equipoise.weighting.over_time.analysis import OverTimeAnalysis
from equipoise.weighting.over_time.balance import BalanceOverTime, check_balance_over_time
from equipoise.weighting.over_time.describe import coefficient_columns, design_facts, row_columns, scores_by_row
from equipoise.weighting.over_time.options import OverTimeOptions
from equipoise.weighting.over_time.periods import Periods
from equipoise.weighting.over_time.plots import PlotsOverTime
from equipoise.weighting.over_time.prepare import prepare_over_time
from equipoise.weighting.over_time.report import report_over_time
from equipoise.weighting.over_time.structural import StructuralModel, regress_over_time
from equipoise.weighting.over_time.survival import survival_over_time
from equipoise.weighting.survival.result import Survival
from equipoise.weighting.trimming import Truncation
from equipoise.weighting.views.balance import verdict_part


def weight_over_time(
    data: Any,
    formula: str,
    *,
    id: str,
    time: str,
    stabilize: bool | str = True,
    censoring: str | None = None,
    absorbing: bool = False,
    pooled: bool = True,
    method: Any = "glm",
    treated: Any = None,
    reference: Any = None,
    treatment_type: str | None = None,
    sampling_weights: str | None = None,
    cluster: str | None = None,
    strata: str | None = None,
    missing: str = "error",
    seed: int = 0,
) -> "WeightingOverTime":
    """Fit weights under which each period's treatment is unrelated to the covariates so far. No outcome is read.

    Args:
        data: A pandas, Polars or Arrow table, or the path of a file, with one row a unit and period, in any order.
            A row's covariates come before its treatment, and its loss and outcome after.
        formula: The treatment and its confounders, as `"treat ~ period + lag(treat) + cd4 + lag(cd4)"`.
        id: The column of units.
        time: The column of periods, as numbers or dates.
        stabilize: `True` multiplies by a numerator with the terms that involve only time and treatment. Give other
            terms as text; any baseline covariate among them must then be in the outcome's model.
        censoring: A model of loss to follow-up, as `"lost ~ treat + cd4"`, where 1 marks a unit's last row.
        absorbing: The treatment never stops once started, so only its start is modelled.
        pooled: One model for all periods, or with `False` one for each.
        method: Any method that gives scores: `"glm"`, `"cbps"`, a learner, an ensemble, or `Scores("e")`.
        treated: The treated level, unless it is 1, true or yes.
        reference: Of three or more arms, the one that others are compared with, and that counts as untreated.
        treatment_type: `"categorical"` or `"continuous"`, which a column of three to ten whole numbers needs.
        sampling_weights: The column of each unit's survey weight.
        cluster: A column that groups units, such as clinics. By default each unit is a cluster.
        strata: The column of the survey's strata.
        missing: For missing covariates: `"error"`, `"drop"` the whole unit, or fill in with an `"indicator"`.
        seed: For methods that draw random numbers.

    Raises:
        EquipoiseError: For any problem with the data or the options. Its message names the cause and a remedy.
    """
    options = OverTimeOptions(**{name: value for name, value in locals().items() if name != "data"})
    return fit_over_time(open_table(data, options.names()), options)


def fit_over_time(table: Table, options: OverTimeOptions, eligible: Mask | None = None) -> "WeightingOverTime":
    recipe = prepare_over_time(table, options, eligible)
    return WeightingOverTime(OverTimeAnalysis(options, recipe, recipe.fit(recipe.sample.case_weights)))


@dataclass(frozen=True, eq=False, repr=False)
class WeightingOverTime(Printable):
    """Fitted weights over time. Print it, check `periods()` and `balance()`, and only then model an outcome."""

    analysis: OverTimeAnalysis

    @cached_property
    def weights(self) -> Array:
        """For every input row, the product of its unit's factors so far; 0 if it was lost or left out."""
        return read_only(np.ascontiguousarray(self.analysis.weights.values))

    @cached_property
    def scores(self) -> Array | None:
        """P(treated | the past) for every input row, or (rows, arms) for three or more arms; None for a dose."""
        scores = scores_by_row(self.analysis)
        return None if scores is None else read_only(scores)

    @property
    def ess(self) -> dict[Any, float]:
        """The effective sample size in each period."""
        columns = self._periods.columns
        return dict(zip(columns["period"], columns["ess"].tolist(), strict=True))

    @property
    def target_population(self) -> str:
        """Whom an estimate describes, in words."""
        return self.analysis.population

    @property
    def n_dropped(self) -> int:
        """Rows left out, with their units, for a missing value or a sampling weight of 0."""
        return int((~self.analysis.kept).sum())

    @property
    def n_capped(self) -> int:
        """Rows whose weight was changed by `truncate`."""
        capped = np.logical_or.reduce([stage.capped for stage in self.analysis.fitted.capped])
        return int((capped & self.analysis.kept).sum())

    @property
    def verdict(self) -> Verdict:
        """Its `status` is `"pass"`, `"caution"` or `"fail"`, and its `findings` say why and in which periods."""
        return self._periods.verdict

    @property
    def coefficients(self) -> Frame:
        """The table of every fitted model, whose `factor` says which factor of the weight a row belongs to."""
        return self.analysis.sample.table.frame(coefficient_columns(self.analysis))

    def to_frame(self) -> Frame:
        """For each input row: its id, period, treatment and score, that period's own factors, and its `weight`."""
        return self.analysis.sample.table.row_frame(row_columns(self.analysis))

    def periods(self) -> Periods:
        """Each period's numbers at risk, mean weight, tails, effective sample size and worst imbalance."""
        return self._periods

    @cached_property
    def _periods(self) -> Periods:
        return Periods(self.analysis, check_balance_over_time(self.analysis))

    def balance(self, covariates: str | Sequence[str] | None = None) -> BalanceOverTime:
        """Compare each period's arms among units with the same previous treatment, before and after weighting.

        Args:
            covariates: More to check than the model has: column names, or terms such as `"lag(cd4) + I(age**2)"`.
        """
        if covariates is None:
            return self._periods.balance
        return check_balance_over_time(self.analysis, parse_terms(covariates))

    def truncate(
        self, cap: float | None = None, *, quantiles: tuple[float, float] | None = None
    ) -> "WeightingOverTime":
        """Limit extreme weights, after the product over periods and before the sampling weight. Every row stays.

        Args:
            cap: The largest weight allowed.
            quantiles: Hold the positive weights between these quantiles of all periods', such as `(0.01, 0.99)`.
        """
        analysis = self.analysis
        recipe = replace(analysis.recipe, truncations=(*analysis.recipe.truncations, Truncation(cap, quantiles)))
        fitted = recipe.assemble(analysis.fitted.models, analysis.case_weights)
        return WeightingOverTime(replace(analysis, recipe=recipe, fitted=fitted))

    def regress(
        self,
        formula: str,
        *,
        rows: str | None = None,
        family: str = "gaussian",
        link: str | None = None,
        offset: str | None = None,
        se: Any = "sandwich",
        level: float = 0.95,
    ) -> StructuralModel:
        """Fit a marginal structural model, with errors that are clustered by unit and allow for every fitted model.

        Args:
            formula: The outcome, on treatment history, time and baseline covariates: `"y ~ cumsum(treat) + sex"`.
            rows: `"last"` for an outcome in each unit's last row, or `"all"` for one in every period.
            family: As for `Weighting.regress`, such as `"gaussian"`, `"binomial"` or `"poisson"`.
            link: Another link than the family's usual one.
            offset: A term with a coefficient of 1, such as `"log(days)"`.
            se: `"sandwich"`, `"fixed"`, `"bootstrap"` or a `Bootstrap`, which draws whole units.
            level: The intervals' coverage.
        """
        return regress_over_time(
            self._periods, formula, rows=rows, family=family, link=link, offset=offset, se=se, level=level
        )

    def survival(
        self,
        formula: str,
        *,
        model: str | None = None,
        regimes: Mapping[str, Any] | None = None,
        reference: str | None = None,
        se: Any = "sandwich",
        level: float = 0.95,
    ) -> Survival:
        """Survival curves had every unit followed each regime from the first period, and none been lost.

        Args:
            formula: The column that is 1 in the period of a unit's event, for Kaplan–Meier curves among the units that
                followed each regime; or a model of its hazard, as `"died ~ treat + C(period)"`.
            model: For a formula, `"logistic"` (pooled, the default) or `"cox"`, which needs no term for time.
            regimes: Each name's treatment, as one value or one for each period:
                `{"never": 0, "always": 1, "late": [0, 0, 1, 1]}`. By default, each arm throughout.
            reference: The regime that others are compared with; by default `"never"`, or else the first.
            se: `"sandwich"`, `"fixed"`, `"bootstrap"` or a `Bootstrap`, which draws whole units.
            level: The intervals' coverage.
        """
        return survival_over_time(
            self._periods, formula, model=model, regimes=regimes, reference=reference, se=se, level=level
        )

    @property
    def plot(self) -> PlotsOverTime:
        """Figures by period: `.weights()`, `.balance()` and `.at_risk()`."""
        return PlotsOverTime(self._periods)

    def report(self, path: str | os.PathLike[str], *, sections: Sequence[Section] = ()) -> Path:
        """Write one HTML page with the design, the verdict and the diagnostics by period. It needs no network.

        Args:
            path: The file to write.
            sections: Results to add, such as structural models and survival curves.
        """
        if Path(path).suffix.lower() not in (".html", ".htm"):  # Which also keeps it from replacing the data.
            raise OptionError(f"The report is a web page, and {str(path)!r} is not named like one.", "End it in .html.")
        write_files({Path(path): report_over_time(self._periods, sections)})
        return Path(path)

    def summary(self) -> Summary:
        parts = [Facts(list(design_facts(self.analysis))), self._periods.grid(), verdict_part(self.verdict)]
        return Summary(f"Weights for {self.analysis.sample.treatment.name} over time", parts)
