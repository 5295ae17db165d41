"""Groups of rows with similar values."""

import numpy as np

from equipoise.numerics.arrays import Array, Codes
from equipoise.numerics.moments import weighted_quantiles

TIE = 1e-9  # Scores this close, relatively, are equal: identical rows can differ in their last digits.


def quantile_groups(values: Array, weights: Array, n_groups: int = 5) -> Codes:
    """Each row's quintile, or other such group, from 0. Equal values share one, so some may be empty."""
    cuts = weighted_quantiles(values, weights, np.arange(1, n_groups) / n_groups)[..., None]
    return np.asarray((values[..., None, :] > cuts + TIE * np.abs(cuts)).sum(axis=-2))
