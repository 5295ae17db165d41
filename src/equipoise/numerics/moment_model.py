"""Logistic scores fitted to moment conditions that are the gradient of no loss, by the generalised method of moments.

A row's moments are its multipliers R(η), each times its covariates. With g their case-weighted mean and Σ their
covariance at the maximum-likelihood fit, the objective is gᵀΣ⁻¹g / 2. With as many moments as coefficients its
minimum is the root of g, and Σ only scales the search.
"""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from equipoise.numerics.arrays import Array, Mask
from equipoise.numerics.index_model import IndexModel, MeanLoss, gram_by_index, weigh
from equipoise.numerics.linear import equilibrate, independent_columns, invert, restrict
from equipoise.numerics.links import Multinomial
from equipoise.numerics.newton import minimise
from equipoise.numerics.products import cross, gram, linear_index


@dataclass(frozen=True)
class Multipliers:
    """For each arm but the first, its weight less the first arm's; then, if asked for, the likelihood's residuals.

    `p` and `member` are (..., arms, rows). Derivatives are those of z·R, for a (..., multipliers, rows) mixture z.
    """

    focal: int | None  # The target arm. Without one, everyone is the target.
    with_likelihood: bool

    def values(self, p: Array, member: Mask) -> Array:
        balance = self._contrast(member) * self._weight(p, member)
        return np.concatenate([balance, (member - p)[..., 1:, :]], axis=-2) if self.with_likelihood else balance

    def slope(self, p: Array, member: Mask, z: Array) -> Array:
        slope = self._balance(p, member, z) * self._elasticity(p, member)
        return np.asarray(slope - p[..., 1:, :] * self._centred(p, z) if self.with_likelihood else slope)

    def curvature(self, p: Array, member: Mask, z: Array) -> Array:
        others, elasticity = p[..., 1:, :], self._elasticity(p, member)
        eye, of_weight = np.eye(others.shape[-2])[..., None], _outer(elasticity, elasticity)
        if self.focal is None:
            of_weight = of_weight + eye * others[..., None, :] - _outer(others, others)
        curvature = self._balance(p, member, z)[..., None, :] * of_weight
        if not self.with_likelihood:
            return np.asarray(curvature)
        moved = others * self._centred(p, z)
        return np.asarray(curvature - eye * moved[..., None, :] + _outer(moved, others) + _outer(others, moved))

    def _contrast(self, member: Mask) -> Array:
        return np.asarray(member[..., 1:, :] * 1.0 - member[..., :1, :])

    def _weight(self, p: Array, member: Mask) -> Array:
        tilt = 1.0 if self.focal is None else p[..., self.focal, None, :]
        return np.asarray(tilt / (p * member).sum(axis=-2, keepdims=True))

    def _elasticity(self, p: Array, member: Mask) -> Array:
        """∂log weight/∂η."""
        target = p if self.focal is None else np.eye(p.shape[-2])[:, self.focal, None]
        return np.asarray((target - member)[..., 1:, :])

    def _balance(self, p: Array, member: Mask, z: Array) -> Array:
        contrast = self._contrast(member)
        return np.asarray(_dot(z[..., : contrast.shape[-2], :], contrast) * self._weight(p, member))

    def _centred(self, p: Array, z: Array) -> Array:
        on_residuals = z[..., p.shape[-2] - 1 :, :]
        return np.asarray(on_residuals - _dot(on_residuals, p[..., 1:, :]))


