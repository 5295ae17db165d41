"""The solver's step when the objective has an L1 term: a lasso, or the dual of a tolerance on balance.

The step minimises the quadratic model plus the L1 term exactly (proximal Newton), so coefficients that belong at 0
land on it. This is the only place where such a fit uses a Hessian.
"""

from dataclasses import dataclass, replace

import numpy as np

from equipoise.numerics.arrays import Array, Mask, ratio
from equipoise.numerics.linear import equilibrate, restrict
from equipoise.numerics.newton import Objective

# Penalised columns may repeat one another, as all the levels of a factor do. This much curvature makes the step
# unique, and since it holds back the step and not the coefficients, it does not move the minimum.
_DAMPING = 1e-10
_ROUNDING = 1e-12  # A slope must pass its threshold by this much, in standard units, to move a coefficient off 0.


@dataclass(frozen=True, eq=False)
class Lasso:
    """The `Metric` of Σ strengthⱼ |βⱼ|, with an approximation to the Hessian of the rest."""

    hessian: Array
    free: Mask
    strength: Array

    def step(self, coefficients: Array, gradient: Array) -> tuple[Array, Array]:
        hessian, units = equilibrate(np.nan_to_num(self.hessian, posinf=0, neginf=0))
        hessian = hessian + _DAMPING * np.eye(units.shape[-1])
        start = coefficients / units
        end = _active_set(hessian, np.nan_to_num(gradient * units), self.strength * units, start, self.free)
        moved = end - start
        return np.where(end == 0, -coefficients, moved * units), np.vecdot(moved, _times(hessian, moved))

    def rough_part(self, coefficients: Array) -> Array:
        return np.asarray(np.vecdot(self.strength, np.abs(coefficients)))

    def exact(self, objective: Objective, coefficients: Array) -> "Lasso":
        return replace(self, hessian=objective.hessian(coefficients))

    def updated(self, step: Array, change: Array) -> "Lasso":
        image = _times(self.hessian, step)
        seen, expected = np.vecdot(step, change), np.vecdot(step, image)
        update = _outer(change, seen) - _outer(image, expected)
        sound = (seen > 1e-6 * expected) & (expected > 1e-6 * seen)
        return replace(self, hessian=self.hessian + np.where(sound[..., None, None], update, 0.0))


def _active_set(hessian: Array, gradient: Array, strength: Array, start: Array, free: Mask) -> Array:
    """The b that minimises gᵀ(b − start) + (b − start)ᵀH(b − start) / 2 + Σ strength |b|.

    With the signs fixed that is a linear system. Go towards its solution until a coefficient reaches 0, and drop that
    one; on arriving, take in those whose slope is past their threshold. The objective falls at every move.
    """
    point = np.broadcast_to(start, gradient.shape)
    signs, slope, unpenalised = np.sign(point), gradient, free & (strength == 0)
    for _ in range(10 * point.shape[-1] + 20):
        move = _solve(hessian, -(slope + strength * signs), unpenalised | (signs != 0))
        closing = (move * signs < 0) & ~unpenalised
        room = np.where(closing, -ratio(point, move), np.inf)
        length = np.minimum(room.min(axis=-1, keepdims=True), 1.0)
        stopped = room <= length
        point, signs = np.where(stopped, 0.0, point + length * move), np.where(stopped, 0.0, signs)
        slope = gradient + _times(hessian, point - start)
        arrived = ~stopped.any(axis=-1, keepdims=True)
        entering = arrived & free & ~unpenalised & (signs == 0) & (np.abs(slope) > strength + _ROUNDING)
        if arrived.all() and not entering.any():
            break
        signs = np.where(entering, -np.sign(slope), signs)
    return point


def _solve(hessian: Array, right: Array, active: Mask) -> Array:
    """The solution in each member's `active` coefficients, at the cost of those that any member uses."""
    used = np.flatnonzero(active.reshape(-1, active.shape[-1]).any(axis=0))
    kept = active[..., used]
    system = restrict(hessian[..., used[:, None], used], kept) + np.eye(len(used)) * ~kept[..., None]
    solution = np.zeros(right.shape)
    solution[..., used] = np.linalg.solve(system, (right[..., used] * kept)[..., None])[..., 0]
    return solution


def _times(matrix: Array, vector: Array) -> Array:
    return np.asarray((matrix @ vector[..., None])[..., 0])


def _outer(vector: Array, divisor: Array) -> Array:
    return np.asarray(vector[..., :, None] * (vector / divisor[..., None])[..., None, :])
