"""Doubly robust means, which join the weights with a model of the outcome.

In the equations, m is an arm's prediction, t a row's share of the target population, and s its share of that arm's
weight. Any stabilising numerator is taken out of the weights, since with it they would not stand for the target.
"""

from dataclasses import dataclass

import numpy as np

from equipoise.data.treatment import Arms
from equipoise.effects.failures import not_converged
from equipoise.effects.families import Binomial
from equipoise.effects.outcome_models import ArmPredictions, OutcomeModel
from equipoise.inference.estimator import Estimate
from equipoise.numerics.arm_model import ArmLoss, fit_arm_model
from equipoise.numerics.arrays import Array, Mask, constant, groups_first
from equipoise.numerics.blocks import InMemory, map_rows, sum_rows
from equipoise.numerics.moments import group_sums
from equipoise.numerics.stages import add
from equipoise.numerics.weights import AnalysisWeights, Sensitivity

# How near to the ends of the outcome's range a prediction may come before its logit is taken. A wider margin would
# distort the risk of a rare event, or the mean of a very skewed cost.
_MARGIN = 1e-9


@dataclass(frozen=True, eq=False)
class _DoublyRobust:
    outcome: Array
    arms: Arms
    model: OutcomeModel
    observed: Mask | None = None  # The rows whose outcome is known; None for all.

    def _fit(self, fitted: Array, weights: AnalysisWeights, start: Estimate | None) -> ArmPredictions:
        fitted = fitted if self.observed is None else fitted * self.observed
        return self.model.fit(fitted, weights.target, start.models[0] if start else None)


@dataclass(frozen=True, eq=False)
class Augmented(_DoublyRobust):
    """Σ t m + Σ s (y − m) for each arm: augmented inverse-probability weighting.

    If `weighted`, the model is fitted with the analysis weights. A regression's weighted residuals then sum to 0, and
    this is inverse-probability-weighted regression adjustment.
    """

    weighted: bool = False

    def __call__(self, weights: AnalysisWeights, start: Estimate | None = None) -> Estimate:
        weights = weights.unstabilised()
        fit = self._fit(weights.values if self.weighted else weights.case_weights, weights, start)
        shares = _Shares(weights, self.arms)
        rows = (*shares.rows, self.outcome, fit.values)

        def sums(values: Array, target: Array, member: Mask, outcome: Array, predicted: Array) -> tuple[Array, Array]:
            residuals = outcome[..., None, :] - predicted
            return np.vecdot(shares.of_target(target), predicted), np.vecdot(shares.of_arm(values, member), residuals)

        averages, corrections = sum_rows(sums, *rows)

        def on_weight(values: Array, target: Array, member: Mask, outcome: Array, predicted: Array) -> Array:
            return np.asarray(
                shares.of_arm(values, member) * (outcome[..., None, :] - predicted - corrections[..., None])
            )

        def on_predictions(values: Array, target: Array, member: Mask) -> Array:
            return np.asarray(shares.of_target(target) - shares.of_arm(values, member))

        def sensitivity() -> Sensitivity:
            weight, through_model = map_rows(on_weight, *rows), fit.pull_back(map_rows(on_predictions, *shares.rows))
            target = shares.on_target(fit.values, averages)
            if self.weighted:
                return _by_arm(add((weight, through_model)), target, None)
            return _by_arm(weight, target, through_model)

        return Estimate(np.moveaxis(averages + corrections, -1, 0), weights, sensitivity, (fit,), fit.notes)


@dataclass(frozen=True, eq=False)
class Targeted(_DoublyRobust):
    """Σ t m* for each arm: targeted maximum likelihood, which keeps a mean within the outcome's range.

    With the outcome scaled from `bounds` to run from 0 to 1, logit m* = logit m + ε, and ε makes Σ s (y − m*) = 0.
    """

    bounds: tuple[float, float] = (0.0, 1.0)

    def __call__(self, weights: AnalysisWeights, start: Estimate | None = None) -> Estimate:
        weights = weights.unstabilised()
        fit = self._fit(weights.case_weights, weights, start)
        shares, (low, high) = _Shares(weights, self.arms), self.bounds
        outcome, unclipped = (self.outcome - low) / (high - low), (fit.values - low) / (high - low)
        initial = unclipped.clip(_MARGIN, 1 - _MARGIN)
        updated = self._update(outcome, np.log(initial / (1 - initial)), weights.values)
        of_target = shares.of_target(weights.target)
        means = np.vecdot(of_target, updated)

        def sensitivity() -> Sensitivity:
            of_arm, slopes = shares.of_arm(weights.values, self.arms.member), updated * (1 - updated)
            pull = of_arm * (np.vecdot(of_target, slopes) / np.vecdot(of_arm, slopes))[..., None]
            on_predictions = (of_target - pull) * slopes / (initial * (1 - initial)) * (initial == unclipped)
            return _by_arm(
                (high - low) * pull * (outcome[..., None, :] - updated),
                (high - low) * shares.on_target(updated, means),
                fit.pull_back(on_predictions),
            )

        return Estimate(np.moveaxis(low + (high - low) * means, -1, 0), weights, sensitivity, (fit,), fit.notes)

    def _update(self, outcome: Array, logits: Array, weights: Array) -> Array:
        member, family = self.arms.member, Binomial()
        responses = (outcome[..., None, :], (logits * member).sum(axis=-2, keepdims=True))
        intercept = InMemory(constant(1.0, weights.shape[-1])[None])
        model = fit_arm_model(intercept, ArmLoss(family), member, responses, weights)
        sound = model.solution.converged | model.solution.levelled  # ε is infinite for an arm with no event.
        if sound.ndim == 0 and not sound:
            raise not_converged("targeting step")
        shift = np.where(sound[..., None, None], model.coefficients, np.nan)
        return map_rows(lambda logits: family.mean(logits + shift), logits)


class _Shares:
    """t and s, for any block of rows."""

    def __init__(self, weights: AnalysisWeights, arms: Arms) -> None:
        self.rows = (weights.values, weights.target, arms.member)
        self._arm_totals = group_sums(weights.values, arms.codes, len(arms))[..., None]
        self._target_total = weights.target.sum(axis=-1)[..., None, None]

    def of_target(self, target: Array) -> Array:
        """(..., 1, rows)."""
        return np.asarray(target[..., None, :] / self._target_total)

    def of_arm(self, values: Array, member: Mask) -> Array:
        """(..., arms, rows)."""
        return np.asarray(member * (values[..., None, :] / self._arm_totals))

    def on_target(self, predicted: Array, averages: Array) -> Array:
        """The derivative of Σ t m in each row's log target weight."""
        return map_rows(lambda t, m: self.of_target(t) * (m - averages[..., None]), self.rows[1], predicted)


def _by_arm(*terms: Array | None) -> Sensitivity:
    return Sensitivity(*(None if term is None else groups_first(term) for term in terms))
