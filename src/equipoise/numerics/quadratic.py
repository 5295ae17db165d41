"""The quadratic solver: the least vᵀ(Q + ridge)v over v ≥ 0 with Av = b, for a large Q that is never factored.

It guesses which entries are 0, solves for the rest by conjugate gradients, and corrects every wrong guess at once. That
usually ends in a few rounds, but can diverge when Q is nearly singular. A slower interior-point search, which cannot,
then supplies the guess.
"""

from dataclasses import dataclass

import numpy as np

from equipoise.numerics.arrays import Array, Mask
from equipoise.numerics.forms import Form, Operator
from equipoise.numerics.kernels import inverse_root
from equipoise.numerics.threads import serial_blas

_MAX_ROUNDS = 100
_MAX_SETBACKS = 3  # Rounds that leave no fewer wrong guesses than the best one.
_MAX_PRODUCTS = 1000
_ROUGH = 1e-3  # The fall in the squared residual that is enough to judge a guess by.
_CONVERGED = 1e-16  # The squared residual, as a share of the objective, at which conjugate gradients stop.
_GAP = 1e-9  # The duality gap, as a share of the objective, at which the interior search stops.


@serial_blas
def minimise_quadratic(form: Form, ridge: Array, constraints: Array, totals: Array) -> Array | None:
    """The solution, for a positive (n,) ridge and (m, n) constraints that make v sum to a few; or None on failure."""
    problem = _Problem(form, ridge, constraints, totals)
    solution = _active_set(problem, np.zeros(len(ridge)), np.ones(len(ridge), bool))
    if solution is None and (interior := _interior_point(problem)) is not None:
        solution = _active_set(problem, *interior)
        solution = interior[0] if solution is None else solution
    return solution if solution is not None and np.abs(constraints @ solution - totals).max() < 1e-8 else None


@dataclass(frozen=True, eq=False)
class _Problem:
    form: Form
    ridge: Array
    constraints: Array
    totals: Array

    def unbounded(self, extra: Array, last: "_Unbounded | None" = None) -> "_Unbounded":
        """With more on the diagonal in place of the bounds. An infinite amount holds an entry at 0."""
        inverse = self.form.rough_inverse(self.ridge + extra, last.inverse if last else None)
        moves = inverse(self.constraints)
        schur = moves @ self.constraints.T
        scale = np.abs(schur).max() or 1.0
        root = inverse_root(schur / scale)  # Constraints can repeat one another in the entries that are free.
        diagonal = self.ridge + np.where(np.isfinite(extra), extra, 0.0)
        return _Unbounded(self, diagonal, inverse, moves, root.T @ root / scale)


@dataclass(frozen=True, eq=False)
class _Unbounded:
    problem: _Problem
    diagonal: Array
    inverse: Operator  # M⁻¹, the preconditioner.
    moves: Array  # A M⁻¹
    schur_inverse: Array  # (A M⁻¹ Aᵀ)⁻¹

    def descend(self, v: Array, fall: float, pull: Array | float = 0.0) -> tuple[Array, Array, float, bool]:
        """Conjugate gradients on vᵀ(Q + diagonal)v / 2 − pull·v, within Av = b.

        Returns v, the slope that the constraints leave unexplained, the problem's own objective near v, and whether
        the squared residual fell by the factor asked for.
        """
        problem = self.problem
        for _ in range(2):  # The second time mends the rounding of the first.
            v = v + (problem.totals - problem.constraints @ v) @ self.schur_inverse @ self.moves
        image = problem.form.times(v)
        objective = float(v @ (image + problem.ridge * v))
        slope, step, size = self._project(image + self.diagonal * v - pull)
        enough, direction = max(fall * size, _CONVERGED * objective), -step
        for _ in range(_MAX_PRODUCTS):
            if not size > enough:
                break
            image = problem.form.times(direction) + self.diagonal * direction
            length = size / (direction @ image)
            v, previous = v + length * direction, size
            slope, step, size = self._project(slope + length * image)
            direction = size / previous * direction - step
        return v, slope, objective, size <= enough

    def _project(self, slope: Array) -> tuple[Array, Array, float]:
        constraints = self.problem.constraints
        slope = slope - self.schur_inverse @ (self.moves @ slope) @ constraints
        step = self.inverse(slope)
        step -= self.schur_inverse @ (constraints @ step) @ self.moves  # Only rounding, but it would build up.
        return slope, step, float(slope @ step)


def _active_set(problem: _Problem, v: Array, free: Mask) -> Array | None:
    fewest, setbacks, unbounded = len(v) + 1, 0, None
    for _ in range(_MAX_ROUNDS):
        unbounded, v = problem.unbounded(np.where(free, 0.0, np.inf), unbounded), v * free
        for fall in (_ROUGH, _ROUGH, 0.0):
            v, slope, objective, converged = unbounded.descend(v, fall)
            wrong = np.where(free, v < -1e-10 / len(v), slope < -1e-9 * objective)
            if n_wrong := int(wrong.sum()):
                break
        else:
            feasible = np.abs(problem.constraints @ v - problem.totals).max() < 1e-9
            return np.maximum(v, 0.0) if converged and feasible else None
        fewest, setbacks = min(fewest, n_wrong), setbacks + (n_wrong >= fewest and n_wrong > 0.002 * len(v))
        if setbacks > _MAX_SETBACKS:
            break
        free = free ^ wrong
    return None


def _interior_point(problem: _Problem) -> tuple[Array, Mask] | None:
    """Follow v·z = μ towards 0, where z are the bounds' multipliers. Returns v, and which entries are not to be 0."""
    n_rows = len(problem.ridge)
    v, z = np.full(n_rows, 1 / n_rows), np.full(n_rows, 0.1)
    length, unmet = 0.0, 1.0  # `unmet` is the share that is left of the starting point's errors.
    for _ in range(_MAX_ROUNDS):
        barrier = (0.1 if length > 0.5 else 0.4) * (v @ z) / n_rows
        pull = barrier / v + z
        aim, _, objective, _ = problem.unbounded(z / v).descend(v, _ROUGH**2, pull)
        if v @ z < _GAP * objective and unmet < _GAP:
            return v, v * n_rows > z / objective
        v_step, z_step = aim - v, barrier / v - z / v * aim
        length = 0.99 / max(0.99, (-v_step / v).max(), (-z_step / z).max())
        v, z, unmet = v + length * v_step, z + length * z_step, unmet * (1 - length)
    return None
