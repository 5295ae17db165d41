"""Marginal structural models of an outcome at the end of the study, or in every period."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from equipoise.data.design import Design, build_design
from equipoise.data.formula import Formula, parse_formula, parse_terms
from equipoise.effects.regression import AveragePredictions
from equipoise.effects.scales import SCALES
from equipoise.errors import DataError, OptionError, check_choice, count, listing
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Codes, Mask, constant
from equipoise.numerics.blocks import InMemory, Matrix
from equipoise.report.summary import Summary
from equipoise.weighting.estimation.uncertainty import estimate
from equipoise.weighting.over_time.analysis import OverTimeAnalysis
from equipoise.weighting.over_time.describe import late_starts
from equipoise.weighting.over_time.periods import Periods
from equipoise.weighting.over_time.regimes import Counterfactual, Regimes, read_regimes
from equipoise.weighting.regression.predictions import Comparison, Predictions
from equipoise.weighting.regression.regress import arms_as_factor, make_coefficients
from equipoise.weighting.regression.result import Context, Regression, fit_regression
from equipoise.weighting.regression.settings import MAX_SETTINGS
from equipoise.weighting.views.balance import verdict_part


@dataclass(frozen=True, eq=False, repr=False)
class StructuralModel(Regression):
    """A weighted regression over time. `means` and `compare` say what it implies under regimes of treatment."""

    analysis: OverTimeAnalysis
    checks: Periods
    rows: str

    def means(self, regimes: Mapping[str, Any] | None = None, *, periods: Sequence[Any] | None = None) -> Predictions:
        """The mean outcome had every unit followed each regime from the first period, and none been lost.

        Args:
            regimes: Each name's treatment, as one value or one for each period:
                `{"never": 0, "always": 1, "late": [0, 0, 1, 1]}`. By default, each arm throughout.
            periods: The times at which to predict a repeated outcome; by default all.
        """
        return self._means(read_regimes(self.analysis, regimes, None), self._periods(periods))

    def compare(
        self,
        regimes: Mapping[str, Any] | None = None,
        *,
        reference: str | None = None,
        scale: str = "difference",
        periods: Sequence[Any] | None = None,
    ) -> Comparison:
        """Contrast each regime's mean outcome with the reference regime's.

        Args:
            regimes: As for `means`.
            reference: The name of a regime; by default `"never"`, or else the first.
            scale: `"difference"`, `"ratio"` or `"odds_ratio"`.
            periods: As for `means`.
        """
        check_choice("scale", scale, SCALES)
        named, chosen = read_regimes(self.analysis, regimes, reference), self._periods(periods)
        others, width = [i for i in range(len(named.names)) if i != named.reference], len(chosen)
        if not others:
            raise OptionError("One regime has nothing to be compared with.", "Name at least two.")
        pairs = [(i * width + j, named.reference * width + j) for i in others for j in range(width)]
        return self._means(named, chosen).compare(pairs, scale)

    def _periods(self, times: Sequence[Any] | None) -> Codes:
        panel = self.analysis.panel
        if self.rows == "last" and times is not None:
            raise OptionError("An end-of-study model predicts only the end.", 'Leave periods= out, or fit rows="all".')
        fitted = np.unique(panel.periods.codes[self.function.rows])
        if times is None:
            return fitted[-1:] if self.rows == "last" else fitted
        times = list(times) if np.ndim(times) else [times]
        if not times:
            raise OptionError("periods= is empty.", "Name at least one.")
        return np.array([panel.find(time) for time in times])

    def _means(self, regimes: Regimes, periods: Codes) -> Predictions:
        analysis, function, panel = self.analysis, self.function, self.analysis.panel
        refuse_without_treatment(analysis, function.design.formula)
        if function.offset is not None:
            raise OptionError("A regime does not say the offset's value.", "Read the rate ratios from the table.")
        if (size := len(regimes.names) * len(periods)) > MAX_SETTINGS:
            raise OptionError(f"That is {size:,} means, past the limit of {MAX_SETTINGS}.", "Name fewer periods=.")
        table = Counterfactual(analysis, function.design, periods)
        settings = tuple({"regime": np.array(i), "period": t} for i in range(len(regimes.names)) for t in periods)
        place = np.zeros(analysis.sample.n_rows, np.intp)
        place[table.units] = np.arange(len(table.units)) * panel.n_periods
        tables = tuple(map(table.matrix, regimes.sequences))
        over = np.isin(np.arange(len(place)), panel.first_rows) * 1.0
        means = _RegimeMeans(function, settings, over, tables=tables, place=place)
        estimates = estimate(analysis, means, self.se)
        labels: dict[str, list[Any]] = {"regime": [name for name in regimes.names for _ in periods]}
        if self.rows == "all":
            labels["period"] = [panel.periods.levels[t] for _ in regimes.names for t in periods]
        facts = self._facts(estimates)
        return Predictions(analysis, means, estimates, labels, self.level, False, self.context.library, facts)

    @cached_property
    def _settings(self) -> Any:
        raise OptionError("Over time, a prediction needs a whole regime of treatment.", "Use means() or compare().")

    def summary(self) -> Summary:
        summary = super().summary()
        return replace(summary, parts=[*summary.parts, verdict_part(self.checks.verdict)])


@dataclass(frozen=True, eq=False, kw_only=True)
class _RegimeMeans(AveragePredictions):
    """Each unit's first row stands for that unit in some period of a counterfactual table."""

    tables: tuple[Matrix, ...]
    place: Codes  # Where the periods of each first row's unit begin in such a table.

    def _build(self, changed: Mapping[str, Any]) -> tuple[Matrix, Array]:
        table, rows = self.tables[int(changed["regime"])], self.place + changed["period"]
        return InMemory(np.array([table.column(j)[rows] for j in range(table.shape[-2])])), constant(0.0, len(rows))


