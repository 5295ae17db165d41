"""What a learner is asked to predict, and the cross-fitting that keeps each row out of its own prediction."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeAlias, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from equipoise.data.design import Design
from equipoise.data.sample import Sample
from equipoise.data.treatment import Arms
from equipoise.errors import FitError
from equipoise.lazy import cached_property
from equipoise.methods.estimands import Estimand
from equipoise.methods.folds import make_folds
from equipoise.numerics.arrays import Array, Codes
from equipoise.numerics.threads import in_parallel

Item = TypeVar("Item")
Result = TypeVar("Result")

# From (rows, features) to (..., outputs, rows): each class's probability, or the one mean of a number.
Predictor: TypeAlias = Callable[[Any], Array]


@dataclass(frozen=True, eq=False)
class Predictions:
    """`values` is (outputs, n): each arm's probability, the expected dose, or the expected outcome under each arm."""

    values: Array
    chosen: Mapping[str, Any] = field(default_factory=dict)  # What the data decided, as plain values.
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Split:
    """The positions of the rows that one model learns from, and of those that it predicts."""

    train: Codes
    test: Codes


@dataclass(frozen=True, eq=False)
class Task:
    """A treatment to be predicted from the design, or an outcome from the design and the arm."""

    sample: Sample
    design: Design
    name: str
    response: Array  # Codes if there are classes.
    n_classes: int  # 0 for a number.
    case_weights: Array
    arms: Arms | None = None  # Given for an outcome, which is then predicted under each of them.
    estimand: Estimand | None = None  # Given for arms, whose balance can then be judged.

    @classmethod
    def of_treatment(cls, sample: Sample, estimand: Estimand, case_weights: Array) -> "Task":
        given = sample.treatment
        if isinstance(given, Arms):
            return cls(sample, sample.design, given.name, given.codes, len(given), case_weights, estimand=estimand)
        return cls(sample, sample.design, given.name, given.values, 0, case_weights)

    @cached_property
    def weights(self) -> Array:
        """The case weights with a mean of 1 where they are positive, so that their scale cannot act as a penalty.

        They are rounded, or the last digit of that mean could tip a tree's choice between two splits.
        """
        return np.asarray(self.case_weights / self.case_weights[self.case_weights > 0].mean(), np.float32).astype(float)

    @property
    def seed(self) -> int:
        """One that scikit-learn accepts."""
        return int(self.sample.seed) % 2**32

    def features(self, *, every_level: bool) -> Array:
        """(n, features) in their own units: the model's columns, perhaps with reference levels, and then the arms."""
        stop = len(self.design.columns) if every_level else self.design.n_model
        columns = self.design.matrix.take(np.arange(self.sample.n_rows))[1:stop] + self.design.shifts[1:stop, None]
        if stop == 1:
            columns = np.zeros((1, self.sample.n_rows))
        if self.arms is not None:
            columns = np.vstack([columns, self.arms.member[-self.n_arm_columns :]])
        return np.ascontiguousarray(columns.T)

    def ranked_features(self, most: int) -> Array:
        """The features as ranks from 0, in at most so many bands. That is all a tree needs, and it has no units."""
        features = self.features(every_level=True)
        for column in features.T[: features.shape[1] - self.n_arm_columns]:
            ordered = np.sort(column[self.case_weights > 0])
            cuts = np.unique(ordered)
            if len(cuts) > most:
                cuts = np.unique(ordered[np.arange(1, most + 1) * len(ordered) // most - 1])
            column[:] = np.searchsorted(cuts[:-1], column)
        return features

    @property
    def n_arm_columns(self) -> int:
        return 0 if self.arms is None else 1 if len(self.arms) == 2 else len(self.arms)

    def splits(self, n_folds: int) -> list[Split]:
        """With one fold, every row is on both sides."""
        present = self.case_weights > 0
        if n_folds == 1:
            return [Split(np.flatnonzero(present), np.arange(len(present)))]
        folds = make_folds(self.sample, n_folds)
        splits = [Split(np.flatnonzero(present & (folds != k)), np.flatnonzero(folds == k)) for k in range(n_folds)]
        for split in splits:
            self._check(split.train, n_folds)
        return splits

    def _check(self, train: Codes, n_folds: int) -> None:
        arms, wanted = self.sample.treatment, []
        if isinstance(arms, Arms):
            needed, seen = (arms.member[:, rows].any(axis=1) for rows in (self.case_weights > 0, train))
            wanted = [f" with {arms.describe(arm)}" for arm in np.flatnonzero(needed & ~seen).tolist()]
        if wanted or not len(train):
            raise FitError(
                f"Every row{wanted[0] if wanted else ''} is in one of the {n_folds} folds, so the others cannot "
                f"learn {self.name!r}.",
                "A learner needs each arm in several rows or clusters. Use a parametric method.",
            )

    def training(self, split: Split) -> tuple[Array, Array | None]:
        """The response and the weights of the rows to learn from. Equal weights are None."""
        weights = self.weights[split.train]
        return self.response[split.train], None if weights.min() == weights.max() else weights

    def apply(self, predictor: Predictor, features: Any) -> Array:
        """(..., outputs, rows) predictions; for an outcome, with the rows put in each arm in turn."""
        if self.arms is None:
            return predictor(features)
        n_arms, width = len(self.arms), self.n_arm_columns
        copies = np.tile(features, (n_arms, 1))
        copies[:, -width:] = np.eye(n_arms)[:, -width:].repeat(len(features), axis=0)
        means = predictor(copies)[..., -1, :]
        return means.reshape(*means.shape[:-1], n_arms, -1)

    def own(self, predictions: Array) -> Array:
        """(..., n): the probability of the class observed, or the mean under the arm received."""
        if self.arms is not None:
            predictions = (predictions * self.arms.member).sum(axis=-2, keepdims=True)
            if self.n_classes:
                predictions = np.concatenate([1 - predictions, predictions], axis=-2)
        if not self.n_classes:
            return predictions[..., 0, :]
        return np.asarray(predictions[..., self.response.astype(np.intp), np.arange(len(self.response))])

    def loss(self, predictions: Array) -> Array:
        """(...): the mean log loss, or the share of the variance left unexplained."""
        own, shares = self.own(predictions), self.weights / self.weights.sum()
        if self.n_classes:
            return np.asarray(-np.log(np.maximum(own, 1e-300)) @ shares)
        variance = np.square(self.response - self.response @ shares) @ shares
        return np.asarray(np.square(own - self.response) @ shares / (variance or 1.0))


def join(splits: Sequence[Split], parts: Sequence[Array]) -> Array:
    """Each split's predictions, put back in the order of the rows."""
    return np.concatenate(parts, axis=-1)[..., np.concatenate([split.test for split in splits]).argsort()]


def side_by_side(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`in_parallel` with OpenMP held to one thread in each call, or every fold would start a pool of its own."""
    runtimes = _openmp_runtimes(len(sys.modules))

    def alone(item: Item) -> Result:
        with runtimes.limit(limits=1):  # Unlike that on BLAS, this limit belongs to the calling thread.
            return function(item)

    return in_parallel(alone, items)


@lru_cache(maxsize=1)
def _openmp_runtimes(n_modules: int) -> Any:
    """The search is slow, and only an import can load another runtime."""
    return ThreadpoolController().select(user_api="openmp")
