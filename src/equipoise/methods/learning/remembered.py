"""A learner that does not repeat its work, for analyses that differ in something else."""

import hashlib
from dataclasses import dataclass, field

import numpy as np

from equipoise.data.treatment import Treatment
from equipoise.methods.folds import make_folds
from equipoise.methods.learning.learner import Learner
from equipoise.methods.learning.task import Predictions, Task

MOST_KEPT = 8  # A bootstrap would otherwise fill the memory.


@dataclass(frozen=True)
class Remembered(Learner):
    """Another learner's predictions, kept under a digest of all that it was shown."""

    learner: Learner
    known: dict[bytes, Predictions] = field(default_factory=dict, repr=False, compare=False)

    name = "remembered"

    @property
    def cross_fitted(self) -> bool:
        return self.learner.cross_fitted

    def title(self) -> str:
        return self.learner.title()

    def describe(self, treatment: Treatment) -> str:
        return self.learner.describe(treatment)

    def check_for_outcome(self) -> None:
        self.learner.check_for_outcome()

    def predict(self, task: Task) -> Predictions:
        shown = (
            task.features(every_level=True),
            task.response,
            task.case_weights,
            make_folds(task.sample, 2),
            task.seed,
        )
        key = b"".join(hashlib.sha256(np.ascontiguousarray(values).data).digest() for values in shown)
        if key in self.known:
            return self.known[key]
        found = self.learner.predict(task)
        if len(self.known) < MOST_KEPT:
            self.known[key] = found
        return found
