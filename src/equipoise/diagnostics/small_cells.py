"""Merging bins and levels until no cell holds only a few people. An empty cell describes nobody, and may stay."""

from functools import lru_cache
from typing import TypeAlias

import numpy as np

from equipoise.data.columns import Factor
from equipoise.numerics.arrays import Array, Codes

SMALLEST_CELL = 5

Box: TypeAlias = tuple[int, int, int, int]  # Its first and past-the-last column, and the same for rows.
Tile: TypeAlias = tuple[int, int, int, int, int]  # A box and its count.

_COMMON = 0.1  # A value that this share of the rows has is one that a reader would guess.
_PROBE_ROWS = 2_000


def has_small(counts: Array, least: int) -> bool:
    return bool(((counts > 0) & (counts < least)).any())


def rounded(counts: Array, least: int) -> Array:
    """To the nearest multiple of `least`, for counts that could otherwise be subtracted from those of other bins."""
    return np.asarray((counts + least // 2) // least * least)


def cell_totals(*factors: Factor, weights: Array | None = None) -> Array:
    """The count, or the total weight, in each combination of levels: one axis a factor."""
    shape = tuple(len(factor.levels) for factor in factors)
    return np.bincount(_combined(factors), weights, int(np.prod(shape))).reshape(shape)


def crossed(first: Factor, second: Factor) -> Factor:
    """The combinations of levels that occur."""
    return numbered(_combined((first, second)), len(first.levels) * len(second.levels)).restrict()


def numbered(codes: Codes, n_levels: int) -> Factor:
    return Factor(codes, tuple(range(n_levels)))


def _combined(factors: tuple[Factor, ...]) -> Codes:
    codes = factors[0].codes.astype(np.intp)
    for factor in factors[1:]:
        codes *= len(factor.levels)
        codes += factor.codes
    return codes


def determined_by_margins(first: Factor, second: Factor) -> Factor | None:
    """The two factors crossed, if so few combinations occur that the counts of each would give those of all.

    That is so when one is nested in the other, as wards are in hospitals or current smokers in those who ever smoked.
    """
    most = len(first.levels) + len(second.levels) - 1
    probe = tuple(Factor(_probe(factor.codes), factor.levels) for factor in (first, second))
    if np.count_nonzero(cell_totals(*probe)) > most:
        return None
    joint = crossed(first, second)
    return joint if len(joint.levels) <= most else None


def exceptions(values: Array, cells: Factor) -> Array:
    """For each common value, how many rows of each cell differ from it, as (cells, values).

    The mean of a cell in which everyone but one person has 0 gives that person's value away.
    """
    distinct, times = np.unique(_probe(values), return_counts=True)
    common = distinct[times >= max(2, _COMMON * times.sum())]
    counts = [np.bincount(cells.codes[values != value], minlength=len(cells.levels)) for value in common]
    return np.reshape(counts, (len(common), len(cells.levels))).T


def _probe(values: Array) -> Array:
    return values[:: len(values) // _PROBE_ROWS + 1]


def merge_levels(counts: Array, least: int) -> list[int]:
    """The levels to pool, from (levels, groups) counts: those with a small cell, and the fewest others to cure it."""
    pool = [level for level, own in enumerate(counts) if has_small(own, least)]
    while has_small(total := counts[pool].sum(axis=0), least):
        short = (total > 0) & (total < least)
        others = (level for level in range(len(counts)) if level not in pool and counts[level, short].any())
        pool.append(min(others, key=lambda level: counts[level].sum()))
    return sorted(pool)


def merge_bins(counts: Array, least: int, blocks: Codes) -> tuple[Codes, Codes]:
    """Merge neighbours among (bins, cells) counts, and give the first bin of each run and of each run of blocks.

    `blocks` holds the first bin of each block, such as a quintile. Blocks are merged first, and bins only within them,
    so that subtracting bins from a block always leaves whole runs.
    """
    blocks = blocks[_runs(np.add.reduceat(counts, blocks), least)]
    pieces = zip(blocks, np.split(counts, blocks[1:]), strict=True)
    return np.concatenate([first + _runs(piece, least) for first, piece in pieces]), blocks


def _runs(counts: Array, least: int) -> Codes:
    starts = [0]
    for end in range(1, len(counts)):
        if not has_small(counts[starts[-1] : end].sum(axis=0), least):
            starts.append(end)
    while len(starts) > 1 and has_small(counts[starts[-1] :].sum(axis=0), least):
        starts.pop()
    return np.array(starts)


def tiles(counts: Array, least: int) -> list[Tile]:
    """Rectangles that cover a (columns, rows) table of counts, cut as finely as leaves at least `least` in each."""
    below = np.pad(counts.cumsum(axis=0).cumsum(axis=1), ((1, 0), (1, 0))).tolist()

    def count(left: int, right: int, bottom: int, top: int) -> int:
        return int(below[right][top] - below[left][top] - below[right][bottom] + below[left][bottom])

    found, pending = [], [(0, counts.shape[0], 0, counts.shape[1])] if counts.sum() >= least else []
    while pending:
        box = pending.pop()
        total = count(*box)
        for first, second in _cuts(*box) if total >= 2 * least else ():
            if least <= count(*first) <= total - least:
                pending += second, first
                break
        else:
            found.append((*box, total))
    return found


@lru_cache(maxsize=8192)
def _cuts(left: int, right: int, bottom: int, top: int) -> list[tuple[Box, Box]]:
    """The ways to cut a rectangle in two: along its longer side first, and nearest the middle first."""
    across = [((left, at, bottom, top), (at, right, bottom, top)) for at in _middle_first(left, right)]
    up = [((left, right, bottom, at), (left, right, at, top)) for at in _middle_first(bottom, top)]
    return across + up if right - left >= top - bottom else up + across


def _middle_first(start: int, stop: int) -> list[int]:
    return sorted(range(start + 1, stop), key=lambda at: abs(2 * at - start - stop))
