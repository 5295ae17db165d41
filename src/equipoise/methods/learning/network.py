"""Scores from a small neural network."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from equipoise.methods.folds import check_folds
from equipoise.methods.learning.learner import Learner, check_whole
from equipoise.methods.learning.shrinkage import fit_shrunk
from equipoise.methods.learning.spline_basis import Group
from equipoise.methods.learning.task import Predictions, Predictor, Split, Task
from equipoise.numerics.arrays import Array

# Each ridge penalty with its steps of L-BFGS. Only data with little noise reach the later ones, and repay the work.
SCHEDULE = ((20.0, 40), (6.0, 50), (2.0, 70), (0.4, 120), (0.03, 400))


@dataclass(frozen=True)
class Network(Learner):
    """A neural network with two hidden layers, on each covariate's normal score.

    It suits smooth relations that involve several covariates at once. Its ridge penalty is lowered step by step, for
    as long as the held-out loss falls. For a number, it is fitted to what a linear model leaves.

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

        kind, features = MLPClassifier if task.n_classes else MLPRegressor, _normal_scores(task)
        layout = {"hidden_layer_sizes": (self.units, self.units), "activation": "tanh", "random_state": task.seed}
        least, chosen, best, n_tried = np.inf, 0.0, np.empty(0), 0
        for penalty, steps in SCHEDULE:
            network = partial(kind, **layout, solver="lbfgs", alpha=penalty, max_iter=steps)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)  # The steps are limited on purpose.
                values = self._cross_fit(task, features.__getitem__, partial(_train, network, task, features))
            n_tried += 1
            if (loss := float(task.loss(values))) < least:
                least, chosen, best = loss, penalty, values
            elif loss > 1.005 * least:  # A heavy penalty can flatten the network, so a near tie says nothing yet.
                break
        note = f"The network's held-out loss was least at a penalty of {chosen:g}."
        return Predictions(best, {"penalty": chosen, "n_penalties_tried": n_tried}, (note,))


def _normal_scores(task: Task) -> Array:
    """Ranks put on a normal scale, so that neither units nor outliers matter. A 0/1 column is only centred."""
    from scipy.special import ndtri

    features, present = task.ranked_features(2**24), task.case_weights > 0
    for column in features.T[: features.shape[1] - task.n_arm_columns]:
        counts = np.bincount(column[present].astype(np.intp))
        middles = (counts.cumsum() - counts / 2) / counts.sum()
        column[:] = (ndtri(middles) if len(counts) > 2 else 2 * middles - 1)[column.astype(np.intp)]
    return features


def _train(network: Callable[[], Any], task: Task, features: Array, split: Split) -> Predictor:
    """Training amplifies any difference in its input. So classes are numbered as they first appear, whatever their
    labels, and a number is standardised and rounded, whatever its units.
    """
    response, weights = task.training(split)
    if response.min() == response.max():  # A rare outcome that these rows never had.
        return lambda rows: np.full((1, len(rows)), float(response[0]))
    if task.n_classes:
        _, first, classes = np.unique(response, return_index=True, return_inverse=True)
        renumbered = first.argsort().argsort()
        model = network().fit(features[split.train], renumbered[classes], sample_weight=weights)
        return lambda rows: np.asarray(model.predict_proba(rows).T[renumbered])
    # The units saturate, so a line carries the trend into the tails, where an arm has few rows and weights are large.
    seen, sd = features[split.train], response.std()
    line = fit_shrunk([Group("line", seen.T)], response, task.weights[split.train], logistic=False)
    residuals = response - line.index([Group("line", seen.T)])
    sd = max(residuals.std(), 1e-3 * sd)
    model = network().fit(seen, (residuals / sd).round(5), sample_weight=weights)
    return lambda rows: np.asarray(line.index([Group("line", rows.T)]) + sd * model.predict(rows))[None]
