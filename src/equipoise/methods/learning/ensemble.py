"""A convex combination of several methods' probabilities."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from equipoise.data.sample import Sample
from equipoise.data.treatment import Treatment
from equipoise.errors import OptionError, check_choice, listing
from equipoise.methods.base import Fit, Method, fit_from_scores
from equipoise.methods.estimands import Estimand
from equipoise.methods.learning.boosting import Boosting
from equipoise.methods.learning.candidates import MAX_CANDIDATES, about, named_methods
from equipoise.methods.learning.imbalance import imbalance
from equipoise.methods.learning.learner import Learner, LearntFit, choices
from equipoise.methods.learning.network import Network
from equipoise.methods.learning.rules import Rules
from equipoise.methods.learning.splines import Splines
from equipoise.methods.learning.task import Predictions, Result, Task, join
from equipoise.methods.scores import NamedModel, Scores
from equipoise.numerics.arrays import Array, ratio
from equipoise.numerics.stages import add
from equipoise.progress import progress

RULES = {"loss": "learnt from held-out loss", "balance": "learnt from balance", "equal": "equal"}


@dataclass(frozen=True, eq=False)
class MixedScores:
    """Σ αₘ pₘ for given α. Each candidate answers for its own estimation."""

    candidates: tuple[Scores, ...]
    coefficients: Array
    probabilities: Array
    models: tuple[NamedModel, ...] = ()

    def pull_back(self, sensitivity: Array, elasticity: Array) -> Array | None:
        return add(
            scores.pull_back(sensitivity, elasticity * ratio(share * scores.probabilities, self.probabilities))
            for share, scores in zip(self.coefficients, self.candidates, strict=True)
        )


@dataclass(frozen=True)
class Ensemble(Learner):
    """A weighted average of the candidates' scores. Weights, balance and effects all come from that average.

    For a dose or an outcome it averages the candidates' predictions, so each must be a learner.

    Args:
        candidates: Any methods with scores, as a list or under labels of your own. By default, splines, boosting, a
            network and rules.
        coefficients: `"loss"` minimises the out-of-fold log loss (for a number, the squared error); `"balance"`
            minimises imbalance; `"equal"`; or numbers that add up to 1, as a list or by label.
        folds: For calibration, and for judging the loss of candidates that are not cross-fitted themselves.
        calibrate, bounds, density: As for every `Learner`; they apply to the average.
    """

    candidates: Any = field(default_factory=lambda: (Splines(), Boosting(), Network(), Rules()))
    coefficients: str | Sequence[float] | Mapping[str, float] = "loss"

    name = "ensemble"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "candidates", named_methods(self.candidates, "An ensemble"))
        if isinstance(self.coefficients, str):
            check_choice("coefficients", self.coefficients, RULES)
        else:
            object.__setattr__(self, "coefficients", _given(self.coefficients, list(self.candidates)))
        judged = self.coefficients == "loss" and not self.cross_fitted
        if self.folds != Learner.folds and (self.folds == 1 or not (judged or self.calibrate)):
            raise OptionError(
                f"folds={self.folds} does not apply to this ensemble.",
                "Give it to the candidates, which have their own.",
            )

    @property
    def cross_fitted(self) -> bool:
        return all(map(_is_cross_fitted, self.candidates.values()))

    @property
    def in_sample(self) -> bool:
        return any(isinstance(method, Learner) and method.in_sample for method in self.candidates.values())

    def title(self) -> str:
        return f"an ensemble of {listing(self.candidates)}"

    def describe(self, treatment: Treatment) -> str:
        each = (f"{label} ({method.describe(treatment)})" for label, method in self.candidates.items())
        return f"an ensemble of {listing(each, limit=MAX_CANDIDATES)}"

    def columns(self) -> tuple[str, ...]:
        return tuple(name for method in self.candidates.values() for name in method.columns())

    def check(self, treatment: Treatment, estimand: str) -> None:
        super().check(treatment, estimand)
        for label, method in self.candidates.items():
            with about(label):
                method.check(treatment, estimand)

    def check_without_scores(self, predicted: str) -> None:
        super().check_without_scores(predicted)
        if self.coefficients == "balance":
            raise OptionError(f'coefficients="balance" is for propensity scores, not for {predicted}.', 'Pass "loss".')
        for label, method in self.candidates.items():
            if not isinstance(method, Learner):
                raise OptionError(
                    f"The candidate {label!r} is not a learner, so it cannot predict {predicted}.",
                    'Use "splines", or a scikit-learn model such as LinearRegression().',
                )
            if method.density != Learner.density:
                raise OptionError(f"density= has no effect on the candidate {label!r}.", "Give it to the ensemble.")
            if self.coefficients == "loss" and not _is_cross_fitted(method):
                raise OptionError(f"The candidate {label!r} has no held-out loss.", "Give it more than one fold.")
            with about(label):
                method.check_without_scores(predicted)

    def predict(self, task: Task) -> Predictions:
        parts = self._ask_each(task, lambda label, method: method.predict(task))
        values = np.array([part.values for part in parts])
        return self._mix(task, values, lambda: values, [part.chosen for part in parts])

    def fit(self, sample: Sample, estimand: Estimand, case_weights: Array, start: Fit | None = None) -> Fit:
        if sample.treatment.kind == "continuous":
            return super().fit(sample, estimand, case_weights, start)
        task = Task.of_treatment(sample, estimand, case_weights)
        starts = dict(zip(self.candidates, start.members, strict=True)) if isinstance(start, LearntFit) else {}

        def fit_one(label: str, method: Method) -> tuple[Fit, Scores]:
            fit = method.fit(sample, estimand, case_weights, starts.get(label))
            return fit, _scores_of(fit)

        fits, scores = zip(*self._ask_each(task, fit_one), strict=True)
        values = np.array([own.probabilities for own in scores])
        chosen = [choices(own) for own in fits]
        mixed = self._mix(task, values, lambda: self._held_out(task, fits), chosen)
        if self.coefficients in ("loss", "balance") or self.calibrate or self.bounds:
            return replace(self._weights(task, mixed, estimand), members=fits)
        shares = np.array(list(mixed.chosen["coefficients"].values()))
        error_note = next((own.error_note for own in fits if own.error_note), None)
        mixture = MixedScores(scores, shares, mixed.values)
        fit = fit_from_scores(mixture, sample, estimand, case_weights, mixed.notes, error_note)
        return LearntFit.of(fit, members=fits, chosen=mixed.chosen)

    def _ask_each(self, task: Task, work: Callable[[str, Any], Result]) -> list[Result]:
        results = []
        with progress(len(self.candidates), f"Candidates for {task.name}") as advance:
            for label, method in self.candidates.items():
                with about(label):
                    results.append(work(label, method))
                advance(1)
        return results

    def _held_out(self, task: Task, fits: Sequence[Fit]) -> Array:
        """Each candidate's probabilities from fits without the row's fold, or the one that overfits would win."""
        assert task.estimand is not None
        found = []
        for (label, method), fit in zip(self.candidates.items(), fits, strict=True):
            if _is_cross_fitted(method):
                found.append(_scores_of(fit).probabilities)
                continue
            splits, parts = task.splits(self.folds), []
            for split in splits:
                case_weights = np.array(task.case_weights)
                case_weights[split.test] = 0
                with about(label):
                    refit = method.fit(task.sample, task.estimand, case_weights, fit)
                parts.append(_scores_of(refit).probabilities[:, split.test])
            found.append(join(splits, parts))
        return np.array(found)

    def _mix(
        self, task: Task, values: Array, held_out: Callable[[], Array], chosen: Sequence[Mapping[str, Any]]
    ) -> Predictions:
        """`values` holds each candidate's predictions, and `chosen` what it chose."""
        record: dict[str, Any] = {}
        if self.coefficients == "loss":
            unseen = held_out()
            shares = _best_mixture(task.loss, unseen)
            record["held_out_loss"] = dict(zip(self.candidates, task.loss(unseen).tolist(), strict=True))
        elif self.coefficients == "balance":
            shares = _best_mixture(lambda mixed: imbalance(task, mixed), values)
        else:
            shares = (
                np.full(len(values), 1 / len(values)) if self.coefficients == "equal" else np.array(self.coefficients)
            )
        by_label = dict(zip(self.candidates, shares.tolist(), strict=True))
        record |= {"coefficients": by_label, "candidates": dict(zip(self.candidates, map(dict, chosen), strict=True))}
        rule = RULES[self.coefficients] if isinstance(self.coefficients, str) else "given"
        each = (f"{label} {share:.3f}" for label, share in by_label.items())
        note = f"The coefficients, {rule}, are {listing(each, limit=MAX_CANDIDATES)}."
        # Rounding must not carry the average past its candidates.
        return Predictions(
            np.tensordot(shares, values, 1).clip(values.min(axis=0), values.max(axis=0)), record, (note,)
        )


