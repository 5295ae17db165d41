"""Weights that balance covariates by some other route, treated as if they had been calibrated on them.

Held fixed, such weights overstate a standard error, since the covariates' part of the outcome cancels between the
arms. Their own derivative in the case weights understates it, since a row's weight hardly depends on how often the row
was drawn. So when case weights change, each weight here moves with its own, and a linear calibration then restores
the balance of means that the fit achieved. A row's influence is thus its weighted residual on the covariates, plus
its fitted value's part in the target.
"""

from dataclasses import dataclass, replace

import numpy as np

from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, multiply, ratio
from equipoise.numerics.blocks import Matrix
from equipoise.numerics.linear import independent_columns, invert
from equipoise.numerics.products import cross, gram, linear_index
from equipoise.numerics.stages import add


@dataclass(frozen=True, eq=False)
class Group:
    """Rows that are weighted to the target together, on each product of a column with a row of `basis`."""

    matrix: Matrix  # Its first column is the intercept.
    basis: Array  # (1, n), marking an arm's rows; or (2, n), holding 1 and the dose.

    def totals(self, weights: Array) -> Array:
        """Of those products, under (..., n) weights, as (..., k × columns)."""
        (sums,) = self.matrix.sum(lambda block, w, basis: (cross(w[..., None, :] * basis, block),), weights, self.basis)
        return sums.reshape(*sums.shape[:-2], -1)

    def solve(self, weights: Array, totals: Array) -> Array:
        """The (..., k, columns) coefficients of the fitted values that have these weighted totals."""

        def sums(block: Array, weights: Array, basis: Array) -> tuple[Array]:
            return (np.block([[gram(weights * one * other, block) for other in basis] for one in basis]),)

        (products,) = self.matrix.sum(sums, weights, self.basis)
        coefficients = totals @ invert(products, independent_columns(products))
        return np.asarray(coefficients.reshape(*totals.shape[:-1], len(self.basis), -1))

    def fitted(self, coefficients: Array) -> Array:
        return self.matrix.map(lambda block, basis: (linear_index(coefficients, block) * basis).sum(-2), self.basis)

    def ideal(self, target: Array) -> tuple[Array, Array]:
        """The target's means of the basis, taking everyone to be in the group, and of the columns."""
        shares = target / target.sum()
        (means,) = self.matrix.sum(lambda block, shares: (block @ shares,), shares)
        return np.r_[1.0, self.basis[1:] @ shares], means


@dataclass(frozen=True, eq=False)
class Residualised:
    """A stage. In each group, the values times the case weights sum to the size of the target."""

    values: Array
    case_weights: Array
    tilt: Array
    groups: tuple[Group, ...]

    @cached_property
    def _weights(self) -> Array:
        return multiply(self.case_weights, self.values)

    @cached_property
    def _target(self) -> Array:
        return multiply(self.case_weights, self.tilt)

    def pull_back(self, sensitivity: Array) -> Array | None:
        return add(self._pull_back(group, sensitivity) for group in self.groups)

    def _pull_back(self, group: Group, sensitivity: Array) -> Array:
        coefficients = group.solve(self._weights, group.totals(sensitivity))
        fitted, (basis_means, means) = self._weights * group.fitted(coefficients), group.ideal(self._target)
        at_mean_dose = (basis_means @ coefficients)[..., None, :]
        in_target = group.matrix.map(lambda block: linear_index(at_mean_dose, block)[..., 0, :]) - at_mean_dose @ means
        in_target += (coefficients[..., 1:, :] @ means) @ (group.basis - basis_means[:, None])[1:]
        in_target += fitted.sum(axis=-1, keepdims=True) / self._target.sum()
        return np.asarray(self._target * in_target - fitted)

    def recalibrated(self, case_weights: Array) -> "Residualised":
        """For other case weights. A weight that the calibration would make negative is 0."""
        values, target = self.values.copy(), multiply(case_weights, self.tilt)
        weights, size = case_weights * self.values, target.sum()
        for group in self.groups:
            achieved = group.totals(self._weights) / self._target.sum() - np.kron(*group.ideal(self._target))
            wanted = size * (np.kron(*group.ideal(target)) + achieved)
            change = np.maximum(1 + group.fitted(group.solve(weights, wanted - group.totals(weights))), 0.0)
            rows = group.basis[0] > 0
            values[rows] *= change[rows] * ratio(size, np.asarray(weights[rows] @ change[rows]))
        return replace(self, values=values, case_weights=case_weights)
