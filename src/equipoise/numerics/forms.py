"""Two ways to hold a large kernel matrix Q, each able to multiply by it and to invert it roughly.

A kernel matrix has a few large eigenvalues and, where rows lie close together, many tiny ones. So the rough inverse
is that of a low-rank part, which captures the first, plus what that leaves among neighbours, which captures the second.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Codes
from equipoise.numerics.blocks import map_rows, spans, sum_rows
from equipoise.numerics.kernels import Entries, nystrom, strip_product, strips
from equipoise.numerics.threads import in_parallel

Operator: TypeAlias = Callable[[Array], Array]

_NEIGHBOURS = 20
_SHARES = 8  # A product is split this many ways on any machine, so that its digits do not depend on the threads.
_FLOOR = 1e-7  # Keeps the rough inverse positive definite through the rounding in a remainder.


class Form(Protocol):
    def times(self, vector: Array) -> Array: ...

    def rough_inverse(self, diagonal: Array, last: Operator | None = None) -> Operator:
        """Of Q plus a diagonal, for (..., n) vectors. A row whose diagonal is infinite is left out, and gets 0.

        `last` is the result for a diagonal that differs in few rows, which may save work.
        """


@dataclass(frozen=True, eq=False)
class Dense:
    """Every entry of the upper triangle."""

    upper: tuple[Array, ...]
    features: Array
    neighbours: Codes  # (n, k): each row and then its nearest later ones, filled out with −1.
    remainders: Array  # (n, k, k): Q − FᵀF among those.

    @classmethod
    def of(cls, matrix: Entries, landmarks: Codes, points: Array) -> "Dense":
        """The (columns, n) points say which rows are neighbours."""
        n_rows = points.shape[1]
        features, neighbours = nystrom(matrix, landmarks, n_rows), _later_neighbours(points)
        by_row = features.T.copy()

        def remainders(span: slice) -> Array:
            rows = neighbours[span]
            own = by_row[rows]
            return np.asarray(matrix.block(rows, rows) - own @ own.mT)

        upper = tuple(in_parallel(lambda span: matrix.block(span, slice(span.start, None)), strips(n_rows)))
        return cls(upper, features, neighbours, np.concatenate(list(in_parallel(remainders, spans(n_rows, 64)))))

    def times(self, vector: Array) -> Array:
        def share(first: int) -> Array:
            total = np.zeros(len(vector))
            for strip in self.upper[first::_SHARES]:
                total[-strip.shape[1] :] += strip_product(strip, vector)
            return total

        return np.asarray(sum(in_parallel(share, range(min(_SHARES, len(self.upper))))))

    def rough_inverse(self, diagonal: Array, last: Operator | None = None) -> Operator:
        """Vecchia's approximation of the remainder: each row is regressed on its later neighbours alone."""
        from scipy.sparse import csr_array

        n_rows, k = self.neighbours.shape

        def regressions(span: slice) -> Array:
            rows = self.neighbours[span]
            kept = (rows >= 0) & np.isfinite(diagonal[rows])
            local = self.remainders[span] * (kept[:, :, None] & kept[:, None, :])
            np.einsum("...ii->...i", local)[...] += np.where(kept, diagonal[rows] + _FLOOR, 1.0)
            first = np.linalg.solve(local, np.eye(k, 1))[..., 0]
            return np.asarray(first * (kept[:, :1] / np.sqrt(first[:, :1])))

        entries = np.concatenate(list(in_parallel(regressions, spans(n_rows, 256))))
        layout = entries.ravel(), self.neighbours.ravel() % n_rows, k * np.arange(n_rows + 1)
        root = csr_array(layout, shape=(n_rows, n_rows))  # The remainder's inverse is about rootᵀroot.
        transpose, whitened = root.T, (root @ self.features.T).T
        inverse = _Woodbury.of(whitened, np.ones(n_rows))
        return lambda vectors: (transpose @ inverse((root @ vectors.T).T).T).T


