"""Weights w(η) that give some rows the covariate totals of a target, as the dual of the least dispersed such weights.

The loss of a row is member · F(η) − target · η, where F′ = w. Its gradient is the weighted total of each column less
the target's, so it is least where they balance, and falls for ever if no weights of this form can balance them.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Mask, multiply, ratio
from equipoise.numerics.blocks import InMemory, Matrix
from equipoise.numerics.index_model import IndexModel, MeanLoss
from equipoise.numerics.links import MAX_EXPONENT
from equipoise.numerics.products import cross, linear_index
from equipoise.numerics.stages import add
from equipoise.numerics.wide import fit_model

MAX_GATHERED = 2**22  # Entries of a matrix that are worth copying for each batch: 32 MB.


class Tilt(ABC):
    """A form of weight, and its row loss. The responses are `member` and `target`, each (..., 1, rows)."""

    least = 0.0  # No weight is below this.
    index_name: ClassVar[str]  # What η is.

    @abstractmethod
    def integral_and_weight(self, index: Array) -> tuple[Array, Array]:
        """F(η) and w(η)."""

    @abstractmethod
    def weight_slope(self, index: Array) -> Array:
        """w′(η)."""

    @abstractmethod
    def index_of(self, weight: Array) -> Array:
        """The inverse of w."""

    def floor(self, largest: Array) -> Array:
        """By duality, the mean loss stays above this if any weights up to `largest` balance."""
        return np.asarray(-np.abs(np.log(largest)))

    def weight(self, index: Array) -> Array:
        return self.integral_and_weight(index)[1]

    def elasticity(self, index: Array) -> Array:
        """∂log w/∂η."""
        return ratio(self.weight_slope(index), self.weight(index))

    def value_and_slope(self, index: Array, /, *responses: Array) -> tuple[Array, Array]:
        member, target = responses
        integral, weight = self.integral_and_weight(index * member)  # Other rows must not overflow.
        return integral * member - target * index, weight * member - target

    def curvature(self, index: Array, /, *responses: Array) -> Array:
        return np.asarray(self.weight_slope(index * responses[0]) * responses[0])


@dataclass(frozen=True)
class Exponential(Tilt):
    """w = e^η, which has the greatest entropy."""

    index_name = "log weight"

    def integral_and_weight(self, index: Array) -> tuple[Array, Array]:
        weight = np.exp(index)
        return weight, weight

    def weight_slope(self, index: Array) -> Array:
        return np.asarray(np.exp(index))

    def index_of(self, weight: Array) -> Array:
        return np.asarray(np.log(weight))

    def elasticity(self, index: Array) -> Array:
        return np.ones_like(index)


@dataclass(frozen=True)
class InverseLogistic(Tilt):
    """w = 1 + e^η, one over a logistic probability."""

    least = 1.0
    index_name = "log(weight − 1)"

    def integral_and_weight(self, index: Array) -> tuple[Array, Array]:
        odds = np.exp(index)
        return index + odds, 1 + odds

    def weight_slope(self, index: Array) -> Array:
        return np.asarray(np.exp(index))

    def index_of(self, weight: Array) -> Array:
        return np.asarray(np.log(weight - 1))


@dataclass(frozen=True)
class Linear(Tilt):
    """w = max(η, 0), which has the least variance."""

    index_name = "weight"

    def integral_and_weight(self, index: Array) -> tuple[Array, Array]:
        weight = np.maximum(index, 0.0)
        return 0.5 * weight * weight, weight

    def weight_slope(self, index: Array) -> Array:
        # Not quite 0, so that the Hessian keeps its rank when all the rows of a level have a weight of 0.
        return np.asarray((index > 0) + 1e-11)

    def index_of(self, weight: Array) -> Array:
        return weight

    def floor(self, largest: Array) -> Array:
        return -largest


@dataclass(frozen=True)
class _OfMembers:
    """F(η): what is left of a tilt's loss once the target's linear term is taken out, on its members alone."""

    tilt: Tilt

    def value_and_slope(self, index: Array, /, *responses: Array) -> tuple[Array, Array]:
        return self.tilt.integral_and_weight(index)

    def curvature(self, index: Array, /, *responses: Array) -> Array:
        return self.tilt.weight_slope(index)


class _Gathered(MeanLoss):
    """The same objective for a batch, whose passes read a copy of the members. The target's totals are summed once."""

    loss: Tilt

    @cached_property
    def _members(self) -> MeanLoss:
        rows = np.flatnonzero(self.responses[0])
        return MeanLoss(InMemory(self.matrix.take(rows)), _OfMembers(self.loss), (), self.case_weights.take(rows, -1))

    @cached_property
    def _target_means(self) -> Array:
        (totals,) = self.matrix.sum(lambda block, weights: (cross(weights, block),), self.counted_weights)
        return np.asarray(totals / self.total_weight[..., None])

    def value_and_gradient(self, coefficients: Array) -> tuple[Array, Array]:
        value, gradient = self._members.value_and_gradient(coefficients)
        share, means = self._members.total_weight / self.total_weight, self._target_means
        return share * value - np.vecdot(means, coefficients), share[..., None] * gradient - means

    def hessian(self, coefficients: Array) -> Array:
        share = self._members.total_weight / self.total_weight
        return np.asarray(share[..., None, None] * self._members.hessian(coefficients))


