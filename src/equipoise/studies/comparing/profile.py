"""All that a comparison needs to know of one weighting, whatever its kind."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from math import nan
from typing import Any

import numpy as np

from equipoise.data.formula import Expression, Formula
from equipoise.data.sample import Sample
from equipoise.data.tables import Columns
from equipoise.data.treatment import Arms
from equipoise.diagnostics.prediction import modelled_arms, prediction_metrics
from equipoise.effects.scales import SCALES
from equipoise.errors import FitError, OptionError, listing
from equipoise.methods.base import Method
from equipoise.methods.learning.mismatch import Mismatch
from equipoise.numerics.arrays import Array
from equipoise.weighting.views.balance import check_balance
from equipoise.weighting.weighting import Weighting

METRICS = ("auc", "log_loss", "brier")
SCORE_QUANTILES = {"score_min": 0.0, "score_q01": 0.01, "score_median": 0.5, "score_q99": 0.99, "score_max": 1.0}
WEIGHT_QUANTILES = {"weight_q01": 0.01, "weight_median": 0.5, "weight_q99": 0.99, "weight_max": 1.0}


@dataclass(frozen=True, eq=False)
class Estimated:
    """A weighting's answer: `estimate`, `se`, `lower` and `upper` for each contrast, after columns that label it."""

    columns: Columns
    names: Sequence[str]  # Each contrast in words.
    title: str  # Such as 'Difference in weight'.
    ratio: bool
    level: float
    error: str  # The kind of standard error, in words.


@dataclass(frozen=True, eq=False)
class Profile:
    """A method that could not be fitted has only a `problem`; one whose effect was refused has the rest too."""

    weighting: Any = None
    method: str = ""  # In words.
    population: str = ""  # In words, with the estimand.
    target: Array | None = None  # Each row's weight in the target population.
    scores: Array | None = None  # (modelled arms, n), and NaN for a row that was left out.
    statistics: Mapping[str, Any] = field(default_factory=dict)  # Its cells of the table, `imbalance` among them.
    balance: Columns | None = None  # `covariate`, and `smd` or `correlation`, with that name + `_before`.
    n_capped: int = 0
    numerator: Any = None  # The `stabilize` that it was fitted with.
    variant_of: str | None = None  # The label of the row that this one is a truncation of.
    periods: Columns | None = None  # Over time, the table of `periods()`.
    effect: Estimated | None = None
    problem: str | None = None


def spread(scores: Array | None, weights: Array) -> dict[str, float]:
    """Quantiles of the scores, and of the positive weights."""
    of_scores = np.nanquantile(scores, list(SCORE_QUANTILES.values())) if scores is not None else repeat(nan)
    of_weights = np.quantile(weights[weights > 0] if weights.any() else [nan], list(WEIGHT_QUANTILES.values()))
    pairs = (*zip(SCORE_QUANTILES, of_scores, strict=False), *zip(WEIGHT_QUANTILES, of_weights, strict=True))
    return {name: float(value) for name, value in pairs}


def describe_method(method: Method, sample: Sample, checked: Formula) -> str:
    """With its terms, if it lacks some of those that are checked."""
    terms = sample.design.formula.terms
    return method.describe(sample.treatment) + (f", on {Formula(terms)}" if len(terms) < len(checked.terms) else "")


def profile_weighting(weighting: Weighting, checked: Formula, outcome: str | None, **options: Any) -> Profile:
    """Balance is judged on the terms of `checked`. `options` are those of `effect`."""
    analysis = weighting.analysis
    sample, weights, kept = analysis.sample, analysis.weights, analysis.kept
    if checked.terms != sample.design.formula.terms:
        sample = replace(sample, design=sample.design_for(checked, sample.used))
    shared = replace(analysis, recipe=replace(analysis.recipe, sample=sample))
    balance, overlap = check_balance(shared), weighting.overlap()
    imbalances = np.abs(balance.columns[balance.stats[0]])
    unstabilised = weights.unstabilised() if "numerator" in analysis.recipe.factors else weights
    mismatch = Mismatch.of(sample.design, sample.treatment, weights.case_weights, unstabilised.values, weights.target)

    scores, metrics = None, dict.fromkeys(METRICS, nan)
    if analysis.fit.scores is not None:
        probabilities = analysis.fit.scores.probabilities
        scores = np.where(kept, probabilities[list(modelled_arms(len(probabilities)))], np.nan)
        metrics = prediction_metrics(probabilities, sample.arms.member, weights.case_weights)
    statistics = {
        "n": int(kept.sum()),
        **metrics,
        **spread(scores, weights.values),
        "largest_share": max(arm.largest_share for arm in overlap.by_arm),
        **{f"ess[{label}]": ess for label, ess in overlap.ess.items() if len(overlap.ess) > 1},
        "ess": min(overlap.ess.values()),
        "imbalance": float(imbalances.max(initial=0.0)),
        "mean_imbalance": float(imbalances.mean()) if len(imbalances) else 0.0,
        "imbalance_second_order": mismatch.largest_second,
        "verdict": Weighting(shared).verdict.status,
    }
    profile = Profile(
        weighting,
        describe_method(analysis.recipe.method, analysis.sample, checked),
        f"{weighting.estimand}: {weighting.target_population}",
        weights.target,
        scores,
        statistics,
        balance.columns,
        weighting.n_capped,
        analysis.options.stabilize,
    )
    if outcome is None:
        return profile
    try:
        estimate = _contrasts if isinstance(sample.treatment, Arms) else _slope
        return replace(profile, effect=estimate(weighting, outcome, options))
    except FitError as error:
        return replace(profile, problem=str(error))


def _contrasts(weighting: Weighting, outcome: str, options: Mapping[str, Any]) -> Estimated:
    effect = weighting.effect(outcome, **options)
    columns = effect.columns
    names = [f"{arm} vs {reference}" for arm, reference in zip(columns["arm"], columns["reference"], strict=True)]
    title = f"{SCALES[effect.scale].capitalize()} in {outcome}"
    return Estimated(columns, names, title, effect.scale != "difference", effect.level, effect.estimates.description)


def _slope(weighting: Weighting, outcome: str, options: Mapping[str, Any]) -> Estimated:
    """For a dose: the slope of a straight line."""
    if others := [f"{name}=" for name in options if name not in ("se", "level")]:
        raise OptionError(f"For a dose the effect is a slope, which takes no {listing(others)}.", "Leave that out.")
    dose = weighting.analysis.sample.treatment.name
    terms = [dose, *weighting.analysis.recipe.numerator_variables]
    formula = f"{Expression.of_column(outcome).key} ~ {' + '.join(Expression.of_column(name).key for name in terms)}"
    model = weighting.regress(formula, **options)
    row = model.columns["term"].index(dose)
    columns = {name: values[row : row + 1] for name, values in model.columns.items()}
    return Estimated(columns, [dose], f"Slope of {outcome} on {dose}", False, model.level, model.estimates.description)
