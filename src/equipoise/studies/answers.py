"""Putting a study's questions to its weighting."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from equipoise.data.tables import Columns
from equipoise.errors import FitError, OptionError
from equipoise.report.figure import Figure
from equipoise.report.page import Result
from equipoise.report.summary import Facts, Paragraph, Summary
from equipoise.studies.questions import KINDS, Question, RegressionFollowUp
from equipoise.studies.records import table_rows
from equipoise.weighting.estimation.effect import Effect
from equipoise.weighting.estimation.presenting import JointTest
from equipoise.weighting.regression.result import Regression


@dataclass(frozen=True, eq=False)
class Answer:
    """One printed result, and its share of `results.json`."""

    summary: Summary | None  # None if another answer prints it.
    section: str  # The list in `results.json` that its rows join.
    rows: list[dict[str, Any]]
    effect: Effect | None = None  # The report opens with these.
    names_people: bool = False  # It must stay out of the report.
    plot: Callable[[], Figure] | None = None
    source: Any = None  # The effect, regression or survival analysis that it follows from.
    outcomes: Sequence[str] = ()

    def illustrated(self) -> Result | None:
        """What it adds to the report, which opens with all but the follow-ups to an effect."""
        if self.summary is None or self.effect is not None or self.names_people:
            return None
        content = self.summary if self.plot is None else replace(self.summary, parts=[self.plot(), *self.summary.parts])
        return Result(content, self.outcomes, self.source, opens=not isinstance(self.source, Effect))


def answer(question: Question, weighting: Any) -> Iterator[Answer]:
    """`weighting` is of any kind: one table or imputed ones, at one time or over many."""
    method = getattr(weighting, KINDS[question.kind])
    if question.kind == "effects":
        asked = [({**question.arguments, "outcome": outcome}, [outcome]) for outcome in question.outcomes]
    else:
        asked = [({**question.arguments}, question.outcomes)]
    follow = {"effects": _effect, "regressions": _regression, "survival": _survival}[question.kind]
    for arguments, outcomes in asked:
        source = method(**arguments)
        yield from (replace(found, source=source, outcomes=outcomes) for found in follow(question, source))


def _effect(question: Question, effect: Any) -> Iterator[Answer]:
    wanted, outcome = question.follow_up, effect.outcome
    about = {"outcome": outcome, "measure": "quantile" if effect.layout.quantiles else "mean"}
    how = {"scale": effect.scale, "estimator": effect.estimator, "se_kind": effect.estimates.kind}
    how |= {"level": effect.level, "notes": effect.notes, "means": table_rows(_keyed(effect, effect.mean_columns))}
    if effect.layout.subgroups is not None:
        about["by"] = effect.layout.subgroups.name
    yield Answer(effect.describe([], None), "effects", _rows(_keyed(effect, effect.columns), about, how), effect)
    about = {"outcome": outcome}
    if effect.layout.subgroups is not None:
        yield replace(_test(effect.heterogeneity, about), summary=None)
        for level, balance in effect.subgroup_balance.items():
            yield Answer(None, "subgroup_balance", _rows(balance.columns, about | {"subgroup": level}, {}))
    if wanted.e_value:
        yield _plain(effect.e_value(), "e_values", about)
    if wanted.sensitivity is not False:
        bounds = effect.sensitivity(None if wanted.sensitivity is True else wanted.sensitivity)
        tables = {"bounds": bounds.columns, "tipping": bounds.tipping_columns}
        tables["covariates"] = bounds.covariate_columns
        record = about | {name: table_rows(columns) for name, columns in tables.items()}
        yield Answer(_without_verdict(bounds.summary()), "sensitivity", [record], plot=bounds.plot)
    if wanted.influence:
        yield replace(_plain(effect.influence(wanted.influence), "influence", about), names_people=True)


def _keyed(effect: Effect, columns: Columns) -> Columns:
    """A table leads with the subgroups under the user's name for them, which could be one of our keys."""
    if effect.layout.subgroups is None:
        return columns
    return dict(zip(["subgroup", *list(columns)[1:]], columns.values(), strict=True))


