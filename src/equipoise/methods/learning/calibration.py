"""Adjustments to a learner's probabilities: calibration, and bounds."""

from collections.abc import Sequence

import numpy as np

from equipoise.errors import OptionError
from equipoise.methods.learning.task import Split, Task, join
from equipoise.numerics.arrays import Array, Mask
from equipoise.numerics.blocks import InMemory
from equipoise.numerics.index_model import MeanLoss, fit_index_model
from equipoise.numerics.links import Logit

CALIBRATIONS = {"platt": "Platt scaling", "isotonic": "isotonic regression"}


def calibrate(kind: str, probabilities: Array, task: Task, splits: Sequence[Split]) -> Array:
    """Map each arm's probability to that arm's rate among like scores in the other folds, and normalise.

    The map is fitted with two more rows that contradict the extremes: one in the arm at its lowest score, and one out
    of it at its highest. Without them an isotonic fit nearly always ends in steps of exactly 0 and 1.
    """
    mapping = _platt if kind == "platt" else _isotonic

    def calibrated(arm: int, split: Split) -> Array:
        scores = probabilities[arm, split.train]
        return mapping(
            np.append(scores, [scores.min(), scores.max()]),
            np.append(task.response[split.train] == arm, [True, False]),
            np.append(task.weights[split.train], [1.0, 1.0]),
            probabilities[arm, split.test],
        )

    rates = join(splits, [np.array([calibrated(arm, split) for arm in range(task.n_classes)]) for split in splits])
    return np.asarray(rates / rates.sum(axis=0))


def _platt(scores: Array, member: Mask, weights: Array, new: Array) -> Array:
    """Logistic regression on the log odds. A score of 0 or 1 enters as half a row's worth short of it."""

    def columns(scores: Array) -> InMemory:
        inside = scores.clip(0.5 / len(member), 1 - 0.5 / len(member))
        return InMemory(np.array([np.ones_like(inside), np.log(inside / (1 - inside))]))

    model = fit_index_model(MeanLoss(columns(scores), Logit(), (member[None],), weights))
    return np.asarray(1 / (1 + np.exp(-model.index(columns(new))[0])))


def _isotonic(scores: Array, member: Mask, weights: Array, new: Array) -> Array:
    from sklearn.isotonic import IsotonicRegression

    return np.asarray(IsotonicRegression(out_of_bounds="clip").fit(scores, member * 1.0, weights).predict(new))


def bound(probabilities: Array, lower: float, upper: float) -> tuple[Array, Mask]:
    """The nearest probabilities within the bounds, and the rows that moved. With two arms they bound P(treated)."""
    n_arms = len(probabilities)
    if n_arms == 2:
        scores = probabilities[1].clip(lower, upper)
        moved = scores != probabilities[1]
        return np.where(moved, [1 - scores, scores], probabilities), moved
    if not n_arms * lower < 1 < n_arms * upper:
        raise OptionError(
            f"{n_arms} probabilities from {lower:g} to {upper:g} cannot add up to 1.", "Widen the bounds."
        )
    moved = np.asarray(((probabilities < lower) | (probabilities > upper)).any(axis=0))
    outside, shift = probabilities[:, moved], np.zeros(int(moved.sum()))
    for step in 0.5 ** np.arange(1, 55):  # Bisection for the common shift at which the clipped values sum to 1.
        shift += step * np.sign(1 - (outside + shift).clip(lower, upper).sum(axis=0))
    bounded = probabilities.copy()
    bounded[:, moved] = (outside + shift).clip(lower, upper)
    return bounded, moved
