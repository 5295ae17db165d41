"""Errors for the arms' means that lean on working models, and what they say about a sandwich error."""

from dataclasses import dataclass, replace
from functools import cached_property

from equipoise.data.sample import Sample
from equipoise.effects.averaged import AveragedEstimates, Form, WorkingInfluence, WorkingOutcome, fit_working_outcome
from equipoise.errors import OptionError
from equipoise.inference.intervals import Estimates
from equipoise.methods.glm import GLM
from equipoise.methods.likelihood import fit_likelihood
from equipoise.methods.scores import IndexScores
from equipoise.numerics.arrays import Array
from equipoise.numerics.links import Logit, Multinomial
from equipoise.weighting.analysis import PointAnalysis

_FORMS: dict[str, Form] = {"hajek": "centred", "horvitz_thompson": "raw"}


@dataclass(frozen=True, eq=False)
class WorkingModels:
    """Plain models on the treatment model's columns, fitted when first needed. Weightings of one sample share them."""

    sample: Sample
    case_weights: Array
    outcome: Array

    @cached_property
    def least_squares(self) -> WorkingOutcome:
        return fit_working_outcome(self.sample.design.model, self.outcome, self.sample.arms.member, self.case_weights)

    @cached_property
    def logistic(self) -> IndexScores:
        arms = self.sample.arms
        return fit_likelihood(self.sample.design, arms, Logit() if len(arms) == 2 else Multinomial(), self.case_weights)


def averaging_obstacle(analysis: PointAnalysis) -> str | None:
    """What in this weighting the averaged error is not defined for, if anything."""
    recipe = analysis.recipe
    obstacles = {
        "clusters or strata, since it takes each row's arm to be drawn on its own": analysis.clusters is not None,
        "censoring weights": recipe.lost is not None,
        "truncated weights": recipe.truncations,
        "weights fitted apart with by=": recipe.by is not None,
        "a numerator with covariates": recipe.numerator_variables,
    }
    return next((words for words, present in obstacles.items() if present), None)


def averaged(analysis: PointAnalysis, estimator: str, sandwich: Estimates, models: WorkingModels) -> Estimates:
    """The arms' means with the averaged error, from the same with the sandwich."""
    if obstacle := averaging_obstacle(analysis):
        raise OptionError(f'se="averaged" is not defined for {obstacle}.', 'Use se="bias_aware" or se="bootstrap".')
    scores, form, fitted = analysis.fit.scores, _FORMS.get(estimator, "residual"), None
    if analysis.error_note is not None:  # The sandwich takes these weights as known, and so must the factor on it.
        scores = scores or models.logistic
    elif isinstance(analysis.recipe.method, GLM) and isinstance(scores, IndexScores):
        fitted = scores
    else:
        scores, form = models.logistic, "residual"
    member, estimand = analysis.sample.arms.member, analysis.recipe.estimand
    working = WorkingInfluence(
        models.least_squares, scores.probabilities, member, models.case_weights, estimand, form, fitted
    )
    description = f"averaged over the arms that each row could have been in, from the {sandwich.description}"
    return AveragedEstimates(**vars(replace(sandwich, kind="averaged", description=description)), working=working)
