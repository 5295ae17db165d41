"""Running an estimator on a weighting, with the kind of standard error that was asked for."""

from typing import Any, Protocol

from equipoise.data.sampling import Clusters
from equipoise.errors import check_choice, count
from equipoise.inference.estimator import Estimator
from equipoise.inference.intervals import Estimates
from equipoise.inference.variance import covariance, degrees_of_freedom
from equipoise.numerics.arrays import Array
from equipoise.numerics.threads import serial_blas
from equipoise.numerics.weights import AnalysisWeights

KINDS = ("sandwich", "fixed")


class Analysis(Protocol):
    """What inference needs of a weighting, whether of one treatment or of treatments over time."""

    @property
    def weights(self) -> AnalysisWeights: ...

    @property
    def clusters(self) -> Clusters | None: ...

    @property
    def case_weights(self) -> Array:
        """The sampling weights, before any trimming."""

    @property
    def batched(self) -> bool:
        """Whether `refit` takes a batch."""

    @property
    def error_note(self) -> str | None:
        """How the sandwich treats the weights, unless it allows for their fit."""

    def refit(self, case_weights: Array) -> AnalysisWeights:
        """Everything done again, trimming and truncation included."""


@serial_blas
def estimate(analysis: Analysis, estimator: Estimator, se: Any) -> Estimates:
    check_choice("se", se, KINDS)
    point, clusters = estimator(analysis.weights), analysis.clusters
    variance = covariance(point.influence(fixed=se == "fixed"), clusters)
    if se == "fixed":
        description = "fixed, which takes the weights as known"
    else:
        description = f"sandwich, which {analysis.error_note or 'allows for the weights having been estimated'}"
    return Estimates(point.values, variance, degrees_of_freedom(clusters), se, description + _design(clusters))


def _design(clusters: Clusters | None) -> str:
    if clusters is None:
        return ""
    n_strata = len(clusters.stratum_sizes)
    strata = f" in {n_strata:,} strata" if n_strata > 1 else ""
    freedom = count(int(degrees_of_freedom(clusters)), "degree")
    return f"; {count(clusters.n_clusters, 'cluster')}{strata}, and t with {freedom} of freedom"
