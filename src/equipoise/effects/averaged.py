"""The averaged standard error: the sandwich, scaled by what it would be on average over the arm that each row is in.

The sandwich is too small when the rare rows with large weights happened not to be drawn. With qᵢ(a) the squared
influence that a working outcome model predicts for row i had it been in arm a, its variance is multiplied by

    Σᵢ cᵢ Σₐ P(a | xᵢ) qᵢ(a) / Σᵢ cᵢ qᵢ(Aᵢ).

With right scores that tends to 1 whatever the working model. q is taken per unit of case weight, and c enters once: its
square would spoil the limit when sampling depends on the arm.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from equipoise.inference.intervals import Estimates, Intervals, Transform, jacobian, wald_intervals
from equipoise.lazy import cached_property
from equipoise.methods.estimands import MODEL_FREE, Estimand
from equipoise.methods.scores import IndexScores
from equipoise.numerics.arrays import Array, Mask, groups_first, multiply, ratio
from equipoise.numerics.blocks import Matrix, sum_rows
from equipoise.numerics.index_model import weigh
from equipoise.numerics.linear import independent_columns, invert
from equipoise.numerics.products import cross, gram, linear_index
from equipoise.numerics.threads import serial_blas

# What a row's weight multiplies in its influence: its outcome less the arm's mean, the outcome itself, or its residual.
# Exact balance removes the working model's share as an augmented estimator does, so both have the last form.
Form: TypeAlias = Literal["centred", "raw", "residual"]


@dataclass(frozen=True, eq=False)
class WorkingOutcome:
    """Each arm's least-squares fit."""

    means: Array  # (..., arms, n)
    variances: Array  # (..., arms), the mean squared residuals.
    ranks: Array  # (..., arms), the columns that are not redundant.


@serial_blas
def fit_working_outcome(matrix: Matrix, outcome: Array, member: Mask, case_weights: Array) -> WorkingOutcome:
    def normal_equations(block: Array, outcome: Array, member: Mask, case_weights: Array) -> tuple[Array, Array]:
        weights = member * case_weights[..., None, :]
        squares = np.stack([gram(of_arm, block) for of_arm in groups_first(weights)], axis=-3)
        return squares, cross(weights * outcome[..., None, :], block)

    squares, products = matrix.sum(normal_equations, outcome, member, case_weights)
    free = independent_columns(squares)
    coefficients = (invert(squares, free) @ products[..., None])[..., 0]
    means = matrix.map(lambda block: linear_index(coefficients, block))

    def residual_sums(means: Array, outcome: Array, member: Mask, case_weights: Array) -> tuple[Array]:
        residuals = (outcome[..., None, :] - means) * member
        return (np.vecdot(weigh(residuals, case_weights), residuals),)

    (sums,) = sum_rows(residual_sums, means, outcome, member, case_weights)
    return WorkingOutcome(means, ratio(sums, squares[..., 0, 0]), free.sum(axis=-1))


