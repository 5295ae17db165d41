"""Which points of a curve to give, when there are too many or when they must describe nobody."""

from itertools import pairwise

import numpy as np

from equipoise.diagnostics.small_cells import SMALLEST_CELL
from equipoise.numerics.arrays import Array, Codes, Mask, ratio


def along_curve(times: Array, risks: Array, most: int) -> Array:
    """At most so many of these times, the last included, and closer together where the curve is steep."""
    if len(times) <= most:
        return times
    progress = ratio(times, times[-1]) + ratio(risks, risks[-1])
    return np.asarray(times[np.unique(progress.searchsorted(np.linspace(0, progress[-1], most + 1)[1:]))])


def without_small_steps(events: Codes, preferred: Mask) -> Mask:
    """Given the events so far at each time, the times to keep so that no two differ by only a few events.

    The `preferred` ones are chosen first, and others are then fitted in between.
    """

    def apart(before: int, after: int) -> bool:
        return not 0 < after - before < SMALLEST_CELL

    counts = [0, *events.tolist(), int(events.max(initial=0)) + SMALLEST_CELL]
    kept = [0]
    for i in (np.flatnonzero(preferred) + 1).tolist():
        if apart(counts[kept[-1]], counts[i]):
            kept.append(i)
    chosen = np.zeros(len(counts), bool)
    for last, end in pairwise([*kept, len(counts) - 1]):
        chosen[end] = True
        for i in range(last + 1, end):
            if apart(counts[last], counts[i]) and apart(counts[i], counts[end]):
                chosen[i], last = True, i
    return chosen[1:-1]
