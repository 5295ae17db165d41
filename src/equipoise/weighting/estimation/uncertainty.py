"""Running an estimator on a weighting, with the kind of standard error that was asked for."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Protocol

import numpy as np

from equipoise.data.sampling import Clusters
from equipoise.errors import OptionError, check_choice, count
from equipoise.inference.bootstrap import Replicator, draw_replicates, list_failures
from equipoise.inference.estimator import Estimate, Estimator
from equipoise.inference.intervals import Estimates
from equipoise.inference.percentiles import BootstrapEstimates
from equipoise.inference.pooling import PooledEstimates
from equipoise.inference.resampling import Resampling
from equipoise.inference.variance import covariance_of_sum, degrees_of_freedom, unit_influence
from equipoise.numerics.arrays import Array, ratio
from equipoise.numerics.threads import serial_blas
from equipoise.numerics.weights import AnalysisWeights
from equipoise.weighting.options import check_seed

KINDS = ("sandwich", "fixed", "bootstrap")
MEANS_ONLY = ("averaged", "bias_aware")  # These are not for any estimator, so `effect` computes them itself.
INTERVALS = {"percentile": "percentile", "bca": "BCa", "normal": "normal"}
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
        """Everything done again, trimming and truncation included. For one vector, separation in the target raises.

        An analysis that does something else in its place says what in a `refit_note`.
        """


@serial_blas
def estimate(analysis: Analysis, estimator: Estimator, se: Any, point: Estimate | None = None) -> Estimates:
    """`point` is the estimator's result on the analysis's weights, if the caller has it already."""
    check_se(se)
    point, clusters = point or estimator(analysis.weights), analysis.clusters
    if isinstance(se, Bootstrap) or se == "bootstrap":
        return _bootstrap(analysis, estimator, point, se if isinstance(se, Bootstrap) else Bootstrap())
    variance = covariance_of_sum(point.weights.influence_terms(point.sensitivity(), fixed=se == "fixed"), clusters)
    if se == "fixed":
        description = "fixed, which takes the weights as known"
    else:
        description = f"sandwich, which {analysis.error_note or 'allows for the weights having been estimated'}"
    return Estimates(point.values, variance, degrees_of_freedom(clusters), se, description + _design(clusters))


def check_se(se: Any) -> None:
    if not isinstance(se, Bootstrap):
        check_choice("se", se, (*KINDS, *MEANS_ONLY))
    if se in MEANS_ONLY:
        raise OptionError(f'se="{se}" is defined only for effect(), on the means of whole arms.', 'Use se="bootstrap".')


def pool(parts: Sequence[Estimates]) -> Estimates:
    """Rubin's rules over the estimates of imputed tables. Those of a single table are returned as they are."""
    if len(parts) == 1:
        return parts[0]
    runs = [part for part in parts if isinstance(part, BootstrapEstimates)]
    within = runs[0].scheme + _failures(runs) if runs else parts[0].description
    words = (
        f"Rubin's rules over {len(parts)} tables, with Barnard and Rubin's degrees of freedom. Within each: {within}"
    )
    return PooledEstimates.of(parts, words)


def check_poolable(se: Any) -> None:
    if se == "bias_aware" or (isinstance(se, Bootstrap) and se.interval == "bca"):
        interval = "bias-aware" if se == "bias_aware" else "BCa"
        raise OptionError(
            f"Rubin's rules pool standard errors, so they cannot give a {interval} interval.",
            'Use se="sandwich" or se="bootstrap".',
        )


def replicator(analysis: Analysis, estimator: Estimator, point: Estimate) -> Replicator:
    return Replicator(analysis.refit, analysis.batched, analysis.case_weights, estimator, point)


def _bootstrap(analysis: Analysis, estimator: Estimator, point: Estimate, options: Bootstrap) -> BootstrapEstimates:
    clusters = analysis.clusters
    influence = unit_influence(point.influence(), clusters) if options.interval == "bca" else None
    resampling = Resampling(analysis.case_weights > 0, clusters, options.kind == "fractional", int(options.seed))
    replicates = draw_replicates(replicator(analysis, estimator, point), resampling, options.replicates)
    with np.errstate(invalid="ignore"):
        variance = np.atleast_2d(np.cov(replicates.values)) / resampling.damping**2
    estimates = BootstrapEstimates(
        point.values,
        variance,
        degrees_of_freedom(clusters),
        "bootstrap",
        "",
        replicates,
        options,
        _scheme(analysis, options),
        resampling.damping,
        resampling.skewness,
        influence,
    )
    return replace(estimates, description=_describe_bootstrap(estimates, clusters))


def _describe_bootstrap(estimates: BootstrapEstimates, clusters: Clusters | None) -> str:
    words = f"{estimates.scheme}{_design(clusters)}; {INTERVALS[estimates.options.interval]} intervals"
    usual = estimates.intervals(0.95)
    errors = ratio(np.array([usual.lower_mc_error, usual.upper_mc_error]), usual.se)
    if len(errors := errors[np.isfinite(errors) & (errors > 0)]):
        words += f", whose ends at 95% have a Monte Carlo error of about {errors.mean():.2g} SE"
    return words + _failures([estimates])


def _scheme(analysis: Analysis, options: Bootstrap) -> str:
    drawn = "fractional weights" if options.kind == "fractional" else "resampling"
    does = getattr(analysis, "refit_note", None) or "repeats every step"
    return f"bootstrap of {options.replicates:,} replicates ({drawn}, seed {options.seed}), which {does}"


def _failures(runs: Sequence[BootstrapEstimates]) -> str:
    failures = sum((run.replicates.failures for run in runs), Counter[str]())
    return f"; {count(failures.total(), 'replicate')} failed: {list_failures(failures).rstrip('.')}" if failures else ""


def _design(clusters: Clusters | None) -> str:
    if clusters is None:
        return ""
    n_strata = len(clusters.stratum_sizes)
    strata = f" in {n_strata:,} strata" if n_strata > 1 else ""
    freedom = count(int(degrees_of_freedom(clusters)), "degree")
    return f"; {count(clusters.n_clusters, 'cluster')}{strata}, and t with {freedom} of freedom"
