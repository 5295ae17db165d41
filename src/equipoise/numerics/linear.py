"""Small symmetric matrices: their rank, null space and inverse, none of which depends on the columns' units."""

from contextlib import suppress

import numpy as np

from equipoise.numerics.arrays import Array, Mask

# A column is redundant when earlier ones leave less than this share of its sum of squares unexplained. Rounding in a
# Gram matrix reaches about 1e-13.
REDUNDANT = 1e-11


def equilibrate(gram: Array) -> tuple[Array, Array]:
    """The matrix with a unit diagonal (0 for an empty column), and the factor on each column that made it so."""
    diagonal = gram.diagonal(axis1=-2, axis2=-1)
    factors = np.where(diagonal > 0, diagonal, 1.0) ** -0.5
    return gram * factors[..., :, None] * factors[..., None, :], factors


def restrict(gram: Array, kept: Mask) -> Array:
    """(..., p, p) matrices with 0 outside the `kept` rows and columns."""
    return np.where(kept[..., :, None] & kept[..., None, :], gram, 0.0)


def independent_columns(gram: Array) -> Mask:
    """Which columns are not combinations of earlier ones, for (..., p, p) Gram matrices."""
    remainder, _ = equilibrate(gram)
    with suppress(np.linalg.LinAlgError):
        kept: Mask = np.linalg.cholesky(remainder).diagonal(axis1=-2, axis2=-1) ** 2 > REDUNDANT
        if kept.all():
            return kept
    kept = np.zeros(gram.shape[:-1], bool)
    factor = np.zeros_like(remainder)  # Cholesky's, by rows, left at 0 for a redundant column.
    for j in range(gram.shape[-1]):
        row = remainder[..., j, j:] - (factor[..., None, :j, j] @ factor[..., :j, j:])[..., 0, :]
        kept[..., j] = row[..., 0] > REDUNDANT
        factor[..., j, j:] = row / np.sqrt(np.where(kept[..., j], row[..., 0], np.inf))[..., None]
    return kept


def null_space(gram: Array) -> Array:
    """A (directions, p) basis of the coefficients that a (p, p) Gram matrix cannot see: one per redundant column."""
    kept = independent_columns(gram)
    return np.asarray(np.eye(len(gram))[~kept] - gram[~kept] @ invert(gram, kept))


def invert(hessian: Array, free: Mask) -> Array:
    """The inverse of the `free` rows and columns of (..., p, p) matrices, with 0 elsewhere.

    A ridge at the level of rounding keeps one singular member of a batch from raising for all of them.
    """
    both = free[..., :, None] & free[..., None, :]
    scaled, factors = equilibrate(np.where(both & np.isfinite(hessian), hessian, 0.0))
    diagonal = np.einsum("...ii->...i", scaled)
    diagonal += np.where(diagonal == 0, 1.0, 1e-15)
    return np.asarray(np.linalg.inv(scaled) * both * factors[..., :, None] * factors[..., None, :])
