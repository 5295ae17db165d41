"""Scikit-learn's boosters, for growing in rounds and for reading as rules. Importing this imports that library."""

from collections.abc import Iterator
from typing import Any, TypeAlias

from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

# Conditions that must all hold: a feature, a threshold, and whether the feature is to be at or below it.
Rule: TypeAlias = tuple[tuple[int, float, bool], ...]


class _BinsOnce:
    """A warm start bins the rows afresh, which costs as much as twenty trees. Ours never change between rounds.

    `_bin_data` is private to scikit-learn. Should a release drop it, the rows are simply binned each time again.
    """

    _bin_mapper: Any
    _binned: tuple[Any, Any] | None = None

    def _bin_data(self, *arguments: Any, **options: Any) -> Any:
        if self._binned is None:
            self._binned = super()._bin_data(*arguments, **options), self._bin_mapper  # type: ignore[misc]
        rows, self._bin_mapper = self._binned
        return rows


class BoostedClassifier(_BinsOnce, HistGradientBoostingClassifier):  # type: ignore[misc]
    """For one set of training rows, without early stopping."""


class BoostedRegressor(_BinsOnce, HistGradientBoostingRegressor):  # type: ignore[misc]
    """For one set of training rows, without early stopping."""


def nodes_as_rules(model: BoostedRegressor) -> list[Rule]:
    """Every distinct node of a fitted model. Scikit-learn has no public view of these trees, so a test guards this."""

    def below(nodes: Any, position: int, rule: Rule) -> Iterator[Rule]:
        node = nodes[position]
        for child in () if node["is_leaf"] else ("left", "right"):
            longer = (*rule, (int(node["feature_idx"]), float(node["num_threshold"]), child == "left"))
            yield longer
            yield from below(nodes, node[child], longer)

    return list(dict.fromkeys(rule for (tree,) in model._predictors for rule in below(tree.nodes, 0, ())))
