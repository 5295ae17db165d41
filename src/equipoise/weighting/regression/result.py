"""Marginal structural models: the result that users hold, for any kind of weighting."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from equipoise.data.columns import Column
from equipoise.data.tables import Columns, Frame, Library, make_frame
from equipoise.data.treatment import Dose, Treatment
from equipoise.diagnostics.verdict import Verdict
from equipoise.effects.regression import AveragePredictions, Coefficients
from equipoise.effects.scales import SCALES
from equipoise.errors import OptionError, check_choice, listing, suggestion
from equipoise.inference.intervals import Estimates, check_level
from equipoise.inference.joint import wald_test
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Mask
from equipoise.numerics.moments import weighted_quantiles
from equipoise.numerics.threads import serial_blas
from equipoise.report.summary import Facts, Grid, Part, Printable, Summary
from equipoise.weighting.estimation.presenting import JointTest, interval_cells, ranges
from equipoise.weighting.estimation.uncertainty import Analysis, estimate
from equipoise.weighting.regression.predictions import Comparison, Predictions
from equipoise.weighting.regression.settings import Settings
from equipoise.weighting.views.balance import verdict_part

CURVE_POINTS = 25


@dataclass(frozen=True, eq=False)
class Context:
    """What a regression needs to know of the weighting behind it, besides its weights."""

    library: Library
    treatment: Treatment | None = None  # The variable that predictions set by default.
    over: Array | None = None  # What multiplies each row's target weight in an average, such as a mask of rows.
    facts: tuple[tuple[str, str], ...] = ()  # Lines for the summary, such as the target population.
    judge: Callable[[], Verdict] | None = None  # The verdict takes passes over the data, so it waits to be asked for.
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Regression(Printable):
    """A weighted regression of an outcome on the treatment: a marginal structural model.

    Coefficients are on the scale of the link. `predict`, `contrast` and `curve` give means in the target population.
    """

    analysis: Analysis
    function: Coefficients
    estimates: Estimates
    estimable: Mask  # False for the coefficient of a redundant column.
    se: Any
    level: float
    context: Context

    @property
    def outcome(self) -> str:
        """The name of the outcome's column."""
        return self.function.response.name

    @cached_property
    def verdict(self) -> Verdict | None:
        """That of the weights; None for treatments over time, whose weighting has it."""
        return None if self.context.judge is None else self.context.judge()

    @property
    def table(self) -> Frame:
        """One row a coefficient: `term`, `estimate`, `se`, `lower`, `upper` and `p_value`; all missing if redundant.

        With a log or logit link, `ratio`, `ratio_lower` and `ratio_upper` are their exponentials. For an outcome with
        categories, `level` says which one an intercept or coefficient belongs to.
        """
        return make_frame(self.columns, self.context.library)

    @cached_property
    def columns(self) -> dict[str, Any]:
        """`table` as a plain mapping from each column's name to its values."""
        terms, names = self.function.terms, self.function.design.model_names
        intervals = self.estimates.intervals(self.level)
        numbers = intervals.columns()
        if self.function.response.ratio:
            ratios = intervals.exponentiated()
            numbers |= {"ratio": ratios.estimate, "ratio_lower": ratios.lower, "ratio_upper": ratios.upper}
        return {
            **({} if terms.levels is None else {"level": list(terms.levels)}),
            "term": [names[column] for column in terms.columns],
            **{name: np.where(self.estimable, values, np.nan) for name, values in numbers.items()},
        }

    def test(self, *terms: str) -> JointTest:
        """Test that several coefficients are all 0.

        Args:
            terms: Each is a variable, for every coefficient that involves it; or a term, such as `"treat:region"`; or
                one coefficient, as the table names it. By default, the treatment.
        """
        treatment = self.context.treatment
        if not terms and treatment is None:
            raise OptionError("There is nothing to test.", "Name a variable or a term of the formula.")
        terms = terms or ((treatment.name,) if treatment else ())
        columns = [self.function.design.columns[column] for column in self.function.terms.columns]
        names = [(column.name, column.term, *column.variables) for column in columns]
        involved = np.zeros(len(columns), bool)
        for term in terms:
            if not any(found := [_factors(term) in map(_factors, own) for own in names]):
                known = dict.fromkeys(name for own in names for name in own)
                raise OptionError(f"The model has no term {term!r}.", suggestion(term, known))
            involved |= found
        chosen = np.flatnonzero(involved & self.estimable)
        if not len(chosen):
            raise OptionError(f"The coefficients of {listing(terms)} are redundant.", "Test other terms.")
        tested = listing(dict.fromkeys(columns[i].name for i in chosen))
        hypothesis = f"the coefficient of {tested} is 0" if len(chosen) == 1 else f"the coefficients of {tested} are 0"
        return JointTest(hypothesis, wald_test(self.estimates, lambda values: values[chosen]))

    def predict(self, at: Mapping[str, Any] | None = None) -> Predictions:
        """The mean outcome in the target population, had some variables been set for everyone.

        Args:
            at: A value or a list of values for each variable to set; every combination is predicted. Each arm is
                predicted unless the treatment is named. Other variables keep each row's own values.
        """
        return self._predict(self._settings.grid(at))

    def contrast(
        self,
        at: Mapping[str, Any] | None = None,
        reference: Mapping[str, Any] | None = None,
        *,
        scale: str = "difference",
    ) -> Comparison:
        """Compare mean outcomes in the target population: by default, each arm's with the reference arm's.

        Args:
            at: As for `predict`.
            reference: One value for each variable that differs in the reference, such as `{"dose": 0}`.
            scale: `"difference"`, `"ratio"` or `"odds_ratio"`.
        """
        check_choice("scale", scale, SCALES)
        pairs = self._settings.pairs(at, reference)
        distinct = [dict(items) for items in dict.fromkeys(tuple(side.items()) for pair in pairs for side in pair)]
        positions = [(distinct.index(first), distinct.index(second)) for first, second in pairs]
        return self._predict(distinct).compare(positions, scale)

    def curve(self, doses: Sequence[float] | None = None, *, at: Mapping[str, Any] | None = None) -> Predictions:
        """The dose–response curve, with a band that covers all of it at once (`band_lower` and `band_upper`).

        Args:
            doses: By default, 25 even steps from the 1st to the 99th percentile of the doses received.
            at: Other variables to set, as for `predict`.
        """
        dose = self.context.treatment
        if not isinstance(dose, Dose):
            raise OptionError("A dose–response curve needs a continuous treatment.", "Use predict().")
        if at is not None and dose.name in at:
            raise OptionError(f"at= sets the dose {dose.name!r}.", "Give its values in doses=.")
        if doses is None:
            ends = weighted_quantiles(dose.values, self.analysis.weights.case_weights, np.array([0.01, 0.99]))
            doses = np.linspace(ends[0], ends[1], CURVE_POINTS).tolist()
        return self._predict(self._settings.grid({**(at or {}), dose.name: doses}), band=True)

    @serial_blas
    def average(
        self,
        settings: Sequence[Mapping[str, Column]],
        labels: Columns,
        *,
        over: Array | None = None,
        band: bool = False,
        notes: Sequence[str] = (),
    ) -> Predictions:
        """Mean predictions at values that may differ from row to row, such as a regime of treatment over time.

        Args:
            settings: For each prediction, the variables to replace, each as a whole column.
            labels: The first columns of the table, with one entry for each setting.
            over: What multiplies each row's weight in the target population, such as a mask of rows.
            band: Add a simultaneous band.
            notes: Sentences for the summary.
        """
        function = AveragePredictions(self.function, tuple(settings), self.context.over if over is None else over)
        point = function(self.analysis.weights)
        estimates = estimate(self.analysis, function, self.se, point)
        facts = (*self._facts(estimates), *(("Note", note) for note in (*point.notes, *notes)))
        return Predictions(self.analysis, function, estimates, labels, self.level, band, self.context.library, facts)

    @cached_property
    def _settings(self) -> Settings:
        return Settings(self.function.design, self.function.offset, self.context.treatment)

    def _predict(self, points: list[dict[str, Any]], *, band: bool = False) -> Predictions:
        labels = {name: [point[name] for point in points] for name in points[0]}
        settings = [self._settings.columns(point) for point in points]
        return self.average(settings, labels, band=band, notes=self._settings.extrapolations(points))

    def _facts(self, estimates: Estimates) -> tuple[tuple[str, str], ...]:
        function = self.function
        model = f"{function.response.model}, {function.design.formula}"
        offset = "" if function.offset is None else f", with the offset {function.offset.formula}"
        notes = (("Note", note) for note in self.context.notes)
        return (*self.context.facts, ("Model", model + offset), ("Error", estimates.description), *notes)

    def summary(self) -> Summary:
        columns, ratio = self.columns, self.function.response.ratio
        shown = {"Term": columns["term"]}
        if "level" in columns:
            shown = {"Level": ["" if level is None else level for level in columns["level"]], **shown}
        n_labels = len(shown)
        shown |= interval_cells(columns, "Estimate", self.level)
        if ratio:
            shown[ratio.capitalize()] = columns["ratio"]
            shown["Its interval"] = ranges(columns["ratio_lower"], columns["ratio_upper"])
        facts = list(self._facts(self.estimates))
        if redundant := [term for term, kept in zip(columns["term"], self.estimable, strict=True) if not kept]:
            facts.append(("Note", f"Other columns determine {listing(dict.fromkeys(redundant))}, which is left out."))
        parts: list[Part] = [Grid(shown, n_labels), Facts(facts)]
        verdict = self.verdict
        return Summary(f"Weighted regression of {self.outcome}", parts + ([verdict_part(verdict)] if verdict else []))


def _factors(term: object) -> list[str]:
    """The same for `a:b` and `b : a`."""
    return sorted(part.strip() for part in str(term).split(":"))


@serial_blas
def fit_regression(analysis: Analysis, function: Coefficients, context: Context, se: Any, level: float) -> Regression:
    check_level(level)
    point = function(analysis.weights)
    estimable = point.models[0].free[list(function.terms.fitted)]
    context = replace(context, notes=context.notes + point.notes)
    return Regression(analysis, function, estimate(analysis, function, se, point), estimable, se, level, context)
