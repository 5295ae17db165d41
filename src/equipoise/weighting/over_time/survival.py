"""Time to an event under regimes of treatment: from those who followed each, or from a model of the hazard."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import ceil
from operator import itemgetter, methodcaller
from typing import Any

import numpy as np

from equipoise.data.design import Design
from equipoise.data.formula import Formula, parse_formula, parse_terms
from equipoise.data.rows import as_numbers, find_missing, missing_error, read_event
from equipoise.data.treatment import Arms
from equipoise.diagnostics.verdict import Verdict
from equipoise.effects.episodes import Episodes, WeightedEpisodes
from equipoise.effects.failures import unseen_rows
from equipoise.effects.hazards import ProportionalHazards
from equipoise.effects.modelled_curves import CoxHazards, LogisticHazards, ModelledCurves, PeriodHazards
from equipoise.errors import DataError, EquipoiseError, FitError, OptionError, check_choice, count
from equipoise.inference.intervals import Estimates, check_level
from equipoise.inference.joint import wald_test
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Mask
from equipoise.numerics.threads import serial_blas
from equipoise.report.summary import Paragraph, Summary
from equipoise.report.time_charts import round_times
from equipoise.weighting.estimation.outcomes import MISSING_OUTCOME
from equipoise.weighting.estimation.presenting import JointTest
from equipoise.weighting.estimation.uncertainty import check_se
from equipoise.weighting.over_time.analysis import OverTimeAnalysis
from equipoise.weighting.over_time.describe import late_starts
from equipoise.weighting.over_time.periods import Periods
from equipoise.weighting.over_time.regimes import Counterfactual, Regimes, read_regimes
from equipoise.weighting.over_time.structural import (
    check_structure,
    refuse_without_treatment,
    structural_design,
    structural_notes,
)
from equipoise.weighting.regression.regress import make_coefficients
from equipoise.weighting.survival.contrasts import SurvivalEffect
from equipoise.weighting.survival.result import Points, Survival
from equipoise.weighting.views.balance import verdict_part

MODELS = {"logistic": "pooled logistic", "cox": "Cox"}
MOST_MARKS = 6


@dataclass(frozen=True, eq=False, repr=False)
class SurvivalOverTime(Survival):
    """Each regime's weighted Kaplan–Meier curve, from the units that have followed it so far.

    A time is a period, and a risk is that by its end. A restricted mean counts periods, that of the event included.
    """

    analysis: OverTimeAnalysis
    checks: Periods

    heading = "regime"
    clock = "periods"

    def _read_time(self, time: Any) -> float:
        return self.analysis.panel.find(time) + 1.0

    def _show_times(self, times: Array) -> Any:
        return [self.analysis.panel.periods.levels[int(time) - 1] for time in times]

    def _label(self, time: float) -> str:
        return self.analysis.panel.labels[int(time) - 1]

    def _marks(self, end: float) -> Array:
        panel, periods = self.analysis.panel, np.arange(1.0, end + 1)
        if end > MOST_MARKS and not panel.dated:
            times = np.array(panel.periods.levels[: int(end)])
            if len(marks := periods[times % round_times(np.ptp(times))[1] == 0]) > 2:
                return np.asarray(marks)
        return periods[:: ceil(end / MOST_MARKS)]

    def _between(self, marks: Array, end: float) -> Array:
        return np.union1d(np.arange(1.0, end + 1, ceil(end / (10 * MOST_MARKS))), marks[marks <= end])

    def _corner_times(self, events: Array, end: float) -> Array:
        return np.arange(1.0, end + 1)

    def _describe(self, group: int) -> str:
        return str(self.groups[group])

    @property
    def _time_title(self) -> str:
        return f"End of the period ({self.analysis.panel.time})"

    @property
    def verdict(self) -> Verdict:
        return self.checks.verdict


@dataclass(frozen=True, eq=False, repr=False)
class ModelledSurvival(SurvivalOverTime):
    """Each regime's curve, from a model of the hazard. `at_risk` still counts the units that have followed it."""

    events: Mask
    design: Design
    hazards: PeriodHazards
    regimes: Regimes

    @cached_property
    def fitted(self) -> ModelledCurves:
        """Made on request, since a model with a covariate that changes has hazard ratios but no curves."""
        return _modelled_curves(self.analysis, self.design, self.hazards, self.regimes)

    def summary(self) -> Summary:
        return super().summary() if self._obstacle is None else self._ratios_alone(str(self._obstacle))

    def _ratios_alone(self, reason: str) -> Summary:
        ratios, words = self.coefficients().summary(), Paragraph(f"There are no curves. {reason}".strip())
        return replace(ratios, parts=[*ratios.parts, words, verdict_part(self.verdict)])

    def _summary(self, points: Points, least: int = 0) -> Summary:
        curves = super()._summary(points, least)
        return replace(curves, parts=[self.coefficients().summary().parts[0], *curves.parts])

    def _evidence(self, group: int) -> Episodes:
        return _episodes(self.analysis, self.events, [self.analysis.observed])

    def section(self) -> Summary:
        return super().section() if self._obstacle is None else self._ratios_alone("")  # The reason names units.

    @property
    def has_curves(self) -> bool:
        return self._obstacle is None

    @property
    def _obstacle(self) -> EquipoiseError | None:
        try:
            _ = self.fitted
        except EquipoiseError as error:
            return error
        return None

    def coefficients(self, *, se: Any = None) -> SurvivalEffect:
        """Every term's hazard ratio or, in a pooled logistic model, its odds ratio for one period.

        Args:
            se: Another kind of standard error than the curves have.
        """
        return self._term_ratios(se, of_treatment=False)

    def hazard_ratio(self, *, se: Any = None) -> SurvivalEffect:
        """As `coefficients`, for the terms with the treatment. An odds ratio is near it if events are rare in a period.

        Args:
            se: Another kind of standard error than the curves have.
        """
        return self._term_ratios(se, of_treatment=True)

    def test(self, *, se: Any = None) -> JointTest:
        """The Wald test that every term with the treatment is 0, so that all regimes have the same curve.

        Args:
            se: Another kind of standard error than the curves have.
        """
        estimates, chosen, _ = self._terms(se, of_treatment=True)
        hypothesis = f"no term with {self.analysis.sample.treatment.name} changes the hazard of {self.event}"
        return JointTest(hypothesis, wald_test(estimates, itemgetter(chosen)))

    def _terms(self, se: Any, *, of_treatment: bool) -> tuple[Estimates, list[int], list[str]]:
        hazards, name = self.hazards, self.analysis.sample.treatment.name
        columns = self.design.columns[self.design.n_model - len(hazards.free) : self.design.n_model]
        wanted = [name in column.variables if of_treatment else bool(column.variables) for column in columns]
        chosen = np.flatnonzero(hazards.free & wanted).tolist()
        if not chosen:
            raise FitError(f"Time alone determines the terms with {name!r}.", "Their effect cannot be estimated.")
        return self._estimate(hazards, methodcaller("coefficients"), se), chosen, [columns[i].name for i in chosen]

    def _term_ratios(self, se: Any, *, of_treatment: bool) -> SurvivalEffect:
        estimates, chosen, names = self._terms(se, of_treatment=of_treatment)
        heading = "Hazard ratio" if isinstance(self.hazards, CoxHazards) else "Odds ratio"
        return self._ratios(heading, {"term": names}, estimates, itemgetter(chosen))

    @property
    def _limits(self) -> Array:
        return np.full(len(self.groups), float(_n_followed(self.analysis)))