def fit_tilt(
    matrix: Matrix,
    tilt: Tilt,
    member: Mask,
    target: Array,
    case_weights: Array,
    allowance: Array | None = None,
    start: IndexModel | None = None,
) -> IndexModel:
    """Weight the `member` rows to the size and the means of the `target` rows, both (..., n).

    The first column is the intercept. Each other mean may miss by its `allowance`.
    """
    responses = (member[..., None, :], target[..., None, :])
    with np.errstate(all="ignore"):
        size = multiply(case_weights, target).sum(axis=-1)
        floor = tilt.floor(size / case_weights.min(axis=-1, where=case_weights > 0, initial=np.inf))
        origin = None
        if start is None:
            even = tilt.index_of(size / (case_weights * member).sum(axis=-1))
            origin = np.nan_to_num(even)[..., None] * (np.arange(matrix.shape[-2]) == 0)
    small = isinstance(matrix, InMemory) and matrix.values.ndim == 2 and matrix.values.size <= MAX_GATHERED
    kind = _Gathered if small and case_weights.ndim > member.ndim == 1 else MeanLoss
    objective = kind(matrix, tilt, responses, case_weights, lasso=allowance, counted=target, floor=floor)
    return fit_model(objective, start, origin)


@dataclass(frozen=True, eq=False)
class Tilted:
    """The stage of weights from `fit_tilt`. Each model weights its own members, and other rows have a weight of 1."""

    tilt: Tilt
    models: tuple[IndexModel, ...]
    succeeded: Mask  # For each member of the batch.

    @cached_property
    def index(self) -> Array:
        """Each row's index in its own model, (..., n), and that of a weight of 1 in a row that has none."""
        beta = np.concatenate([model.coefficients for model in self.models], axis=-2)
        with np.errstate(divide="ignore"):
            of_one = self.tilt.index_of(np.ones(()))

        def own(block: Array, case_weights: Array, *members: Mask) -> Array:
            indices, index = linear_index(beta, block), of_one
            for i, member in enumerate(members):
                index = np.where(member[..., 0, :], indices[..., i, :], index)
            # A row that was not in the fit can be far enough from the others to overflow.
            return (
                index
                if index.max() < MAX_EXPONENT
                else np.where((case_weights == 0) & (index >= MAX_EXPONENT), of_one, index)
            )

        objective = self.models[0].objective
        members = (model.objective.responses[0] for model in self.models)
        return objective.matrix.map(own, objective.case_weights, *members)

    @cached_property
    def values(self) -> Array:
        with np.errstate(all="ignore"):
            weights = self.tilt.weight(self.index)
        return weights if self.succeeded.all() else np.where(self.succeeded[..., None], weights, np.nan)

    def pull_back(self, sensitivity: Array) -> Array | None:
        with np.errstate(all="ignore"):
            on_index = sensitivity * self.tilt.elasticity(self.index)
        return add(model.pull_back(on_index, model.objective.responses[0]) for model in self.models)
