"""Entropy balancing."""

from dataclasses import dataclass

from equipoise.data.sample import Sample
from equipoise.data.treatment import Dose, Treatment
from equipoise.methods.base import Fit, Support
from equipoise.methods.calibration import calibrate
from equipoise.methods.conditions import OPTIONS, Balancing
from equipoise.methods.dose_entropy import balance_dose
from equipoise.methods.estimands import MODEL_FREE, Estimand
from equipoise.numerics.arrays import Array
from equipoise.numerics.tilting import Exponential


@dataclass(frozen=True)
class Entropy(Balancing):
    """The positive weights of greatest entropy that give each arm the target population's means.

    For a dose, they keep the means of dose and covariates and remove their correlations, which `tolerance` then bounds.

    Args:
        moments: Balance powers of each numeric covariate up to this one. With 2, variances are balanced too.
        interactions: Also balance the product of every pair of covariates.
        quantiles: Also balance the share of rows at or below these quantiles of each numeric covariate.
        tolerance: The largest standardised difference to allow between any two arms. With 0, balance is exact.
    """

    name = "entropy"
    support = Support(binary=MODEL_FREE, categorical=("ATE", "ATT"), continuous=("ATE",), options=OPTIONS)

    def describe(self, treatment: Treatment) -> str:
        return f"entropy balancing {self.describe_conditions()}"

    def fit(self, sample: Sample, estimand: Estimand, case_weights: Array, start: Fit | None = None) -> Fit:
        if isinstance(sample.treatment, Dose):
            return balance_dose(self, sample.design, sample.treatment, case_weights, start)
        return calibrate(self, Exponential(), sample, estimand, case_weights, start)
