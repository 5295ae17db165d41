"""How near a weighted mean of some rows can come to a target: the distance from a point to their convex hull."""

from dataclasses import dataclass

import numpy as np

from equipoise.numerics.arrays import Array, Codes, Mask
from equipoise.numerics.blocks import Matrix
from equipoise.numerics.products import linear_index

_MAX_COLUMNS = 150  # Past this the linear program is slower than an explanation should be.
_MAX_ROUNDS = 100
_NEW_ROWS = 100


@dataclass(frozen=True, eq=False)
class Nearest:
    mean: Array
    distance: float  # The largest difference from the target, in each column's unit.
    binding: Codes  # The columns that do most to keep it from being less, the most important first.


def nearest_mean(matrix: Matrix, rows: Mask, target: Array, unit: Array) -> Nearest | None:
    """The best that non-negative weights on these rows can do, or None if that would take too long to find.

    The optimum needs no more rows than there are columns, so the linear program starts with a few, and takes in those
    that its dual solution says would help until none would.
    """
    from scipy.optimize import linprog

    if len(target) > _MAX_COLUMNS:
        return None
    candidates = np.flatnonzero(rows)
    taken = candidates[:: max(1, len(candidates) // _NEW_ROWS)]
    for _ in range(_MAX_ROUNDS):
        block = matrix.take(taken)
        gaps = (block - target[:, None]) / unit[:, None]
        is_distance = np.r_[np.zeros(len(taken)), 1.0]
        program = linprog(
            is_distance,
            A_ub=np.c_[np.r_[gaps, -gaps], -np.ones(2 * len(gaps))],
            b_ub=np.zeros(2 * len(gaps)),
            A_eq=1 - is_distance[None],
            b_eq=[1.0],
        )
        if program.x is None:
            return None
        distance = float(program.x[-1])
        prices = np.subtract(*np.split(np.asarray(program["ineqlin"].marginals), 2))
        gains = _gains(matrix, prices / unit, target)[candidates] + distance
        if distance < 1e-9 or gains.max() < 1e-7:
            order = np.argsort(-np.abs(prices))
            return Nearest(block @ program.x[:-1], distance, order[np.abs(prices[order]) > 0.02 * np.abs(prices).max()])
        best = np.argpartition(-gains, min(_NEW_ROWS, len(gains) - 1))[:_NEW_ROWS]
        taken = np.union1d(taken, candidates[best])
    return None


def _gains(matrix: Matrix, direction: Array, target: Array) -> Array:
    """How far each row lies beyond the target in this direction."""
    return np.asarray(matrix.map(lambda block: linear_index(direction[None], block))[0] - direction @ target)
