"""Models that minimise a case-weighted convex loss of linear indices η = Xβ: their fit, and their influence."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Mask, multiply
from equipoise.numerics.blocks import Matrix, RowFunction, Summand
from equipoise.numerics.lasso import Lasso
from equipoise.numerics.linear import independent_columns, invert, restrict
from equipoise.numerics.newton import Metric, Smooth, Solution, descend
from equipoise.numerics.products import cross, gram, linear_index
from equipoise.numerics.sparse import Sparse
from equipoise.numerics.stages import add
from equipoise.numerics.threads import serial_blas

FEWEST_PILOTED = 50_000  # Rows.
MAX_FUSED = 64  # Up to this many coefficients, a Hessian costs less than another pass over a dear matrix.


class RowLoss(Protocol):
    """The loss of a row and two derivatives in its indices. `index` and each response are (..., k or 1, rows)."""

    def value_and_slope(self, index: Array, /, *responses: Array) -> tuple[Array, Array]:
        """The loss, (..., 1, rows), and its derivative in each index, (..., k, rows)."""

    def curvature(self, index: Array, /, *responses: Array) -> Array:
        """Second derivatives: (..., 1, rows) for one index, and (..., k, k, rows) for more."""


@dataclass(frozen=True, eq=False)
class MeanLoss:
    """The objective Σ cᵢ loss(ηᵢ) / Σ cᵢ. Its coefficients are the k indices' laid end to end, (..., k × columns).

    A penalty adds Σ ridgeⱼ βⱼ² / 2 and Σ lassoⱼ |βⱼ|. The second is not smooth, so it is left to the solver.
    """

    matrix: Matrix
    loss: RowLoss
    responses: tuple[Array, ...]
    case_weights: Array
    n_indices: int = 1
    ridge: Array | None = None
    lasso: Array | None = None
    counted: Array | None = None  # (..., n), 1 for the rows whose case weights make the divisor, if not all do.
    floor: Array | float = -np.inf  # A minimum, if there is one, is above this.

    @property
    def counted_weights(self) -> Array:
        return self.case_weights if self.counted is None else multiply(self.case_weights, self.counted)

    @cached_property
    def total_weight(self) -> Array:
        return np.asarray(self.counted_weights.sum(axis=-1))

    def penalty_slope(self, coefficients: Array) -> Array | None:
        """The penalty's derivative, where it has one."""
        ridge = None if self.ridge is None else self.ridge * coefficients
        return add((ridge, None if self.lasso is None else self.lasso * np.sign(coefficients)))

    @property
    def origin(self) -> Array:
        """Where a search begins by default. All rows have the same indices there."""
        return np.zeros(self.n_indices * self.matrix.shape[-2])

    def by_index(self, coefficients: Array) -> Array:
        """(..., k × columns) as (..., k, columns)."""
        return coefficients.reshape(*coefficients.shape[:-1], self.n_indices, -1)

    def gather(self, derivatives: Array) -> Array:
        """A derivative in each entry of `by_index`, as one in each coefficient."""
        return derivatives.reshape(*derivatives.shape[:-2], -1)

    def value_and_gradient(self, coefficients: Array) -> tuple[Array, Array]:
        return self._first_order(coefficients, *self._sum(self._slope_sums(coefficients)))

    def hessian(self, coefficients: Array) -> Array:
        return self._second_order(*self._sum(self._curvature_sums(coefficients)))

    def expansion(self, coefficients: Array) -> tuple[Array, Array, Array]:
        """The value, the gradient and the Hessian, from one pass."""
        slopes, curvatures = self._slope_sums(coefficients), self._curvature_sums(coefficients)
        value, gradient, hessian = self._sum(lambda *block: (*slopes(*block), *curvatures(*block)))
        return *self._first_order(coefficients, value, gradient), self._second_order(hessian)

    def _sum(self, function: Summand) -> tuple[Array, ...]:
        return self.matrix.sum(function, self.case_weights, *self.responses)

    def _slope_sums(self, coefficients: Array) -> Summand:
        loss, beta = self.loss, self.by_index(coefficients)

        def sums(block: Array, case_weights: Array, *responses: Array) -> tuple[Array, Array]:
            value, slope = loss.value_and_slope(linear_index(beta, block), *responses)
            if case_weights.ndim > 1:  # A batch has large temporaries, so it looks for overflow in the sums alone.
                total = np.vecdot(value[..., 0, :], case_weights)
                gradient = cross(slope * case_weights[..., None, :], block)
                if np.isfinite(total.sum() + gradient.sum()):
                    return total, gradient
            value, slope = weigh(value, case_weights), weigh(slope, case_weights)
            return value.sum(axis=(-2, -1)), cross(slope, block)

        return sums

    def _first_order(self, coefficients: Array, value: Array, gradient: Array) -> tuple[Array, Array]:
        value, gradient = value / self.total_weight, self.gather(gradient) / self.total_weight[..., None]
        if self.ridge is None:
            return value, gradient
        return value + 0.5 * np.vecdot(self.ridge * coefficients, coefficients), gradient + self.ridge * coefficients

    def _curvature_sums(self, coefficients: Array) -> Summand:
        loss, beta, n_indices = self.loss, self.by_index(coefficients), self.n_indices

        def sums(block: Array, case_weights: Array, *responses: Array) -> tuple[Array]:
            curvature = loss.curvature(linear_index(beta, block), *responses)
            return (gram_by_index(as_matrices(curvature, n_indices), case_weights, block),)

        return sums

    def _second_order(self, hessian: Array) -> Array:
        hessian = hessian / self.total_weight[..., None, None]
        return hessian if self.ridge is None else hessian + self.ridge[..., None] * np.eye(hessian.shape[-1])