def _is_cross_fitted(method: Method) -> bool:
    return isinstance(method, Learner) and method.cross_fitted


def _scores_of(fit: Fit) -> Scores:
    if fit.scores is None:
        raise OptionError("It gives weights but no scores, so there is nothing to average.", "See eq.compare.")
    return fit.scores


def _given(coefficients: Any, labels: list[str]) -> tuple[float, ...]:
    if isinstance(coefficients, Mapping):
        coefficients = [coefficients.get(label) for label in labels] if len(coefficients) == len(labels) else None
    values = list(coefficients) if isinstance(coefficients, Sequence | np.ndarray) else []
    if len(values) != len(labels) or not all(isinstance(value, Real) for value in values):
        raise OptionError(
            f"An ensemble needs one coefficient for each of {listing(map(repr, labels))}.",
            f"Pass them as a list or by label, or pass {listing(map(repr, RULES), conjunction='or')}.",
        )
    if not (min(values) >= 0 and abs(sum(values) - 1) <= 1e-6):
        raise OptionError(
            f"The coefficients {listing(values)} are not shares of 1.", "They must be 0 or more, and add up to 1."
        )
    return tuple(float(value / sum(values)) for value in values)


def _best_mixture(criterion: Callable[[Array], Array], values: Array) -> Array:
    """The shares of (candidates, outputs, n) predictions that minimise a criterion. No one candidate does better."""
    from scipy.optimize import LinearConstraint, minimize

    n = len(values)
    equal = np.full(n, 1 / n)

    def value(shares: Array) -> float:
        return float(criterion(np.tensordot(shares, values, 1)))

    scale = value(equal)
    if not 0 < scale < np.inf:
        return equal

    def relative(shares: Array, /, *_: Any, **__: Any) -> float:
        return value(shares) / scale

    found = minimize(
        relative,
        equal,
        method="SLSQP",
        jac="3-point",
        bounds=[(0.0, 1.0)] * n,
        constraints=LinearConstraint(np.ones(n), 1.0, 1.0),
        options={"ftol": 1e-12},
    ).x
    found = np.where(found < 1e-6, 0.0, found)
    best: Array = min([found / found.sum(), *np.eye(n)], key=value)
    return best
