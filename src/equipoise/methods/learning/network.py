"""Scores from a small neural network."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from equipoise.methods.folds import check_folds
from equipoise.methods.learning.learner import Learner, check_whole
from equipoise.methods.learning.task import Predictions, Split, Task, join, side_by_side
from equipoise.numerics.arrays import Array
from equipoise.progress import progress

PENALTIES = (10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01)
STEPS = 60  # Of L-BFGS at each penalty, starting where the one before ended.


@dataclass(frozen=True)
class Network(Learner):
    """A neural network with two hidden layers, on each covariate's normal score.

    It suits smooth relations that involve several covariates at once. Its ridge penalty is lowered step by step, for
    as long as the held-out loss falls.

    Args:
        units: In each hidden layer.
        folds, calibrate, bounds, density: As for every `Learner`, but it needs at least two folds.
    """

    units: int = 16

    name = "network"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_folds(self.folds)
        check_whole("units", self.units, 512)

    def title(self) -> str:
        return "a neural network"

    def predict(self, task: Task) -> Predictions:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.neural_network import MLPClassifier, MLPRegressor

        kind = MLPClassifier if task.n_classes else MLPRegressor
        layout = {"hidden_layer_sizes": (self.units, self.units), "activation": "tanh", "random_state": task.seed}
        features, splits = _normal_scores(task), task.splits(self.folds)
        models = [(kind(**layout, solver="lbfgs", max_iter=STEPS, warm_start=True), split) for split in splits]
        tried: list[tuple[float, float, Array]] = []
        with warnings.catch_warnings(), progress(len(PENALTIES), f"Learning {task.name}") as advance:
            warnings.simplefilter("ignore", ConvergenceWarning)  # The steps are limited on purpose.
            for penalty in PENALTIES:
                values = join(splits, list(side_by_side(partial(_train, task, features, penalty), models)))
                tried.append((float(task.loss(values)), penalty, values))
                advance(1)
                if tried[-1][0] > 1.01 * min(loss for loss, _, _ in tried):
                    break
        _, penalty, values = min(tried, key=lambda found: found[0])
        return Predictions(
            values, {"penalty": penalty}, (f"The network's held-out loss was least at a penalty of {penalty:g}.",)
        )


def _normal_scores(task: Task) -> Array:
    """Ranks put on a normal scale, so that neither units nor outliers matter. A 0/1 column is only centred."""
    from scipy.special import ndtri

    features, present = task.ranked_features(2**24), task.case_weights > 0
    for column in features.T[: features.shape[1] - task.n_arm_columns]:
        counts = np.bincount(column[present].astype(np.intp))
        middles = (counts.cumsum() - counts / 2) / counts.sum()
        column[:] = (ndtri(middles) if len(counts) > 2 else 2 * middles - 1)[column.astype(np.intp)]
    return features


def _train(task: Task, features: Array, penalty: float, model_and_split: tuple[Any, Split]) -> Array:
    """Go on training at a new penalty, and predict the held-out rows.

    Training amplifies any difference in its input. So classes are numbered as they first appear, whatever their labels,
    and a number is standardised and rounded, whatever its units.
    """
    model, split = model_and_split
    response, weights = task.training(split)

    def predict(rows: Array) -> Array:
        if response.min() == response.max():  # A rare outcome that these rows never had.
            return np.full((1, len(rows)), float(response[0]))
        fit = partial(model.set_params(alpha=penalty).fit, features[split.train], sample_weight=weights)
        if task.n_classes:
            _, first, classes = np.unique(response, return_index=True, return_inverse=True)
            renumbered = first.argsort().argsort()
            return np.asarray(fit(renumbered[classes]).predict_proba(rows).T[renumbered])
        mean, sd = response.mean(), response.std()
        return np.asarray(mean + sd * fit(((response - mean) / sd).round(5)).predict(rows)[None])

    return task.apply(predict, features[split.test])
