"""The errors for the arms' means that lean on working models: `se="averaged"` and `se="bias_aware"`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeGuard

from equipoise.data.design import Design
from equipoise.data.sample import Sample
from equipoise.effects.augmented import Augmented, Targeted
from equipoise.effects.averaged import AveragedEstimates, Form, WorkingInfluence, WorkingOutcome, fit_working_outcome
from equipoise.effects.bias_aware import BiasAwareEstimates
from equipoise.effects.curvature import CURVATURE, add_curvature
from equipoise.effects.means import Hajek, HorvitzThompson
from equipoise.effects.noise_floor import noise_floor
from equipoise.effects.outcome_models import ArmRegressions
from equipoise.errors import FitError, OptionError
from equipoise.inference.estimator import Estimate, Estimator
from equipoise.inference.intervals import Estimates
from equipoise.lazy import cached_property
from equipoise.methods.glm import GLM
from equipoise.methods.likelihood import fit_likelihood
from equipoise.methods.scores import IndexScores
from equipoise.numerics.arrays import Array
from equipoise.numerics.links import Logit, Multinomial
from equipoise.numerics.threads import serial_blas
from equipoise.weighting.analysis import PointAnalysis
from equipoise.weighting.estimation.adjustment import doubly_robust
from equipoise.weighting.estimation.uncertainty import MEANS_ONLY, estimate

_FORMS: dict[type, Form] = {Hajek: "centred", HorvitzThompson: "raw", Augmented: "residual", Targeted: "residual"}


@dataclass(frozen=True, eq=False)
class WorkingModels:
    """Plain models on the treatment model's columns, fitted when first needed. Weightings of one sample share them."""

    sample: Sample
    case_weights: Array  # 0 where the outcome is unknown.
    name: str
    outcome: Array

    @classmethod
    def of(cls, analysis: PointAnalysis, name: str, outcome: Array) -> "WorkingModels":
        case_weights, observed = analysis.weights.case_weights, analysis.observed
        return cls(analysis.sample, case_weights if observed is None else case_weights * observed, name, outcome)

    @cached_property
    def least_squares(self) -> WorkingOutcome:
        return self._least_squares(self.sample.design)

    @cached_property
    def logistic(self) -> IndexScores:
        arms = self.sample.arms
        return fit_likelihood(self.sample.design, arms, Logit() if len(arms) == 2 else Multinomial(), self.case_weights)

    def curved(self, design: Design) -> Design:
        """An outcome model's design, with the square of the logistic index if the outcome clearly curves along it."""
        if design is self.sample.design:
            return self._curved_design
        return self._add_curvature(design, self._least_squares(design))

    @cached_property
    def _curved_design(self) -> Design:
        return self._add_curvature(self.sample.design, self.least_squares)

    def _add_curvature(self, design: Design, straight: WorkingOutcome) -> Design:
        if self.logistic.named.separating:
            return design
        return add_curvature(design, self.logistic.index, straight, self.outcome, self.sample.arms, self.case_weights)

    def _least_squares(self, design: Design) -> WorkingOutcome:
        return fit_working_outcome(design.model, self.outcome, self.sample.arms.member, self.case_weights)


@serial_blas
def estimate_means(
    analysis: PointAnalysis,
    function: Estimator,
    kinds: Sequence[Any],
    models: WorkingModels,
    point: Estimate | None = None,
) -> list[Estimates]:
    """`estimate` for each of several kinds of error, those that need working models included."""
    point = point or function(analysis.weights)
    point = replace(point, sensitivity=cache(point.sensitivity))
    sandwich = cache(lambda: estimate(analysis, function, "sandwich", point))

    def one(kind: Any) -> Estimates:
        if kind == "sandwich":
            return sandwich()
        if kind not in MEANS_ONLY or type(function) not in _FORMS:
            return estimate(analysis, function, kind, point)
        if kind == "averaged":
            return _averaged(analysis, _FORMS[type(function)], sandwich(), models)
        # Curvature takes residual variance from a doubly robust estimator's anchor, but none from the estimator.
        return _bias_aware(analysis, function, point, models, sandwich() if _is_robust(function) else None)

    return [one(kind) for kind in kinds]


