"""Weighted Kaplan–Meier and Aalen–Johansen curves.

With h the hazard of any event and g that of the event of interest, survival is S = Π(1 − h) and the risk is F = Σ S₋·g.
A risk and an area under F are both Σ aⱼ·ΔFⱼ, whose derivatives take one pass back over the times and one over the rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from equipoise.effects.episodes import WeightedEpisodes, stack
from equipoise.inference.estimator import Estimate
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Mask, ratio
from equipoise.numerics.risk_sets import RiskSets, later_sums, running_sums
from equipoise.numerics.threads import in_parallel
from equipoise.numerics.weights import AnalysisWeights, Sensitivity

_EXHAUSTED = 1e-10  # A hazard this near 1 is 1, but for rounding in the size of the risk set.


class Curves(Protocol):
    """Each group's risk as a step function of time, under some weights."""

    @property
    def weights(self) -> AnalysisWeights: ...

    def refit(self, weights: AnalysisWeights) -> "Curves": ...

    def steps(self, group: int) -> tuple[Array, Array]:
        """The times at which the risk can rise, and its (..., times) values there."""

    def read(self, points: Sequence[tuple[int, float]], area: bool) -> Estimate:
        """For each group and time, the risk or the `area` above it, which is the restricted mean."""


def loadings(times: Array, at: float, *, area: bool) -> tuple[float, Array]:
    """What is read from a curve, as a constant and the multiplier of the rise at each time."""
    return (at, np.minimum(times - at, 0.0)) if area else (0.0, (times <= at) * 1.0)


@dataclass(frozen=True, eq=False)
class _Curve:
    sets: RiskSets  # For events of any cause.
    of_interest: Mask  # (E,)
    weights: Array  # (..., m)

    @cached_property
    def _per_weight(self) -> Array:
        return ratio(np.ones(()), self.sets.total(self.weights))

    @cached_property
    def _event_weights(self) -> Array:
        return self.weights.take(self.sets.events, axis=-1)

    @cached_property
    def _hazard(self) -> Array:
        hazard = self.sets.by_time(self._event_weights) * self._per_weight
        return np.where(hazard > 1 - _EXHAUSTED, 1.0, hazard)

    @cached_property
    def _own_hazard(self) -> Array:
        if self.of_interest.all():
            return self._hazard
        return np.asarray(self.sets.by_time(self._event_weights * self.of_interest) * self._per_weight)

    @cached_property
    def _surviving(self) -> Array:
        """S just before each time."""
        survival = np.ones_like(self._hazard)
        np.cumprod(1 - self._hazard[..., :-1], axis=-1, out=survival[..., 1:])
        return survival

    @cached_property
    def rises(self) -> Array:
        return np.asarray(self._surviving * self._own_hazard)

    @cached_property
    def _later_factor(self) -> Array:
        """A hazard of 1 stays 1 under any weights, so nothing passes through it."""
        return -ratio(self._per_weight, 1 - self._hazard)

    def influence(self, multipliers: Array) -> Array:
        """∂(Σ multipliers × rises)/∂log weights."""
        sets = self.sets
        on_own = multipliers * self._surviving * self._per_weight
        on_any = later_sums(multipliers * self.rises) * self._later_factor
        influence = sets.exposure(-(on_own * self._own_hazard + on_any * self._hazard))
        influence[..., sets.events] += sets.by_event(on_any) + self.of_interest * sets.by_event(on_own)
        return np.asarray(influence * self.weights)


@dataclass(frozen=True, eq=False)
class ProductLimit:
    """The curves of the episodes' groups, with no model."""

    weighted: WeightedEpisodes
    risk_sets: tuple[RiskSets, ...]  # Each group's, for events of any cause.

    @classmethod
    def of(cls, weighted: WeightedEpisodes, n_groups: int) -> "ProductLimit":
        episodes = weighted.episodes
        sets = in_parallel(lambda group: episodes.risk_sets(episodes.ended, episodes.group == group), range(n_groups))
        return cls(weighted, tuple(sets))

    @property
    def weights(self) -> AnalysisWeights:
        return self.weighted.weights

    def refit(self, weights: AnalysisWeights) -> "ProductLimit":
        return ProductLimit(self.weighted.refit(weights), self.risk_sets)

    @cached_property
    def _curves(self) -> list[_Curve]:
        event, values = self.weighted.episodes.event, self.weighted.values
        return [
            _Curve(own, event[own.members[own.events]], values.take(own.members, axis=-1)) for own in self.risk_sets
        ]

    def steps(self, group: int) -> tuple[Array, Array]:
        curve = self._curves[group]
        risks, rising = (
            np.minimum(running_sums(curve.rises)[..., 1:], 1.0),
            curve.sets.by_time(curve.of_interest * 1) > 0,
        )
        return curve.sets.times[rising], risks[..., rising]

    def read(self, points: Sequence[tuple[int, float]], area: bool) -> Estimate:
        def value(group: int, at: float) -> Array:
            constant, multipliers = loadings(self.risk_sets[group].times, at, area=area)
            return np.asarray(constant + self._curves[group].rises @ multipliers)

        def sensitivity(group: int, at: float) -> Sensitivity:
            curve = self._curves[group]
            _, multipliers = loadings(curve.sets.times, at, area=area)
            return self._to_rows[group](curve.influence(multipliers)[None])

        values = np.array([np.where(self._present[group], value(group, at), np.nan) for group, at in points])
        return Estimate(values, self.weights, lambda: stack(sensitivity, points))

    @cached_property
    def _to_rows(self) -> list[Callable[[Array], Sensitivity]]:
        return [self.weighted.sensitivity(own.members) for own in self.risk_sets]

    @cached_property
    def _present(self) -> list[Mask]:
        """A resample can leave a group empty, which must not pass for a risk of 0."""
        values, groups = self.weighted.values, self.weighted.episodes.group
        return [values @ (groups == group) > 0 for group in range(len(self.risk_sets))]
