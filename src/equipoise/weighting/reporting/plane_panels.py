"""The report's scatter plots, as densities over rectangles that each hold enough people."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from equipoise.data.columns import Column, Factor
from equipoise.diagnostics.small_cells import cell_totals, numbered, rounded, tiles
from equipoise.effects.families import Binomial, Gaussian
from equipoise.effects.responses import Numeric
from equipoise.errors import FitError
from equipoise.numerics.arrays import Array, Mask, constant
from equipoise.numerics.threads import in_parallel
from equipoise.report.distributions import bin_of, round_edges
from equipoise.weighting.analysis import PointAnalysis
from equipoise.weighting.reporting.disclosure import Disclosure

N_BINS = 11
MAX_LEVELS = 12
TAIL = 0.005


@dataclass(frozen=True, eq=False)
class Axis:
    """A factor's levels, or a number's bins. The outer bins are open-ended, so no edge tells of an extreme value."""

    bins: Factor
    edges: Array | None

    @classmethod
    def of(cls, values: Column, least: int) -> "Axis":
        if isinstance(values, Factor):
            return cls(values, None)
        probe = np.sort(values[:: len(values) // 20_000 + 1])
        beyond = min(max(least - 1, int(TAIL * len(probe))), (len(probe) - 1) // 2)
        edges = round_edges(probe[beyond], probe[-1 - beyond], N_BINS)
        if edges[1] - edges[0] <= 1 and (probe == probe.round()).all():
            edges = np.arange(probe[beyond] - 0.5, probe[-1 - beyond] + 1)
        return cls(numbered(bin_of(values, edges).astype(np.int8), len(edges) - 1), edges)


def density(x: Axis, y: Axis, disclosure: Disclosure) -> list[Array]:
    """For each group, its tiles laid end to end. Counts are rounded, since other planes' tiles cut across them."""
    counts, least = cell_totals(disclosure.groups.factor, x.bins, y.bins), disclosure.least
    found = []
    for own in counts:
        table = np.array(tiles(own, least))
        table[:, 4] = rounded(table[:, 4], least)
        found.append(table.ravel())
    return found


def densities(axes: Sequence[Axis], disclosure: Disclosure) -> list[list[Array]]:
    """Of each pair of axes, in the order of `combinations`."""
    return list(in_parallel(lambda pair: density(pair[0], pair[1], disclosure), list(combinations(axes, 2))))


def clusters(axes: Sequence[Axis], rows: Mask, least: int) -> list[list[list[int]]]:
    """Where some rows lie in each pair of axes: for each of their tiles, its median bins."""
    positions, found = np.flatnonzero(rows), []
    for pair in combinations(axes, 2):
        counts, marks = cell_totals(*(Factor(axis.bins.codes[positions], axis.bins.levels) for axis in pair)), []
        for left, right, bottom, top, n in tiles(counts, least):
            own = counts[left:right, bottom:top]
            x, y = (int(np.searchsorted(own.sum(axis=other).cumsum(), n / 2)) for other in (1, 0))
            marks.append([left + x, bottom + y])
        found.append(marks)
    return found


def untreated_outcome(analysis: PointAnalysis, outcome: Array, columns: Sequence[int]) -> Array | None:
    """Every row's predicted outcome in the reference arm, from that arm's regression on these columns of the model."""
    arms, design = analysis.sample.arms, analysis.sample.design
    weights = analysis.weights.case_weights * arms.member[arms.reference]
    weights = weights if analysis.observed is None else weights * analysis.observed
    seen, columns = outcome[weights > 0], [0, *(position for position in columns if position < design.n_model)]
    # With nearly a coefficient for each row, the predictions would be the outcomes themselves.
    if len(columns) == 1 or len(seen) < 2 * len(columns) or np.ptp(seen) == 0:
        return None
    offset = constant(0.0, len(outcome))
    family = (Binomial() if ((seen == 0) | (seen == 1)).all() else Gaussian()).suited_to(seen, offset[: len(seen)])
    try:
        fit = Numeric("", outcome, family).fit(design.matrix.select(columns), weights, offset, None)
    except FitError:  # This one panel is no reason to lose the report.
        return None
    with np.errstate(over="ignore"):
        predicted = family.mean(fit.index()[0])
    return predicted if np.isfinite(predicted).all() else None
