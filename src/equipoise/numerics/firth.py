"""Firth's correction for logistic and multinomial likelihoods: the log likelihood plus half the log determinant of
the information. It removes the coefficients' first-order bias, and keeps them finite under separation.

With H the Hessian of the mean loss and n the number of rows, the objective is the mean loss less log det H / 2n. That
does not depend on the case weights' scale, as if they had been scaled to a mean of 1.
"""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from equipoise.numerics.arrays import Array, Mask, ratio
from equipoise.numerics.index_model import IndexModel, MeanLoss, as_matrices, fit_index_model, gram_by_index, weigh
from equipoise.numerics.linear import independent_columns, invert, restrict
from equipoise.numerics.links import Link
from equipoise.numerics.products import cross, linear_index

_NUDGE = 1e-3  # The step of a central difference, in standard errors. It leaves a relative error of about 1e-8.
_SOLVED = 1e-14  # Conjugate gradients stop at this share of the squared residual that they began with.
_MAX_PRODUCTS = 100


@dataclass(frozen=True, eq=False, kw_only=True)
class FirthLoss(MeanLoss):
    """The corrected objective of a likelihood whose link is `Logit` or `Multinomial`."""

    n_rows: Array
    free: Mask

    def information(self, coefficients: Array) -> Array:
        return super().hessian(coefficients)

    def value_and_gradient(self, coefficients: Array) -> tuple[Array, Array]:
        information, beta = self.information(coefficients), self.by_index(coefficients)
        inverse = invert(information, self.free)

        def sums(block: Array, case_weights: Array, *responses: Array) -> tuple[Array, Array]:
            index = linear_index(beta, block)
            value, slope = self.loss.value_and_slope(index, *responses)
            slope = slope - self._leverage(inverse, block, index, responses[1])[1]
            return weigh(value, case_weights).sum(axis=(-2, -1)), cross(weigh(slope, case_weights), block)

        value, gradient = self.matrix.sum(sums, self.case_weights, *self.responses)
        padded = restrict(information, self.free) + np.eye(inverse.shape[-1]) * ~self.free[..., None]
        correction = np.linalg.slogdet(padded).logabsdet / (2 * self.n_rows)
        return value / self.total_weight - correction, self.gather(gradient) / self.total_weight[..., None]

    def hessian(self, coefficients: Array) -> Array:
        """An approximation, exact in a saturated model, where the correction adds half a row to each arm of a cell."""
        beta, k = self.by_index(coefficients), self.n_indices
        inverse = invert(self.information(coefficients), self.free)

        def sums(block: Array, case_weights: Array, *responses: Array) -> tuple[Array]:
            index = linear_index(beta, block)
            added = self._leverage(inverse, block, index, responses[1])[0] * (k + 1) / k
            curvature = as_matrices(self.loss.curvature(index, *responses), k)
            return (gram_by_index(curvature * (1 + added[..., None, :]), case_weights, block),)

        (hessian,) = self.matrix.sum(sums, self.case_weights, *self.responses)
        return np.asarray(hessian / self.total_weight[..., None, None])

    def case_slopes(self, coefficients: Array) -> Array:
        """The objective's derivative in each row's log case weight, (..., n)."""
        beta, inverse = self.by_index(coefficients), invert(self.information(coefficients), self.free)

        def terms(block: Array, case_weights: Array, *responses: Array) -> Array:
            index = linear_index(beta, block)
            own = self.loss.value_and_slope(index, *responses)[0]
            return weigh(own - self._leverage(inverse, block, index, responses[1])[0], case_weights)[..., 0, :]

        total = self.total_weight[..., None]
        slopes = self.matrix.map(terms, self.case_weights, *self.responses) / total
        return np.asarray(slopes - self.case_weights / total * slopes.sum(axis=-1, keepdims=True))

    def _leverage(self, inverse: Array, block: Array, index: Array, possible: Mask) -> tuple[Array, Array]:
        """tr(H⁻¹Hᵢ) / 2n for each row's own Hessian Hᵢ, and its derivative in the row's indices with H held fixed."""
        k, width = self.n_indices, block.shape[-2]
        parts = inverse.reshape(*inverse.shape[:-2], k, width, k, width)
        entries = [(linear_index(parts[..., a, :, b, :], block) * block).sum(axis=-2) for a, b in np.ndindex(k, k)]
        flat = np.stack(entries, axis=-2) / (2 * self.n_rows[..., None, None])
        p = cast(Link, self.loss).probabilities(index, possible)[..., 1:, :]
        diagonal = flat[..., :: k + 1, :]
        mixed = (flat.reshape(*flat.shape[:-2], k, k, -1) * p[..., None, :, :]).sum(axis=-2)
        on_p = p * (diagonal - 2 * mixed)
        return (p * (diagonal - mixed)).sum(axis=-2, keepdims=True), on_p - p * on_p.sum(axis=-2, keepdims=True)


