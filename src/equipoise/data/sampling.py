"""How the rows were sampled: in clusters, within strata."""

from dataclasses import dataclass

import numpy as np

from equipoise.data.columns import Factor
from equipoise.errors import DataError, listing
from equipoise.numerics.arrays import Codes


@dataclass(frozen=True, eq=False)
class Clusters:
    """The independent units of a sample. One whose rows were all dropped still counts."""

    of_row: Codes  # −1 for a dropped row whose cluster is not known.
    stratum: Codes  # Of each cluster.

    @property
    def n_clusters(self) -> int:
        return len(self.stratum)

    @property
    def stratum_sizes(self) -> Codes:
        return np.bincount(self.stratum)


def make_clusters(cluster: Factor | None, strata: Factor | None) -> Clusters | None:
    """Clusters are nested in strata, so surveys may number them anew in each. With strata alone, each row is one."""
    if strata is None:
        if cluster is None:
            return None
        cluster = cluster.restrict()
        if len(cluster.levels) < 2:
            raise DataError("All rows are in one cluster.", "A standard error needs at least two.")
        return Clusters(cluster.codes.astype(np.intp), np.zeros(len(cluster.levels), np.intp))

    within = np.arange(len(strata.codes)) if cluster is None else cluster.codes.astype(np.intp)
    known = (within >= 0) & (strata.codes >= 0)
    strata, width = strata.restrict(known), within.max() + 1
    pairs, codes = np.unique(strata.codes[known].astype(np.intp) * width + within[known], return_inverse=True)
    of_row = np.full(len(known), -1)
    of_row[known] = codes
    clusters = Clusters(of_row, pairs // width)
    if lonely := [repr(strata.levels[i]) for i in np.flatnonzero(clusters.stratum_sizes == 1)]:
        raise DataError(
            f"Only one {'row' if cluster is None else 'cluster'} was sampled in stratum {listing(lonely)}, "
            "so its variance cannot be estimated.",
            "Merge it with a similar stratum.",
        )
    return clusters
