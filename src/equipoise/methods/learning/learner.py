"""What every learner shares: folds, calibration, bounds, and the way from its predictions to weights."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any

import numpy as np

from equipoise.data.sample import Sample
from equipoise.data.treatment import Dose, Treatment
from equipoise.errors import FitError, OptionError, check_choice, count
from equipoise.methods.base import ALL_FOR_ARMS, ARMS, Fit, Method, Option, Support, fit_from_scores
from equipoise.methods.density import DENSITIES, fit_from_predicted_dose
from equipoise.methods.estimands import ESTIMANDS, Estimand
from equipoise.methods.folds import check_folds
from equipoise.methods.learning.calibration import CALIBRATIONS, bound, calibrate
from equipoise.methods.learning.task import Predictions, Predictor, Split, Task, join, side_by_side
from equipoise.methods.numbers import check_number
from equipoise.methods.scores import KnownScores
from equipoise.numerics.arrays import Array
from equipoise.progress import progress

HELD_FIXED = (
    'holds the learnt weights fixed (for an error that is valid with learners, use estimator="aipw" or "tmle" with a '
    "learner in adjust=)"
)
_IN_SAMPLE = (
    "holds the learnt weights fixed (an error that is valid with learners needs more than one fold, and "
    'estimator="aipw" or "tmle" with a learner in adjust=)'
)
EXEMPTIONS = {
    "shuffled_rows": "The order of the rows decides their folds.",
    "shuffled_columns": "Ties between columns go to the first, and columns are drawn at random.",
    "duplicated_column": "A column that is there twice is drawn more often and penalised less.",
    "repeated_rows": "Copies of a row fall in different folds, and count towards the size of a leaf.",
    "influence": "A learner has no derivative in the case weights, so its weights are held fixed.",
}
_OPTIONS = {"calibrate": Option(ARMS), "bounds": Option(ARMS), "density": Option(("continuous",))}


@dataclass(frozen=True, eq=False)
class LearntFit(Fit):
    """A fit that made choices of its own."""

    chosen: Mapping[str, Any] = field(default_factory=dict)  # As plain values, for the record of an analysis.
    members: tuple[Fit, ...] = ()  # The fits of other methods that it was made from, for a refit to start at.

    @classmethod
    def of(cls, fit: Fit, **changes: Any) -> "LearntFit":
        return cls(**{item.name: getattr(fit, item.name) for item in fields(Fit)} | changes)


def choices(fit: Fit) -> dict[str, Any]:
    """What a method chose from the data, as plain values. Subgroups that were fitted apart are listed in order."""
    if isinstance(fit, LearntFit):
        return dict(fit.chosen)
    parts = [choices(part) for part in fit.parts]
    return {"subgroups": parts} if any(parts) else {}


@dataclass(frozen=True, kw_only=True)
class Learner(Method):
    """A flexible model, whose prediction for each row comes from a fit to the other folds.

    Args:
        folds: How many. With 1, the model predicts the rows that it was fitted to.
        calibrate: `"platt"` or `"isotonic"` maps the scores to the rates of treatment seen in the other folds.
        bounds: Hold every score between these, such as `(0.01, 0.99)`. The summary counts the rows affected.
        density: For a dose, the shape of its distribution about the prediction: `"normal"` or `"kernel"`.
    """

    folds: int = 5
    calibrate: str | None = None
    bounds: tuple[float, float] | None = None
    density: str = "normal"

    support = Support(ESTIMANDS, ALL_FOR_ARMS, ("ATE",), batched=False, exemptions=EXEMPTIONS, options=_OPTIONS)

    def __post_init__(self) -> None:
        check_folds(self.folds, least=1)
        check_choice("density", self.density, DENSITIES)
        if self.calibrate is not None:
            check_choice("calibrate", self.calibrate, CALIBRATIONS)
            if self.folds == 1:
                raise OptionError("Calibration needs held-out scores, and folds=1 gives none.", "Use more folds.")
        if self.bounds is not None:
            object.__setattr__(self, "bounds", check_fractions("bounds", self.bounds))

    @abstractmethod
    def title(self) -> str:
        """A phrase such as 'a random forest'."""

    @abstractmethod
    def predict(self, task: Task) -> Predictions:
        """Every row's prediction, before any calibration or bound."""

    @property
    def cross_fitted(self) -> bool:
        """Whether every prediction comes from a fit without that row."""
        return self.folds > 1

    @property
    def in_sample(self) -> bool:
        """Whether a flexible model predicts the very rows that it was fitted to."""
        return self.folds == 1

    def describe(self, treatment: Treatment) -> str:
        return f"{self.title()}, {'fitted in sample' if self.folds == 1 else f'cross-fitted in {self.folds} folds'}"

    def check(self, treatment: Treatment, estimand: str) -> None:
        super().check(treatment, estimand)
        if treatment.kind == "continuous":
            self.check_without_scores("a dose")

    def check_without_scores(self, predicted: str) -> None:
        """Refuse the options that make sense only for the probabilities of arms."""
        for option in ("calibrate", "bounds"):
            if getattr(self, option) is not None:
                raise OptionError(f"{option}= is for propensity scores, not for {predicted}.", "Leave it out.")

    def check_for_outcome(self) -> None:
        """Refuse what would be ignored, or would be wrong, in the outcome model of a doubly robust estimator."""
        self.check_without_scores("an outcome")
        if self.density != Learner.density:
            raise OptionError("density= is for a dose, not for an outcome.", "Leave it out.")
        if not self.cross_fitted:
            raise OptionError(
                "A learner that has seen a row's outcome leaves too small a residual, and so too narrow an interval.",
                "Give it more than one fold.",
            )

    def fit(self, sample: Sample, estimand: Estimand, case_weights: Array, start: Fit | None = None) -> Fit:
        task = Task.of_treatment(sample, estimand, case_weights)
        return self._weights(task, self.predict(task), estimand)

    def _weights(self, task: Task, predictions: Predictions, estimand: Estimand) -> LearntFit:
        sample, present = task.sample, task.case_weights > 0
        probabilities, notes = predictions.values, list(predictions.notes)
        chosen = {"seed": int(sample.seed), **predictions.chosen}
        if isinstance(sample.treatment, Dose):
            fit = fit_from_predicted_dose(sample.treatment, predictions.values[0], task.case_weights, self.density)
            return LearntFit.of(fit, notes=predictions.notes, error_note="holds the learnt dose fixed", chosen=chosen)
        if self.calibrate is not None:
            probabilities = calibrate(self.calibrate, probabilities, task, task.splits(self.folds))
            notes.append(f"The scores were calibrated by {CALIBRATIONS[self.calibrate]} on the other folds.")
        if self.bounds is not None:
            probabilities, moved = bound(probabilities, *self.bounds)
            chosen["n_bounded"] = n_bounded = int((moved & present).sum())
            notes.append(f"Holding scores from {self.bounds[0]:g} to {self.bounds[1]:g} changed {count(n_bounded)}.")
        if n_certain := int((((probabilities <= 0) | (probabilities >= 1)).any(axis=0) & present).sum()):
            raise FitError(
                f"The score from {self.title()} is exactly 0 or 1 in {count(n_certain)}.",
                'Make the learner smoother, with larger leaves or a penalty; or pass calibrate="platt" or '
                "bounds=(0.01, 0.99) to it, which eq.Estimator(model, ...) does for a scikit-learn model. If a "
                'covariate rules an arm out, method="glm" will name it.',
            )
        error_note = _IN_SAMPLE if self.in_sample else HELD_FIXED
        fit = fit_from_scores(KnownScores(probabilities), sample, estimand, task.case_weights, tuple(notes), error_note)
        return LearntFit.of(fit, chosen=chosen)

    def _cross_fit(self, task: Task, rows: Callable[[Array], Any], learn: Callable[[Split], Predictor]) -> Array:
        """Predict each fold from the others. `rows` gives the features of the rows at some positions."""
        splits, parts = task.splits(self.folds), []
        with progress(len(splits), f"Learning {task.name}") as advance:
            for part in side_by_side(lambda split: task.apply(learn(split), rows(split.test)), splits):
                parts.append(part)
                advance(1)
        return join(splits, parts)


def check_whole(option: str, value: object, most: int, least: int = 1) -> None:
    check_number(option, value, least, most, "Pass one that is.", whole=True)


def check_share(option: str, value: object) -> None:
    if isinstance(value, bool) or not (isinstance(value, Real) and 0 < float(value) <= 1):
        raise OptionError(f"{option}={value!r} is not above 0 and at most 1.", "Pass a number that is.")


def check_fractions(option: str, pair: Any) -> tuple[float, float]:
    try:
        lower, upper = map(float, pair)
    except (TypeError, ValueError):
        lower = upper = np.nan
    if not 0 < lower < upper < 1:
        raise OptionError(f"{option}={pair!r} is not a range strictly within 0 to 1.", f"Pass {option}=(0.01, 0.99).")
    return lower, upper
