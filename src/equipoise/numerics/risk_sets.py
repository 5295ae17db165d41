"""Who is at risk at each event time, held as two positions a row, so that nothing is rows × times in size.

An *episode* is a stretch of one row's follow-up, from just after its start up to and including its stop.
"""

from dataclasses import dataclass

import numpy as np

from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Codes, Mask


@dataclass(frozen=True, eq=False)
class RiskSets:
    """The m `members` are the episodes at risk at some event time. Member i is so for entry[i] ≤ j < exit[i]."""

    times: Array  # The J distinct event times.
    members: Codes  # In order of exit.
    entry: Codes
    exit: Codes
    events: Codes  # The positions among the members of the E that end in an event.

    @cached_property
    def time_of_event(self) -> Codes:
        return np.asarray(self.exit[self.events] - 1)

    @property
    def tied(self) -> bool:
        return len(self.events) > len(self.times)

    def total(self, values: Array) -> Array:
        """The sum of (..., m) values over each risk set, as (..., J)."""
        if self._one_time_each:  # Weights can grow by orders of magnitude over time, so no difference is taken.
            return np.add.reduceat(values, self._first_staying, axis=-1)
        staying = _tail_sums(values).take(self._first_staying, axis=-1)
        if self._late is None:
            return staying
        late, first_waiting = self._late
        return np.asarray(staying - _tail_sums(values.take(late, axis=-1)).take(first_waiting, axis=-1))

    def exposure(self, increments: Array) -> Array:
        """The sum of (..., J) increments over each member's time at risk, as (..., m). The transpose of `total`."""
        if self._one_time_each:
            return increments.take(self.entry, axis=-1)
        sums = running_sums(increments)
        at_exit = sums.take(self.exit, axis=-1)
        return at_exit if self._late is None else at_exit - sums.take(self.entry, axis=-1)

    def by_time(self, of_events: Array) -> Array:
        """The sum of (..., E) values at each event time."""
        return np.add.reduceat(of_events, self.first_event, axis=-1) if self.tied else of_events

    def by_event(self, of_times: Array) -> Array:
        """(..., J) values repeated for each tied event."""
        return of_times.take(self.time_of_event, axis=-1) if self.tied else of_times

    @cached_property
    def first_event(self) -> Codes:
        return _first_past(self.time_of_event + 1, len(self.times))

    @cached_property
    def _one_time_each(self) -> bool:
        return len(self.times) > 0 and bool((self.exit - self.entry == 1).all())

    @cached_property
    def _first_staying(self) -> Codes:
        return _first_past(self.exit, len(self.times))

    @cached_property
    def _late(self) -> tuple[Codes, Codes] | None:
        """The members that miss the first event time, in order of entry, and the first still waiting at each time."""
        if not len(late := np.flatnonzero(self.entry)):
            return None
        return late[self.entry[late].argsort(kind="stable")], _first_past(self.entry[late], len(self.times))


def make_risk_sets(start: Array, stop: Array, event: Mask, among: Mask | None = None) -> RiskSets:
    """For episodes in order of their stop. A start of −∞ is at risk from the beginning."""
    members = np.arange(len(stop)) if among is None else np.flatnonzero(among)
    start, stop, event = start[members], stop[members], event[members]
    times = stop[event]
    times = times[np.r_[True, times[1:] != times[:-1]][: len(times)]]
    exit = times.searchsorted(stop, "right")
    entry = times.searchsorted(start, "right") if np.isfinite(start).any() else np.zeros_like(exit)
    matters = (entry < exit) | (len(times) == 0)  # With no event all stay, so that no array is empty.
    return RiskSets(times, members[matters], entry[matters], exit[matters], np.flatnonzero(event[matters]))


def running_sums(values: Array) -> Array:
    """The sums of the first 0, 1, ..., n values."""
    sums = np.zeros((*values.shape[:-1], values.shape[-1] + 1))
    values.cumsum(axis=-1, out=sums[..., 1:])
    return sums


def later_sums(values: Array) -> Array:
    """The sum of the values after each one."""
    return _tail_sums(values)[..., 1:]


def _tail_sums(values: Array) -> Array:
    return running_sums(values[..., ::-1])[..., ::-1]


def _first_past(positions: Codes, n_times: int) -> Codes:
    """For each j, how many positions are at most j."""
    return np.bincount(positions, minlength=n_times + 1).cumsum()[:n_times]
