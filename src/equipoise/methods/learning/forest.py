"""Scores from a random forest."""

from dataclasses import dataclass

from equipoise.methods.learning.estimator import fit_model
from equipoise.methods.learning.learner import Learner, check_share, check_whole
from equipoise.methods.learning.task import Predictions, Task


@dataclass(frozen=True)
class Forest(Learner):
    """A random forest, each tree grown on a draw of half the rows.

    Args:
        trees: How many.
        min_leaf: The fewest rows in a leaf. Larger leaves give smoother scores, further from 0 and 1.
        column_share: The share of the columns that each split may choose from.
        folds, calibrate, bounds, density: As for every `Learner`.
    """

    trees: int = 200
    min_leaf: int = 10
    column_share: float = 1 / 3

    name = "forest"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole("trees", self.trees, 10_000)
        check_whole("min_leaf", self.min_leaf, 1_000_000)
        check_share("column_share", self.column_share)

    def title(self) -> str:
        return f"a random forest of {self.trees:,} trees"

    def predict(self, task: Task) -> Predictions:
        from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

        forest = (RandomForestClassifier if task.n_classes else RandomForestRegressor)(
            self.trees, min_samples_leaf=self.min_leaf, max_features=float(self.column_share), max_samples=0.5
        )
        features = task.ranked_features(2**24)  # The trees work in single precision, which holds ranks exactly.
        return Predictions(
            self._cross_fit(task, features.__getitem__, lambda s: fit_model(forest, features[s.train], task, s))
        )
