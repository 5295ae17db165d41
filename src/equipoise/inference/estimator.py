"""What an estimator is: a function of the weights that also says how it depends on them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from equipoise.numerics.arrays import Array
from equipoise.numerics.weights import AnalysisWeights, Sensitivity


@dataclass(frozen=True, eq=False)
class Estimate:
    """q quantities, as (q, ...). Their sensitivity is computed on request, since a bootstrap has no use for it."""

    values: Array
    weights: AnalysisWeights  # The weights that the sensitivity refers to.
    sensitivity: Callable[[], Sensitivity]
    models: tuple[Any, ...] = ()  # Whatever it fitted, for its own refits to start from.
    notes: tuple[str, ...] = ()  # Sentences for the summary.

    def influence(self, *, fixed: bool = False) -> Array:
        """∂θ/∂log cᵢ as (q, ..., n)."""
        return self.weights.influence(self.sensitivity(), fixed=fixed)


class Estimator(Protocol):
    """A frozen dataclass that holds the outcome. It takes a batch of weights as readily as one vector."""

    def __call__(self, weights: AnalysisWeights, start: Estimate | None = None) -> Estimate:
        """`start` is its estimate with other case weights."""
