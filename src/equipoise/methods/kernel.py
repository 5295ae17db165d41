"""Kernel balancing."""

import math
from dataclasses import dataclass

from equipoise.data.treatment import Treatment
from equipoise.methods.numbers import check_number
from equipoise.methods.whole_distribution import WholeDistribution
from equipoise.numerics.arrays import Array
from equipoise.numerics.kernels import RadialKernel


@dataclass(frozen=True)
class Kernel(WholeDistribution):
    """As `Energy`, with the squared maximum mean discrepancy of a Gaussian kernel in place of the energy distance.

    Args:
        ridge: Half of this times the sum of the squared weights, each as a share of its arm, joins the objective.
        moments: Also balance exactly the powers of each covariate up to this one: 1 for the means, or 0 for none.
        interactions: Also balance exactly the means, and the product of every pair of covariates.
        rank: Approximate the kernel with this many landmark rows. By default the fit is exact up to 20,000 rows, and
            has a rank of 512 beyond.
        bandwidth: The kernel of p standardised columns is exp(−distance² / (2 p bandwidth²)).
    """

    ridge: float = 0.1
    bandwidth: float = 1.0

    name = "kernel"

    def __post_init__(self) -> None:
        super().__post_init__()
        hint = "A smaller one balances finer detail, and a larger one little but the means."
        check_number("bandwidth", self.bandwidth, 0.01, 100, hint)

    def describe(self, treatment: Treatment) -> str:
        return f"balancing of a Gaussian kernel{self.describe_conditions()}"

    def kernel(self, points: Array) -> RadialKernel:
        return RadialKernel.of(points, self.bandwidth * math.sqrt(max(len(points), 1)))