def _regression(question: Question, model: Any) -> Iterator[Answer]:
    wanted = question.follow_up
    about = {"outcome": model.outcome, "formula": question.arguments["formula"]}
    how = {"se_kind": model.estimates.kind, "level": model.level}
    yield Answer(_without_verdict(model.summary()), "coefficients", _rows(model.columns, about, how))
    if wanted.test:
        yield _test(model.test(*wanted.test), about)
    scale = wanted.scale or "difference"
    compared = {"measure": "predicted mean", "scale": scale} | how
    if isinstance(wanted, RegressionFollowUp):
        yield from _averages(wanted, model, about, compared)
    elif wanted.regimes is not None or wanted.reference is not None or wanted.scale is not None:
        yield _plain(model.means(wanted.regimes), "predictions", about)
        contrast = model.compare(wanted.regimes, reference=wanted.reference, scale=scale)
        yield _plain(contrast, "effects", about | compared)


def _averages(
    wanted: RegressionFollowUp, model: Regression, about: dict[str, Any], compared: dict[str, Any]
) -> Iterator[Answer]:
    """A regression's predictions averaged over the target population, and their contrasts."""
    at = None if isinstance(wanted.predict, bool) else dict(wanted.predict)
    if _has_dose(model):
        curve = model.curve(wanted.doses, at=at)
        yield replace(_plain(curve, "predictions", about), plot=curve.plot)
        if wanted.contrasts and (wanted.versus is None or wanted.doses is None):
            raise OptionError("A contrast of doses needs those to compare.", "Give doses, and the reference in versus.")
        at = (at or {}) | {list(curve.labels)[-1]: wanted.doses}
    elif wanted.doses is not None:
        raise OptionError("doses needs a continuous treatment in the formula.", "Leave it out.")
    elif wanted.predict is not False:
        yield _plain(model.predict(at), "predictions", about)
    if wanted.contrasts:
        contrast = model.contrast(at, wanted.versus, scale=compared["scale"])
        yield _plain(contrast, "effects", about | compared)
        if wanted.e_value:
            yield _plain(contrast.e_value(), "e_values", about)


def _has_dose(model: Regression) -> bool:
    treatment = model.context.treatment
    return bool(
        treatment and treatment.kind == "continuous" and treatment.name in model.function.design.formula.variables
    )


def _survival(question: Question, survival: Any) -> Iterator[Answer]:
    wanted = question.follow_up
    about = {"outcome": survival.event}
    curves, plot = (_rows(survival.columns, about, {}), survival.plot) if survival.has_curves else ([], None)
    yield Answer(_without_verdict(survival.summary()), "curves", curves, plot=plot)
    if wanted.at is not None:
        scale = wanted.scale or "difference"
        yield _plain(survival.risk(wanted.at, scale=scale), "effects", about | {"measure": "risk", "scale": scale})
        scale = "difference" if scale == "odds_ratio" else scale
        restricted = survival.restricted_mean(wanted.at, scale=scale)
        yield _plain(restricted, "effects", about | {"measure": "restricted mean", "scale": scale})
    try:
        ratio = survival.hazard_ratio()
    except FitError as error:  # An arm with no event still has risks.
        yield Answer(Summary(f"Hazard ratio of {survival.event}", [Paragraph(error.problem)]), "effects", [])
    else:
        scale = "odds_ratio" if ratio.heading == "Odds ratio" else "ratio"
        yield _plain(ratio, "effects", about | {"measure": "hazard", "scale": scale})
    yield _test(survival.test(), about)


def _plain(result: Any, section: str, about: dict[str, Any]) -> Answer:
    return Answer(_without_verdict(result.summary()), section, _rows(result.columns, about, {}))


def _test(test: JointTest, about: dict[str, Any]) -> Answer:
    numbers = {"statistic": test.statistic, "df": test.df, "p_value": test.p_value}
    return Answer(test.summary(), "tests", [about | {"hypothesis": test.hypothesis} | numbers])


def _rows(columns: Columns, before: dict[str, Any], after: dict[str, Any]) -> list[dict[str, Any]]:
    return [{**before, **row, **after} for row in table_rows(columns)]


def _without_verdict(summary: Summary) -> Summary:
    """The design's verdict is given once, ahead of all results."""
    parts = [part for part in summary.parts if not (isinstance(part, Facts) and part.items[0][0] == "Verdict")]
    return replace(summary, parts=parts)
