"""Effects on the mean of an outcome."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from equipoise.data.tables import Frame
from equipoise.diagnostics.verdict import Verdict
from equipoise.effects.means import Hajek, HorvitzThompson
from equipoise.effects.scales import SCALES, Contrasts, check_scale
from equipoise.errors import DataError, OptionError, check_choice
from equipoise.inference.estimator import Estimator
from equipoise.inference.intervals import Estimates, Intervals, check_level
from equipoise.report.summary import Facts, Grid, Part, Printable, Summary, number, p_value
from equipoise.weighting.analysis import PointAnalysis
from equipoise.weighting.balance import verdict_part
from equipoise.weighting.describe import judge
from equipoise.weighting.outcomes import read_outcome, refuse_lone_units, refuse_separation, refuse_unadjusted_numerator
from equipoise.weighting.uncertainty import estimate

ESTIMATORS = {"hajek": "Hájek (weighted mean in each arm)", "horvitz_thompson": "Horvitz–Thompson"}


@dataclass(frozen=True, eq=False, repr=False)
class Effect(Printable):
    """Each arm's mean outcome in the target population, and the contrasts between them.

    On a ratio scale, `estimate` and the interval are for the ratio, and `se` is that of its log.
    """

    analysis: PointAnalysis
    outcome: str
    estimator: str
    level: float
    contrasts: Contrasts
    function: Estimator
    estimates: Estimates

    @property
    def scale(self) -> str:
        return self.contrasts.scale

    @property
    def estimate(self) -> float:
        return self._only("estimate")

    @property
    def se(self) -> float:
        return self._only("se")

    @property
    def ci(self) -> tuple[float, float]:
        return self._only("lower"), self._only("upper")

    @property
    def p_value(self) -> float:
        return self._only("p_value")

    @property
    def table(self) -> Frame:
        """One row a contrast: `arm`, `reference`, `estimate`, `se`, `lower`, `upper` and `p_value`."""
        return self.analysis.sample.table.frame(self.columns)

    @property
    def means(self) -> Frame:
        """One row an arm: `arm`, `estimate`, `se`, `lower` and `upper`."""
        return self.analysis.sample.table.frame(self.mean_columns)

    @cached_property
    def columns(self) -> dict[str, Any]:
        """`table` as a plain mapping from each column's name to its values."""
        labels = self.analysis.sample.arms.labels
        intervals: Intervals = self.estimates.intervals(self.level, self.contrasts)
        return {
            "arm": [labels[arm] for arm in self.contrasts.arms],
            "reference": [labels[arm] for arm in self.contrasts.references],
            **(intervals if self.scale == "difference" else intervals.exponentiated()).columns(),
        }

    @cached_property
    def mean_columns(self) -> dict[str, Any]:
        columns = self.estimates.intervals(self.level).columns()
        del columns["p_value"]
        return {"arm": list(self.analysis.sample.arms.labels), **columns}

    def _only(self, column: str) -> float:
        values = self.columns[column]
        if len(values) > 1:
            raise OptionError(f"This effect has {len(values)} contrasts, not one.", "Read them from its .table.")
        return float(values[0])

    def summary(self) -> Summary:
        target = ("Target", f"{self.analysis.recipe.estimand.name}: {self.analysis.population}")
        return self.describe([target], judge(self.analysis))

    def describe(self, context: list[tuple[str, str]], verdict: Verdict | None) -> Summary:
        """The summary, with as much about the design as the reader has not already been told."""
        arms, columns, means = self.analysis.sample.arms, self.columns, self.mean_columns
        pairs = zip(columns["arm"], columns["reference"], strict=True)
        contrasts = {
            "Contrast": [f"{arms.name} = {arm} vs {reference}" for arm, reference in pairs],
            SCALES[self.scale].capitalize(): columns["estimate"],
            "SE" if self.scale == "difference" else "SE of log": columns["se"],
            f"{100 * self.level:g}% interval": _ranges(columns),
            "p": [p_value(p) for p in columns["p_value"]],
        }
        by_arm = {
            "Had all received": [arms.describe(arm) for arm in range(len(arms))],
            "Mean": means["estimate"],
            "SE": means["se"],
            f"{100 * self.level:g}% interval": _ranges(means),
        }
        facts = [*context, ("Estimator", ESTIMATORS[self.estimator]), ("Error", self.estimates.description)]
        parts: list[Part] = [Grid(contrasts), Grid(by_arm), Facts(facts)]
        return Summary(f"Effect of {arms.name} on {self.outcome}", parts + ([verdict_part(verdict)] if verdict else []))


def _ranges(columns: dict[str, Any]) -> list[str]:
    return [f"{number(low)} to {number(high)}" for low, high in zip(columns["lower"], columns["upper"], strict=True)]


def estimate_effect(
    analysis: PointAnalysis,
    outcome: str,
    *,
    scale: str = "difference",
    estimator: str = "hajek",
    se: Any = "sandwich",
    level: float = 0.95,
) -> Effect:
    check_choice("scale", scale, SCALES)
    check_choice("estimator", estimator, ESTIMATORS)
    check_level(level)
    arms, values = analysis.sample.arms, read_outcome(analysis, outcome)
    groups = [arms.describe(arm) for arm in range(len(arms))]
    refuse_separation(analysis)
    refuse_lone_units(analysis, arms.codes, groups)
    if scale == "odds_ratio" and (values.min() < 0 or values.max() > 1):
        raise DataError(f"An odds ratio needs an outcome from 0 to 1, and {outcome!r} is not.", "Code it as 0 and 1.")

    function: Estimator
    if estimator == "hajek":
        refuse_unadjusted_numerator(analysis)
        function = Hajek(values, arms.codes, len(arms))
    elif analysis.fit.scores is None:
        raise OptionError("The Horvitz–Thompson estimator needs scores, and this method has none.", 'Use "hajek".')
    else:
        function = HorvitzThompson(values, arms.codes, len(arms))
    estimates = estimate(analysis, function, se)
    check_scale(scale, outcome, estimates.values, groups)
    others = tuple(arm for arm in range(len(arms)) if arm != arms.reference)
    contrasts = Contrasts(others, (arms.reference,) * len(others), scale)
    return Effect(analysis, outcome, estimator, level, contrasts, function, estimates)
