"""Everything that a weighting over time does with case weights, kept so that it can be done again with others."""

from dataclasses import dataclass

import numpy as np

from equipoise.data.panel import Panel
from equipoise.data.sample import Sample
from equipoise.errors import FitError
from equipoise.numerics.arrays import Array, Mask
from equipoise.numerics.stages import Capped, Known, Product, Reciprocal, Stage, unit
from equipoise.numerics.threads import serial_blas
from equipoise.numerics.weights import AnalysisWeights
from equipoise.weighting.over_time.factors import PeriodFactor, PeriodModel, RunningProduct
from equipoise.weighting.recipe import NUMERATORS
from equipoise.weighting.trimming import Truncation

TREATMENT = "treatment"


@dataclass(frozen=True, eq=False)
class OverTimeFit:
    models: dict[str, PeriodFactor]
    factors: dict[str, Stage]  # Each period's own factors, under the names of their models.
    capped: tuple[Capped, ...]
    weights: AnalysisWeights


@dataclass(frozen=True, eq=False)
class OverTimeRecipe:
    sample: Sample
    panel: Panel
    models: dict[str, PeriodModel]  # The treatment's, and perhaps censoring's and their numerators.
    fixed: Mask  # The periods in which everyone has one treatment by design.
    choosing: Mask | None = None  # The rows whose treatment is still open, or None for all.
    lost: Mask | None = None
    truncations: tuple[Truncation, ...] = ()

    @serial_blas
    def fit(self, case_weights: Array, start: OverTimeFit | None = None) -> OverTimeFit:
        earlier = start.models if start else {}
        fits = {name: model.fit(case_weights, earlier.get(name)) for name, model in self.models.items()}
        return self.assemble(fits, case_weights)

    def assemble(self, models: dict[str, PeriodFactor], case_weights: Array) -> OverTimeFit:
        factors: dict[str, Stage] = {
            name: Reciprocal(model) if name in NUMERATORS else model for name, model in models.items()
        }
        factor: Stage = RunningProduct(tuple(factors.values()), self.panel)
        if self.lost is not None:
            factor = Product((factor, Known(~self.lost * 1.0)))
        if case_weights.ndim == 1 and not np.max(factor.values) < 1e150:
            raise FitError(
                f"The weight is too large to use in {self.panel.name_units(~(factor.values < 1e150))}.",
                "Look for wild covariate values and, over many periods, keep stabilize=True.",
            )
        capped = []
        for truncation in self.truncations:
            factor = truncation.apply(factor, case_weights)
            capped.append(factor)
        weights = AnalysisWeights(case_weights, factor, unit(self.sample.n_rows))
        return OverTimeFit(models, factors, tuple(capped), weights)
