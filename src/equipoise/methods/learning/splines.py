"""Scores from a logistic model with splines and interactions, each shrunk as far as the data say."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from equipoise.methods.base import check_flag
from equipoise.methods.learning.learner import EXEMPTIONS, Learner, check_whole
from equipoise.methods.learning.shrinkage import Index, Shrunk, fit_shrunk, learn_indices
from equipoise.methods.learning.spline_basis import Basis, Smooth
from equipoise.methods.learning.task import Predictions, Task
from equipoise.numerics.arrays import Array

# The cost grows with the square of the columns, so only the covariates with the strongest main effects get these.
MOST_CURVED = 30
MOST_MULTIPLIED = 16
MOST_BLENDED = 6


@dataclass(frozen=True)
class Splines(Learner):
    """Logistic regression, or least squares for a number, on a spline of each covariate and on pairs of covariates.

    Each curve and interaction has a ridge penalty of its own, chosen within the training folds by marginal likelihood,
    so those that the data do not support fade away. Three or more arms are each fitted against the rest.

    Args:
        knots: The most that a covariate's spline has.
        interactions: Whether to include products and smooth surfaces of pairs.
        folds, calibrate, bounds, density: As for every `Learner`.
    """

    knots: int = 8
    interactions: bool = True

    name = "splines"
    support = replace(Learner.support, exemptions={k: v for k, v in EXEMPTIONS.items() if k != "shuffled_columns"})

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole("knots", self.knots, 30, least=3)
        check_flag("interactions", self.interactions)

    def title(self) -> str:
        return f"penalised splines{' and interactions' * self.interactions}"

    def predict(self, task: Task) -> Predictions:
        features = task.features(every_level=True)
        smooths = [Smooth.learn(values, self.knots) for values in features[task.case_weights > 0].T]
        learn = partial(learn_indices, task, features, partial(self._learn, task, smooths))
        return Predictions(self._cross_fit(task, features.__getitem__, learn))

    def _learn(self, task: Task, smooths: list[Smooth], rows: Array, response: Array, weights: Array) -> Index:
        def fit(basis: Basis) -> Shrunk:
            return fit_shrunk(basis.groups(rows), response, weights, logistic=task.n_classes > 0)

        def strongest(basis: Basis) -> list[int]:
            """The covariates by the variance of their part of the fit. The arm, if it is among them, comes first."""
            groups, parts = basis.groups(rows), np.zeros(rows.T.shape)
            ends = np.cumsum([1, *(len(group.columns) for group in groups)])
            for group, coefficients in zip(groups, np.split(fit(basis).coefficients, ends)[1:], strict=False):
                parts[group.covariate] += coefficients @ group.columns
            strength = parts.var(axis=1)
            strength[len(strength) - task.n_arm_columns :] = np.inf
            return sorted(range(len(strength)), key=lambda j: -strength[j])

        order = list(range(len(smooths)))
        if len(order) > MOST_CURVED:
            order = strongest(Basis(smooths))
        basis = Basis(smooths, order[:MOST_CURVED])
        if self.interactions:
            order = strongest(basis) if len(order) > MOST_BLENDED else order
            basis = replace(basis, multiplied=order[:MOST_MULTIPLIED], blended=order[:MOST_BLENDED])
        model = fit(basis)
        return lambda new: model.index(basis.groups(new))
