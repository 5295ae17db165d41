"""Cox's weighted partial likelihood for start–stop episodes, with Efron's ties: its fit, and its influence.

With r = w·e^η, the k-th of m events at a time (k from 0) has the denominator Σ r over the risk set less k/m of Σ r over
those events, and counts for their mean weight. An event of weight 0 is not one of the m.
"""

from dataclasses import dataclass

import numpy as np

from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Mask, ratio
from equipoise.numerics.blocks import sum_rows
from equipoise.numerics.linear import REDUNDANT, independent_columns, invert
from equipoise.numerics.newton import Solution, minimise
from equipoise.numerics.products import gram
from equipoise.numerics.risk_sets import RiskSets, running_sums


@dataclass(frozen=True, eq=False)
class PartialLikelihood:
    """As an objective, minus its log over the total weight of events."""

    columns: Array  # (p, m), with no intercept, and near 0.
    risk_sets: RiskSets
    weights: Array  # (..., m)

    @cached_property
    def event_weights(self) -> Array:
        return self.weights.take(self.risk_sets.events, axis=-1)

    @cached_property
    def total_weight(self) -> Array:
        return np.asarray(self.event_weights.sum(axis=-1))

    @cached_property
    def ties(self) -> tuple[Array, Array | None]:
        """What each event counts for, and its k/m."""
        sets = self.risk_sets
        if not sets.tied:
            return self.event_weights, None
        real = (self.event_weights > 0) * 1.0
        n_tied, before = sets.by_event(sets.by_time(real)), running_sums(real)
        rank = before[..., :-1] - sets.by_event(before.take(sets.first_event, axis=-1))
        return real * ratio(sets.by_event(sets.by_time(self.event_weights)), n_tied), ratio(rank, n_tied)

    def denominators(self, values: Array) -> Array:
        """Efron's sum of (..., m) values for each event, as (..., E)."""
        sets, (_, fraction) = self.risk_sets, self.ties
        totals = sets.by_event(sets.total(values))
        if fraction is None:
            return totals
        return np.asarray(totals - fraction * sets.by_event(sets.by_time(values.take(sets.events, axis=-1))))

    def spread(self, of_events: Array) -> Array:
        """The transpose of `denominators`."""
        sets, (_, fraction) = self.risk_sets, self.ties
        exposure = sets.exposure(sets.by_time(of_events))
        if fraction is not None:
            exposure[..., sets.events] -= sets.by_event(sets.by_time(fraction * of_events))
        return exposure

    @cached_property
    def observed(self) -> Array:
        """Σ w·x over the events."""
        return np.asarray(self.event_weights @ self.columns.take(self.risk_sets.events, axis=-1).T)

    def value_and_gradient(self, coefficients: Array) -> tuple[Array, Array]:
        at, (counts, _) = Hazards(self, coefficients), self.ties
        value = np.vecdot(counts, np.log(at.denominators)) - np.vecdot(self.observed, coefficients)
        return value / self.total_weight, -at.score / self.total_weight[..., None]

    def hessian(self, coefficients: Array) -> Array:
        return np.asarray(Hazards(self, coefficients).information / self.total_weight[..., None, None])


