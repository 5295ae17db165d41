"""Scores from gradient-boosted histogram trees."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from equipoise.errors import OptionError, check_choice, count
from equipoise.methods.learning.imbalance import imbalance
from equipoise.methods.learning.learner import Learner, check_share, check_whole
from equipoise.methods.learning.task import Predictions, Split, Task, join, side_by_side
from equipoise.numerics.arrays import Array
from equipoise.progress import progress

STOPS = {"loss": "the held-out loss was least", "balance": "balance was best", "never": ""}
BINS = 255
FIRST_ROUND = 50  # Trees; each later round adds half as many again as there are.
CHECKS_PER_ROUND = 10
PATIENCE = 1.3  # Growth ends once there are this many times the best number of trees.


@dataclass(frozen=True)
class Boosting(Learner):
    """Gradient-boosted trees. Every fold's model gets the same number of trees, chosen from their joint predictions.

    Args:
        trees: The most to grow.
        depth: Of each tree, and so the highest order of interaction.
        learning_rate: The share of each tree's fit that is kept.
        min_leaf: The fewest rows in a leaf.
        stop: Where the held-out `"loss"` is least; where the covariates' `"balance"` is best; or `"never"`.
        folds, calibrate, bounds, density: As for every `Learner`.
    """

    trees: int = 500
    depth: int = 3
    learning_rate: float = 0.1
    min_leaf: int = 20
    stop: str = "loss"

    name = "boosting"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole("trees", self.trees, 100_000)
        check_whole("depth", self.depth, 20)
        check_share("learning_rate", self.learning_rate)
        check_whole("min_leaf", self.min_leaf, 1_000_000)
        check_choice("stop", self.stop, STOPS)
        if self.stop == "loss" and self.folds == 1:
            raise OptionError('stop="loss" needs held-out rows, and folds=1 leaves none.', 'Pass stop="balance".')

    def title(self) -> str:
        return "boosted trees"

    def check_without_scores(self, predicted: str) -> None:
        super().check_without_scores(predicted)
        if self.stop == "balance":
            raise OptionError(f'stop="balance" is for propensity scores, not for {predicted}.', 'Pass stop="loss".')

    def predict(self, task: Task) -> Predictions:
        features, splits = task.ranked_features(BINS), task.splits(self.folds)
        models = [(self._model(task), split) for split in splits]
        criterion = partial(imbalance, task) if self.stop == "balance" else task.loss
        least, n_trees, best, grown = np.inf, 0, np.empty(0), 0
        with progress(self.trees, f"Learning {task.name}") as advance:
            for sizes in self._rounds():
                path = join(splits, list(side_by_side(partial(_grow, task, features, sizes), models)))
                values = -np.array(sizes) if self.stop == "never" else criterion(path)
                if values.min() < least or not n_trees:
                    least, n_trees, best = values.min(), sizes[values.argmin()], path[values.argmin()].copy()
                advance(sizes[-1] - grown)
                grown = sizes[-1]
                if grown >= PATIENCE * n_trees:
                    break
        if self.stop == "never":
            note = f"Boosting grew {count(n_trees, 'tree')}."
        elif n_trees == self.trees:
            note = f"Boosting was still improving at its limit of {count(n_trees, 'tree')}; raise trees= to go on."
        else:
            note = f"Boosting stopped at {count(n_trees, 'tree')}, where {STOPS[self.stop]}."
        return Predictions(best, {"n_trees": n_trees, "n_grown": grown}, (note,))

    def _rounds(self) -> Iterator[list[int]]:
        """The numbers of trees to compare, in batches that are each grown in one call."""
        grown = 0
        while grown < self.trees:
            size = min(max(FIRST_ROUND, grown * 3 // 2), self.trees)
            yield np.unique(np.ceil(np.linspace(grown, size, CHECKS_PER_ROUND + 1)[1:])).astype(int).tolist()
            grown = size

    def _model(self, task: Task) -> Any:
        from equipoise.methods.learning.boosted_trees import BoostedClassifier, BoostedRegressor

        return (BoostedClassifier if task.n_classes else BoostedRegressor)(
            learning_rate=self.learning_rate,
            max_depth=self.depth,
            max_leaf_nodes=None,
            min_samples_leaf=self.min_leaf,
            l2_regularization=1.0,  # Without it, a leaf of one arm drives its scores to 0 or 1.
            max_bins=BINS,
            early_stopping=False,
            warm_start=True,
            random_state=task.seed,
        )


def _grow(task: Task, features: Array, sizes: list[int], model_and_split: tuple[Any, Split]) -> Array:
    """Add trees up to the last size. Returns the held-out predictions at each size, as (sizes, outputs, rows)."""
    model, split = model_and_split
    response, weights = task.training(split)

    def staged(rows: Array) -> Array:
        if response.min() == response.max():  # A rare outcome that these rows never had.
            return np.full((len(sizes), 1, len(rows)), float(response[0]))
        model.set_params(max_iter=sizes[-1]).fit(features[split.train], response, weights)
        stages = model.staged_decision_function(rows) if task.n_classes else model.staged_predict(rows)
        path = np.array([np.atleast_2d(stage.T) for size, stage in enumerate(stages, 1) if size in sizes])
        return _probabilities(path) if task.n_classes else path

    return task.apply(staged, features[split.test])


def _probabilities(indices: Array) -> Array:
    """From (sizes, classes, rows) log odds; two classes share one row of them."""
    from scipy.special import expit, softmax

    return np.asarray(expit(np.hstack([-indices, indices])) if indices.shape[1] == 1 else softmax(indices, axis=1))
