"""Follow-up as episodes in time order, and the weight that each one carries."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from equipoise.inference.variance import sums_by
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Codes, Mask
from equipoise.numerics.risk_sets import RiskSets, make_risk_sets
from equipoise.numerics.threads import in_parallel
from equipoise.numerics.weights import AnalysisWeights, Sensitivity


@dataclass(frozen=True, eq=False)
class Episodes:
    """In order of their stop. A row may have several, and each belongs to one of the groups that are compared."""

    rows: Codes
    start: Array  # −∞ for one that is at risk from the beginning.
    stop: Array
    ended: Mask  # By an event of any cause.
    event: Mask  # By the event of interest.
    group: Codes

    def take(self, positions: Codes) -> "Episodes":
        return Episodes(*(values[positions] for values in vars(self).values()))

    def risk_sets(self, event: Mask, among: Mask | None = None) -> RiskSets:
        return make_risk_sets(self.start, self.stop, event, among)

    def at_risk(self, group: int, times: Array) -> Codes:
        """How many episodes of a group cover each time."""
        own = self.group == group
        return np.asarray(np.sort(self.start[own]).searchsorted(times) - self.stop[own].searchsorted(times))


class EpisodeFactor(Protocol):
    """A fitted factor that changes during a row's follow-up."""

    @property
    def values(self) -> Array:
        """(..., episodes)."""

    def refit(self, case_weights: Array) -> "EpisodeFactor": ...

    def pull_back(self, members: Codes, sensitivity: Array) -> Array:
        """What its fit adds to ∂θ/∂log c for each row, given ∂θ/∂log values for these episodes."""


@dataclass(frozen=True, eq=False)
class WeightedEpisodes:
    episodes: Episodes
    weights: AnalysisWeights
    factor: EpisodeFactor | None = None

    @cached_property
    @np.errstate(over="ignore", invalid="ignore")  # Callers refuse a weight that is not finite.
    def values(self) -> Array:
        values = self.weights.values.take(self.episodes.rows, axis=-1)
        return values if self.factor is None else values * self.factor.values

    def refit(self, weights: AnalysisWeights) -> "WeightedEpisodes":
        return WeightedEpisodes(self.episodes, weights, self.factor and self.factor.refit(weights.case_weights))

    def sensitivity(self, members: Codes) -> Callable[[Array], Sensitivity]:
        """The map from derivatives in the log weights of these episodes to derivatives for the table's rows."""
        return partial(self._sensitivity, members, self.episodes.rows[members])

    def _sensitivity(self, members: Codes, rows: Codes, on_members: Array) -> Sensitivity:
        on_rows = sums_by(on_members, rows, self.weights.values.shape[-1])
        return Sensitivity(on_rows, case=self.factor.pull_back(members, on_members) if self.factor else None)


def stack(sensitivity: Callable[[int, float], Sensitivity], points: Sequence[tuple[int, float]]) -> Sensitivity:
    """The sensitivities at several points as one. Each is put in place by the thread that made it."""
    first = vars(sensitivity(*points[0]))
    routes = {name: np.empty((len(points), *own.shape[1:])) for name, own in first.items() if own is not None}

    def fill(i: int) -> None:
        own = vars(sensitivity(*points[i])) if i else first
        for name, route in routes.items():
            route[i] = own[name][0]

    list(in_parallel(fill, range(len(points))))
    return Sensitivity(**routes)
