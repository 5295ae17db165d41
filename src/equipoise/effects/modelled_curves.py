"""Survival curves that a model of each period's hazard predicts under regimes of treatment, averaged over units."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from equipoise.effects.curves import loadings
from equipoise.effects.episodes import stack
from equipoise.effects.hazards import ProportionalHazards
from equipoise.effects.regression import Coefficients
from equipoise.inference.estimator import Estimate
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Codes, Mask
from equipoise.numerics.links import softplus
from equipoise.numerics.weights import AnalysisWeights, Sensitivity


class PeriodHazards(ABC):
    """A fitted model of −log P(no event in a period | none before), for (columns, units, periods) tables."""

    @property
    @abstractmethod
    def weights(self) -> AnalysisWeights: ...

    @property
    @abstractmethod
    def free(self) -> Mask:
        """False for the coefficient of a redundant column."""

    @abstractmethod
    def refit(self, weights: AnalysisWeights) -> "PeriodHazards": ...

    @abstractmethod
    def coefficients(self) -> Estimate: ...

    @abstractmethod
    def predict(self, table: Array) -> Array:
        """(..., units, periods)."""

    @abstractmethod
    def pull_back(self, table: Array, sensitivity: Array) -> Array:
        """∂θ/∂log weights as (1, ..., n), given θ's derivative in the predictions."""


@dataclass(frozen=True, eq=False)
class LogisticHazards(PeriodHazards):
    function: Coefficients
    fit: Estimate
    possible: Mask  # False for a period that has its own intercept and no event, and so a hazard of 0.

    @property
    def weights(self) -> AnalysisWeights:
        return self.fit.weights

    @property
    def free(self) -> Mask:
        return np.asarray(self.fit.models[0].free)

    def refit(self, weights: AnalysisWeights) -> PeriodHazards:
        return replace(self, fit=self.function(weights, self.fit))

    def coefficients(self) -> Estimate:
        return self.fit

    def predict(self, table: Array) -> Array:
        index = np.tensordot(self.fit.values, table, (0, 0)) + self._shift[..., None, None]
        return np.asarray(softplus(index) * self.possible)

    @property
    def _shift(self) -> Array:
        """The table's columns are stored less their shifts, and the coefficients are for their own units."""
        design = self.function.design
        return np.tensordot(design.shifts[: design.n_model], self.fit.values, (0, 0))

    def pull_back(self, table: Array, sensitivity: Array) -> Array:
        slopes = np.tensordot(sensitivity * -np.expm1(-self.predict(table)), table, ((-2, -1), (1, 2)))
        return np.asarray(self.fit.models[0].pull_back_coefficients(slopes[None, ..., None, :]))


@dataclass(frozen=True, eq=False)
class CoxHazards(PeriodHazards):
    """Its event times count periods from 1."""

    hazards: ProportionalHazards

    @property
    def weights(self) -> AnalysisWeights:
        return self.hazards.weights

    @property
    def free(self) -> Mask:
        return self.hazards.model.free

    def refit(self, weights: AnalysisWeights) -> PeriodHazards:
        return CoxHazards(self.hazards.refit(weights))

    def coefficients(self) -> Estimate:
        return self.hazards.coefficients()

    @property
    def _periods(self) -> Codes:
        return self.hazards.risk_sets.times.astype(np.intp) - 1

    def _ratios(self, table: Array) -> Array:
        return np.asarray(np.exp(np.tensordot(self.coefficients().values, table[1:], (0, 0))))

    def predict(self, table: Array) -> Array:
        ratios = self._ratios(table)
        baseline = np.zeros_like(ratios[..., 0, :])
        baseline[..., self._periods] = self.hazards.model.hazards.baseline
        return np.asarray(ratios * baseline[..., None, :])

    def pull_back(self, table: Array, sensitivity: Array) -> Array:
        hazards = self.hazards
        slopes = np.tensordot(sensitivity * self.predict(table), table[1:], ((-2, -1), (1, 2)))
        on_baseline = (sensitivity * self._ratios(table)).sum(axis=-2)[..., self._periods]
        influence = hazards.model.pull_back(slopes[None], on_baseline[None])
        return np.asarray(hazards.weighted.sensitivity(hazards.risk_sets.members)(influence).weight)


@dataclass(frozen=True, eq=False)
class ModelledCurves:
    """Time counts periods, so that the first ends at 1."""

    hazards: PeriodHazards
    tables: tuple[Array, ...]  # Each regime's (columns, units, periods).
    units: Codes  # A row of each unit, whose weight in the target population it takes.

    @property
    def weights(self) -> AnalysisWeights:
        return self.hazards.weights

    def refit(self, weights: AnalysisWeights) -> "ModelledCurves":
        return replace(self, hazards=self.hazards.refit(weights))

    @cached_property
    def _shares(self) -> Array:
        if len(self.units) == 1:  # It stands for all, even in a resample that it is not in.
            return np.ones(1)
        target = self.weights.target.take(self.units, axis=-1)
        return np.asarray(target / target.sum(axis=-1, keepdims=True))

    @cached_property
    def _survival(self) -> list[Array]:
        return [np.exp(-self.hazards.predict(table).cumsum(axis=-1)) for table in self.tables]

    def steps(self, group: int) -> tuple[Array, Array]:
        survival = self._survival[group]
        return np.arange(1.0, survival.shape[-1] + 1), 1 - (self._shares[..., None] * survival).sum(axis=-2)

    def read(self, points: Sequence[tuple[int, float]], area: bool) -> Estimate:
        def by_unit(group: int, at: float) -> tuple[Array, Array]:
            """Each unit's value, and its multiplier of the survival to the end of each period."""
            survival = self._survival[group]
            constant, multipliers = loadings(np.arange(1.0, survival.shape[-1] + 1), at, area=area)
            on_survival = np.diff(multipliers, append=0.0)
            return constant + multipliers[0] + survival @ on_survival, on_survival

        def sensitivity(group: int, at: float) -> Sensitivity:
            (own, on_survival), shares = by_unit(group, at), self._shares
            terms = shares[..., None] * self._survival[group] * on_survival
            on_weights = self.hazards.pull_back(self.tables[group], -terms[..., ::-1].cumsum(axis=-1)[..., ::-1])
            if len(self.units) == 1:
                return Sensitivity(on_weights)
            on_target = np.zeros_like(on_weights)
            on_target[..., self.units] = shares * (own - np.vecdot(own, shares)[..., None])
            return Sensitivity(on_weights, on_target)

        values = np.array([np.vecdot(by_unit(*point)[0], self._shares) for point in points])
        return Estimate(values, self.weights, lambda: stack(sensitivity, points))
