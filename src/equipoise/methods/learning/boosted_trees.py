"""Scikit-learn's boosters, for growing in rounds. Importing this imports that library."""

from typing import Any

from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor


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