def averaging_obstacle(analysis: PointAnalysis) -> str | None:
    """What in this weighting the averaged error is not defined for, if anything."""
    recipe = analysis.recipe
    obstacles = {
        "clusters or strata, since it takes each row's arm to be drawn on its own": analysis.clusters is not None,
        "censoring weights": recipe.lost is not None,
        "truncated weights": recipe.truncations,
        "weights fitted apart with by=": recipe.by is not None,
    }
    return next((words for words, present in obstacles.items() if present), None)


def _averaged(analysis: PointAnalysis, form: Form, sandwich: Estimates, models: WorkingModels) -> Estimates:
    if obstacle := averaging_obstacle(analysis):
        raise OptionError(f'se="averaged" is not defined for {obstacle}.', 'Use se="bias_aware" or se="bootstrap".')
    method, scores, fitted = analysis.recipe.method, analysis.fit.scores, None
    if analysis.error_note is not None:  # The sandwich takes these weights as known, and so must the factor on it.
        scores = scores or models.logistic
    elif isinstance(method, GLM) and isinstance(scores, IndexScores):
        # An ordinal model's cut points are no linear index. Any working influence is valid, so its fit is left out.
        fitted = scores if method.ordinal is False else None
    else:
        scores, form = models.logistic, "residual"
    member, estimand = analysis.sample.arms.member, analysis.recipe.estimand
    working = WorkingInfluence(
        models.least_squares, scores.probabilities, member, models.case_weights, estimand, form, fitted
    )
    description = f"averaged over the arms that each row could have been in, from the {sandwich.description}"
    return AveragedEstimates(**vars(replace(sandwich, kind="averaged", description=description)), working=working)


def _bias_aware(
    analysis: PointAnalysis, function: Estimator, point: Estimate, models: WorkingModels, least: Estimates | None
) -> Estimates:
    robust, anchor, curves = _anchor(analysis, function, point, models)
    sandwich = least if least and robust is function else estimate(analysis, robust, "sandwich", anchor)
    floor = noise_floor(robust, anchor, analysis.clusters, normalised=not isinstance(function, HorvitzThompson))
    left = [] if _is_robust(function) else [robust.model.description]
    left += [CURVATURE] if curves else []
    words = f", which allows for the imbalance left in {', and in '.join(left)}" if left else ""
    noise = f"its noise is the larger of what the outcome model expects and the {sandwich.description}"
    own = replace(sandwich, values=point.values, kind="bias_aware", description=f"bias-aware{words}; {noise}")
    return BiasAwareEstimates(**vars(own), augmented=anchor.values, floor=floor, least=least)


def _is_robust(function: Estimator) -> TypeGuard[Augmented | Targeted]:
    return isinstance(function, Augmented | Targeted)


def _anchor(
    analysis: PointAnalysis, function: Estimator, point: Estimate, models: WorkingModels
) -> tuple[Augmented | Targeted, Estimate, bool]:
    """The doubly robust estimator that bias is measured from, its estimate, and whether its model gained curvature."""
    robust = (
        function if _is_robust(function) else doubly_robust(analysis, "aipw", models.name, models.outcome, None, None)
    )
    if isinstance(model := robust.model, ArmRegressions):
        with suppress(FitError):  # Then the straight model is all that these rows can support.
            if (design := models.curved(model.design)) is not model.design:
                curved = replace(robust, model=replace(model, design=design))
                return curved, curved(analysis.weights), True
    try:
        return robust, point if robust is function else robust(analysis.weights), False
    except FitError as error:
        raise FitError(
            f'se="bias_aware" needs a model of the outcome in each arm. {error.problem}',
            'Simplify the formula, or use estimator="aipw" with fewer terms in adjust=.',
        ) from None