@serial_blas
def survival_over_time(
    checks: Periods,
    formula: str,
    *,
    model: str | None = None,
    regimes: Mapping[str, Any] | None = None,
    reference: str | None = None,
    se: Any = "sandwich",
    level: float = 0.95,
) -> Survival:
    check_level(level)
    check_se(se)
    analysis = checks.analysis
    table, rows = analysis.sample.table, analysis.observed
    modelled = not (isinstance(formula, str) and (formula in table.names or "~" not in formula))
    terms = parse_formula(formula) if modelled else Formula((), formula)
    if not modelled and model is not None:
        raise OptionError(f"model={model!r} needs a formula.", f'Write one, as "{formula} ~ treatment + C(period)".')
    name, named = str(terms.response), read_regimes(analysis, regimes, reference)
    check_structure(analysis, terms, rows)
    event = _read_event(analysis, name)
    facts = [
        ("Target", analysis.population),
        ("Follow-up", f"{count(int(event.sum()), 'event')} in {count(int(rows.sum()))}"),
    ]
    if n_uncounted := _n_events_after_loss(analysis, name):
        facts.append(("Note", f"A loss comes before the outcome, which leaves out {count(n_uncounted, 'event')}."))
    arms = isinstance(analysis.sample.treatment, Arms)
    if not (modelled or arms):
        raise OptionError(
            "Nobody follows a regime of doses exactly.", f'Model the hazard, as "{name} ~ dose + period".'
        )
    followers = [rows & own for own in named.followed(analysis)] if arms else [rows] * len(named.names)
    weighted = WeightedEpisodes(_episodes(analysis, event, followers), analysis.weights)
    common = (weighted, named.names, named.reference, name, False, se, level, table.library)
    if not modelled:
        _refuse_unfollowed(analysis, named, followers)
        facts.append(("Curves", "weighted Kaplan–Meier, among the units that have followed each regime"))
        return SurvivalOverTime(analysis, *common, (*facts, *late_starts(analysis)), checks)

    model = "logistic" if model is None else model
    check_choice("model", model, MODELS)
    refuse_without_treatment(analysis, terms)
    design, hazards = (_fit_cox if model == "cox" else _fit_logistic)(analysis, terms, event)
    facts += [("Model", f"{MODELS[model]}, {terms}"), *structural_notes(analysis, design)]
    return ModelledSurvival(analysis, *common, tuple(facts), checks, event, design, hazards, named)


