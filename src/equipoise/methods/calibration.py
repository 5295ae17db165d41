"""Weighting each arm, apart from the others, to the size and the means of the target population."""

from dataclasses import dataclass, replace

import numpy as np

from equipoise.data.sample import Sample
from equipoise.lazy import cached_property
from equipoise.methods.base import Fit
from equipoise.methods.conditions import BalancedFit, Balancing
from equipoise.methods.estimands import Estimand
from equipoise.methods.reach import out_of_reach
from equipoise.methods.scores import NamedModel
from equipoise.numerics.arrays import Array
from equipoise.numerics.stages import add
from equipoise.numerics.tilting import Tilt, Tilted, fit_tilt


def calibrate(
    method: Balancing,
    tilt: Tilt,
    sample: Sample,
    estimand: Estimand,
    case_weights: Array,
    start: Fit | None,
    *,
    with_scores: bool = False,
) -> BalancedFit:
    """Weights of the form `tilt`, verified to balance. An arm that is itself the target keeps a weight of 1."""
    arms, population = sample.arms, estimand.population(sample.arms)
    assert population is not None, "these methods offer only the estimands that need no score"
    weighted = [arm for arm in range(len(arms)) if arm != estimand.focal]
    # Two arms may miss the target in opposite directions, so each gets half of the tolerance between them.
    conditions = method.conditions(sample, estimand, case_weights, start)
    conditions = replace(conditions, share=1.0 if len(weighted) == 1 else 0.5)
    design, models, succeeded = conditions.design, [], np.array(True)
    for i, arm in enumerate(weighted):
        member, previous = arms.member[..., arm, :], start.models[i].model if start else None
        model = fit_tilt(design.model, tilt, member, population.values, case_weights, conditions.allowance, previous)
        succeeded = succeeded & conditions.met_by(model)
        if succeeded.ndim == 0 and not succeeded:
            raise out_of_reach(model, conditions, tilt.least, arms, arm, estimand)
        models.append(NamedModel(model, design, (f"{tilt.index_name} where {arms.describe(arm)}",)))
    weights = Tilted(tilt, tuple(named.model for named in models), succeeded)
    scores = ImpliedScores(weights, tuple(models), estimand.focal) if with_scores else None
    return BalancedFit(weights, population, scores, tuple(models), conditions=conditions)


@dataclass(frozen=True, eq=False)
class ImpliedScores:
    """P(arm | x) in proportion to one over the weight that a row would have in that arm."""

    weights: Tilted
    models: tuple[NamedModel, ...]
    focal: int | None

    @cached_property
    def index(self) -> Array:
        """(..., models, n), held short of overflow."""
        return np.concatenate([named.model.index() for named in self.models], axis=-2).clip(-300, 300)

    @cached_property
    def probabilities(self) -> Array:
        shares = 1 / self.weights.tilt.weight(self.index)
        if self.focal is not None:
            shares = np.insert(shares, self.focal, 1.0, axis=-2)
        total = np.where(self.weights.succeeded[..., None, None], shares.sum(axis=-2, keepdims=True), np.nan)
        return np.asarray(shares / total)

    def pull_back(self, sensitivity: Array, elasticity: Array) -> Array | None:
        on_weights = self.probabilities * elasticity.sum(axis=-2, keepdims=True) - elasticity
        if self.focal is not None:
            on_weights = np.delete(on_weights, self.focal, axis=-2)
        slopes = on_weights * self.weights.tilt.elasticity(self.index)
        return add(named.model.pull_back(sensitivity, slopes[..., i : i + 1, :]) for i, named in enumerate(self.models))
