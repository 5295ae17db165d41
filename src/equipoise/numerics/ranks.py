"""Groups of rows with similar values, and the largest of many values."""

import numpy as np

from equipoise.numerics.arrays import Array, Codes
from equipoise.numerics.moments import weighted_quantiles

TIE = 1e-9  # Scores this close, relatively, are equal: identical rows can differ in their last digits.


def quantile_groups(values: Array, weights: Array, n_groups: int = 5) -> Codes:
    """Each row's quintile, or other such group, from 0. Equal values share one, so some may be empty."""
    cuts = weighted_quantiles(values, weights, np.arange(1, n_groups) / n_groups)[..., None]
    return np.asarray((values[..., None, :] > cuts + TIE * np.abs(cuts)).sum(axis=-2))


def leading(limit: int, *sizes: Array) -> Codes:
    """The ascending positions of at most `limit` items, taking the largest by each of several measures in turn."""
    ranks = [np.argsort(np.argsort(-np.nan_to_num(own), kind="stable")) for own in sizes]
    return np.sort(np.argsort(np.min(ranks, axis=0), kind="stable")[:limit])
