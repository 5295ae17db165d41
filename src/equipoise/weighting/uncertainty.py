"""Running an estimator on a weighting, with the kind of standard error that was asked for."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Protocol

import numpy as np

from equipoise.data.sampling import Clusters
from equipoise.errors import OptionError, check_choice, count
from equipoise.inference.bootstrap import Replicator, list_failures
from equipoise.inference.estimator import Estimate, Estimator
from equipoise.inference.intervals import Estimates
from equipoise.inference.percentiles import INTERVALS, BootstrapEstimates
from equipoise.inference.resampling import Resampling
from equipoise.inference.variance import covariance, degrees_of_freedom, unit_influence
from equipoise.numerics.arrays import Array, ratio
from equipoise.numerics.threads import serial_blas
from equipoise.numerics.weights import AnalysisWeights
from equipoise.weighting.options import check_seed

KINDS = ("sandwich", "fixed", "bootstrap")
MEANS_ONLY = ("averaged", "bias_aware")  # These are not for any estimator, so `effect` computes them itself.
MIN_REPLICATES, MAX_REPLICATES = 20, 1_000_000


@dataclass(frozen=True)
class Bootstrap:
    """A bootstrap that repeats every step: the weights, trimming, truncation and any outcome model. Pass it as `se=`.

    Clusters are drawn whole, and within their strata.

    Args:
        replicates: How many times to repeat the analysis.
        kind: `"fractional"` gives every row a random positive weight, so that no rare level or event is lost;
            `"resample"` draws rows with replacement.
        seed: The same seed gives the same answer, whatever the number of threads.
        interval: `"percentile"`; `"bca"`, which corrects that for bias and skewness; or `"normal"`, from the standard
            error alone.
    """

    replicates: int = 1_000
    kind: str = "fractional"
    seed: int = 0
    interval: str = "percentile"

    def __post_init__(self) -> None:
        if not (isinstance(self.replicates, Integral) and MIN_REPLICATES <= self.replicates <= MAX_REPLICATES):
            raise OptionError(
                f"replicates={self.replicates!r} is not a whole number from {MIN_REPLICATES} to {MAX_REPLICATES:,}.",
                "About 200 serve for a standard error, and 1,000 or more for a percentile interval.",
            )
        check_choice("kind", self.kind, ("fractional", "resample"))
        check_choice("interval", self.interval, INTERVALS)
        check_seed(self.seed)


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
        """Everything done again, trimming and truncation included. For one vector, separation in the target raises."""


@serial_blas
def estimate(analysis: Analysis, estimator: Estimator, se: Any, point: Estimate | None = None) -> Estimates:
    """`point` is the estimator's result on the analysis's weights, if the caller has it already."""
    if not isinstance(se, Bootstrap):
        check_choice("se", se, (*KINDS, *MEANS_ONLY))
    if se in MEANS_ONLY:
        raise OptionError(f'se="{se}" is defined only for effect(), on the means of whole arms.', 'Use se="bootstrap".')
    point, clusters = point or estimator(analysis.weights), analysis.clusters
    if isinstance(se, Bootstrap) or se == "bootstrap":
        return _bootstrap(analysis, estimator, point, se if isinstance(se, Bootstrap) else Bootstrap())
    variance = covariance(point.influence(fixed=se == "fixed"), clusters)
    if se == "fixed":
        description = "fixed, which takes the weights as known"
    else:
        description = f"sandwich, which {analysis.error_note or 'allows for the weights having been estimated'}"
    return Estimates(point.values, variance, degrees_of_freedom(clusters), se, description + _design(clusters))


def _bootstrap(analysis: Analysis, estimator: Estimator, point: Estimate, options: Bootstrap) -> BootstrapEstimates:
    clusters, case_weights = analysis.clusters, analysis.case_weights
    influence = unit_influence(point.influence(), clusters) if options.interval == "bca" else None
    resampling = Resampling(case_weights > 0, clusters, options.kind == "fractional", int(options.seed))
    replicator = Replicator(analysis.refit, analysis.batched, estimator, point, case_weights, resampling)
    replicates = replicator.run(options.replicates)
    with np.errstate(invalid="ignore"):
        variance = np.atleast_2d(np.cov(replicates.values)) / resampling.damping**2
    estimates = BootstrapEstimates(
        point.values,
        variance,
        degrees_of_freedom(clusters),
        "bootstrap",
        "",
        replicates,
        options.interval,
        resampling.damping,
        resampling.skewness,
        influence,
    )
    return replace(estimates, description=_describe_bootstrap(estimates, options, clusters))


def _describe_bootstrap(estimates: BootstrapEstimates, options: Bootstrap, clusters: Clusters | None) -> str:
    drawn = "fractional weights" if options.kind == "fractional" else "resampling"
    words = (
        f"bootstrap, which repeats every step in {count(options.replicates, 'replicate')} ({drawn}, seed "
        f"{options.seed}){_design(clusters)}; {INTERVALS[options.interval]} intervals"
    )
    usual = estimates.intervals(0.95)
    errors = ratio(np.array([usual.lower_mc_error, usual.upper_mc_error]), usual.se)
    if len(errors := errors[np.isfinite(errors) & (errors > 0)]):
        words += f", whose ends at 95% have a Monte Carlo error of about {errors.mean():.2g} SE"
    if failures := estimates.replicates.failures:
        words += f"; {count(sum(failures.values()), 'replicate')} failed: {list_failures(failures).rstrip('.')}"
    return words


def _design(clusters: Clusters | None) -> str:
    if clusters is None:
        return ""
    n_strata = len(clusters.stratum_sizes)
    strata = f" in {n_strata:,} strata" if n_strata > 1 else ""
    freedom = count(int(degrees_of_freedom(clusters)), "degree")
    return f"; {count(clusters.n_clusters, 'cluster')}{strata}, and t with {freedom} of freedom"