@dataclass(frozen=True, eq=False)
class WorkingInfluence:
    """The influence on the arms' means that each row would have in each arm, were the working models right."""

    outcome: WorkingOutcome
    probabilities: Array
    member: Mask
    case_weights: Array
    estimand: Estimand
    form: Form
    fitted: IndexScores | None = None  # The likelihood behind the probabilities, if its fit is allowed for.

    @serial_blas
    @np.errstate(all="ignore")
    def factor(self, slopes: Array) -> Array:
        """What to multiply the variances of r quantities by, given their (r, arms, ...) derivatives in the means."""
        slopes = np.moveaxis(slopes, 1, -1)[..., None]
        rows = self.probabilities, self.outcome.means, self.member, self.case_weights
        if (fitted := self.fitted) is None or (self.form == "residual" and self.estimand.name in MODEL_FREE):
            expected, observed = sum_rows(lambda *rows: self._squares(slopes, None, *rows), *rows)
        else:
            matrix, direction = fitted.named.model.objective.matrix, self._direction(fitted, slopes)
            own_arm = np.eye(self.member.shape[-2])[..., None]

            def squares(block: Array, index: Array, probabilities: Array, *rows: Array) -> tuple[Array, Array]:
                moved = linear_index(direction, block)
                by_arm = [(moved * _chain(fitted, index, probabilities, arm)).sum(axis=-2) for arm in own_arm]
                return self._squares(slopes, np.stack(by_arm, axis=-2), probabilities, *rows)

            expected, observed = matrix.sum(squares, fitted.index, *rows)
        return np.where(observed == 0, 1.0, expected / observed)

    def _squares(
        self, slopes: Array, of_fit: Array | None, probabilities: Array, means: Array, member: Mask, c: Array
    ) -> tuple[Array, Array]:
        """The factor's numerator and denominator. `of_fit` is the influence that runs through the score's fit."""
        tilt = self.estimand.tilt(probabilities)[..., None, :]
        weights = slopes * (tilt / probabilities)
        if probabilities.min() == 0:
            weights = np.where(probabilities == 0, 0.0, weights)
        # Work in place, since these passes are a tenth of a simulation's time.
        squares = np.zeros_like(weights) if self.form == "residual" else weights * self._weighted_part(means)
        if of_fit is not None:
            squares += of_fit
        if self.form != "centred":
            in_target = tilt if self.estimand.focal is None else self.estimand.elasticity(probabilities)
            squares += self._target_part(slopes, means) * (1.0 if self.estimand.name == "ATE" else in_target)
        squares *= squares
        weights *= weights
        weights *= self.outcome.variances[..., None]
        squares += weights
        squares = weigh(squares, c)
        return np.vecdot(squares, probabilities).sum(axis=-1), np.vecdot(squares, member * 1.0).sum(axis=-1)

    def _direction(self, fitted: IndexScores, slopes: Array) -> Array:
        """H⁻¹ ∂θ/∂β as (r, ..., indices, columns), with the derivative averaged over the arms."""
        model, estimand = fitted.named.model, self.estimand

        def sums(block: Array, index: Array, probabilities: Array, means: Array, c: Array) -> tuple[Array]:
            tilt = multiply(estimand.tilt(probabilities), c)
            on_weights = weigh(slopes * self._weighted_part(means), tilt)
            on_probabilities = -on_weights
            if estimand.name != "ATE":
                on_tilt = on_weights.sum(axis=-2, keepdims=True)
                if self.form != "centred" and estimand.focal is None:
                    on_tilt = on_tilt + weigh(self._target_part(slopes, means), tilt)
                on_probabilities = on_probabilities + on_tilt * estimand.elasticity(probabilities)
            return (cross(_chain(fitted, index, probabilities, on_probabilities), block),)

        rows = fitted.index, self.probabilities, self.outcome.means, self.case_weights
        (derivative,) = model.objective.matrix.sum(sums, *rows)
        solved = (model.inverse_hessian @ derivative.reshape(*derivative.shape[:-2], -1, 1))[..., 0]
        return model.objective.by_index(solved / model.objective.total_weight[..., None])

    def _weighted_part(self, means: Array) -> Array:
        """What the weight multiplies, noise apart."""
        if self.form == "centred":
            return np.asarray(means - self._target_means)
        return means if self.form == "raw" else np.zeros_like(means)

    def _target_part(self, slopes: Array, means: Array) -> Array:
        """What the row's weight in the target population multiplies, as (r, ..., 1, rows)."""
        part = means - self._target_means if self.form == "residual" else -self._target_means
        return np.asarray((slopes * part).sum(axis=-2, keepdims=True))

    @cached_property
    def _target_means(self) -> Array:
        """(..., arms, 1)."""

        def sums(probabilities: Array, means: Array, case_weights: Array) -> tuple[Array, Array]:
            target = multiply(self.estimand.tilt(probabilities), case_weights)[..., None, :]
            return np.vecdot(means, np.ascontiguousarray(target)), target.sum(axis=-1)

        totals, size = sum_rows(sums, self.probabilities, self.outcome.means, self.case_weights)
        return np.asarray(totals / size)[..., None]


@dataclass(frozen=True, eq=False)
class AveragedEstimates(Estimates):
    """`covariance` is the sandwich's. The factor on it belongs to the quantity, so it is found for each."""

    working: WorkingInfluence

    def intervals(self, level: float, transform: Transform = np.positive) -> Intervals:
        sandwich = super().intervals(level, transform)
        se = sandwich.se * np.sqrt(self.working.factor(jacobian(transform, self.values)))
        return wald_intervals(sandwich.estimate, se, self.degrees_of_freedom, level)


def _chain(fitted: IndexScores, index: Array, probabilities: Array, elasticity: Array) -> Array:
    """`Link.chain`, with 0 for a row that separation has put in its arm for certain."""
    slopes = fitted.link.chain(index, probabilities, elasticity)
    return np.where(probabilities.max(axis=-2, keepdims=True) < 1, slopes, 0.0) if fitted.named.separating else slopes