def regress_over_time(
    checks: Periods,
    formula: str,
    *,
    rows: str | None,
    family: str = "gaussian",
    link: str | None = None,
    offset: str | None = None,
    se: Any = "sandwich",
    level: float = 0.95,
) -> StructuralModel:
    analysis, model = checks.analysis, parse_formula(formula)
    if rows not in ("last", "all"):
        raise OptionError(
            "The rows that have an outcome were not named." if rows is None else f"rows={rows!r} is not known.",
            'Pass rows="last" for an outcome at the end of the study, or rows="all" for one in every period.',
        )
    fitted = analysis.observed & analysis.panel.is_last if rows == "last" else analysis.observed
    design, sample = structural_design(analysis, model, fitted), analysis.sample
    offsets = None
    if offset is not None:
        terms = parse_terms(offset)
        offsets = build_design(terms, analysis.scope_of(terms, fitted))
    function = make_coefficients(sample.table, design, fitted, family, link, offsets)
    n_rows = count(int(fitted.sum()))
    facts = [("Target", analysis.population), ("Rows", f"{n_rows}: each unit's last" if rows == "last" else n_rows)]
    if rows == "last":
        facts += _uneven_ends(analysis, fitted)
    context = Context(sample.table.library, sample.treatment, None, (*facts, *structural_notes(analysis, design)))
    fit = fit_regression(analysis, function, context, se, level)
    return StructuralModel(**vars(fit), checks=checks, rows=rows)


def _uneven_ends(analysis: OverTimeAnalysis, rows: Mask) -> list[tuple[str, str]]:
    periods = analysis.panel.periods.codes[rows]
    if not (n_early := int((periods < periods.max()).sum())):
        return []
    words = f"The last row of {count(n_early, 'unit')} comes before {analysis.panel.describe(periods.max())}."
    return [("Note", f"{words} If they dropped out, mark that row as lost and pass censoring=.")]


def check_structure(analysis: OverTimeAnalysis, model: Formula, rows: Mask) -> None:
    """The checks between a finished design and a model of an outcome in these rows."""
    name = str(model.response)
    analysis.sample.table.require([name])
    if name in analysis.covariates:
        raise OptionError(
            f"{name!r} was used to fit the weights, so it cannot be the outcome.",
            f"Weights must rest on what came before treatment: use lag({name}) there instead.",
        )
    analysis.refuse_separation()
    panel, variables = analysis.panel, analysis.sample.design.scope.variables
    left_out = (name for name in analysis.numerator_variables if name not in model.variables)
    if unadjusted := [repr(name) for name in left_out if not panel.follows_time(variables[name])]:
        raise OptionError(
            f"The stabilising numerator leaves {listing(unadjusted)} unbalanced, and this estimate does not adjust for "
            "that.",
            "Include it in the outcome model or, if it is past treatment, write it with lag() and cumsum().",
        )
    clusters = analysis.clusters
    if clusters is None or not rows.any() or np.ptp(clusters.of_row[rows]) == 0:
        raise DataError(f"Fewer than two independent units are followed to {name!r}.", "There is nothing to estimate.")


def structural_design(analysis: OverTimeAnalysis, model: Formula, rows: Mask) -> Design:
    check_structure(analysis, model, rows)
    scope = analysis.scope_of(model, rows)
    return build_design(model, arms_as_factor(scope, analysis.sample.treatment, model))


def structural_notes(analysis: OverTimeAnalysis, design: Design) -> list[tuple[str, str]]:
    confounders = set(analysis.sample.design.formula.variables).difference(analysis.history)
    shared = [name for name in design.formula.variables if name in confounders]
    changing = analysis.panel.evolving(design.scope.variables, shared)
    words = f"The model adjusts for {listing(changing)}, which changes over time; that blocks any effect through it."
    return [*([("Note", words)] if changing else []), *late_starts(analysis)]


def refuse_without_treatment(analysis: OverTimeAnalysis, model: Formula) -> None:
    if (name := analysis.sample.treatment.name) not in model.variables:
        raise OptionError(
            f"The model does not involve {name!r}, so every regime would give the same.",
            f"Write its history with lag({name}) and cumsum({name}).",
        )
