"""The meeting point of methods and estimators: fitted weights, and an estimate's dependence on them."""

from dataclasses import dataclass

from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, multiply
from equipoise.numerics.stages import Product, Reciprocal, Stage, add


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """How q estimates depend on each row, as (q, ..., n) derivatives. None stands for 0."""

    weight: Array | None = None  # In the log of the row's analysis weight, c × factor.
    target: Array | None = None  # In the log of its weight in the target population, c × h.
    case: Array | None = None  # In log c by any other route.


@dataclass(frozen=True, eq=False)
class AnalysisWeights:
    """All that an estimator sees of a weighting."""

    case_weights: Array
    factor: Stage  # Everything in the analysis weight but the case weight.
    tilt: Stage  # h(x), which turns the sample into the target population.
    numerator: Stage | None = None  # The part of `factor` that stabilises it.

    @cached_property
    def values(self) -> Array:
        return multiply(self.case_weights, self.factor.values)

    @cached_property
    def target(self) -> Array:
        return multiply(self.case_weights, self.tilt.values)

    def unstabilised(self) -> "AnalysisWeights":
        if self.numerator is None:
            return self
        return AnalysisWeights(self.case_weights, Product((self.factor, Reciprocal(self.numerator))), self.tilt)

    def influence(self, sensitivity: Sensitivity, *, fixed: bool = False) -> Array:
        """∂θ/∂log c as (q, ..., n). With `fixed`, as if the weights and the target had been known."""
        total = add(self.influence_terms(sensitivity, fixed=fixed))
        assert total is not None, "an estimate depends on something"
        return total

    def influence_terms(self, sensitivity: Sensitivity, *, fixed: bool = False) -> list[Array]:
        """The terms that add up to `influence`."""
        terms = [sensitivity.weight, sensitivity.target, sensitivity.case]
        for stage, on_stage in ((self.factor, sensitivity.weight), (self.tilt, sensitivity.target)):
            if on_stage is not None and not fixed:
                terms.append(stage.pull_back(on_stage))
        return [term for term in terms if term is not None]
