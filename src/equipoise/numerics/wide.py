"""Penalised models with too many coefficients for a Hessian: Newton's steps by conjugate gradients."""

from dataclasses import dataclass

import numpy as np

from equipoise.errors import FitError
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, ratio
from equipoise.numerics.curvature import Curvature, dot
from equipoise.numerics.index_model import IndexModel, MeanLoss, fit_index_model
from equipoise.numerics.newton import Objective, descend
from equipoise.numerics.sparse import Sparse
from equipoise.numerics.threads import serial_blas

MAX_HESSIAN = 500  # Coefficients. Past this, products with the design are quicker than forming and factoring it.

_SETTLED = 1e-11  # A slope, in standard coordinates, that is not worth a product to reduce.
_MAX_FACES = 30
_MAX_RETREATS = 12


@serial_blas
def fit_model(objective: MeanLoss, start: IndexModel | None = None, origin: Array | None = None) -> IndexModel:
    """`fit_index_model`, without the Hessian where it is large and a penalty makes the minimum well defined."""
    matrix, size = objective.matrix, objective.n_indices * objective.matrix.shape[-2]
    large = isinstance(matrix, Sparse) or (size > MAX_HESSIAN and not matrix.dear)
    if not large or (objective.ridge is None and objective.lasso is None):
        return fit_index_model(objective, start, origin)
    coefficients = start.solution.coefficients if start else objective.origin if origin is None else origin
    solution = descend(objective, coefficients, HessianFree(objective), objective.floor)
    return WideModel(objective, solution, np.ones(size, bool))


class WideModel(IndexModel):
    """Its influence needs no Hessian either."""

    @cached_property
    def _curvature(self) -> Curvature:
        return Curvature.at(self.objective, self.solution.coefficients)

    @np.errstate(all="ignore")
    def solve(self, vectors: Array) -> Array:
        curvature, lasso = self._curvature, self.objective.lasso
        moving = curvature.units > 0
        if lasso is not None:
            moving = moving & ((self.solution.coefficients != 0) | (lasso == 0))
        right = curvature.standard_slope(vectors) * moving
        length = _length(right)
        solved, image = curvature.solve(right, moving, 1e-10 * length)
        if (_length((right - image) * moving) > 1e-5 * length).any():
            raise FitError(
                "The standard error cannot allow for this fit, since many of its columns nearly repeat one another.",
                'Use a stronger penalty or a larger tolerance, or pass se="fixed".',
            )
        return curvature.own_move(solved)


@dataclass(eq=False)
class HessianFree:
    """The `Metric` that uses the exact curvature at every step, and solves for the step no better than it deserves."""

    objective: MeanLoss
    _last: tuple[Array, Array, Array] | None = None

    def step(self, coefficients: Array, gradient: Array) -> tuple[Array, Array]:
        if self._last is None or self._last[0] is not coefficients:
            self._last = coefficients, *self._step(coefficients, gradient)
        return self._last[1:]

    def _step(self, coefficients: Array, gradient: Array) -> tuple[Array, Array]:
        curvature, lasso = Curvature.at(self.objective, coefficients), self.objective.lasso
        strength = np.zeros(curvature.units.shape) if lasso is None else lasso * curvature.units
        start, slope = ratio(coefficients, curvature.units), np.nan_to_num(curvature.standard_slope(gradient))
        end, decrement = _minimise_model(curvature, slope, strength, start)
        step = curvature.own_move(end - start)
        return np.where((end == 0) & (strength > 0), -coefficients, step), decrement

    def rough_part(self, coefficients: Array) -> Array | float:
        return 0.0 if self.objective.lasso is None else np.vecdot(self.objective.lasso, np.abs(coefficients))

    def exact(self, objective: Objective, coefficients: Array) -> "HessianFree":
        return self

    def updated(self, step: Array, change: Array) -> "HessianFree":
        return self


def _minimise_model(curvature: Curvature, gradient: Array, strength: Array, start: Array) -> tuple[Array, Array]:
    """Roughly the b that minimises gᵀ(b − start) + (b − start)ᵀH(b − start) / 2 + Σ strength |b|, and the decrement.

    With the signs fixed that is a linear system. Go towards its solution, leaving at 0 any coefficient that reaches
    it, and repeat. Those at 0 may leave it only while they have more to gain than the rest, or they would zigzag.
    """
    point, slope = start, gradient
    first = _length(_excess(point, slope, strength))
    goal = np.maximum(first * np.minimum(0.1, np.sqrt(first)), _SETTLED)
    # The levels of a factor repeat the intercept, so H is singular. Damping that fades with the slope bounds the step
    # and leaves convergence fast; and it lets coefficients that have no minimum grow a hundredfold a step.
    damping = 0.01 * first / np.maximum(_length(start), 1.0)
    for _ in range(_MAX_FACES):
        excess, at_zero = _excess(point, slope, strength), (point == 0) & (strength > 0)
        if (_length(excess) <= goal).all():
            break
        entering = at_zero & (_length(excess * at_zero) >= _length(excess * ~at_zero))
        signs = np.where(entering, -np.sign(excess), np.sign(point)) * (strength > 0)
        moving = ((signs != 0) | (strength == 0)) & (_length(excess) > goal)
        enough = np.maximum(0.5 * goal, 0.1 * _length(excess))
        move, image = curvature.solve(-excess, moving, enough, damping)
        moved, change = _search(curvature, damping, point, signs, excess, move, image)
        point, slope = point + moved, slope + change
    left = _excess(point, slope, strength)  # A step that was cut short must not pass for arrival.
    return point, np.maximum(np.vecdot(point - start, slope - gradient), np.vecdot(left, left))


def _search(
    curvature: Curvature, damping: Array, point: Array, signs: Array, excess: Array, move: Array, image: Array
) -> tuple[Array, Array]:
    """As much of `move` as lowers the model, with no coefficient passing 0; and the change in slope that it makes."""
    for retreats_left in reversed(range(_MAX_RETREATS + 1)):
        crossing = (point + move) * signs < 0
        if not crossing.any():
            return move, image
        moved = np.where(crossing, -point, move)
        change = image + curvature.times(moved - move) + damping * (moved - move)
        harms = crossing.any(axis=-1, keepdims=True) & ~(dot(moved, change) < -1.9 * dot(moved, excess))
        if not harms.any():
            break
        # The last resort is to stop where the first coefficient reaches 0.
        room = np.where(crossing & (point != 0), -ratio(point, move), 1.0).min(axis=-1, keepdims=True)
        shrink = np.where(harms, (room * (1 + 1e-12)).clip(0.25 * (retreats_left > 1), 0.5), 1.0)
        move, image = move * shrink, image * shrink
    return moved, change


def _excess(point: Array, slope: Array, strength: Array) -> Array:
    """The smallest subgradient, which is 0 at the minimum."""
    return np.asarray(slope + np.where(point == 0, -slope.clip(-strength, strength), strength * np.sign(point)))


def _length(vectors: Array) -> Array:
    return np.asarray(np.sqrt(dot(vectors, vectors)))
