"""The one solver: damped Newton for convex objectives, on a batch of problems at once.

A Hessian costs several gradients, so between exact ones the solver keeps its inverse current with BFGS updates and
asks for another only when progress slows. A refit that starts from an earlier solution often needs none.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from equipoise.numerics.arrays import Array, Mask
from equipoise.numerics.linear import invert

# All thresholds are on the Newton decrement gᵀH⁻¹g of an objective that is a mean over rows.
CONVERGED = 1e-16  # Coefficients are then within 1e-8, and the last step, which is free, gains further digits.
LEVEL = 1e-12  # Below this, exact steps that still gain little mean that the minimum is at infinity.
MAX_STEPS = 200
MAX_HALVINGS = 50


class Objective(Protocol):
    """A smooth convex function of (..., p) coefficients."""

    def value_and_gradient(self, coefficients: Array) -> tuple[Array, Array]: ...

    def hessian(self, coefficients: Array) -> Array: ...


@dataclass(frozen=True, eq=False)
class Solution:
    """Where each member of the batch stopped, and why."""

    coefficients: Array
    converged: Mask
    levelled: Mask  # The objective stopped falling while the coefficients were still moving, as under separation.


@np.errstate(all="ignore")
def minimise(objective: Objective, start: Array, free: Mask, inverse_hessian: Array) -> Solution:
    """Minimise over the `free` coefficients, given an approximation to the inverse Hessian at `start`."""
    value, gradient = objective.value_and_gradient(start)
    coefficients = np.broadcast_to(start, gradient.shape)
    # An exact Hessian is wanted when a step leaves more than this share of the decrement. A batch is more patient,
    # because its gradients share one matrix product and its Hessians do not.
    slow = 0.2 if value.ndim else 0.04
    active = np.isfinite(value)
    converged = levelled = was_exact = np.zeros(value.shape, bool)
    previous = np.full(value.shape, np.inf)

    for _ in range(MAX_STEPS):
        step, decrement = _newton_step(inverse_hessian, gradient)
        exact = (active & ~(decrement <= np.maximum(slow * previous, CONVERGED))).any()
        if exact:
            inverse_hessian = invert(objective.hessian(coefficients), free)
            step, decrement = _newton_step(inverse_hessian, gradient)
        arrived = active & (decrement <= CONVERGED)
        stalled = active & exact & was_exact & (decrement < LEVEL) & (decrement > 0.2 * previous)
        if (arrived | stalled).any():
            coefficients = np.where(arrived[..., None], coefficients + step, coefficients)
            converged, levelled = converged | arrived, levelled | (stalled & ~arrived)
            active = active & ~arrived & ~stalled
        if not active.any():
            break

        step = np.where(active[..., None], step, 0.0)
        step, new_value, new_gradient, moved = _line_search(objective, coefficients, value, step, decrement, active)
        inverse_hessian = _bfgs_update(inverse_hessian, step, new_gradient - gradient)
        coefficients, value, gradient = coefficients + step, new_value, new_gradient
        active = active & (moved | ~exact)  # A failed approximate step gets another try with an exact Hessian.
        previous, was_exact = np.where(moved, decrement, 0.0), exact
    return Solution(coefficients, converged, levelled)


def _newton_step(inverse_hessian: Array, gradient: Array) -> tuple[Array, Array]:
    step = -(inverse_hessian @ gradient[..., None])[..., 0]
    return step, np.abs(np.vecdot(step, gradient))


def _line_search(
    objective: Objective, coefficients: Array, value: Array, step: Array, decrement: Array, active: Mask
) -> tuple[Array, Array, Array, Mask]:
    """Halve each member's step until it helps. Returns the steps, the new value and gradient, and who moved."""
    for halvings in range(MAX_HALVINGS + 1):
        new_value, gradient = objective.value_and_gradient(coefficients + step)
        fall = value - new_value
        helps = fall >= 1e-4 * decrement
        if not helps.all():
            # Near the minimum the fall is lost in rounding, but the slope along the step can still be seen.
            helps = helps | ((fall > -1e-9) & (np.abs(np.vecdot(gradient, step)) <= 0.9 * decrement))
        retry = active & ~(helps & np.isfinite(new_value))
        if not retry.any():
            break
        shrink = np.where(retry, 0.5 if halvings < MAX_HALVINGS - 1 else 0.0, 1.0)
        step, decrement = np.nan_to_num(step) * shrink[..., None], decrement * shrink
    return step, new_value, gradient, np.asarray(step.any(axis=-1))


def _bfgs_update(inverse_hessian: Array, step: Array, change: Array) -> Array:
    curvature = np.vecdot(step, change)[..., None]
    scaled = np.where(curvature > 0, step / curvature, 0.0)
    image = (inverse_hessian @ change[..., None])[..., 0]
    partner = 0.5 * (curvature + np.vecdot(change, image)[..., None]) * scaled - image
    update = scaled[..., :, None] * partner[..., None, :]
    return np.asarray(inverse_hessian + update + update.mT)
