"""Two ways to hold a large kernel matrix Q, each able to multiply by it and to invert it roughly.

A kernel matrix has a few large eigenvalues and, where rows lie close together, many tiny ones. So the rough inverse
is that of a low-rank part, which captures the first, plus what that leaves among neighbours, which captures the second.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from equipoise.numerics.arrays import Array, Codes
from equipoise.numerics.blocks import map_rows, spans, sum_rows
from equipoise.numerics.kernels import Entries, Rows, nystrom, strip_product, strips
from equipoise.numerics.threads import in_parallel

Operator: TypeAlias = Callable[[Array], Array]

_NEIGHBOURS = 160  # The most rows in a neighbourhood.
_CUTS = (0.5, 0.37)  # Two ways to divide the rows, so that a close pair that one of them parts, the other keeps.
_SHARES = 8  # A product is split this many ways on any machine, so that its digits do not depend on the threads.
_FLOOR = 1e-7  # Keeps the rough inverse positive definite through the rounding in a remainder.


class Form(Protocol):
    def times(self, vector: Array) -> Array: ...

    def rough_inverse(self, diagonal: Array) -> Operator:
        """Of Q plus a diagonal, for (..., n) vectors. A row whose diagonal is infinite is left out, and gets 0."""


@dataclass(frozen=True, eq=False)
class Dense:
    """Every entry of the upper triangle."""

    upper: tuple[Array, ...]
    features: Array
    remainders: tuple[tuple[Codes, Array], ...]  # Q − FᵀF in each neighbourhood.

    @classmethod
    def of(cls, matrix: Entries, landmarks: Codes, points: Array) -> "Dense":
        """The (columns, n) points say which rows are neighbours."""
        n_rows = points.shape[1]
        features = nystrom(matrix, landmarks, n_rows)

        def remainder(rows: Codes) -> tuple[Codes, Array]:
            own = features[:, rows]
            return rows, matrix.block(rows, rows) - own.T @ own

        upper = tuple(in_parallel(lambda span: matrix.block(span, slice(span.start, None)), strips(n_rows)))
        neighbourhoods = [rows for cut in _CUTS for rows in _divide(points, np.arange(n_rows), cut)]
        return cls(upper, features, tuple(in_parallel(remainder, neighbourhoods)))

    def times(self, vector: Array) -> Array:
        def share(first: int) -> Array:
            total = np.zeros(len(vector))
            for strip in self.upper[first::_SHARES]:
                total[-strip.shape[1] :] += strip_product(strip, vector)
            return total

        return np.asarray(sum(in_parallel(share, range(min(_SHARES, len(self.upper))))))

    def rough_inverse(self, diagonal: Array) -> Operator:
        def invert(neighbourhood: tuple[Codes, Array]) -> tuple[Codes, Array]:
            rows, remainder = neighbourhood
            kept = np.isfinite(diagonal[rows])
            matrix = remainder[kept][:, kept] + np.diag(diagonal[rows[kept]] + _FLOOR)
            return rows[kept], np.linalg.inv(matrix) / len(_CUTS)

        return _woodbury(self.features, list(in_parallel(invert, self.remainders)))


@dataclass(frozen=True, eq=False)
class LowRank:
    """FᵀF, plus the diagonal that makes its own exact. Its rough inverse is almost exact."""

    features: Array
    remainder: Array

    @classmethod
    def of(cls, matrix: Entries, landmarks: Codes, n_rows: int) -> "LowRank":
        features = nystrom(matrix, landmarks, n_rows)
        return cls(features, np.maximum(matrix.diagonal() - np.einsum("ij,ij->j", features, features), 0.0))

    def times(self, vector: Array) -> Array:
        return np.asarray(_spread(self.features, _gather(self.features, vector)) + self.remainder * vector)

    def rough_inverse(self, diagonal: Array) -> Operator:
        inverse = 1 / (self.remainder + diagonal + _FLOOR)
        return _woodbury(self.features, [(span, inverse[span]) for span in spans(len(inverse), 2048)])


def _divide(points: Array, rows: Codes, cut: float) -> Iterator[Codes]:
    """Split at the quantile `cut` of the widest column, again and again."""
    if len(rows) <= _NEIGHBOURS:
        yield rows
        return
    own = points[:, rows]
    ordered = rows[own[own.var(axis=1).argmax()].argsort(kind="stable")] if len(points) else rows
    for part in np.split(ordered, [int(cut * len(rows))]):
        yield from _divide(points, part, cut)


def _woodbury(features: Array, blocks: Sequence[tuple[Rows, Array]]) -> Operator:
    """The inverse of FᵀF + R, where R⁻¹ is the sum of these blocks, each a matrix or a diagonal."""

    def capacitance(block: tuple[Rows, Array]) -> Array:
        rows, inverse = block
        own = features[:, rows]
        if inverse.ndim == 2:
            return np.asarray(own @ inverse @ own.T)
        own = own * np.sqrt(inverse)
        return np.asarray(own @ own.T)  # NumPy halves the work of a matrix times its own transpose.

    def locally(vectors: Array) -> Array:
        total = np.zeros_like(vectors)
        for rows, inverse in blocks:
            total[..., rows] += vectors[..., rows] @ inverse if inverse.ndim == 2 else vectors[..., rows] * inverse
        return total

    root = np.linalg.inv(np.linalg.cholesky(sum(in_parallel(capacitance, blocks), np.eye(len(features)))))
    return lambda vectors: locally(vectors - _spread(features, _gather(features, locally(vectors)) @ root.T @ root))


def _gather(features: Array, vectors: Array) -> Array:
    return sum_rows(lambda block, own: (own @ block.T,), features, vectors)[0]


def _spread(features: Array, coefficients: Array) -> Array:
    return map_rows(lambda block: coefficients @ block, features)
