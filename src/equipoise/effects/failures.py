"""What a fitted outcome model cannot be trusted for: coefficients that run off, and rows that it knows nothing of."""

import numpy as np

from equipoise.data.design import Design
from equipoise.errors import FitError, listing
from equipoise.numerics.arrays import Array, Mask
from equipoise.numerics.blocks import Matrix
from equipoise.numerics.index_model import IndexModel
from equipoise.numerics.linear import independent_columns, invert, null_space
from equipoise.numerics.products import gram, linear_index


def divergence(model: IndexModel, design: Design, indices: list[int] | slice = slice(None)) -> tuple[Mask, str]:
    """For a fit that levelled off, the rows whose index would keep moving, and the columns that move it, in words.

    Under separation, one more Newton step is of order 1 along the direction of escape and nothing along the others.
    """
    objective = model.objective
    _, gradient = objective.value_and_gradient(model.solution.coefficients)
    step = objective.by_index(model.inverse_hessian @ gradient)[indices]
    moving = objective.matrix.map(lambda block: np.abs(linear_index(step, block)).max(axis=0)) > 0.01
    return moving & (objective.case_weights > 0), _columns_in(step, design)


def unseen_rows(design: Design, fitted: Array, matrix: Matrix, needed: Mask) -> tuple[Mask, str]:
    """The `needed` rows of `matrix` whose prediction the design's rows, weighted by `fitted`, do not determine, and the
    columns at fault, in words. Such a prediction would depend on which redundant column happened to be left out.
    """
    (squares,) = design.model.sum(lambda block, weights: (gram(weights, block),), fitted)
    directions = null_space(squares)
    # What is left of terms that cancel is rounding: in the directions themselves, and in their product with a row.
    sizes = np.sqrt(squares.diagonal() / squares[0, 0])
    floor = (np.abs(directions) @ sizes)[:, None]

    def outside(block: Array, needed: Mask) -> Mask:
        magnitude = floor + linear_index(np.abs(directions), np.abs(block))
        return np.asarray((np.abs(linear_index(directions, block)) > 1e-4 * magnitude) & needed)

    if not len(directions) or not (found := matrix.map(outside, needed)).any():
        return np.zeros(len(needed), bool), ""
    return np.asarray(found.any(axis=0)), _columns_in(directions[found.any(axis=1)], design)


def lone_rows(design: Design, fitted: Mask) -> tuple[int, str]:
    """How many `fitted` rows have a leverage of 1, and the columns that they alone determine, in words.

    Such a row's residual is 0 whatever its outcome, so its noise is missing from the standard errors.
    """
    (squares,) = design.model.sum(lambda block, rows: (gram(rows, block),), fitted)
    inverse = invert(squares, independent_columns(squares))
    leverage = design.model.map(lambda block: np.vecdot(linear_index(inverse, block).T, block.T))
    rows = np.flatnonzero((leverage > 1 - 1e-6) & fitted)
    return len(rows), _columns_in((inverse @ design.model.take(rows)).T, design) if len(rows) else ""


def not_converged(model: str) -> FitError:
    return FitError(
        f"The {model} did not converge.",
        "Look for covariates with wild values or that nearly repeat one another, and simplify the model.",
    )


def _columns_in(directions: Array, design: Design) -> str:
    (squares,) = design.model.sum(lambda block: (np.square(block).sum(axis=-1),))
    reach = np.abs(directions).max(axis=0) * np.sqrt(squares)
    names = [name for name, size in zip(design.model_names, reach, strict=True) if size > 1e-3 * reach.max()]
    return listing(name for name in names if name != design.model_names[0] or len(names) == 1)
