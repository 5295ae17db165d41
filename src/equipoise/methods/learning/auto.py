"""The choice of a method by balance and effective sample size, with no outcome."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from equipoise.data.sample import Sample
from equipoise.data.treatment import Treatment
from equipoise.errors import DataError, FitError, OptionError, count, listing
from equipoise.methods.base import Fit, Method, Support
from equipoise.methods.cbps import CBPS
from equipoise.methods.energy import Energy
from equipoise.methods.entropy import Entropy
from equipoise.methods.estimands import MODEL_FREE, Estimand
from equipoise.methods.glm import GLM
from equipoise.methods.learning.boosting import Boosting
from equipoise.methods.learning.candidates import named_methods
from equipoise.methods.learning.learner import EXEMPTIONS, LearntFit, choices
from equipoise.methods.learning.mismatch import Mismatch
from equipoise.methods.learning.splines import Splines
from equipoise.numerics.arrays import Array
from equipoise.progress import progress

LIBRARY: dict[str, Method] = {
    "glm": GLM(),
    "cbps": CBPS(),
    "entropy": Entropy(),
    "entropy, squares": Entropy(moments=2),
    "energy": Energy(),
    "splines": Splines(),
    "boosting": Boosting(),
}
BALANCED = 0.1  # The verdict's limit on a standardised difference or a correlation.
TIE = 1e-6  # Criteria this close, relatively, go to the candidate listed first.


@dataclass(frozen=True)
class Auto(Method):
    """Fit each method of a fixed library, and keep the best. `Weighting.candidates()` has the table behind the choice.

    Those that balance every covariate to within 0.1 come first. Among them the winner has the least expected error,
    which adds up imbalance on the covariates, imbalance on their squares and products, and 1 / ESS in each arm.

    Args:
        candidates: Another library, as a list of methods or under labels of your own.
    """

    candidates: Any = None

    name = "auto"
    # Each model defines its own target for the ATO and its kin, so their weights do not answer one question.
    support = Support(MODEL_FREE, ("ATE", "ATT"), ("ATE",), batched=False, exemptions=EXEMPTIONS)

    def __post_init__(self) -> None:
        if self.candidates is not None:
            object.__setattr__(self, "candidates", named_methods(self.candidates, "An automatic choice"))

    @property
    def library(self) -> dict[str, Method]:
        return LIBRARY if self.candidates is None else dict(self.candidates)

    def columns(self) -> tuple[str, ...]:
        return tuple(name for method in self.library.values() for name in method.columns())

    def describe(self, treatment: Treatment) -> str:
        return "the best of a fixed library, judged by balance and effective sample size"

    def fit(self, sample: Sample, estimand: Estimand, case_weights: Array, start: Fit | None = None) -> Fit:
        if isinstance(start, LearntFit):
            fit = self.library[start.chosen["method"]].fit(sample, estimand, case_weights, start.members[0])
            return LearntFit.of(fit, members=(fit,), chosen=start.chosen)
        fits, table = {}, {}
        with progress(len(self.library), "Trying methods") as advance:
            for label, method in self.library.items():
                try:
                    method.check(sample.treatment, estimand.name)
                    fit = method.fit(sample, estimand, case_weights)
                    table[label] = _judge(fit, sample, case_weights)
                    fits[label] = fit
                except (DataError, FitError, OptionError) as error:
                    table[label] = {"problem": error.problem}
                advance(1)
        if not fits:
            problems = " ".join(f"{label}: {row['problem']}" for label, row in table.items())
            raise FitError(f"No candidate could be fitted. {problems}", "Fit one by its name to see what it advises.")

        balanced = [label for label in fits if table[label]["imbalance"] <= BALANCED * (1 + TIE)]
        errors = {label: table[label]["expected_error"] for label in balanced or fits}
        label = next(label for label, error in errors.items() if error <= min(errors.values()) * (1 + TIE))
        fit = fits[label]
        notes = [f"The choice was {label}: {self.library[label].describe(sample.treatment)}. Errors take it as given."]
        if not balanced:
            notes.append(f"None of {listing(fits)} balanced every covariate to within {BALANCED}.")
        chosen = {"method": label, "candidates": table, "settings": choices(fit)}
        return LearntFit.of(fit, members=(fit,), chosen=chosen, notes=(*notes, *fit.notes))


def _judge(fit: Fit, sample: Sample, case_weights: Array) -> dict[str, Any]:
    weights, target = fit.weights.values * case_weights, fit.tilt.values * case_weights
    if fit.scores is not None and (n_rows := int(((fit.scores.probabilities == 0).any(axis=0) & (target > 0)).sum())):
        raise FitError(f"In {count(n_rows)} of the target population it finds no chance of some arm (separation).")
    if not np.isfinite(weights.sum()):
        raise FitError("Some of its weights are infinite.")
    mismatch = Mismatch.of(sample.design, sample.treatment, case_weights, weights, target)
    return {
        "imbalance": mismatch.largest,
        "imbalance_second_order": mismatch.largest_second,
        "ess": float(mismatch.ess.min()),
        "expected_error": mismatch.expected_error,
    }
