"""Scores or weights that the user brings. Nothing is known of how they were made, so they count as fixed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from equipoise.data.columns import Factor
from equipoise.data.rows import read_numbers, refuse_negative
from equipoise.data.sample import Sample
from equipoise.data.treatment import Arms, Treatment
from equipoise.errors import DataError, OptionError, count, listing
from equipoise.methods.base import ALL_FOR_ARMS, Fit, Method, Support, fit_from_scores
from equipoise.methods.estimands import ESTIMANDS, Estimand
from equipoise.methods.scores import KnownScores
from equipoise.numerics.arrays import Array
from equipoise.numerics.stages import Known

_FILL_IN = "Give every row in the analysis a value."


@dataclass(frozen=True)
class Scores(Method):
    """Propensity scores from a column.

    Args:
        column: The column of P(treated) or, for three or more arms, a mapping from each arm to its column.
    """

    column: str | Mapping[Any, str]

    name = "scores"
    support = Support(binary=ESTIMANDS, categorical=ALL_FOR_ARMS)

    def columns(self) -> tuple[str, ...]:
        return tuple(self.column.values()) if isinstance(self.column, Mapping) else (self.column,)

    def describe(self, treatment: Treatment) -> str:
        return f"the scores in {listing(map(repr, self.columns()))}"

    def fit(self, sample: Sample, estimand: Estimand, case_weights: Array, start: Fit | None = None) -> Fit:
        scores = start.scores if start and start.scores else KnownScores(self._probabilities(sample))
        return fit_from_scores(scores, sample, estimand, case_weights, error_note="takes the given scores as known")

    def _probabilities(self, sample: Sample) -> Array:
        arms, used = sample.arms, True if sample.used is None else sample.used
        names = self._columns_by_arm(arms)
        given = np.array([read_numbers(sample.table, name, sample.used, "score", _FILL_IN) for name in names])
        probabilities = np.array([1 - given[0], given[0]]) if len(names) == 1 else given
        problems = {
            "are outside 0 to 1": ((given < 0) | (given > 1)).any(axis=0),
            "do not add up to 1": np.abs(probabilities.sum(axis=0) - 1) > 1e-4,
            "give the arm received a probability of 0": ((probabilities == 0) & arms.member).any(axis=0),
        }
        for problem, rows in problems.items():
            if n_rows := int((rows & used).sum()):
                raise DataError(
                    f"The scores in {listing(map(repr, names))} {problem} in {count(n_rows)}.",
                    f"A score is the probability of {arms.describe(1) if len(names) == 1 else 'its arm'}.",
                )
        return np.where(used, probabilities, 1 / len(arms))

    def _columns_by_arm(self, arms: Arms) -> list[str]:
        if not isinstance(self.column, Mapping) and len(arms) == 2:
            return [self.column]
        given = self.column if isinstance(self.column, Mapping) else {}
        by_arm = {Factor(arms.codes, arms.labels).position(label): name for label, name in given.items()}
        if by_arm.keys() != set(range(len(arms))):
            raise OptionError(
                f"Scores are needed for each arm of {arms.name!r}: {listing(map(repr, arms.labels))}.",
                "Pass Scores({arm: column, ...}).",
            )
        return [by_arm[arm] for arm in range(len(arms))]


@dataclass(frozen=True)
class Weights(Method):
    """Weights from a column. `estimand=` says which population they are meant for; sampling weights multiply them.

    Args:
        column: The column of weights.
    """

    column: str

    name = "weights"
    support = Support(binary=ESTIMANDS, categorical=ALL_FOR_ARMS, continuous=("ATE",))

    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    def describe(self, treatment: Treatment) -> str:
        return f"the weights in {self.column!r}"

    def fit(self, sample: Sample, estimand: Estimand, case_weights: Array, start: Fit | None = None) -> Fit:
        if start is not None:
            return start
        weights = Known(read_numbers(sample.table, self.column, sample.used, "weight", _FILL_IN).copy())
        refuse_negative(self.column, weights.values, "weight")
        # With no score to define it, the target of the ATO and its kin is the weighted sample itself.
        tilt = estimand.population(sample.treatment) or weights
        return Fit(weights, tilt, error_note="takes the given weights as known")