@dataclass(frozen=True, eq=False)
class LowRank:
    """FᵀF, plus a diagonal for what that leaves out. Its rough inverse is almost exact."""

    features: Array
    remainder: Array

    @classmethod
    def of(cls, matrix: Entries, landmarks: Codes, n_rows: int) -> "LowRank":
        features = nystrom(matrix, landmarks, n_rows)
        remainder = np.maximum(matrix.diagonal() - np.einsum("ij,ij->j", features, features), 0.0)
        # A landmark leaves no remainder, and without this floor would draw the weight of all the rows near it.
        return cls(features, np.maximum(remainder, remainder.mean()))

    def times(self, vector: Array) -> Array:
        return np.asarray(_spread(self.features, _gather(self.features, vector)) + self.remainder * vector)

    def rough_inverse(self, diagonal: Array, last: Operator | None = None) -> Operator:
        inverse = 1 / (self.remainder + diagonal + _FLOOR)
        return last.updated(inverse) if isinstance(last, _Woodbury) else _Woodbury.of(self.features, inverse)


@dataclass(frozen=True, eq=False)
class _Woodbury:
    """The inverse of FᵀF + D."""

    features: Array
    inverse: Array  # The diagonal of D⁻¹.
    capacitance: Array  # I + F D⁻¹ Fᵀ

    @classmethod
    def of(cls, features: Array, inverse: Array) -> "_Woodbury":
        return cls(features, inverse, np.eye(len(features)) + _gram(features, inverse))

    def updated(self, inverse: Array) -> "_Woodbury":
        """For another D, from the rows in which it differs."""
        change = inverse - self.inverse
        if np.count_nonzero(change) >= np.count_nonzero(inverse):
            return _Woodbury.of(self.features, inverse)
        gained, lost = (_gram(self.features, np.maximum(part, 0.0)) for part in (change, -change))
        return _Woodbury(self.features, inverse, self.capacitance + gained - lost)

    @cached_property
    def _root(self) -> Array:
        return np.asarray(np.linalg.inv(np.linalg.cholesky(self.capacitance)))

    def __call__(self, vectors: Array) -> Array:
        coefficients = _gather(self.features, self.inverse * vectors) @ self._root.T @ self._root
        return np.asarray(self.inverse * (vectors - _spread(self.features, coefficients)))


def _later_neighbours(points: Array) -> Codes:
    """Later, that is, in a random order, in which a row's neighbours surround it even if the table is sorted."""
    n_rows = points.shape[1]
    order = np.random.default_rng(0).permutation(n_rows)
    shuffled = points[:, order].astype(np.float32)
    half_squares = np.square(shuffled).sum(axis=0) / 2

    def nearest(span: slice) -> Codes:
        scores = half_squares[span.start :] - shuffled[:, span].T @ shuffled[:, span.start :]
        height, width = scores.shape
        scores[:, :height][np.tri(height, dtype=bool)] = np.inf
        if width <= _NEIGHBOURS:
            scores = np.c_[scores, np.full((height, _NEIGHBOURS), np.inf)]
        found = scores.argpartition(_NEIGHBOURS - 1)[:, :_NEIGHBOURS]
        exists = np.isfinite(np.take_along_axis(scores, found, axis=1))
        return np.column_stack([order[span], np.where(exists, order.take(span.start + found, mode="clip"), -1)])

    return np.concatenate(list(in_parallel(nearest, strips(n_rows))))[order.argsort()]


def _gram(features: Array, weights: Array) -> Array:
    """F diag(weights) Fᵀ, for weights of 0 or more."""
    rows = np.flatnonzero(weights)

    def part(span: slice) -> Array:
        scaled = features[:, span].copy() if len(rows) == len(weights) else features.take(rows[span], axis=1)
        scaled *= np.sqrt(weights[rows[span]])
        return np.asarray(scaled @ scaled.T)  # NumPy halves the work of a matrix times its own transpose.

    return np.asarray(sum(in_parallel(part, spans(len(rows), 2048))))


def _gather(features: Array, vectors: Array) -> Array:
    return sum_rows(lambda block, own: (own @ block.T,), features, vectors)[0]


def _spread(features: Array, coefficients: Array) -> Array:
    return map_rows(lambda block: coefficients @ block, features)