class FirthModel(IndexModel):
    """Its influence needs the objective's second derivatives along one direction for each estimate. Written out they
    would cost a Gram matrix for every coefficient, so they come from central differences of the first.
    """

    def pull_back_coefficients(self, sensitivity: Array) -> Array:
        objective, beta = cast(FirthLoss, self.objective), self.solution.coefficients
        influence = []
        for on_beta in objective.gather(sensitivity):
            direction = self.solve(on_beta)
            length = self._nudge(direction)
            up, down = (objective.case_slopes(beta + sign * length * direction) for sign in (1, -1))
            influence.append(ratio(down - up, 2 * length))
        return np.array(influence)

    def _nudge(self, direction: Array) -> Array:
        squared = np.vecdot(direction, (self.hessian @ direction[..., None])[..., 0])
        return ratio(np.array(_NUDGE), np.sqrt(squared * cast(FirthLoss, self.objective).n_rows))[..., None]

    def solve(self, vectors: Array) -> Array:
        """With the exact Hessian, by conjugate gradients from the approximate one."""
        beta, solution, residual = self.solution.coefficients, np.zeros(vectors.shape), vectors
        direction = (self.inverse_hessian @ residual[..., None])[..., 0]
        first = size = np.vecdot(residual, direction)[..., None]
        for _ in range(_MAX_PRODUCTS):
            if not (size > _SOLVED * first).any():
                break
            length = self._nudge(direction)
            up, down = (self.objective.value_and_gradient(beta + sign * length * direction)[1] for sign in (1, -1))
            image = ratio(up - down, 2 * length)
            step = ratio(size, np.vecdot(direction, image)[..., None])
            solution, residual = solution + step * direction, residual - step * image
            preconditioned = (self.inverse_hessian @ residual[..., None])[..., 0]
            previous, size = size, np.vecdot(residual, preconditioned)[..., None]
            direction = preconditioned + ratio(size, previous) * direction
        return solution


def fit_firth(likelihood: MeanLoss, start: IndexModel | None = None) -> FirthModel:
    """A refit keeps the number of rows, so that a resample is corrected as strongly as the sample."""
    n_rows = np.asarray(np.count_nonzero(likelihood.case_weights, axis=-1))
    # A resample can lose a rare level, and a singular information has no log determinant.
    free = independent_columns(likelihood.hessian(likelihood.origin))
    if start is not None:
        n_rows = cast(FirthLoss, start.objective).n_rows
        start = start if (free == start.free).all() else None
    parts = likelihood.matrix, likelihood.loss, likelihood.responses, likelihood.case_weights, likelihood.n_indices
    model = fit_index_model(FirthLoss(*parts, n_rows=n_rows, free=free), start)
    # The minimum is always finite, so slow last steps come from the approximate Hessian and not from separation.
    solution = replace(model.solution, converged=model.solution.converged | model.solution.levelled)
    return FirthModel(model.objective, solution, model.free)
