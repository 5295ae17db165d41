"""Finding the rows for which a likelihood rules an arm out.

Data are separated when some direction d of the coefficients lowers no row's margin (its own arm's index less another
arm's) and raises some. The likelihood then rises for ever along d, and the raised pairs of row and arm have
probability 0 in the limit. A fit that has levelled off shows which pairs could be among them. The rest must keep
their margins, which confines d to a null space, and a linear program in that small space decides.
"""

from dataclasses import dataclass, replace

import numpy as np

from equipoise.numerics.arrays import Array, Mask
from equipoise.numerics.index_model import IndexModel
from equipoise.numerics.linear import null_space
from equipoise.numerics.links import Multinomial

SUSPECT = 1e-4  # A pair whose fitted probability is above this is not separated.


@dataclass(frozen=True, eq=False)
class Separation:
    """Which arms each row could have been in, (arms, n), and the design columns that decide it."""

    possible: Mask
    columns: Mask


def find_separation(model: IndexModel, probabilities: Array, member: Mask, possible: Mask) -> Separation | None:
    """The separation in one fitted model of the arms, beyond what `possible` already records."""
    objective = model.objective
    suspect = (probabilities < SUSPECT) & ~member & possible & (objective.case_weights > 0)
    if not suspect.any():
        return None
    # At zero coefficients, the multinomial Hessian over the other pairs is singular just where their margins stay put.
    others = replace(objective, loss=Multinomial(), responses=(member, possible & ~suspect))
    free = model.free
    basis = null_space(others.hessian(np.zeros(len(free)))[np.ix_(free, free)])
    if not len(basis):
        return None
    directions = np.zeros((len(basis), len(free)))
    directions[:, free] = basis

    rows, arms = np.nonzero(suspect.T)
    taken, position = np.unique(rows, return_inverse=True)
    block = objective.matrix.take(taken)
    by_arm = np.pad(objective.by_index(directions), ((0, 0), (1, 0), (0, 0)))
    indices = by_arm @ block
    margins = indices[:, member[:, rows].argmax(axis=0), position] - indices[:, arms, position]
    # What is left of terms that cancel is rounding, and must not count as a sign.
    magnitude = (np.abs(by_arm).sum(axis=1) @ np.abs(block)).max(axis=1, keepdims=True)
    margins[np.abs(margins) < 1e-9 * magnitude] = 0

    fitted = np.linalg.lstsq(directions.T, model.solution.coefficients)[0]
    raised, mixture = _raised_margins(margins, fitted)
    if not raised.any():
        return None
    possible = possible.copy()
    possible[arms[raised], rows[raised]] = False
    (squares,) = objective.matrix.sum(lambda block: (np.square(block).sum(axis=-1),))
    reach = np.abs(objective.by_index(mixture @ directions)).max(axis=0) * np.sqrt(squares)
    return Separation(possible, reach > 1e-6 * reach.max())


def _raised_margins(margins: Array, guess: Array) -> tuple[Mask, Array]:
    """The most (directions, pairs) margins that a mixture of directions raises while lowering none, and the mixture."""
    size = np.abs(margins).max(axis=0)
    if (guess @ margins > 1e-6 * np.abs(guess).max() * size)[size > 0].all():
        return size > 0, guess

    from scipy import sparse
    from scipy.optimize import linprog

    distinct, position = np.unique(margins / np.where(size > 0, size, 1), axis=1, return_inverse=True)
    n_directions, n_pairs = distinct.shape
    # Maximise Σt subject to 0 ≤ t ≤ 1 and t ≤ margin. The mixture has no scale, so every t that can reach 1 does.
    program = linprog(
        np.r_[np.zeros(n_directions), -np.ones(n_pairs)],
        A_ub=sparse.hstack([sparse.csr_array(-distinct.T), sparse.eye_array(n_pairs)], format="csr"),
        b_ub=np.zeros(n_pairs),
        bounds=[(None, None)] * n_directions + [(0, 1)] * n_pairs,
    )
    if program.x is None:
        return np.zeros(len(size), bool), guess
    return program.x[n_directions:][position.ravel()] > 0.5, program.x[:n_directions]
