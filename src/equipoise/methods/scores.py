"""Propensity scores as a stage, and the factors of a weight that are computed from them."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from equipoise.data.design import Design
from equipoise.lazy import cached_property
from equipoise.methods.estimands import ATE, Estimand
from equipoise.numerics.arrays import Array, Mask
from equipoise.numerics.blocks import RowFunction, map_rows
from equipoise.numerics.index_model import IndexModel
from equipoise.numerics.links import Link
from equipoise.numerics.products import linear_index


@dataclass(frozen=True, eq=False)
class NamedModel:
    """A fitted model with what is needed to report it."""

    model: IndexModel
    design: Design
    labels: tuple[str, ...]  # What each of its indices describes.
    odds: bool = False  # Its coefficients are log odds ratios.
    likelihood: bool = False  # It is an unpenalised maximum-likelihood fit that converged, so Wald tests hold.
    separating: tuple[int, ...] = ()  # The design columns that rule an arm out for some rows.

    @property
    def redundant(self) -> list[str]:
        """The columns that were left out because others determine them."""
        free = self.model.objective.by_index(self.model.free)
        return [name for j, name in enumerate(self.design.model_names) if j and not free[..., j].all()]


class Scores(Protocol):
    """P(arm | x) for every row and arm."""

    @property
    def probabilities(self) -> Array:
        """(..., arms, n), exactly 0 for an arm that is impossible, and NaN for a member of a batch that failed."""

    @property
    def models(self) -> tuple[NamedModel, ...]: ...

    def pull_back(self, sensitivity: Array, elasticity: Array) -> Array | None:
        """`Stage.pull_back` for a factor whose ∂log value/∂log probability is `elasticity`, (..., arms, n)."""


@dataclass(frozen=True, eq=False)
class KnownScores:
    """Scores that were given, or whose estimation is not allowed for."""

    probabilities: Array
    models: tuple[NamedModel, ...] = ()

    def pull_back(self, sensitivity: Array, elasticity: Array) -> None:
        return None


@dataclass(frozen=True, eq=False)
class IndexScores:
    """Scores that are a link function of a model's linear indices, whichever loss it was fitted with."""

    named: NamedModel
    link: Link
    possible: Mask  # (arms, n); False where separation rules an arm out.

    @property
    def models(self) -> tuple[NamedModel, ...]:
        return (self.named,)

    @cached_property
    def index(self) -> Array:
        return self.named.model.index()

    @cached_property
    def probabilities(self) -> Array:
        link, model = self.link, self.named.model
        beta = model.coefficients
        probabilities = model.objective.matrix.map(
            lambda block, possible: link.probabilities(linear_index(beta, block), possible), self.possible
        )
        if self.named.separating:
            probabilities = np.where(self.possible.sum(axis=0) > 1, probabilities, self.possible)
        converged = self.named.model.solution.converged
        if converged.ndim == 0 or converged.all():
            return probabilities
        return np.where(converged[..., None, None], probabilities, np.nan)

    def pull_back(self, sensitivity: Array, elasticity: Array) -> Array:
        return self.pull_back_with(sensitivity, lambda _, elasticity: elasticity, elasticity)

    def pull_back_with(self, sensitivity: Array, elasticity: RowFunction, values: Array) -> Array:
        """`pull_back`, with `elasticity(probabilities, values)` computed for each block of rows."""
        link, beta, separated = self.link, self.named.model.coefficients, bool(self.named.separating)

        def slopes(block: Array, probabilities: Array, possible: Mask, values: Array) -> Array:
            index = linear_index(beta, block)
            slopes = link.chain(index, probabilities, elasticity(probabilities, values))
            return np.where(possible.sum(axis=0) > 1, slopes, 0.0) if separated else slopes

        return self.named.model.pull_back_with(sensitivity, slopes, self.probabilities, self.possible, values)


@dataclass(frozen=True, eq=False)
class ScoreFactor:
    """h(x) × P(own arm | x)^power: a weight for power −1, a target's tilt for 0, and a numerator for 1."""

    scores: Scores
    member: Mask
    case_weights: Array
    power: int
    estimand: Estimand = field(default=ATE)

    @cached_property
    def values(self) -> Array:
        return map_rows(self._values, self.scores.probabilities, self.member, self.case_weights)

    def _values(self, probabilities: Array, member: Mask, case_weights: Array) -> Array:
        tilt = self.estimand.tilt(probabilities)
        if self.power == 0:
            return tilt
        own = (probabilities * member).sum(axis=-2)
        values = tilt * own if self.power == 1 else tilt / own
        # A row that was not in the fit can be predicted to be impossible.
        return values if np.isfinite(values.sum()) else np.where(case_weights == 0, 0.0, values)

    def pull_back(self, sensitivity: Array) -> Array | None:
        estimand, power = self.estimand, float(self.power)

        def elasticity(probabilities: Array, member: Mask) -> Array:
            return np.asarray(estimand.elasticity(probabilities) + member * power)

        if isinstance(self.scores, IndexScores):
            return self.scores.pull_back_with(sensitivity, elasticity, self.member)
        if isinstance(self.scores, KnownScores):
            return None
        return self.scores.pull_back(sensitivity, map_rows(elasticity, self.scores.probabilities, self.member))
