"""Where the arms' scores overlap, and how much rests on a few weights."""

from dataclasses import dataclass

import numpy as np

from equipoise.numerics.arrays import Array, Mask
from equipoise.numerics.ranks import TIE

QUANTILES = {"min": 0.0, "q01": 0.01, "q25": 0.25, "median": 0.5, "q75": 0.75, "q99": 0.99, "max": 1.0}


def common_support(probabilities: Array, present: Mask) -> tuple[Array, Array]:
    """For each arm's probability, the larger of the arms' lowest values and the smaller of their highest.

    Both arguments are (..., arms, n), and `present` marks each arm's rows. The bounds are (..., arms, 1).
    """
    by_arm = [present[..., arm : arm + 1, :] for arm in range(present.shape[-2])]
    lows = [np.where(rows, probabilities, np.inf).min(axis=-1, keepdims=True) for rows in by_arm]
    highs = [np.where(rows, probabilities, -np.inf).max(axis=-1, keepdims=True) for rows in by_arm]
    return np.max(lows, axis=0), np.min(highs, axis=0)


def within(values: Array, lower: Array | float, upper: Array | float) -> Mask:
    """The rows whose (..., k, n) values all lie between the bounds, ends included."""
    return np.asarray(((values >= lower * (1 - TIE)) & (values <= upper * (1 + TIE))).all(axis=-2))


@dataclass(frozen=True)
class WeightSummary:
    """The weights of one arm, or of everyone when the treatment is a dose."""

    label: object
    n: int  # Rows in the analysis, whether or not their weight is 0.
    ess: float
    total: float
    largest_share: float


def summarise_weights(label: object, weights: Array, rows: Mask) -> WeightSummary:
    own = weights * rows
    total = float(own.sum())
    if total == 0:
        return WeightSummary(label, int(np.count_nonzero(rows)), 0.0, 0.0, 0.0)
    own /= total
    return WeightSummary(label, int(np.count_nonzero(rows)), float(1 / own.dot(own)), total, float(own.max()))