def _read_event(analysis: OverTimeAnalysis, name: str) -> Mask:
    column, panel = analysis.sample.table.column(name), analysis.panel
    if missing := find_missing({name: column}, analysis.observed):
        raise missing_error(missing, MISSING_OUTCOME)
    event = read_event(name, column, analysis.observed, "an event in that period")
    panel.refuse(event & ~panel.is_last, f"There are rows after {name} = 1", "End each unit with its event.")
    if not event.any():
        raise DataError(f"No row has the event {name}.", "Use 1 in the period in which it happened.")
    return event


def _n_events_after_loss(analysis: OverTimeAnalysis, name: str) -> int:
    lost = analysis.kept & ~analysis.observed
    return int((as_numbers(name, analysis.sample.table.column(name), "the event")[lost] == 1).sum())


def _episodes(analysis: OverTimeAnalysis, event: Mask, groups: list[Mask]) -> Episodes:
    """A row is one period long, and is an episode in each group that it belongs to."""
    in_order = np.concatenate(analysis.panel.rows_by_period)
    position, group = np.nonzero(np.array(groups).T[in_order])
    rows = in_order[position]
    start = analysis.panel.periods.codes[rows].astype(float)
    return Episodes(rows, start, start + 1, event[rows], event[rows], group)


def _refuse_unfollowed(analysis: OverTimeAnalysis, regimes: Regimes, followers: list[Mask]) -> None:
    for name, rows in zip(regimes.names, followers, strict=True):
        if len(np.unique(analysis.panel.units.codes[rows])) < 2:
            raise DataError(
                f"Fewer than two units begin the regime {name!r}.",
                "Name regimes that units did follow, or give a formula to model the hazard.",
            )


def _fit_logistic(analysis: OverTimeAnalysis, terms: Formula, event: Mask) -> tuple[Design, PeriodHazards]:
    """Where each period has its own intercept, one with no event has a hazard of 0, and says nothing of other terms."""
    panel = analysis.panel
    possible = np.ones(_n_followed(analysis), bool)
    if set(parse_terms(f"C(`{panel.time}`)").terms) <= set(terms.terms):
        possible = np.bincount(panel.periods.codes[event], minlength=len(possible)) > 0
    rows = analysis.observed & np.isin(panel.periods.codes, np.flatnonzero(possible))
    design = structural_design(analysis, terms, rows)
    function = make_coefficients(analysis.sample.table, design, rows, "binomial", None, None)
    return design, LogisticHazards(function, function(analysis.weights), possible)


def _fit_cox(analysis: OverTimeAnalysis, terms: Formula, event: Mask) -> tuple[Design, PeriodHazards]:
    design = structural_design(analysis, terms, analysis.observed)
    episodes = _episodes(analysis, event, [analysis.observed])
    sets = episodes.risk_sets(episodes.event)
    columns = np.array([design.model.column(j)[episodes.rows[sets.members]] for j in range(1, design.n_model)])
    name = str(design.formula.response)
    hazards = CoxHazards(ProportionalHazards(WeightedEpisodes(episodes, analysis.weights), sets, columns, name))
    if not hazards.free.any():
        raise FitError(f"Time alone determines every term of the Cox model of {name}.", "Nothing can be compared.")
    return design, hazards


def _n_followed(analysis: OverTimeAnalysis) -> int:
    """The number of periods up to the last in which any unit is observed."""
    return int(analysis.panel.periods.codes[analysis.observed].max()) + 1


def _modelled_curves(
    analysis: OverTimeAnalysis, design: Design, hazards: PeriodHazards, regimes: Regimes
) -> ModelledCurves:
    panel, n_periods = analysis.panel, _n_followed(analysis)
    periods = np.flatnonzero(hazards.possible) if isinstance(hazards, LogisticHazards) else np.arange(n_periods)
    table, tables = Counterfactual(analysis, design, periods), []
    for name, sequence in zip(regimes.names, regimes.sequences, strict=True):
        matrix = table.matrix(sequence)
        if not hazards.free.all():
            needed = np.isin(np.arange(matrix.shape[-1]) % panel.n_periods, periods)
            unseen, columns = unseen_rows(design, analysis.weights.values, matrix, needed)
            if unseen.any():
                raise FitError(
                    f"The model cannot predict the regime {name!r}: no row has its combination of {columns}.",
                    "Leave those terms out, or name other regimes.",
                )
        values = np.array([matrix.column(j) for j in range(design.n_model)])
        tables.append(values.reshape(design.n_model, -1, panel.n_periods)[..., :n_periods])
    return ModelledCurves(hazards, tuple(tables), table.units)
