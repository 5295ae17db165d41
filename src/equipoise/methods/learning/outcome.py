"""A learner as the outcome model of a doubly robust estimator."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from equipoise.data.design import Design
from equipoise.data.sample import Sample
from equipoise.errors import FitError
from equipoise.methods.learning.learner import Learner
from equipoise.methods.learning.task import Task
from equipoise.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class LearntMeans:
    """Every row's mean outcome under each arm, (..., arms, n)."""

    values: Array
    notes: tuple[str, ...] = ()
    chosen: Any = None

    def pull_back(self, sensitivity: Array) -> None:
        """Cross-fitting leaves the fit's own error of second order, so it adds nothing."""


@dataclass(frozen=True, eq=False)
class LearntOutcome:
    """It uses the weighting's folds, so a row is kept out of its own score and its own prediction alike."""

    learner: Learner
    sample: Sample
    design: Design
    name: str
    outcome: Array
    binary: bool

    def __post_init__(self) -> None:
        self.learner.check_for_outcome()

    @property
    def description(self) -> str:
        return f"the outcome from {self.learner.describe(self.sample.treatment)}"

    def fit(self, weights: Array, target: Array, start: Any) -> LearntMeans:
        if weights.ndim > 1:
            return LearntMeans(np.array([self._replicate(member, target) for member in weights]))
        task = Task(self.sample, self.design, self.name, self.outcome, 2 * self.binary, weights, self.sample.arms)
        found = self.learner.predict(task)
        return LearntMeans(found.values, tuple(f"For {self.name}: {note}" for note in found.notes), found.chosen)

    def _replicate(self, weights: Array, target: Array) -> Array:
        if np.isfinite(weights.sum()):
            with suppress(FitError):
                return self.fit(weights, target, None).values
        return np.full(self.sample.arms.member.shape, np.nan)
