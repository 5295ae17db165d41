"""The errors for the arms' means that lean on working models: `se="averaged"` and `se="bias_aware"`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from equipoise.data.design import Design, DesignColumn
from equipoise.data.sample import Sample
from equipoise.effects.augmented import Augmented, Targeted
from equipoise.effects.averaged import AveragedEstimates, Form, WorkingInfluence, WorkingOutcome, fit_working_outcome
from equipoise.effects.bias_aware import BiasAwareEstimates, model_covariance
from equipoise.effects.means import Hajek, HorvitzThompson
from equipoise.effects.outcome_models import ArmRegressions
from equipoise.errors import FitError, OptionError
from equipoise.inference.estimator import Estimate, Estimator
from equipoise.inference.intervals import Estimates
from equipoise.lazy import cached_property
from equipoise.methods.glm import GLM
from equipoise.methods.likelihood import fit_likelihood
from equipoise.methods.scores import IndexScores
from equipoise.numerics.arrays import Array
from equipoise.numerics.extended import Extended
from equipoise.numerics.links import Logit, Multinomial
from equipoise.numerics.moments import effective_sample_size
from equipoise.numerics.threads import serial_blas
from equipoise.weighting.adjustment import doubly_robust
from equipoise.weighting.analysis import PointAnalysis
from equipoise.weighting.uncertainty import MEANS_ONLY, estimate

# Curvature joins the working model when chance alone would improve the fit as much this rarely. Extrapolating a curve
# that is not there costs more coverage than missing a slight one.
CURVATURE_P_VALUE = 0.0025
_CURVATURE = "the square of the score's log odds"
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
        return fit_working_outcome(self.sample.design.model, self.outcome, self.sample.arms.member, self.case_weights)

    @cached_property
    def logistic(self) -> IndexScores:
        arms = self.sample.arms
        return fit_likelihood(self.sample.design, arms, Logit() if len(arms) == 2 else Multinomial(), self.case_weights)

    @cached_property
    def curved_design(self) -> Design:
        """The design, with the square of each logistic index if the outcome clearly curves along it.

        That is the direction in which an arm runs out of rows, so it is where a straight line is trusted too far.
        """
        from scipy.special import chdtri

        design, arms, c = self.sample.design, self.sample.arms, self.case_weights
        if self.logistic.named.separating:
            return design
        # Each arm's index against the mean of them all, so that it does not matter which arm comes first.
        index, straight = self.logistic.index, self.least_squares
        mean = index.sum(axis=-2, keepdims=True) / len(arms)
        squares = np.square(mean if len(arms) == 2 else np.concatenate([mean, index - mean], axis=-2))
        curved = fit_working_outcome(Extended(design.model, squares), self.outcome, arms.member, c)
        sizes = effective_sample_size(c, arms.codes, len(arms))
        with np.errstate(all="ignore"):
            statistic = ((sizes - curved.ranks) * np.log(straight.variances / curved.variances)).sum(axis=-1)
        gained = curved.ranks - straight.ranks
        curves = statistic > chdtri(gained.sum(axis=-1), CURVATURE_P_VALUE)
        curves &= (gained.min(axis=-1) == gained.max(axis=-1)) & (gained.min(axis=-1) > 0) & np.isfinite(statistic)
        if not curves.any():
            return design
        added = (DesignColumn(_CURVATURE, _CURVATURE, ()),) * squares.shape[-2]
        return replace(
            design,
            matrix=Extended(design.model, squares * curves[..., None, None]),
            columns=design.columns[: design.n_model] + added,
            n_model=design.n_model + len(added),
            reported=(),
            shifts=np.pad(design.shifts[: design.n_model], (0, len(added))),
        )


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
        return _bias_aware(analysis, function, point, models)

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


def _bias_aware(analysis: PointAnalysis, function: Estimator, point: Estimate, models: WorkingModels) -> Estimates:
    """A doubly robust estimate has no imbalance left in its own model, so it is its own augmented estimate."""
    if isinstance(function, Augmented | Targeted):
        robust, anchor, words = function, point, "with at least the variance that the outcome model expects"
    else:
        robust = doubly_robust(analysis, "aipw", models.name, models.outcome, None, None)
        assert isinstance(robust.model, ArmRegressions)
        words = f"which allows for the imbalance left in {robust.model.description}"
        if (design := models.curved_design) is not models.sample.design:
            robust, words = replace(robust, model=replace(robust.model, design=design)), f"{words} and {_CURVATURE}"
        try:
            anchor = robust(analysis.weights)
        except FitError as error:
            raise FitError(
                f'se="bias_aware" needs a model of the outcome in each arm. {error.problem}',
                'Simplify the formula, or use estimator="aipw" with fewer terms in adjust=.',
            ) from None
    sandwich, floor = estimate(analysis, robust, "sandwich", anchor), None
    if analysis.clusters is None:  # What dependent rows share may cancel from a contrast, so they have no such floor.
        member, ranks = analysis.sample.arms.member, _ranks(function, models)
        floor = model_covariance(anchor.weights, member, models.outcome, anchor.models[0].values, ranks)
    description = f"bias-aware, {words}; its noise is from the {sandwich.description}"
    own = replace(sandwich, values=point.values, kind="bias_aware", description=description)
    return BiasAwareEstimates(**vars(own), augmented=anchor.values, floor=floor)


def _ranks(function: Estimator, models: WorkingModels) -> Array:
    """The degrees of freedom that the outcome model takes from each arm. A cross-fitted learner takes none."""
    if not isinstance(function, Augmented | Targeted):
        return models.least_squares.ranks
    if not isinstance(model := function.model, ArmRegressions):
        return np.zeros(())
    if model.design is not models.sample.design:
        models = replace(models, sample=replace(models.sample, design=model.design))
    return models.least_squares.ranks