@dataclass(frozen=True, eq=False)
class Hazards:
    """The likelihood's terms at some coefficients. Derivatives are in each member's log weight."""

    likelihood: PartialLikelihood
    coefficients: Array

    @cached_property
    def risks(self) -> Array:
        return np.asarray(self.likelihood.weights * np.exp(self.coefficients @ self.likelihood.columns))

    @cached_property
    def denominators(self) -> Array:
        counts, _ = self.likelihood.ties
        return np.where(counts == 0, 1.0, self.likelihood.denominators(self.risks))

    @cached_property
    def _steps(self) -> Array:
        return np.asarray(self.likelihood.ties[0] / self.denominators)

    @property
    def baseline(self) -> Array:
        """The hazard at each event time where every column is 0, (..., J)."""
        return self.likelihood.risk_sets.by_time(self._steps)

    @cached_property
    def expected(self) -> Array:
        """Each member's weighted number of events under the model."""
        return np.asarray(self.risks * self.likelihood.spread(self._steps))

    @property
    def score(self) -> Array:
        return np.asarray(self.likelihood.observed - self.expected @ self.likelihood.columns.T)

    @cached_property
    def _means(self) -> Array:
        """Of each column over each event's risk set, (p, ..., E)."""
        sums = [self.likelihood.denominators(self.risks * column) for column in self.likelihood.columns]
        return np.asarray(np.reshape(sums, (len(sums), *self.denominators.shape)) / self.denominators)

    @cached_property
    def _squares(self) -> tuple[Array, Array]:
        """Of the columns about 0, and of their means in the risk sets."""

        def squares(block: Array, weights: Array) -> tuple[Array]:
            return (gram(weights, block),)

        (whole,) = sum_rows(squares, self.likelihood.columns, self.expected)
        (between,) = sum_rows(squares, np.moveaxis(self._means, 0, -2), self.likelihood.ties[0])
        return whole, between

    @property
    def information(self) -> Array:
        return np.asarray(np.subtract(*self._squares))

    @property
    def estimable(self) -> Mask:
        """Of a column that is constant in every risk set, such as the time, the information holds only rounding."""
        whole, within = (squares.diagonal(axis1=-2, axis2=-1) for squares in (self._squares[0], self.information))
        varies = within > REDUNDANT * whole
        return independent_columns(self.information * varies[..., None] * varies[..., None, :])

    def score_influence(self, directions: Array) -> Array:
        """Of the score's component along each of (q, ..., p) directions, as (q, ..., m)."""
        likelihood, sets = self.likelihood, self.likelihood.risk_sets
        values, means = directions @ likelihood.columns, np.einsum("q...p,p...e->q...e", directions, self._means)
        influence = self.risks * likelihood.spread(self._steps * means) - self.expected * values
        own = likelihood.event_weights * values.take(sets.events, axis=-1)
        influence[..., sets.events] += own - self._shared(likelihood.ties[0] * means)
        return np.asarray(influence)

    def baseline_influence(self, sensitivity: Array) -> tuple[Array, Array]:
        """Given ∂θ/∂baseline, θ's derivatives at these coefficients: in each log weight, and in the coefficients."""
        likelihood, sets = self.likelihood, self.likelihood.risk_sets
        on_steps = sets.by_event(sensitivity) * self._steps
        influence = -self.risks * likelihood.spread(on_steps / self.denominators)
        on_coefficients = influence @ likelihood.columns.T
        influence[..., sets.events] += self._shared(on_steps)
        return influence, on_coefficients

    def _shared(self, of_events: Array) -> Array:
        """Each time's total, shared among its events by weight: how a term in their mean weight depends on each."""
        sets, weights = self.likelihood.risk_sets, self.likelihood.event_weights
        if not sets.tied:
            return of_events
        return np.asarray(weights * sets.by_event(ratio(sets.by_time(of_events), sets.by_time(weights))))


@dataclass(frozen=True, eq=False)
class CoxModel:
    """A maximised partial likelihood. Nothing is raised for a failed fit: callers read `solution`."""

    hazards: Hazards
    solution: Solution
    free: Mask  # False for the coefficient of a redundant column, which stays at 0.

    @cached_property
    def inverse_information(self) -> Array:
        return invert(self.hazards.information, self.free)

    def pull_back(self, on_coefficients: Array, on_baseline: Array | None = None) -> Array:
        """∂θ/∂log w as (q, ..., m), given ∂θ/∂β as (q, ..., p) and ∂θ/∂baseline as (q, ..., J)."""
        influence: Array | float = 0.0
        if on_baseline is not None:
            influence, more = self.hazards.baseline_influence(on_baseline)
            on_coefficients = on_coefficients + more
        if len(self.free):
            directions = (self.inverse_information @ on_coefficients[..., None])[..., 0]
            influence = influence + self.hazards.score_influence(directions)
        return np.asarray(influence)


@np.errstate(all="ignore")
def fit_cox(likelihood: PartialLikelihood, start: CoxModel | None = None) -> CoxModel:
    """`start` is a converged fit of the same model with other weights. With no column, only the baseline is fitted."""
    coefficients = np.zeros(len(likelihood.columns)) if start is None else start.solution.coefficients
    if not len(coefficients):
        solution = Solution(coefficients, np.array(True), np.array(False))
        return CoxModel(Hazards(likelihood, coefficients), solution, np.zeros(0, bool))
    if start is None:
        null = Hazards(likelihood, coefficients)
        free = null.estimable
        inverse_hessian = invert(null.information, free) * likelihood.total_weight[..., None, None]
    else:
        free, inverse_hessian = start.free, start.inverse_information * start.hazards.likelihood.total_weight
    solution = minimise(likelihood, coefficients, free, inverse_hessian)
    return CoxModel(Hazards(likelihood, solution.coefficients), solution, free)
