"""Kernels between rows, and the distances between weighted distributions that they define.

For weights u and v that each sum to 1, (u − v)ᵀK(u − v) is the energy distance if K is the distance kernel, and the
squared maximum mean discrepancy if K is Gaussian.
"""

from dataclasses import dataclass, replace
from typing import Protocol, TypeAlias

import numpy as np

from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Codes
from equipoise.numerics.blocks import Matrix, spans
from equipoise.numerics.threads import in_parallel, serial_blas

Rows: TypeAlias = slice | Codes

MAX_EXACT_ROWS = 20_000
LANDMARKS = 512

_TILE = 2**17  # Entries computed at a time, so that each pass over them stays in the cache.


class Entries(Protocol):
    """A positive semidefinite matrix whose entries are computed on request."""

    def block(self, rows: Rows, columns: Rows) -> Array:
        """(..., rows, columns). Positions with leading axes give one block for each."""

    def diagonal(self) -> Array: ...


@dataclass(frozen=True, eq=False)
class RadialKernel:
    """k(i, j) = g(‖xᵢ − xⱼ‖) − offsetᵢ − offsetⱼ, where g(d) is −d or, given a `width`, exp(−d² / 2 width²)."""

    points: Array  # (columns, n)
    offsets: Array
    width: float | None = None

    @classmethod
    def of(cls, points: Array, width: float | None = None) -> "RadialKernel":
        """With the offsets that make it positive semidefinite. No offset changes a distance between distributions."""
        return cls(points, -np.linalg.norm(points, axis=0) if width is None else np.zeros(points.shape[1]), width)

    @cached_property
    def _factors(self) -> tuple[Array, Array]:
        """Their product is the squared distance, less a trace so that rounding leaves equal rows at exactly 0."""
        squares, ones = np.square(self.points).sum(axis=0) * (1 - 1e-14), np.ones(self.points.shape[1])
        return np.vstack([self.points, squares, ones]).T.copy(), np.vstack([-2 * self.points, ones, squares]).T.copy()

    def block(self, rows: Rows, columns: Rows) -> Array:
        left, right = self._factors
        values: Array = left[rows] @ right[columns].mT
        if self.width is None:
            np.sqrt(np.maximum(values, 0.0, out=values), out=values)
            np.subtract(-self.offsets[columns][..., None, :], values, out=values)
        else:
            np.exp(np.multiply(values, -0.5 / self.width**2, out=values), out=values)
            values -= self.offsets[columns][..., None, :]
        values -= self.offsets[rows][..., None]
        return values

    def diagonal(self) -> Array:
        return np.asarray((self.width is not None) - 2 * self.offsets)

    def take(self, rows: Codes) -> "RadialKernel":
        return RadialKernel(self.points[:, rows], self.offsets[rows], self.width)

    def centred(self, target: Array, landmarks: Codes | None = None) -> "RadialKernel":
        """The kernel for which vᵀKv is v's distance from the distribution `target`.

        Given `landmarks`, the nearest mixture of those rows stands in for the target, and the time is linear in rows.
        """
        if landmarks is None:
            means = symmetric_product(self, target)
            return replace(self, offsets=self.offsets + means - means @ target / 2)
        tiles, whitening = _tiles(len(target), len(landmarks)), inverse_root(self.block(landmarks, landmarks))
        embedded = whitening @ sum(in_parallel(lambda span: self.block(landmarks, span) @ target[span], tiles))
        mixture = embedded @ whitening
        means = np.concatenate(list(in_parallel(lambda span: mixture @ self.block(landmarks, span), tiles)))
        return replace(self, offsets=self.offsets + means - embedded @ embedded / 2)


def strips(n_rows: int) -> list[slice]:
    """The rows of each strip of a symmetric matrix's upper triangle."""
    return spans(n_rows, max(_TILE // n_rows, 32))


def strip_product(strip: Array, vectors: Array) -> Array:
    """What a strip and its mirror image add to the last entries of the product with (..., n) vectors."""
    height, width = strip.shape
    tail = vectors[..., -width:]
    product: Array = tail[..., :height] @ strip
    product[..., :height] = tail @ strip.T
    return product


def symmetric_product(matrix: Entries, vectors: Array) -> Array:
    """The product with (..., n) vectors, without holding the matrix."""
    total = np.zeros(vectors.shape)
    for part in in_parallel(
        lambda span: strip_product(matrix.block(span, slice(span.start, None)), vectors), strips(vectors.shape[-1])
    ):
        total[..., -part.shape[-1] :] += part
    return total


def inverse_root(matrix: Array) -> Array:
    """R with RᵀR the pseudo-inverse of a positive semidefinite matrix."""
    values, vectors = np.linalg.eigh(matrix)
    kept = values > 1e-10 * max(values[-1], 1e-6)
    return np.asarray((vectors[:, kept] / np.sqrt(values[kept])).T)


def nystrom(matrix: Entries, landmarks: Codes, n_rows: int) -> Array:
    """(rank, n) features F such that FᵀF agrees with the matrix in the rows of the landmarks."""
    whitening = inverse_root(matrix.block(landmarks, landmarks))
    features = np.empty((len(whitening), n_rows))
    tiles = _tiles(n_rows, len(landmarks))
    list(in_parallel(lambda span: np.copyto(features[:, span], whitening @ matrix.block(landmarks, span)), tiles))
    return features


def standardised(values: Array, weights: Array) -> Array:
    """(columns, n) values less their weighted means and over their SDs, without the columns that do not vary."""
    ranges = np.ptp(values[:, weights > 0], axis=1)
    values = values[ranges > 0] / ranges[ranges > 0, None]  # The square of a tiny value would be 0.
    centred = values - (values @ weights / weights.sum())[:, None]
    return np.asarray(centred / np.sqrt(np.square(centred) @ weights / weights.sum())[:, None])


@serial_blas
def energy_distances(matrix: Matrix, case_weights: Array, weights: Array) -> Array:
    """The energy distance between each pair of (sets, n) weightings, as (sets, sets).

    Columns are divided by their SD under the case weights. With more than `MAX_EXACT_ROWS` rows of positive case
    weight the result is a low-rank approximation, which takes time linear in the rows.
    """
    rows = np.flatnonzero(case_weights)
    kernel = RadialKernel.of(standardised(matrix.take(rows), case_weights[rows]))
    shares = weights[:, rows] / weights[:, rows].sum(axis=1, keepdims=True)
    shares -= shares[0].copy()  # Differences lose fewer digits.
    if len(rows) <= MAX_EXACT_ROWS:
        products = symmetric_product(kernel, shares) @ shares.T
    else:
        landmarks, others = np.random.default_rng(0).choice(len(rows), (2, LANDMARKS), replace=False)
        whitening, tiles = inverse_root(kernel.block(landmarks, landmarks)), _tiles(len(rows), LANDMARKS)
        embedded = whitening @ sum(in_parallel(lambda span: kernel.block(landmarks, span) @ shares[:, span].T, tiles))
        # What the landmarks miss of a row is nearly its own, so it counts on the diagonal alone.
        missed = kernel.diagonal()[others] - np.square(whitening @ kernel.block(landmarks, others)).sum(axis=0)
        products = embedded.T @ embedded + missed.mean() * (shares @ shares.T)
    return np.asarray(np.maximum(products.diagonal()[:, None] + products.diagonal() - products - products.T, 0.0))


def _tiles(n_rows: int, n_landmarks: int) -> list[slice]:
    return spans(n_rows, max(_TILE // n_landmarks, 64))
