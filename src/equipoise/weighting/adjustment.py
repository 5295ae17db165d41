"""From `adjust=` to the outcome model of a doubly robust estimator."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from equipoise.data.design import Design
from equipoise.data.formula import parse_terms
from equipoise.effects.augmented import Augmented, Targeted
from equipoise.effects.families import Binomial, Gaussian
from equipoise.effects.outcome_models import ArmRegressions, OutcomeModel
from equipoise.errors import OptionError
from equipoise.methods.estimands import MODEL_FREE
from equipoise.numerics.arrays import Array
from equipoise.weighting.analysis import PointAnalysis
from equipoise.weighting.outcomes import refuse_unadjusted_numerator


def doubly_robust(
    analysis: PointAnalysis, estimator: str, name: str, values: Array, adjust: Any, by: str | None
) -> Augmented | Targeted:
    arms, observed = analysis.sample.arms, analysis.observed
    known = values if observed is None else values[observed]
    binary = bool(((known == 0) | (known == 1)).all())
    design = _design(analysis, name, adjust)
    refuse_unadjusted_numerator(analysis, [*design.formula.variables, by])
    family = (Binomial() if binary else Gaussian()).suited_to(known, np.zeros(1))
    model: OutcomeModel = ArmRegressions(name, values, arms, design, family)
    if estimator != "tmle":
        return Augmented(values, arms, model, observed, weighted=estimator == "ipwra")
    low, high = (0.0, 1.0) if binary else (float(known.min()), float(known.max()))
    if low == high:
        raise OptionError(f"{name!r} is {low:g} in every row, so tmle has no range to scale it by.", "Check it.")
    return Targeted(values, arms, model, observed, (low, high))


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


def robustness_notes(analysis: PointAnalysis) -> list[str]:
    """Where the usual promise of these estimators does not hold."""
    name = analysis.recipe.estimand.name
    if name in MODEL_FREE:
        return []
    return [
        f"The target of the {name} itself depends on the score model. If that model is wrong, a right outcome model "
        "still gives a causal effect, but in the population that the wrong scores define."
    ]
