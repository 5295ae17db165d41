"""Holding a design's columns in memory: sparse if they are many and mostly 0, and otherwise dense."""

from collections.abc import Sequence

import numpy as np

from equipoise.data.expressions import Scope
from equipoise.data.planning import Planned, fill
from equipoise.data.sparse_columns import SparseColumn
from equipoise.errors import DataError
from equipoise.numerics.arrays import Array, Codes
from equipoise.numerics.blocks import InMemory, Matrix
from equipoise.numerics.products import MAX_GRAM_COLUMNS
from equipoise.numerics.sparse import MAX_DENSE_ENTRIES, Sparse

FEWEST_SPARSE_COLUMNS = 200
MAX_DENSITY = 0.1  # About where a sparse Hessian costs as much as a dense one.

_SAMPLED_ROWS = 64
_SAMPLED_COLUMNS = 1_000


@np.errstate(all="ignore")  # Rows outside the analysis may hold anything.
def hold(planned: Sequence[Planned], shifts: Array, scope: Scope) -> Matrix:
    """The matrix of these columns, each less its shift."""
    if len(planned) >= FEWEST_SPARSE_COLUMNS and _density(planned, shifts, scope.n_rows) <= MAX_DENSITY:
        return _sparse(planned, shifts, scope)
    if len(planned) > MAX_GRAM_COLUMNS + 1 and len(planned) * scope.n_rows > MAX_DENSE_ENTRIES:
        raise DataError(
            f"The design is not sparse, and its {scope.n_rows:,} × {len(planned):,} entries are past the limit of "
            f"{MAX_DENSE_ENTRIES:,} for more than {MAX_GRAM_COLUMNS:,} columns.",
            "Leave covariates out.",
        )
    return InMemory(fill(planned, shifts, scope))


def _density(planned: Sequence[Planned], shifts: Array, n_rows: int) -> float:
    """From a sample of the entries."""
    rng = np.random.default_rng(0)
    rows, columns = rng.integers(n_rows, size=_SAMPLED_ROWS), rng.permutation(len(planned))[:_SAMPLED_COLUMNS]
    return float(np.mean([np.mean(np.abs(planned[j].compute(rows) - shifts[j]) > 0) for j in columns]))


def _sparse(planned: Sequence[Planned], shifts: Array, scope: Scope) -> Sparse:
    everyone, levels = np.arange(scope.n_rows, dtype=np.int32 if scope.n_rows < 2**31 else np.int64), _LevelRows()

    def entries(item: Planned, shift: float) -> tuple[Codes, Array]:
        candidates = (levels.support(values, level) for values, level in item.pieces if not shift)
        rows: Codes = min((own for own in candidates if own is not None), key=len, default=everyone)
        values = np.subtract(item.compute(rows), shift, out=np.empty(len(rows)))
        kept = values != 0
        if scope.used is not None and item.pieces:
            kept &= scope.used[rows]
        return (rows, values) if kept.all() else (rows[kept], values[kept])

    return Sparse.of_columns(list(map(entries, planned, shifts.tolist())), scope.n_rows)


class _LevelRows:
    """One sort of a factor's codes finds the rows of all its levels."""

    def __init__(self) -> None:
        self._by_codes: dict[int, list[Codes]] = {}

    def support(self, values: Array | SparseColumn, level: int | None) -> Codes | None:
        """The ascending rows outside which a piece is 0, if they are known."""
        if isinstance(values, SparseColumn):
            return values.rows
        if level is None:
            return None
        if id(values) not in self._by_codes:
            ends = np.bincount(values.astype(np.intp) + 1).cumsum()  # Missing values, at −1, come first.
            self._by_codes[id(values)] = np.split(values.argsort(kind="stable"), ends)[1:]
        rows = self._by_codes[id(values)]
        return rows[min(level, len(rows) - 1)]  # The last is empty, as is any level past it.