@dataclass(frozen=True, eq=False, kw_only=True)
class MomentLoss(MeanLoss):
    """The objective. `first` is the maximum-likelihood fit, and `precision` is Σ⁻¹ in the moments that are `kept`."""

    multipliers: Multipliers
    first: IndexModel
    precision: Array
    kept: Mask

    def by_multiplier(self, vector: Array) -> Array:
        return vector.reshape(*vector.shape[:-1], -1, self.matrix.shape[-2])

    def moments(self, coefficients: Array) -> Array:
        """g as (..., multipliers × columns)."""
        beta = self.by_index(coefficients)

        def sums(block: Array, case_weights: Array, member: Mask) -> tuple[Array]:
            return (cross(weigh(self.multipliers.values(_scores(beta, block), member), case_weights), block),)

        (totals,) = self.matrix.sum(sums, self.case_weights, self.responses[0])
        return np.asarray(self.gather(totals) / self.total_weight[..., None])

    def jacobian(self, coefficients: Array) -> Array:
        """∂g/∂β as (..., multipliers × columns, k × columns)."""
        beta, picks = self.by_index(coefficients), np.eye(self.kept.shape[-1] // self.matrix.shape[-2])[..., None]

        def sums(block: Array, case_weights: Array, member: Mask) -> tuple[Array]:
            p = _scores(beta, block)
            slopes = [weigh(self.multipliers.slope(p, member, pick), case_weights) for pick in picks]
            return (np.block([[gram(slope[..., j, :], block) for j in range(self.n_indices)] for slope in slopes]),)

        (jacobian,) = self.matrix.sum(sums, self.case_weights, self.responses[0])
        return np.asarray(jacobian / self.total_weight[..., None, None])

    def prices(self, moments: Array) -> Array:
        """Σ⁻¹g as (..., multipliers, columns)."""
        return self.by_multiplier((self.precision @ moments[..., None])[..., 0])

    def value_and_gradient(self, coefficients: Array) -> tuple[Array, Array]:
        beta, moments = self.by_index(coefficients), self.moments(coefficients)
        prices = self.prices(moments)

        def sums(block: Array, case_weights: Array, member: Mask) -> tuple[Array]:
            slope = self.multipliers.slope(_scores(beta, block), member, linear_index(prices, block))
            return (cross(weigh(slope, case_weights), block),)

        (gradient,) = self.matrix.sum(sums, self.case_weights, self.responses[0])
        return 0.5 * np.vecdot(moments, self.gather(prices)), self.gather(gradient) / self.total_weight[..., None]

    def hessian(self, coefficients: Array) -> Array:
        """Exact where that is positive definite, as it is at a minimum, and Gauss and Newton's elsewhere."""
        jacobian = self.jacobian(coefficients)
        outer = jacobian.mT @ self.precision @ jacobian
        if not self.multipliers.with_likelihood:  # The rest vanishes at a root.
            return np.asarray(outer)
        beta, prices = self.by_index(coefficients), self.prices(self.moments(coefficients))

        def sums(block: Array, case_weights: Array, member: Mask) -> tuple[Array]:
            curvature = self.multipliers.curvature(_scores(beta, block), member, linear_index(prices, block))
            return (gram_by_index(curvature, case_weights, block),)

        (rest,) = self.matrix.sum(sums, self.case_weights, self.responses[0])
        exact = outer + rest / self.total_weight[..., None, None]
        scaled, _ = equilibrate(restrict(np.where(np.isfinite(exact), exact, 0.0), self.first.free))
        convex = np.linalg.eigvalsh(scaled)[..., 0] > -1e-12
        return np.asarray(np.where(convex[..., None, None], exact, outer))


class MomentModel(IndexModel):
    """A minimised `MomentLoss`."""

    objective: MomentLoss

    def row_moments(self, mixtures: Array) -> Array:
        """Each row's case-weighted moments, in (q, ..., multipliers, columns) mixtures, as (q, ..., n)."""
        objective, beta = self.objective, self.coefficients

        def terms(block: Array, case_weights: Array, member: Mask) -> Array:
            values = objective.multipliers.values(_scores(beta, block), member)
            return weigh(_dot(linear_index(mixtures, block), values), case_weights)[..., 0, :]

        return objective.matrix.map(terms, objective.case_weights, objective.responses[0])

    def pull_back_coefficients(self, sensitivity: Array) -> Array:
        """The minimum has Jᵀv = 0, with J the Jacobian and v = Σ⁻¹g. A case weight moves J, g and Σ, and Σ again
        through the first fit; the terms in v vanish at a root.
        """
        objective, multipliers, beta = self.objective, self.objective.multipliers, self.coefficients
        solved = self.solve(objective.gather(sensitivity)) / -objective.total_weight[..., None]
        on_moments = objective.prices((objective.jacobian(self.solution.coefficients) @ solved[..., None])[..., 0])
        rows = objective.case_weights, objective.responses[0]

        influence = self.row_moments(on_moments)
        if not multipliers.with_likelihood:
            return influence
        direction, first = objective.by_index(solved), objective.first
        prices = objective.prices(objective.moments(self.solution.coefficients))

        def spread(block: Array) -> tuple[Array, Array]:
            u, v = linear_index(on_moments, block), linear_index(prices, block)
            return _covariance_between(multipliers, _scores(first.coefficients, block), u, v)

        def through_the_rest(block: Array, case_weights: Array, member: Mask) -> Array:
            slope = multipliers.slope(_scores(beta, block), member, linear_index(prices, block))
            return weigh(_dot(linear_index(direction, block), slope) - spread(block)[0], case_weights)[..., 0, :]

        (on_first,) = objective.matrix.sum(lambda block, c: (cross(weigh(spread(block)[1], c), block),), rows[0])
        influence = influence + objective.matrix.map(through_the_rest, *rows)
        return np.asarray(influence - first.pull_back_coefficients(on_first))


def fit_moments(first: IndexModel, multipliers: Multipliers, start: IndexModel | None = None) -> MomentModel:
    """`first` is the maximum-likelihood fit with these case weights. Moments that repeat others are left out."""
    likelihood = first.objective
    covariance = (
        moment_covariance(first, multipliers, likelihood.case_weights) / likelihood.total_weight[..., None, None]
    )
    kept = independent_columns(covariance) if start is None else cast(MomentLoss, start.objective).kept
    parts = likelihood.matrix, likelihood.loss, likelihood.responses, likelihood.case_weights, likelihood.n_indices
    objective = MomentLoss(*parts, multipliers=multipliers, first=first, precision=invert(covariance, kept), kept=kept)
    # Always from the first fit: the objective need not be convex, and a refit must find the minimum that a fit would.
    origin = first.solution.coefficients
    solution = minimise(objective, origin, first.free, invert(objective.hessian(origin), first.free))
    return MomentModel(
        objective, replace(solution, converged=solution.converged & first.solution.converged), first.free
    )


def moment_covariance(model: IndexModel, multipliers: Multipliers, weights: Array) -> Array:
    """The weighted sum of each row's covariance of its moments, were its arm drawn from the model's scores."""
    beta = model.coefficients

    def sums(block: Array, weights: Array) -> tuple[Array]:
        p = _scores(beta, block)
        by_arm = (multipliers.values(p, member) for member in _each_arm(p))
        expected = sum(_outer(values * p[..., arm, None, :], values) for arm, values in enumerate(by_arm))
        return (gram_by_index(np.asarray(expected), weights, block),)

    return model.objective.matrix.sum(sums, weights)[0]


def _covariance_between(multipliers: Multipliers, p: Array, u: Array, v: Array) -> tuple[Array, Array]:
    """A row's covariance of u·R and v·R, and its derivative in the row's indices."""
    covariance = slope = np.zeros(())
    for arm, member in enumerate(_each_arm(p)):
        values, chance = multipliers.values(p, member), p[..., arm, None, :]
        along_u, along_v = _dot(u, values), _dot(v, values)
        covariance = covariance + chance * along_u * along_v
        moved = along_u * multipliers.slope(p, member, v) + along_v * multipliers.slope(p, member, u)
        slope = slope + chance * (moved + along_u * along_v * (member - p)[..., 1:, :])
    return covariance, slope


def _scores(beta: Array, block: Array) -> Array:
    return Multinomial().probabilities(linear_index(beta, block), np.array(True))


def _each_arm(p: Array) -> Mask:
    """For each arm, the `member` of a row that is in it."""
    return np.eye(p.shape[-2], dtype=bool)[..., None]


def _dot(left: Array, right: Array) -> Array:
    return np.asarray((left * right).sum(axis=-2, keepdims=True))


def _outer(left: Array, right: Array) -> Array:
    return np.asarray(left[..., :, None, :] * right[..., None, :, :])
