"""A recipe together with its fit: the state behind a `Weighting`, which the other results are computed from."""

from dataclasses import dataclass, replace

import numpy as np

from equipoise.data.sample import Sample
from equipoise.data.sampling import Clusters
from equipoise.diagnostics.separation import separating_covariates
from equipoise.diagnostics.verdict import Finding
from equipoise.errors import SeparationError, count, listing
from equipoise.lazy import cached_property
from equipoise.methods.base import Fit
from equipoise.numerics.arrays import Array, Mask
from equipoise.numerics.residuals import Residualised
from equipoise.numerics.weights import AnalysisWeights
from equipoise.weighting.options import WeightOptions
from equipoise.weighting.recipe import Fitted, Recipe


@dataclass(frozen=True, eq=False)
class PointAnalysis:
    """The weighting of a treatment that is given once."""

    options: WeightOptions
    recipe: Recipe
    fitted: Fitted

    @property
    def sample(self) -> Sample:
        return self.recipe.sample

    @property
    def fit(self) -> Fit:
        return self.fitted.last.fit

    @property
    def subgroup_fits(self) -> tuple[Fit, ...]:
        """The method's fit in each level of `by`, or its only one."""
        return (self.fit,) if self.recipe.by is None else self.fit.parts

    @property
    def weights(self) -> AnalysisWeights:
        return self.fitted.weights

    @property
    def clusters(self) -> Clusters | None:
        return self.sample.clusters

    @property
    def case_weights(self) -> Array:
        return self.sample.case_weights

    @property
    def batched(self) -> bool:
        return self.recipe.method.support.batched

    @property
    def error_note(self) -> str | None:
        return self.fit.error_note

    @property
    def refit_note(self) -> str | None:
        """What `refit` does, unless it does everything again."""
        calibrated = isinstance(self.subgroup_fits[0].weights, Residualised)
        return "recalibrates the weights on the covariates in each replicate" if calibrated else None

    def refit(self, case_weights: Array) -> AnalysisWeights:
        fitted = self.recipe.fit(case_weights, self.fitted)
        if case_weights.ndim == 1 and (finding := replace(self, fitted=fitted).separation) is not None:
            raise SeparationError(finding.problem, finding.advice)
        return fitted.weights

    @cached_property
    def kept(self) -> Mask:
        """The rows that were neither dropped nor trimmed."""
        return np.asarray(self.weights.case_weights > 0)

    @property
    def n_dropped(self) -> int:
        return self.sample.n_rows - int(np.count_nonzero(self.case_weights))

    @property
    def observed(self) -> Mask | None:
        """The rows whose outcome is needed, or None for all. Trimmed ones count, since a refit may keep them."""
        lost, used = self.recipe.lost, self.sample.used
        return used if lost is None else ~lost if used is None else used & ~lost

    @property
    def covariates(self) -> set[str]:
        """Every column that the weights were fitted to, which therefore cannot be an outcome."""
        names = {*self.sample.design.formula.variables, *self.recipe.method.columns()}
        names.update(name for factor in self.recipe.factors.values() for name in factor.variables)
        return names | {name for name in (self.options.by, self.options.sampling_weights) if name is not None}

    @property
    def population(self) -> str:
        """The target population in words."""
        words = self.recipe.estimand.describe(self.sample.treatment)
        if self.options.sampling_weights is not None:
            words += f", weighted by {self.options.sampling_weights!r} to the population sampled"
        limits = [trim.describe() for trim in self.recipe.trims]
        if self.sample.used is not None and self.options.missing == "drop":
            limits.insert(0, "complete data")
        return f"{words}; limited to those with {listing(limits)}" if limits else words

    @cached_property
    def separation(self) -> Finding | None:
        """The failure, if part of the target population could not be in some arm, or could not be followed up."""
        scores = self.fit.scores
        if scores is not None and (rows := self._in_target(scores.probabilities)) is not None:
            arms = self.sample.arms
            ruled_out = [arms.describe(arm) for arm, p in enumerate(scores.probabilities) if not p[rows].all()]
            cause = separating_covariates(self.fit.models, self._impossible(scores.probabilities), self.kept)
            return Finding(
                "fail",
                "separation",
                f"In {count(int(rows.sum()))} of the target population there is no chance of "
                f"{listing(ruled_out, conjunction='or')}{f', because of {cause}' if cause else ''}.",
                'Leave them out with trim(rule="separation"), use estimand="ATO", or, if chance alone emptied a small '
                "group, fit with Firth's correction, method=eq.GLM(firth=True).",
            )
        censoring = self.fitted.last.censoring
        if censoring is not None and (rows := self._in_target(censoring.scores.probabilities[:1])) is not None:
            cause = separating_covariates(censoring.scores.models, rows, self.kept)
            return Finding(
                "fail",
                "separation",
                f"In {count(int(rows.sum()))} of the target population everyone was lost, because of {cause}.",
                "Nobody can stand in for them. Leave them out, or simplify the censoring model.",
            )
        return None

    def _impossible(self, probabilities: Array) -> Mask:
        return np.asarray((probabilities == 0).any(axis=0) & self.kept)

    def _in_target(self, probabilities: Array) -> Mask | None:
        if probabilities.min() > 0:
            return None
        rows = self._impossible(probabilities) & (self.weights.target > 0)
        return rows if rows.any() else None
