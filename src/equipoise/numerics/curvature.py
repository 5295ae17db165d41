"""A mean loss's Hessian as an operator: two products with the design apply it, and it is never formed."""

from dataclasses import dataclass

import numpy as np

from equipoise.numerics.arrays import Array, Mask, ratio
from equipoise.numerics.index_model import MeanLoss, as_matrices, weigh
from equipoise.numerics.linear import REDUNDANT
from equipoise.numerics.products import cross, cross_squares, linear_index

MAX_PRODUCTS = 2_000  # In one solve.


@dataclass(frozen=True, eq=False)
class Curvature:
    """The Hessian in standard coordinates: those of the columns centred and scaled so that it has a unit diagonal and
    no term between an intercept and its slopes. Conjugate gradients need few products there, and an L1 term keeps its
    form, since the intercepts have none.
    """

    objective: MeanLoss
    weights: Array  # (..., k, k, n): each row's second derivatives times its share of the case weights.
    centres: Array  # (..., k, columns), and 0 for the intercept.
    units: Array  # (..., coefficients): one standard unit of each, and 0 for one that nothing determines.

    @classmethod
    def at(cls, objective: MeanLoss, coefficients: Array) -> "Curvature":
        loss, beta, k = objective.loss, objective.by_index(coefficients), objective.n_indices

        def by_row(block: Array, case_weights: Array, *responses: Array) -> Array:
            matrices = as_matrices(loss.curvature(linear_index(beta, block), *responses), k)
            return np.stack([weigh(matrices[..., i, :, :], case_weights) for i in range(k)], axis=-3)

        def sums(block: Array, weights: Array) -> tuple[Array, Array]:
            diagonal = np.einsum("...iin->...in", weights)
            return cross(diagonal, block), cross_squares(diagonal, block)

        weights = objective.matrix.map(by_row, objective.case_weights, *objective.responses)
        weights /= objective.total_weight[..., None, None, None]
        totals, squares = objective.matrix.sum(sums, weights)
        centres = ratio(totals, totals[..., :1])
        centres[..., 0] = 0
        spread = squares - centres * totals
        diagonal = objective.gather(np.where(spread > REDUNDANT * squares, spread, 0.0))
        if objective.ridge is not None:
            diagonal = diagonal + objective.ridge
        if objective.lasso is not None:  # A column that is constant in the rows that count still needs a scale.
            diagonal = np.where(diagonal > 0, diagonal, np.square(objective.lasso))
        return cls(objective, weights, centres, ratio(np.ones(()), np.sqrt(diagonal)))

    def standard_slope(self, gradient: Array) -> Array:
        """A derivative in the coefficients, as one in standard coordinates."""
        by_index = self.objective.by_index(gradient)
        return np.asarray(self.objective.gather(by_index - self.centres * by_index[..., :1]) * self.units)

    def own_move(self, move: Array) -> Array:
        """A move in standard coordinates, as one in the coefficients."""
        by_index = self.objective.by_index(move * self.units)
        by_index[..., 0] -= np.vecdot(self.centres, by_index)
        return self.objective.gather(by_index)

    def times(self, move: Array) -> Array:
        objective, own = self.objective, self.own_move(move)
        beta = objective.by_index(own)

        def sums(block: Array, weights: Array) -> tuple[Array]:
            return (cross(np.einsum("...ijn,...jn->...in", weights, linear_index(beta, block)), block),)

        image = objective.gather(*objective.matrix.sum(sums, self.weights))
        return self.standard_slope(image if objective.ridge is None else image + objective.ridge * own)

    def solve(self, right: Array, moving: Mask, goal: Array, damping: Array | float = 0.0) -> tuple[Array, Array]:
        """Conjugate gradients for (H + damping) x = right in the `moving` coordinates, until each member's residual
        is no longer than its (..., 1) `goal`. Returns x, and (H + damping) x in every coordinate.
        """
        residual = direction = np.where(moving, right, 0.0)
        solution, image, size = np.zeros(residual.shape), np.zeros(residual.shape), dot(residual, residual)
        for _ in range(MAX_PRODUCTS):
            if not (unsolved := size > np.square(goal)).any():
                break
            product = self.times(direction) + damping * direction
            length = np.where(unsolved, ratio(size, dot(direction, product)), 0.0)
            solution, image = solution + length * direction, image + length * product
            residual, previous = np.where(moving, residual - length * product, 0.0), size
            size = dot(residual, residual)
            direction = residual + np.where(unsolved, ratio(size, previous), 0.0) * direction
        return solution, image


def dot(left: Array, right: Array) -> Array:
    """Over the last axis, which stays."""
    return np.asarray(np.vecdot(left, right)[..., None])
