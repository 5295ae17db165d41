"""The covariance of estimates, from each row's influence."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from equipoise.data.sampling import Clusters
from equipoise.numerics.arrays import Array, Codes
from equipoise.numerics.blocks import sum_rows
from equipoise.numerics.products import cross


def covariance(influence: Array, clusters: Clusters | None) -> Array:
    """(..., q, q) from (q, ..., n) influence."""
    return covariance_of_sum([influence], clusters)


def covariance_of_sum(terms: Sequence[Array], clusters: Clusters | None) -> Array:
    """`covariance` of the sum of these terms, which is never held whole."""

    def products(*blocks: Array) -> tuple[Array]:
        block = np.moveaxis(reduce(np.add, blocks), 0, -2)
        return (cross(block, block),)

    return sum_rows(products, *(unit_influence(term, clusters) for term in terms))[0]


def unit_influence(influence: Array, clusters: Clusters | None) -> Array:
    """One term for each independent unit, whose squares add up to the variance.

    Independent rows get no small-sample factor. Clusters' totals are centred within each stratum, and a stratum of G
    clusters counts G / (G − 1) times.
    """
    if clusters is None:
        return influence
    totals = sums_by(influence, clusters.of_row + 1, clusters.n_clusters + 1)[..., 1:]
    sizes = clusters.stratum_sizes
    means = sums_by(totals, clusters.stratum, len(sizes)) / sizes
    return np.asarray((totals - means[..., clusters.stratum]) * np.sqrt(sizes / (sizes - 1))[clusters.stratum])


def sums_by(values: Array, codes: Codes, n_groups: int) -> Array:
    """The sum of (..., n) values in each of many groups."""
    sums: list[ArrayLike] = [np.bincount(codes, row, n_groups) for row in values.reshape(-1, values.shape[-1])]
    return np.reshape(np.array(sums), (*values.shape[:-1], n_groups))


def degrees_of_freedom(clusters: Clusters | None) -> float:
    """Clusters minus strata; infinite, for normal intervals, when rows are independent."""
    return np.inf if clusters is None else clusters.n_clusters - len(clusters.stratum_sizes)
