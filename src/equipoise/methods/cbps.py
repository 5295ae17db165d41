"""The covariate balancing propensity score."""

from dataclasses import dataclass, replace

import numpy as np

from equipoise.data.sample import Sample
from equipoise.data.treatment import Arms, Treatment
from equipoise.methods.base import Fit, Support, fit_from_scores
from equipoise.methods.calibration import calibrate
from equipoise.methods.conditions import BalancedFit, Balancing, Conditions
from equipoise.methods.estimands import MODEL_FREE, Estimand
from equipoise.methods.reach import arms_apart
from equipoise.methods.scores import IndexScores, NamedModel
from equipoise.numerics.arrays import Array, constant
from equipoise.numerics.index_model import IndexModel, MeanLoss, fit_index_model
from equipoise.numerics.links import Logit
from equipoise.numerics.tilting import Exponential

_FLOOR = -100.0  # The mean loss is this low only if the average row's score is within e^−100 of certainty.


@dataclass(frozen=True)
class CBPS(Balancing):
    """One logistic score, fitted so that its weights give the arms equal means.

    Args:
        moments: Balance powers of each numeric covariate up to this one. With 2, variances are balanced too.
        interactions: Also balance the product of every pair of covariates.
        quantiles: Also balance the share of rows at or below these quantiles of each numeric covariate.
        tolerance: The largest standardised difference to allow between any two arms. With 0, balance is exact.
    """

    name = "cbps"
    support = Support(binary=MODEL_FREE)

    def describe(self, treatment: Treatment) -> str:
        return f"the covariate balancing propensity score, for balance {self.describe_conditions()}"

    def fit(self, sample: Sample, estimand: Estimand, case_weights: Array, start: Fit | None = None) -> Fit:
        if estimand.focal is not None:  # The odds against the target arm are then an exponential tilt.
            return calibrate(self, Exponential(), sample, estimand, case_weights, start, with_scores=True)
        arms = sample.arms
        conditions = self.conditions(sample, constant(1.0, sample.n_rows), case_weights, start)
        model = _equate_two(conditions, arms, case_weights, start.models[0].model if start else None)
        if not model.solution.converged.ndim and not model.solution.converged:
            raise arms_apart(conditions, arms, case_weights)
        named = NamedModel(model, conditions.design, (arms.describe(1),), odds=True)
        scores = IndexScores(named, Logit(), np.broadcast_to(True, arms.member.shape[-2:]))
        return BalancedFit(**vars(fit_from_scores(scores, sample, estimand, case_weights)), conditions=conditions)


class _EqualTotals:
    """The loss e^−m − m of a row's margin m, its own arm's log odds. Its slope is the row's weight, with a sign."""

    def value_and_slope(self, index: Array, /, *responses: Array) -> tuple[Array, Array]:
        sign = 1.0 - 2.0 * responses[0]
        against = sign * index
        odds = np.exp(against)
        return odds + against, sign * (1 + odds)

    def curvature(self, index: Array, /, *responses: Array) -> Array:
        return np.asarray(np.exp((1.0 - 2.0 * responses[0]) * index))


def _equate_two(conditions: Conditions, arms: Arms, case_weights: Array, start: IndexModel | None) -> IndexModel:
    """A fit that counts as converged only where its balance was verified."""
    matrix, treated = conditions.design.model, arms.member[..., 1:, :]
    objective = MeanLoss(matrix, _EqualTotals(), (treated,), case_weights, lasso=conditions.allowance, floor=_FLOOR)
    model = fit_index_model(objective, start)
    return replace(model, solution=replace(model.solution, converged=conditions.met_by(model)))
