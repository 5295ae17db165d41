"""The covariate balancing propensity score."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from equipoise.data.sample import Sample
from equipoise.data.treatment import Arms, Treatment
from equipoise.errors import OptionError
from equipoise.methods.base import ARMS, Fit, Option, Support, check_flag, fit_from_scores
from equipoise.methods.calibration import calibrate
from equipoise.methods.conditions import OPTIONS, BalancedFit, Balancing, Conditions
from equipoise.methods.estimands import MODEL_FREE, Estimand
from equipoise.methods.likelihood import finite_scores, likelihood_of
from equipoise.methods.reach import arms_apart
from equipoise.numerics.arrays import Array, Mask
from equipoise.numerics.index_model import IndexModel, MeanLoss, fit_index_model, weigh
from equipoise.numerics.links import logistic_link
from equipoise.numerics.moment_model import MomentLoss, Multipliers, fit_moments
from equipoise.numerics.tilting import Exponential
from equipoise.numerics.wide import fit_model

_FLOOR = -100.0  # The mean loss is this low only if the average row's score is within e^−100 of certainty.
_MAX_NARROWINGS = 50


@dataclass(frozen=True)
class CBPS(Balancing):
    """One logistic score, fitted so that its weights give the arms equal means.

    Args:
        moments: Balance powers of each numeric covariate up to this one. With 2, variances are balanced too.
        interactions: Also balance the product of every pair of covariates.
        quantiles: Also balance the share of rows at or below these quantiles of each numeric covariate.
        tolerance: The largest standardised difference to allow between any two arms. With 0, balance is exact.
        over_identified: Also ask the score to solve the likelihood's equations. Balance is then close but not exact,
            and the J test says whether the two sets of conditions agree.
    """

    over_identified: bool = False

    name = "cbps"
    support = Support(
        binary=MODEL_FREE,
        categorical=("ATE", "ATT"),
        options=OPTIONS | {"tolerance": Option(("binary",)), "over_identified": Option(ARMS)},
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_flag("over_identified", self.over_identified)
        if self.over_identified and self.tolerance:
            raise OptionError(
                "An over-identified fit trades balance for likelihood, and has no bound on it.",
                "Leave out tolerance= or over_identified=.",
            )

    def describe(self, treatment: Treatment) -> str:
        kind = "over-identified " * self.over_identified
        return f"the {kind}covariate balancing propensity score, for balance {self.describe_conditions()}"

    def fit(self, sample: Sample, estimand: Estimand, case_weights: Array, start: Fit | None = None) -> Fit:
        if estimand.focal is not None and not self.over_identified:  # Each arm's weight is then a tilt of its own.
            return calibrate(self, Exponential(), sample, estimand, case_weights, start, with_scores=True)
        arms, previous = sample.arms, start.models[0].model if start else None
        conditions = self.conditions(sample, estimand, case_weights, start)
        by_loss = len(arms) == 2 and not self.over_identified
        if by_loss:
            conditions, model, sound = _by_loss(conditions, arms, case_weights, previous)
        else:
            multipliers = Multipliers(estimand.focal, self.over_identified)
            model, sound = _by_moments(conditions, arms, multipliers, case_weights, previous)
        if not sound.ndim and not sound:
            raise arms_apart(conditions, arms, case_weights, could_tolerate=by_loss)
        model = replace(model, solution=replace(model.solution, converged=sound))
        scores = finite_scores(model, conditions.design, arms, logistic_link(len(arms)))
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


def _by_loss(
    conditions: Conditions, arms: Arms, case_weights: Array, start: IndexModel | None
) -> tuple[Conditions, IndexModel, Mask]:
    """The gradient is the difference in totals over the sample's size. A tolerance is on means, whose divisor is an
    arm's total weight, so where that is less than the sample's size a first fit narrows its allowance to match.
    """
    treated = arms.member[..., 1:, :]
    objective = MeanLoss(conditions.design.model, _EqualTotals(), (treated,), case_weights, floor=_FLOOR)
    model, too_wide = fit_model(replace(objective, lasso=conditions.allowance), start), np.array(False)
    for _ in range(_MAX_NARROWINGS if conditions.tolerance and start is None else 0):
        with np.errstate(all="ignore"):
            weights = np.where(treated, weigh(1 + np.exp(-model.index()), case_weights), 0.0)
        share = weights.sum(axis=-1) / objective.total_weight[..., None]
        too_wide = model.solution.converged & (share < conditions.share * (1 - 1e-8))[..., 0]
        if not too_wide.any():
            break
        conditions = replace(conditions, share=np.where(too_wide[..., None], share * (1 - 1e-4), conditions.share))
        model = fit_model(replace(objective, lasso=conditions.allowance), model)
    return conditions, model, conditions.met_by(model) & ~too_wide


def _by_moments(
    conditions: Conditions, arms: Arms, multipliers: Multipliers, case_weights: Array, start: IndexModel | None
) -> tuple[IndexModel, Mask]:
    likelihood = likelihood_of(conditions.design, arms, logistic_link(len(arms)), case_weights)
    first = fit_index_model(likelihood, cast(MomentLoss, start.objective).first if start else None)
    if not first.solution.converged.any():
        return first, first.solution.converged
    model = fit_moments(first, multipliers, start)
    if multipliers.with_likelihood:
        return model, model.solution.converged
    gaps = np.abs(model.objective.by_multiplier(model.objective.moments(model.solution.coefficients))).max(axis=-2)
    return model, model.solution.converged & conditions.within(gaps).all(axis=-1)
