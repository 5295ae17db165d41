"""From `adjust=` to the outcome model of a doubly robust estimator."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from equipoise.data.design import Design
from equipoise.data.formula import parse_terms
from equipoise.effects.augmented import Augmented, Targeted
from equipoise.effects.families import Binomial, Gaussian
from equipoise.effects.outcome_models import ArmRegressions, OutcomeModel
from equipoise.effects.subgroups import Subgroups
from equipoise.errors import OptionError
from equipoise.inference.estimator import Estimate
from equipoise.methods.estimands import MODEL_FREE
from equipoise.methods.learning.outcome import LearntOutcome
from equipoise.numerics.arrays import Array
from equipoise.weighting.analysis import PointAnalysis
from equipoise.weighting.estimation.learnt_adjustment import read_learner
from equipoise.weighting.estimation.outcomes import refuse_unadjusted_numerator


def doubly_robust(
    analysis: PointAnalysis, estimator: str, name: str, values: Array, adjust: Any, by: str | None
) -> Augmented | Targeted:
    arms, observed = analysis.sample.arms, analysis.observed
    known = values if observed is None else values[observed]
    binary = bool(((known == 0) | (known == 1)).all())
    learner, terms = read_learner(analysis, adjust)
    design = _design(analysis, name, terms)
    refuse_unadjusted_numerator(analysis, [*design.formula.variables, by])
    model: OutcomeModel
    if learner is None:
        family = (Binomial() if binary else Gaussian()).suited_to(known, np.zeros(1))
        model = ArmRegressions(name, values, arms, design, family, _target_arm(analysis))
    elif estimator == "ipwra":
        raise OptionError(
            "ipwra is not defined for a learner: it relies on weighted residuals that sum to 0, as a regression's do.",
            'Use estimator="aipw" or "tmle".',
        )
    else:
        model = LearntOutcome(learner, analysis.sample, design, name, values, binary)
    if estimator != "tmle":
        return Augmented(values, arms, model, observed, weighted=estimator == "ipwra")
    low, high = (0.0, 1.0) if binary else (float(known.min()), float(known.max()))
    if low == high:
        raise OptionError(f"{name!r} is {low:g} in every row, so tmle has no range to scale it by.", "Check it.")
    return Targeted(values, arms, model, observed, (low, high))


def _target_arm(analysis: PointAnalysis) -> int | None:
    """The arm of an ATT or ATC, unless censoring, a cap or given weights make it differ from the target."""
    focal, weights = analysis.recipe.estimand.focal, analysis.weights.unstabilised()
    if focal is None or weights.values.ndim > 1:
        return None
    own = weights.values * analysis.sample.arms.member[focal]
    return focal if np.allclose(own / own.sum(), weights.target / weights.target.sum(), 1e-9, 0) else None


def _design(analysis: PointAnalysis, outcome: str, adjust: Any) -> Design:
    sample = analysis.sample
    if adjust is None:
        return sample.design
    if not isinstance(adjust, Sequence):
        raise OptionError(f"adjust={adjust!r} is not understood.", "Give terms, as 'age + sex', or a list of columns.")
    formula = parse_terms(adjust)
    if outcome in formula.variables:
        raise OptionError(f"adjust= includes the outcome {outcome!r}.", "Remove it.")
    if sample.treatment.name in formula.variables:
        raise OptionError(
            f"adjust= includes the treatment {sample.treatment.name!r}.",
            "Remove it: each arm has its own model, so every term already interacts with it.",
        )
    return sample.design_for(formula, sample.used)


def learnt_settings(point: Estimate, subgroups: Subgroups | None) -> dict[str, Any] | None:
    """What a doubly robust estimate's learner chose, in each subgroup if there are any. None for a regression."""
    if subgroups is None:
        return getattr(point.models[0], "chosen", None)
    settings = {subgroups.describe(group): learnt_settings(part, None) for group, part in enumerate(point.models)}
    return None if None in settings.values() else settings


def robustness_notes(analysis: PointAnalysis) -> list[str]:
    """Where the usual promise of these estimators does not hold."""
    name = analysis.recipe.estimand.name
    if name in MODEL_FREE:
        return []
    return [
        f"The target of the {name} itself depends on the score model. If that model is wrong, a right outcome model "
        "still gives a causal effect, but in the population that the wrong scores define."
    ]