@dataclass(frozen=True, eq=False)
class IndexModel:
    """A minimised `MeanLoss`. Nothing is raised for a failed fit: callers read `solution` and say what it means."""

    objective: MeanLoss
    solution: Solution
    free: Mask  # False for the coefficient of a redundant column, which stays at 0.

    @classmethod
    def without_coefficients(cls, objective: MeanLoss) -> "IndexModel":
        """The model in which nothing is estimated."""
        size = objective.n_indices * objective.matrix.shape[-2]
        return cls(objective, Solution(np.zeros(size), np.array(True), np.array(False)), np.zeros(size, bool))

    @property
    def coefficients(self) -> Array:
        """(..., k, columns)."""
        return self.objective.by_index(self.solution.coefficients)

    def index(self, matrix: Matrix | None = None) -> Array:
        """η as (..., k, rows), for the fitted rows or for another matrix with the same columns."""
        beta = self.coefficients
        return (matrix or self.objective.matrix).map(lambda block: linear_index(beta, block))

    @cached_property
    def hessian(self) -> Array:
        return self.objective.hessian(self.solution.coefficients)

    @cached_property
    def inverse_hessian(self) -> Array:
        """In the coefficients that move with the data, which those that an L1 term holds at 0 do not."""
        if (lasso := self.objective.lasso) is None:
            return invert(self.hessian, self.free)
        moving = self.free & ((self.solution.coefficients != 0) | (lasso == 0))
        return invert(self.hessian, independent_columns(restrict(self.hessian, moving)))

    @np.errstate(invalid="ignore", over="ignore")
    def solve(self, vectors: Array) -> Array:
        """H⁻¹v. A second pass restores the digits that an inverse loses when some rows have almost no weight."""
        solved = self.inverse_hessian @ vectors[..., None]
        return np.asarray(solved + self.inverse_hessian @ (vectors[..., None] - self.hessian @ solved))[..., 0]

    def pull_back(self, sensitivity: Array, slopes: Array) -> Array:
        """What fitting this model adds to ∂θ/∂log cᵢ, where c are the case weights that it was fitted with.

        θ depends on the model through one value a row: `sensitivity` (q, ..., n) is θ's derivative in that value,
        and `slopes` (..., k, n) is that value's derivative in the indices.
        """
        return self.pull_back_with(sensitivity, lambda _, slopes: slopes, slopes)

    def pull_back_with(self, sensitivity: Array, slopes: RowFunction, *rows: Array) -> Array:
        """`pull_back`, with `slopes(block, *row_slices)` computed for each block, so that they are never held whole."""

        def sums(block: Array, sensitivity: Array, *rows: Array) -> tuple[Array]:
            return (cross(sensitivity[..., None, :] * slopes(block, *rows), block),)

        return self.pull_back_coefficients(*self.objective.matrix.sum(sums, sensitivity, *rows))

    def pull_back_coefficients(self, sensitivity: Array) -> Array:
        """As `pull_back`, given ∂θ/∂β as (q, ..., k, columns). By the implicit function theorem it is
        −cᵢ (∂θ/∂β) H⁻¹ ∇lossᵢ / Σc, where each row that is counted in Σc also carries the penalty.
        """
        objective, loss, beta = self.objective, self.objective.loss, self.coefficients
        solved = self.solve(objective.gather(sensitivity)) / -objective.total_weight[..., None]
        direction = objective.by_index(solved)

        def terms(block: Array, case_weights: Array, *responses: Array) -> Array:
            _, slope = loss.value_and_slope(linear_index(beta, block), *responses)
            moved = linear_index(direction, block) * weigh(slope, case_weights)
            return np.asarray(moved[..., 0, :] if moved.shape[-2] == 1 else moved.sum(axis=-2))

        influence = objective.matrix.map(terms, objective.case_weights, *objective.responses)
        if (penalty := objective.penalty_slope(self.solution.coefficients)) is None:
            return influence
        return np.asarray(influence + np.vecdot(solved, penalty)[..., None] * objective.counted_weights)


