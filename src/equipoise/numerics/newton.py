"""The one solver: damped Newton for convex objectives, on a batch of problems at once.

A Hessian costs several gradients, so between exact ones the solver keeps its inverse current with BFGS updates and
asks for another only when progress slows. A refit that starts from an earlier solution often needs none.

What is known of the curvature, and how a step follows from it, is a `Metric`. `Smooth` is the usual one, and
`numerics/lasso.py` has the one for an L1 term. The solver itself never touches a Hessian.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from equipoise.numerics.arrays import Array, Mask
from equipoise.numerics.linear import invert

# All thresholds are on the Newton decrement gᵀH⁻¹g of an objective that is a mean over rows.
CONVERGED = 1e-16  # Coefficients are then within 1e-8, and the last step, which is free, gains further digits.
LEVEL = 1e-12  # Below this, exact steps that still gain little mean that the minimum is at infinity.
MAX_STEPS = 200
MAX_RETREATS = 50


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


class Metric(Protocol):
    """A quadratic model of the objective, together with any term that is not smooth."""

    def step(self, coefficients: Array, gradient: Array) -> tuple[Array, Array]:
        """The step to the model's minimum, and the decrement: the step's squared length in this metric."""

    def rough_part(self, coefficients: Array) -> Array | float:
        """The value of the term that is not smooth."""

    def exact(self, objective: Objective, coefficients: Array) -> "Metric":
        """With the objective's own curvature at these coefficients."""

    def updated(self, step: Array, change: Array) -> "Metric":
        """With what one step, and the change in the gradient along it, revealed."""


@dataclass(frozen=True, eq=False)
class Smooth:
    """An approximation to the inverse Hessian in the `free` coefficients."""

    inverse_hessian: Array
    free: Mask

    def step(self, coefficients: Array, gradient: Array) -> tuple[Array, Array]:
        step = -(self.inverse_hessian @ gradient[..., None])[..., 0]
        return step, np.abs(np.vecdot(step, gradient))

    def rough_part(self, coefficients: Array) -> float:
        return 0.0

    def exact(self, objective: Objective, coefficients: Array) -> "Smooth":
        return Smooth(invert(objective.hessian(coefficients), self.free), self.free)

    def updated(self, step: Array, change: Array) -> "Smooth":
        curvature = np.vecdot(step, change)[..., None]
        scaled = np.where(curvature > 0, step / curvature, 0.0)
        image = (self.inverse_hessian @ change[..., None])[..., 0]
        partner = 0.5 * (curvature + np.vecdot(change, image)[..., None]) * scaled - image
        update = np.stack([scaled, partner], axis=-1) @ np.stack([partner, scaled], axis=-2)
        return Smooth(self.inverse_hessian + update, self.free)


def minimise(objective: Objective, start: Array, free: Mask, inverse_hessian: Array) -> Solution:
    """Minimise over the `free` coefficients, given an approximation to the inverse Hessian at `start`."""
    return descend(objective, start, Smooth(inverse_hessian, free))


@np.errstate(all="ignore")
def descend(
    objective: Objective,
    start: Array,
    metric: Metric,
    floor: Array | float = -np.inf,
    *,
    early: bool = False,
    eager: bool = False,
) -> Solution:
    """Minimise the objective plus the metric's rough part. A value below `floor` proves that there is no minimum.

    `eager` takes an exact Hessian at every step but the first, for an objective that has it at no further cost.
    """

    def evaluate(coefficients: Array) -> tuple[Array, Array]:
        value, gradient = objective.value_and_gradient(coefficients)
        return np.asarray(value + metric.rough_part(coefficients)), gradient

    value, gradient = evaluate(start)
    coefficients = np.broadcast_to(start, gradient.shape)
    # An exact Hessian is wanted when a step leaves more than this share of the decrement. A batch is more patient,
    # because its gradients share one matrix product and its Hessians do not.
    slow = np.finfo(float).tiny if eager else 0.2 if value.ndim else 0.04
    active = np.isfinite(value)
    converged = levelled = was_exact = np.zeros(value.shape, bool)
    previous = np.full(value.shape, np.inf)

    for _ in range(MAX_STEPS):
        step, decrement = metric.step(coefficients, gradient)
        exact = (active & ~(decrement <= np.maximum(slow * previous, CONVERGED))).any()
        if exact:
            metric = metric.exact(objective, coefficients)
            step, decrement = metric.step(coefficients, gradient)
        arrived = active & (decrement <= CONVERGED)
        if value.ndim or early:  # While it gains this fast, the free step leaves about 1e-7: a pass or two saved.
            arrived |= active & (decrement < LEVEL) & (decrement <= 0.02 * previous)
        stalled = active & exact & was_exact & (decrement < LEVEL) & (decrement > 0.2 * previous)
        if (arrived | stalled).any():
            coefficients = np.where(arrived[..., None], coefficients + step, coefficients)
            converged, levelled = converged | arrived, levelled | (stalled & ~arrived)
            active = active & ~arrived & ~stalled
        if not active.any():
            break

        step = np.where(active[..., None], step, 0.0)
        step, value, new_gradient = _line_search(evaluate, coefficients, value, gradient, step, decrement, active)
        moved = step.any(axis=-1)
        metric = metric.updated(step, new_gradient - gradient)
        coefficients, gradient = coefficients + step, new_gradient
        active = active & (moved | ~exact)  # A failed approximate step gets another try with an exact Hessian.
        active = active & (value >= floor)
        if not active.any():
            break
        previous, was_exact = np.where(moved, decrement, 0.0), exact
    return Solution(coefficients, converged, levelled)


def _line_search(
    evaluate: Callable[[Array], tuple[Array, Array]],
    coefficients: Array,
    value: Array,
    gradient: Array,
    step: Array,
    decrement: Array,
    active: Mask,
) -> tuple[Array, Array, Array]:
    """Shorten each member's step until it helps, or to nothing. Returns the steps and the new value and gradient."""
    for retreats in range(MAX_RETREATS + 1):
        new_value, new_gradient = evaluate(coefficients + step)
        fall = value - new_value
        helps = fall >= 1e-4 * decrement
        if not helps.all():
            # Near the minimum the fall is lost in rounding, but the change in slope along the step can still be seen.
            bend = np.vecdot(new_gradient - gradient, step)
            helps = helps | ((fall > -1e-9) & (np.abs(bend - decrement) <= 0.9 * decrement))
        retry = active & ~(helps & np.isfinite(new_value))
        if not retry.any():
            break
        # A step that overshot wildly, as one into an exponential does, would take dozens of halvings.
        shorter = np.where(-fall < 100 * decrement, 0.5, 0.125) if retreats < MAX_RETREATS - 1 else 0.0
        shrink = np.where(retry, shorter, 1.0)
        step, decrement = np.nan_to_num(step) * shrink[..., None], decrement * shrink
    return step, new_value, new_gradient
