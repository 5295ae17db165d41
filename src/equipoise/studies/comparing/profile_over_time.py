"""What a comparison needs to know of a weighting over time."""

from dataclasses import replace
from math import nan
from typing import Any

import numpy as np

from equipoise.data.design import build_design
from equipoise.data.formula import Formula
from equipoise.diagnostics.prediction import modelled_arms, prediction_metrics
from equipoise.effects.scales import SCALES
from equipoise.errors import FitError
from equipoise.studies.comparing.profile import METRICS, Estimated, Profile, describe_method, spread
from equipoise.weighting.over_time.balance import BalanceOverTime
from equipoise.weighting.over_time.periods import Periods
from equipoise.weighting.over_time.recipe import TREATMENT
from equipoise.weighting.over_time.weighting import WeightingOverTime

REGIME_OPTIONS = ("regimes", "scale", "periods")
MODEL_OPTIONS = ("rows", "family", "link", "se", "level")


def profile_over_time(weighting: WeightingOverTime, checked: Formula, outcome: str | None, **options: Any) -> Profile:
    """Balance and effective sample size are those of the worst period. `outcome` is a structural model's formula."""
    analysis = weighting.analysis
    sample, design = analysis.sample, analysis.sample.design
    if checked.terms != design.formula.terms:
        design = build_design(checked, analysis.scope_for(checked.variables, sample.used))
    balance = BalanceOverTime(analysis, design)
    periods, statistic = Periods(analysis, balance), balance.statistic
    before, after = (
        np.abs(balance.columns[name]).reshape(len(balance.by_period), len(balance.names)).max(axis=0, initial=0.0)
        for name in (f"{statistic}_before", statistic)
    )
    choosing = analysis.kept & (True if analysis.recipe.choosing is None else analysis.recipe.choosing)
    scores, metrics = None, dict.fromkeys(METRICS, nan)
    if (probabilities := analysis.fitted.models[TREATMENT].probabilities) is not None:
        scores = np.where(choosing, probabilities[list(modelled_arms(len(probabilities)))], np.nan)
        metrics = prediction_metrics(probabilities, sample.arms.member, analysis.case_weights * choosing)
    statistics = {
        "n": int(analysis.kept.sum()),
        **metrics,
        **spread(scores, weighting.weights),
        "largest_share": float(np.nanmax(periods.columns["largest_share"])),
        "ess": float(np.nanmin(periods.columns["ess"])),
        "imbalance": float(after.max(initial=0.0)),
        "verdict": periods.verdict.status,
    }
    profile = Profile(
        weighting,
        describe_method(analysis.method, sample, checked),
        weighting.target_population,
        analysis.case_weights,
        scores,
        statistics,
        {"covariate": balance.names, f"{statistic}_before": before, statistic: after},
        weighting.n_capped,
        analysis.options.stabilize,
        periods=periods.columns,
    )
    if outcome is None:
        return profile
    try:
        model = weighting.regress(outcome, **{name: options[name] for name in MODEL_OPTIONS if name in options})
        effect = model.compare(**{name: options[name] for name in REGIME_OPTIONS if name in options})
    except FitError as error:
        return replace(profile, problem=str(error))
    columns, scale, means = effect.columns, effect.contrasts.scale, effect.predictions
    names = [f"{own} vs {other}" for own, other in zip(columns["regime"], columns["reference_regime"], strict=True)]
    if "period" in columns:
        names = [f"{name}, {analysis.panel.time} {time}" for name, time in zip(names, columns["period"], strict=True)]
    title, error_words = f"{SCALES[scale].capitalize()} in {means.outcome}", means.estimates.description
    return replace(profile, effect=Estimated(columns, names, title, scale != "difference", means.level, error_words))
