"""Balance as a number to minimise, for methods that tune themselves on it."""

import numpy as np

from equipoise.data.design import Design
from equipoise.data.treatment import Arms
from equipoise.methods.learning.task import Task
from equipoise.methods.scores import KnownScores, ScoreFactor
from equipoise.numerics.arrays import Array, ratio
from equipoise.numerics.moments import column_moments


def distances_from_target(design: Design, arms: Arms, case_weights: Array, weights: Array, target: Array) -> Array:
    """(..., arms, reported columns): each arm's weighted mean less the target's, in the SDs of a balance table."""
    moments, k = column_moments(design.matrix, arms.codes, len(arms), [case_weights, weights], [target]), len(arms)
    sd = np.sqrt(moments.variance[..., :k, :].mean(axis=-2, keepdims=True))
    return ratio(moments.mean[..., k:-1, :] - moments.mean[..., -1:, :], sd)[..., list(design.reported)]


def imbalance(task: Task, probabilities: Array) -> Array:
    """(...): the mean square of those distances under the weights from (..., arms, n) probabilities."""
    assert task.estimand is not None, "only the probabilities of arms are tuned on balance"
    arms, scores, case_weights = task.sample.arms, KnownScores(probabilities), task.weights
    weights, tilt = (ScoreFactor(scores, arms.member, case_weights, power, task.estimand) for power in (-1, 0))
    target = (task.estimand.population(arms) or tilt).values * case_weights
    with np.errstate(all="ignore"):
        distances = distances_from_target(task.design, arms, case_weights, weights.values * case_weights, target)
    squares = np.square(distances).sum(axis=(-2, -1))
    return np.where(np.isnan(squares), np.inf, squares / max(len(arms) * distances.shape[-1], 1))