@serial_blas
def fit_index_model(
    objective: MeanLoss, start: IndexModel | None = None, origin: Array | None = None, *, early: bool = False
) -> IndexModel:
    """Minimise `objective`, leaving redundant columns out unless they are penalised.

    `start` is a converged fit of the same model with other case weights, such as the one that a bootstrap replicate
    varies. Its coefficients, Hessian and choice of columns are reused. Without one, the search begins at `origin`,
    if that is given in place of the objective's own. `early` stops a fast fit as a batch does, about 1e-7 from the
    minimum.
    """
    if origin is None:
        origin = objective.origin
    fused = None
    if start is None:
        start = _pilot(objective, origin)
        if start is not None and objective.matrix.dear and type(objective) is MeanLoss and origin.size <= MAX_FUSED:
            fused = _Fused(objective)
    if start is None:
        coefficients, hessian = origin, objective.hessian(origin)
        free = _free_columns(objective, hessian)
    else:
        coefficients, hessian, free = start.solution.coefficients, start.hessian, start.free
    metric: Metric
    if objective.lasso is None:
        metric = Smooth(invert(hessian, free) if start is None else start.inverse_hessian, free)
    else:
        metric = Lasso(hessian, free, objective.lasso)
    solution = descend(fused or objective, coefficients, metric, objective.floor, early=early, eager=bool(fused))
    model = IndexModel(objective, solution, free)
    if fused and (known := fused.hessian_near(solution.coefficients)) is not None:
        vars(model)["hessian"] = known
    return model


@dataclass(eq=False)
class _Fused:
    """An objective that finds the Hessian in each pass for a gradient but the first, before which it has one."""

    objective: MeanLoss
    begun: bool = False
    last: tuple[Array, Array] | None = None  # The coefficients, and the Hessian there.

    def value_and_gradient(self, coefficients: Array) -> tuple[Array, Array]:
        if not self.begun:
            self.begun = True
            return self.objective.value_and_gradient(coefficients)
        value, gradient, hessian = self.objective.expansion(coefficients)
        self.last = coefficients, hessian
        return value, gradient

    def hessian(self, coefficients: Array) -> Array:
        known = self.hessian_near(coefficients)
        return self.objective.hessian(coefficients) if known is None else known

    def hessian_near(self, coefficients: Array) -> Array | None:
        """The last one, if it was found where the indices are within 1e-11 of these."""
        if self.last is None:
            return None
        step, hessian = coefficients - self.last[0], self.last[1]
        return hessian if step @ hessian @ step < 1e-22 else None


def _free_columns(objective: MeanLoss, hessian: Array) -> Mask:
    if objective.lasso is None:
        return independent_columns(hessian)
    return np.asarray((objective.lasso > 0) | independent_columns(restrict(hessian, objective.lasso == 0)))


def _pilot(objective: MeanLoss, origin: Array) -> IndexModel | None:
    """A fit to a subsample of a large problem, if it makes a sound start for the whole."""
    n_rows = objective.matrix.shape[-1]
    if n_rows < FEWEST_PILOTED or objective.case_weights.ndim > 1 or isinstance(objective.matrix, Sparse):
        return None
    rows, matrix = objective.matrix.subsample()
    subsample = replace(
        objective,
        matrix=matrix,
        responses=tuple(response[..., rows] for response in objective.responses),
        case_weights=objective.case_weights[rows],
        counted=None if objective.counted is None else objective.counted[..., rows],
    )
    if not (subsample.total_weight > 0).all():
        return None
    pilot = fit_index_model(subsample, origin=origin)
    if not pilot.solution.converged.all():
        return None
    # Columns that are independent in a subsample are so in the whole; the converse has to be checked.
    if pilot.free.all():
        return pilot
    return pilot if (_free_columns(objective, objective.hessian(origin)) == pilot.free).all() else None


def as_matrices(curvature: Array, n_indices: int) -> Array:
    """A `RowLoss.curvature` as (..., k, k, rows), for one index too."""
    return curvature[..., None, :] if n_indices == 1 else curvature


def gram_by_index(matrices: Array, case_weights: Array, block: Array) -> Array:
    """Σ cᵢ Mᵢ ⊗ xᵢxᵢᵀ for symmetric (..., k, k, rows) matrices M."""
    k = matrices.shape[-2]
    rows = [weigh(matrices[..., i, :, :], case_weights) for i in range(k)]
    lower = [[gram(rows[i][..., j, :], block) for j in range(i + 1)] for i in range(k)]
    return lower[0][0] if k == 1 else np.block([[lower[max(i, j)][min(i, j)] for j in range(k)] for i in range(k)])


def weigh(values: Array, case_weights: Array) -> Array:
    """(..., k, rows) values times their case weights. A row of weight 0 gives 0 even if its value overflowed."""
    weighted = multiply(values, case_weights if case_weights.ndim == 1 else case_weights[..., None, :])
    if weighted is not values and not np.isfinite(weighted.sum()):
        return np.where(case_weights[..., None, :] == 0, 0.0, weighted)
    return weighted
