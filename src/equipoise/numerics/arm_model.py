"""The same regression in each arm, fitted as one model with an index an arm, so that all share each pass over X."""

from dataclasses import dataclass, replace

import numpy as np

from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Mask
from equipoise.numerics.blocks import Matrix
from equipoise.numerics.index_model import IndexModel, MeanLoss, RowLoss, fit_index_model
from equipoise.numerics.linear import independent_columns
from equipoise.numerics.newton import Solution
from equipoise.numerics.products import gram, linear_index


@dataclass(frozen=True)
class ArmLoss:
    """A loss of one index, applied to that of the row's own arm. The first response is the (..., arms, rows) mask."""

    loss: RowLoss
    quadratic: bool = False  # Its curvature does not depend on the index.

    def value_and_slope(self, index: Array, /, *responses: Array) -> tuple[Array, Array]:
        member = responses[0].astype(float)
        value, slope = self.loss.value_and_slope(_own(index, member), *responses[1:])
        return value, slope * member

    def curvature(self, index: Array, /, *responses: Array) -> Array:
        """In the own arm's index alone, (..., 1, rows). Every other second derivative is 0."""
        return self.loss.curvature(_own(index, responses[0]), *responses[1:])


def _own(index: Array, member: Mask) -> Array:
    return np.asarray(np.einsum("...kn,...kn->...n", index, member)[..., None, :])


class _ByArm(MeanLoss):
    """Its Hessian is block diagonal, and each block needs only its own arm's rows."""

    loss: ArmLoss

    def hessian(self, coefficients: Array) -> Array:
        return self._constant_hessian if self.loss.quadratic else self._hessian(coefficients)

    @cached_property
    def _constant_hessian(self) -> Array:
        return self._hessian(np.zeros(self.n_indices * self.matrix.shape[-2]))

    def _hessian(self, coefficients: Array) -> Array:
        loss, beta = self.loss, self.by_index(coefficients)

        def sums(block: Array, case_weights: Array, member: Mask, *responses: Array) -> tuple[Array, ...]:
            # A constant curvature needs no index, and so no product with the block.
            index = np.zeros(member.shape) if loss.quadratic else linear_index(beta, block)
            weights = loss.curvature(index, member, *responses)[..., 0, :] * case_weights
            return tuple(_gram_of(rows, weights, block) for rows in np.moveaxis(member, -2, 0))

        blocks = self.matrix.sum(sums, self.case_weights, *self.responses)
        zero = np.zeros_like(blocks[0])
        hessian = np.block([[own if i == j else zero for j in range(len(blocks))] for i, own in enumerate(blocks)])
        return np.asarray(hessian / self.total_weight[..., None, None])


def _gram_of(rows: Mask, weights: Array, block: Array) -> Array:
    """XᵀWX over these rows alone."""
    if rows.ndim > 1 or not isinstance(block, np.ndarray):
        return gram(weights * rows, block)
    positions = np.flatnonzero(rows)
    own, weights = block[..., positions], weights.take(positions, axis=-1)
    if weights.ndim > 1:
        return gram(weights, own)
    own *= np.sqrt(weights)  # The rows are a copy, so they can be scaled in place for BLAS's symmetric product.
    return np.asarray(own @ own.T)


def fit_arm_model(
    matrix: Matrix,
    loss: ArmLoss,
    member: Mask,
    responses: tuple[Array, ...],
    case_weights: Array,
    start: IndexModel | None = None,
    *,
    early: bool = False,
) -> IndexModel:
    """`fit_index_model`, with (..., arms, columns) coefficients and redundant columns judged within each arm."""
    objective = _ByArm(matrix, loss, (member, *responses), case_weights, member.shape[-2])
    if start is None and loss.quadratic:
        # One exact step solves least squares, and its Hessian is needed anyway, so a pilot fit would only add passes.
        zeros = np.zeros(objective.n_indices * matrix.shape[-2])
        origin = Solution(zeros, np.array(False), np.array(False))
        start = IndexModel(objective, origin, independent_columns(objective.hessian(zeros)))
        if early and case_weights.ndim == 1:  # A second pass would mend only the digits that `early` gives up.
            solved = -start.solve(objective.value_and_gradient(zeros)[1])
            return replace(start, solution=Solution(solved, np.array(np.isfinite(solved).all()), np.array(False)))
    return fit_index_model(objective, start, early=early)
