"""Scores from a few yes-or-no rules, found by trees, mended, and then fitted together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from equipoise.methods.learning.learner import Learner, check_whole
from equipoise.methods.learning.shrinkage import Index, fit_shrunk, learn_indices
from equipoise.methods.learning.spline_basis import Group
from equipoise.methods.learning.task import Predictions, Task
from equipoise.numerics.arrays import Array
from equipoise.numerics.products import gram

if TYPE_CHECKING:
    from equipoise.methods.learning.boosted_trees import Rule

BINS = 255
TREES = {"max_iter": 30, "learning_rate": 0.3, "min_samples_leaf": 15, "max_leaf_nodes": None, "early_stopping": False}
SEARCH_ROWS = 20_000  # Rules are found on about this many rows at most, and then fitted to all.
MOST_RULES = 60
MENDINGS = 3
# The χ² that a rule must pass, and more for each condition, since each was the best of some hundreds.
ENTRY, CONDITION = 3.0, 7.0


@dataclass(frozen=True)
class Rules(Learner):
    """Regression on a few rules, such as 'over 65 and a smoker', which start as the nodes of boosted trees.

    Boosting shrinks every step that it finds, which leaves some confounding behind. This fits the steps at nearly their
    full size, so it suits treatments and outcomes that follow thresholds.

    Args:
        depth: The most conditions in a rule.
        folds, calibrate, bounds, density: As for every `Learner`.
    """

    depth: int = 3

    name = "rules"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole("depth", self.depth, 5)

    def title(self) -> str:
        return "rules from trees"

    def predict(self, task: Task) -> Predictions:
        features = task.ranked_features(BINS)
        learn = partial(learn_indices, task, features, partial(self._learn, task))
        return Predictions(self._cross_fit(task, features.__getitem__, learn))

    def _learn(self, task: Task, rows: Array, response: Array, weights: Array) -> Index:
        from equipoise.methods.learning.boosted_trees import BoostedRegressor, nodes_as_rules

        rules: list[Rule] = []
        some = np.random.default_rng(task.seed).random(len(rows)) * len(rows) < SEARCH_ROWS
        if (sd := response[some].std()) > 0:
            # Rounded, so that the response's units cannot tip a choice between two splits.
            standard = ((response[some] - response[some].mean()) / sd).round(5)
            trees = BoostedRegressor(**TREES, max_depth=self.depth, random_state=task.seed)
            found = nodes_as_rules(trees.fit(rows[some], standard, weights[some] if np.ptp(weights) else None))
            rules = _search(found, rows[some], standard, weights[some], self.depth)

        def groups(new: Array) -> list[Group]:
            return [Group("line", column[None]) for column in _meets(rules or [()], new) - 0.5]

        model = fit_shrunk(groups(rows), response, weights, logistic=task.n_classes > 0)
        return lambda new: model.index(groups(new))


def _meets(rules: Sequence["Rule"], rows: Array) -> Array:
    """(rules, rows) of 0 and 1."""
    columns, met = np.ascontiguousarray(rows.T), np.ones((len(rules), len(rows)))
    for own, rule in zip(met, rules, strict=True):
        for feature, threshold, below in rule:
            own *= (columns[feature] <= threshold) == below
    return met


def _search(found: list["Rule"], rows: Array, response: Array, weights: Array, depth: int) -> list["Rule"]:
    """A tree places each split before it knows the later ones, so the rules chosen are mended and chosen again."""
    shares, cells = weights / weights.sum(), rows.astype(np.intp) + BINS * np.arange(rows.shape[1])
    rows = np.asfortranarray(rows)  # Or `_meets` would copy them for every condition that is tried.
    rules = _select(found, rows, response, shares)
    for _ in range(MENDINGS):
        if not rules:
            break
        columns = _meets(rules, rows)
        columns -= (columns @ shares)[:, None]
        slopes = np.linalg.lstsq(gram(shares, columns), columns @ (shares * response))[0]
        residuals, mended = response - response @ shares - slopes @ columns, []
        for rule, slope, column in zip(rules, slopes, columns, strict=True):
            unexplained = shares * (residuals + slope * column)
            for rest in [rule[:i] + rule[i + 1 :] for i in range(len(rule))] + [rule] * (len(rule) < depth):
                inside = np.flatnonzero(_meets([rest], rows)[0])
                mended += [rest, (*rest, _best_condition(cells[inside], unexplained[inside], shares[inside]))]
        rules = _select(list(dict.fromkeys([*rules, *mended])), rows, response, shares, shares @ np.square(residuals))
    return rules


def _best_condition(cells: Array, unexplained: Array, shares: Array) -> tuple[int, float, bool]:
    """The one that, within these rows, picks out those that explain most. `cells` number each feature's bins apart."""
    width = cells.shape[1]

    def by_side(values: Array) -> Array:
        below = np.bincount(cells.ravel(), values.repeat(width), width * BINS).reshape(width, BINS).cumsum(axis=1)
        return np.array([below[:, -1:] - below, below])

    sizes = by_side(shares)
    gains = np.square(by_side(unexplained)) / np.maximum(sizes * (1 - sizes), 1e-9)
    below, feature, threshold = np.unravel_index(np.argmax(gains >= gains.max() * (1 - 1e-9)), gains.shape)
    return int(feature), float(threshold), bool(below)


def _select(pool: list["Rule"], rows: Array, response: Array, shares: Array, noise: float = np.inf) -> list["Rule"]:
    """Forward selection by least squares. Each choice is swept out of the products of the others.

    A rule's χ² is on the scale of `noise`, or of the variance still unexplained if that is less.
    """
    centred = np.vstack([_meets(pool, rows), response])
    centred -= (centred @ shares)[:, None]
    products, n_rows = gram(shares, centred), 1 / np.square(shares).sum()
    costs = ENTRY + CONDITION * np.array([len(rule) for rule in pool])
    chosen: list[Rule] = []
    while len(chosen) < MOST_RULES and products[-1, -1] > 1e-9:
        variances = products.diagonal()[:-1]
        explained = np.where(variances > 1e-9, np.square(products[-1, :-1]) / np.maximum(variances, 1e-9), 0.0)
        gains = n_rows * explained / max(min(noise, products[-1, -1]), 1e-9) - costs
        if not gains.max(initial=0.0) > 0:
            break
        chosen.append(pool[best := int(np.argmax(gains >= gains.max() * (1 - 1e-9)))])  # Of equal rules, the first.
        products = products - np.outer(products[best], products[best] / products[best, best])
    return chosen
