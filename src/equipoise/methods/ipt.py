"""Inverse probability tilting."""

from dataclasses import dataclass

from equipoise.data.sample import Sample
from equipoise.data.treatment import Treatment
from equipoise.methods.base import Fit, Support
from equipoise.methods.calibration import calibrate
from equipoise.methods.conditions import OPTIONS, Balancing
from equipoise.methods.estimands import MODEL_FREE, Estimand
from equipoise.numerics.arrays import Array
from equipoise.numerics.tilting import Exponential, InverseLogistic


@dataclass(frozen=True)
class IPT(Balancing):
    """A logistic score for each arm, fitted so that its weights give that arm the target population's means.

    Args:
        moments: Balance powers of each numeric covariate up to this one. With 2, variances are balanced too.
        interactions: Also balance the product of every pair of covariates.
        quantiles: Also balance the share of rows at or below these quantiles of each numeric covariate.
        tolerance: The largest standardised difference to allow between any two arms. With 0, balance is exact.
    """

    name = "ipt"
    support = Support(binary=MODEL_FREE, categorical=("ATE", "ATT"), options=OPTIONS)

    def describe(self, treatment: Treatment) -> str:
        return f"inverse probability tilting for balance {self.describe_conditions()}"

    def fit(self, sample: Sample, estimand: Estimand, case_weights: Array, start: Fit | None = None) -> Fit:
        tilt = InverseLogistic() if estimand.focal is None else Exponential()
        return calibrate(self, tilt, sample, estimand, case_weights, start, with_scores=True)
