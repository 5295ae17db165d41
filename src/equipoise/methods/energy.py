"""Energy balancing."""

from dataclasses import dataclass

from equipoise.data.treatment import Treatment
from equipoise.methods.whole_distribution import WholeDistribution
from equipoise.numerics.arrays import Array
from equipoise.numerics.kernels import RadialKernel


@dataclass(frozen=True)
class Energy(WholeDistribution):
    """The weights that minimise each arm's energy distance to the target plus, for the ATE, that between the arms.

    For a dose, they minimise its distance covariance with the covariates. Distances are Euclidean, on columns divided
    by their SD and with a dummy for every level.

    Args:
        ridge: Half of this times the sum of the squared weights, each as a share of its arm, joins the objective.
        moments: Also balance exactly the powers of each covariate up to this one: 1 for the means, or 0 for none.
        interactions: Also balance exactly the means, and the product of every pair of covariates.
        rank: Approximate the distances with this many landmark rows. By default the fit is exact up to 20,000 rows,
            and has a rank of 512 beyond.
    """

    name = "energy"

    def describe(self, treatment: Treatment) -> str:
        return f"energy balancing{self.describe_conditions()}"

    def kernel(self, points: Array) -> RadialKernel:
        return RadialKernel.of(points)
