"""The numbers behind the report's panels on one score. Rows reach the page only as totals over bins."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from equipoise.data.columns import Column, Factor
from equipoise.diagnostics.prediction import calibration_table
from equipoise.diagnostics.small_cells import cell_totals, exceptions, merge_bins, numbered, rounded
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Codes, ratio
from equipoise.numerics.ranks import quantile_groups
from equipoise.numerics.threads import in_parallel
from equipoise.report.distributions import bin_of, round_edges
from equipoise.weighting.reporting.disclosure import Disclosure, Shown
from equipoise.weighting.views.fit_and_balance import CALIBRATION_BINS

N_BINS = 40


@dataclass(frozen=True, eq=False)
class ScoreBins:
    """Bins of about equal width that never straddle a quintile, merged where an arm has only a few rows."""

    scores: Array
    disclosure: Disclosure

    @cached_property
    def quintiles(self) -> Codes:
        return quantile_groups(self.scores, self.disclosure.groups.before)

    @cached_property
    def _merged(self) -> tuple[Array, Codes, Codes, Codes]:
        scores, present = self.scores, np.flatnonzero(np.bincount(self.quintiles))
        parts = [scores[self.quintiles == quintile] for quintile in present]
        cuts = np.array([_round_number_between(lower.max(), upper.min()) for lower, upper in pairwise(parts)])
        grid = round_edges(scores.min(), scores.max(), min(N_BINS, max(10, int(len(scores) ** 0.5))))
        crowded = (np.abs(grid[1:-1, None] - cuts) < 0.45 * (grid[1] - grid[0])).any(axis=1)
        edges = np.r_[max(grid[0], 0), np.sort(np.r_[grid[1:-1][~crowded], cuts]), min(grid[-1], 1)]
        edges = np.r_[edges[0], edges[1:-1][(edges[1:-1] > 0) & (edges[1:-1] < 1)], edges[-1]]
        fine = numbered(bin_of(scores, edges), len(edges) - 1)
        firsts = np.r_[0, np.searchsorted(edges, cuts)]
        starts, blocks = merge_bins(cell_totals(fine, self.disclosure.groups.factor), self.disclosure.least, firsts)
        codes = (np.searchsorted(starts, fine.levels, side="right") - 1).astype(np.int8)[fine.codes]
        first_quintiles = np.r_[0, present[np.searchsorted(firsts, blocks[1:])]].astype(int)
        return edges[np.r_[starts, -1]], codes, np.searchsorted(starts, blocks), first_quintiles

    @property
    def edges(self) -> Array:
        return self._merged[0]

    @cached_property
    def cells(self) -> Factor:
        """Each row's bin and group, with the groups of a bin adjacent."""
        groups = self.disclosure.groups
        return numbered(self._merged[1] * np.intp(len(groups.names)) + groups.codes, self._n_bins * len(groups.names))

    @property
    def _n_bins(self) -> int:
        return len(self.edges) - 1

    def totals(self, weights: Array | None = None) -> Array:
        """(bins, groups)."""
        return cell_totals(self.cells, weights=weights).reshape(self._n_bins, -1)

    def histogram(self, weights: Array, *, exact: bool) -> dict[str, Any]:
        """Each cell's count, sampling weight, mean score and mean weight. Unless `exact`, totals are rounded."""
        n, mass = self.totals(), self.totals(self.disclosure.groups.before)
        shown = n if exact else rounded(n, self.disclosure.least)
        score, weight = (significant(ratio(self.totals(values), n), 3) for values in (self.scores, weights))
        return {"edges": self.edges, "n": shown, "mass": ratio(mass * shown, n), "mean": score, "weight": weight}

    def calibration(self, arm: int, digits: int) -> dict[str, Any]:
        """In runs of bins that each hold about a tenth of the weight."""
        groups = self.disclosure.groups
        mass = self.totals(groups.before).sum(axis=1)
        tenths = (CALIBRATION_BINS * (mass.cumsum() - mass / 2) / mass.sum()).astype(np.int8)
        table = calibration_table(self.scores, groups.codes == arm, groups.before, tenths[self._merged[1]])
        return {name: significant(table[name], digits) for name in ("score", "observed", "lower", "upper")}

    def strata(self) -> list[dict[str, Any]]:
        """For each covariate, its means by group in runs of bins, and which runs begin a quintile."""
        totals = self.totals(), self.totals(self.disclosure.groups.before)
        return list(in_parallel(lambda shown: self._strata(shown, *totals), list(self.disclosure.shown.values())))

    def _strata(self, shown: Shown, n: Array, mass: Array) -> dict[str, Any]:
        values, before = shown.read().values, self.disclosure.groups.before
        if isinstance(values, Factor):
            sums = cell_totals(values, self.cells, weights=before).reshape(len(values.levels), *n.shape)
        else:
            sums = self.totals(before * values)[None]
        guarded = [counts.reshape(len(n), -1) for counts in self._guarded(values, shown.linked)]
        _, _, blocks, quintiles = self._merged
        starts, merged_blocks = merge_bins(np.hstack([n, *guarded]), self.disclosure.least, blocks)
        n, mass = np.add.reduceat(n, starts), np.add.reduceat(mass, starts)
        return {
            "starts": starts,
            "n": n,
            "mass": mass,
            "means": ratio(np.add.reduceat(sums, starts, axis=1), mass),
            "blocks": np.searchsorted(starts, merged_blocks),
            "quintiles": 1 + quintiles[np.searchsorted(blocks, merged_blocks)],
        }

    def _guarded(self, values: Column, linked: Sequence[Factor]) -> Iterator[Array]:
        """The counts that a covariate's means would reveal, as (cells, any)."""
        if self.disclosure.private:
            yield cell_totals(self.cells, values) if isinstance(values, Factor) else exceptions(values, self.cells)
            yield from (cell_totals(self.cells, finer) for finer in linked)


def _round_number_between(lower: float, upper: float) -> float:
    """So that an edge is nobody's score, and can be typed in to get the same rows."""
    middle = (lower + upper) / 2
    return next(cut for digits in range(1, 18) if lower < (cut := float(f"{middle:.{digits}g}")) < upper)


def significant(values: Any, digits: int) -> Array:
    values = np.asarray(values, float)
    return np.reshape([float(f"{value:.{digits}g}") for value in values.ravel().tolist()], values.shape)
