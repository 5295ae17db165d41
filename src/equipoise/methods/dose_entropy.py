"""Entropy balancing for a dose: keep the means of dose and covariates, and set their covariances to zero."""

from dataclasses import dataclass, replace

import numpy as np

from equipoise.data.design import Design
from equipoise.data.treatment import Dose
from equipoise.errors import FitError, listing
from equipoise.lazy import cached_property
from equipoise.methods.base import Fit
from equipoise.methods.conditions import VERIFIED, BalancedFit, Balancing, Conditions
from equipoise.methods.density import average, dose_variance
from equipoise.methods.scores import NamedModel
from equipoise.numerics.arrays import Array, Mask
from equipoise.numerics.blocks import InMemory
from equipoise.numerics.hull import nearest_mean
from equipoise.numerics.index_model import IndexModel, MeanLoss, fit_index_model
from equipoise.numerics.moments import column_moments
from equipoise.numerics.products import cross
from equipoise.numerics.stages import unit
from equipoise.numerics.tilting import Exponential

_MAX_ROUNDS = 100


@dataclass(frozen=True)
class DoseLoss:
    """e^(η₀ + aη₁) − η₀, for the response (1, a) with the dose a centred. Its gradient is the imbalance."""

    def value_and_slope(self, index: Array, /, *responses: Array) -> tuple[Array, Array]:
        weight = _weight(index, responses[0])
        return weight - index[..., :1, :], weight * responses[0] - np.array([[1.0], [0.0]])

    def curvature(self, index: Array, /, *responses: Array) -> Array:
        (basis,) = responses
        return np.asarray((_weight(index, basis) * basis)[..., :, None, :] * basis[..., None, :, :])


@dataclass(frozen=True, eq=False)
class DoseTilted:
    """The stage of weights from a fitted `DoseLoss`."""

    model: IndexModel
    succeeded: Mask

    @cached_property
    def values(self) -> Array:
        objective = self.model.objective
        with np.errstate(all="ignore"):
            weights = _weight(self.model.index(), objective.responses[0])[..., 0, :]
        return np.where(self.succeeded[..., None], np.where(objective.case_weights > 0, weights, 0.0), np.nan)

    def pull_back(self, sensitivity: Array) -> Array:
        def sums(block: Array, sensitivity: Array, basis: Array, shares: Array) -> tuple[Array, Array]:
            return cross(sensitivity[..., None, :] * basis, block), cross(shares[..., None, :], block)[..., 0, :]

        objective = self.model.objective
        basis, shares = objective.responses[0], objective.case_weights / objective.total_weight[..., None]
        on_coefficients, means = objective.matrix.sum(sums, sensitivity, basis, shares)
        # The dose's mean was estimated too, and it moves the target of each product by that covariate's mean.
        moved = (self.model.inverse_hessian[..., means.shape[-1] :] @ means[..., None])[..., 0]
        on_mean = (on_coefficients * objective.by_index(moved)).sum(axis=(-2, -1))
        through_mean = on_mean[..., None] * shares * basis[..., 1, :]
        return np.asarray(self.model.pull_back_coefficients(on_coefficients) + through_mean)


def balance_dose(
    method: Balancing, design: Design, dose: Dose, case_weights: Array, start: Fit | None = None
) -> BalancedFit:
    """A tolerance is on the weighted correlations. The means are always kept exactly."""
    if isinstance(start, BalancedFit):
        return _fit(start.conditions, dose, case_weights, start)
    design = method.expanded_design(design, case_weights)
    if method.tolerance:  # Then a factor's first level is no longer implied by the others.
        design = replace(design, n_model=len(design.columns))
    products = (np.arange(2 * design.n_model) > design.n_model) * 1.0
    conditions = Conditions(design, _scales(design, dose, case_weights), method.tolerance, products)
    fit = _fit(conditions, dose, case_weights, None)
    # The solver bounds covariances. A correlation divides by weighted SDs, which settle within a few rounds.
    for _ in range(_MAX_ROUNDS if method.tolerance else 0):
        scales = _scales(design, dose, case_weights * fit.weights.values)
        if not (np.abs(scales / fit.conditions.sd - 1) > 1e-8).any():
            return fit
        fit = _fit(replace(conditions, sd=scales), dose, case_weights, fit)
    if method.tolerance:
        raise _out_of_reach(fit.conditions, dose, dose_basis(dose, case_weights), case_weights)
    return fit


def _fit(conditions: Conditions, dose: Dose, case_weights: Array, start: Fit | None) -> BalancedFit:
    design, basis = conditions.design, dose_basis(dose, case_weights)
    with np.errstate(all="ignore"):
        least = case_weights.min(axis=-1, where=case_weights > 0, initial=np.inf)
        floor = Exponential().floor(case_weights.sum(axis=-1) / least)
    objective = MeanLoss(design.model, DoseLoss(), (basis,), case_weights, 2, lasso=conditions.allowance, floor=floor)
    model = fit_index_model(objective, start.models[0].model if start else None)
    succeeded = conditions.met_by(model)
    if succeeded.ndim == 0 and not succeeded:
        raise _out_of_reach(conditions, dose, basis, case_weights)
    named = NamedModel(model, design, ("the log weight", f"its slope in {dose.name}, about the mean"))
    return BalancedFit(DoseTilted(model, succeeded), unit(basis.shape[-1]), models=(named,), conditions=conditions)


def dose_basis(dose: Dose, case_weights: Array) -> Array:
    """1 and the centred dose, as (..., 2, n)."""
    centred = dose.values - average(dose.values, case_weights)
    return np.stack([np.ones_like(centred), centred], axis=-2)


def _weight(index: Array, basis: Array) -> Array:
    return np.asarray(np.exp((index * basis).sum(axis=-2, keepdims=True)))


def _scales(design: Design, dose: Dose, weights: Array) -> Array:
    """The SD of each column, and then its product with the dose's SD."""
    no_groups = np.zeros(weights.shape[-1], np.int8)
    sd = np.sqrt(column_moments(design.model, no_groups, 1, [], [weights]).variance[..., 0, :])
    sd = np.where(sd > 0, sd, 1.0)
    return np.concatenate([sd, sd * np.sqrt(dose_variance(dose, weights))], axis=-1)


def _out_of_reach(conditions: Conditions, dose: Dose, basis: Array, case_weights: Array) -> FitError:
    design, rows = conditions.design, np.flatnonzero(case_weights)
    columns = design.model.take(rows)
    means = columns @ case_weights[rows] / case_weights.sum()
    centred = columns - np.r_[0.0, means[1:]][:, None]
    gaps = InMemory(np.r_[columns - means[:, None], centred * basis[1, rows]])
    # No tolerance loosens the means, so a gap in one counts a thousand times over.
    units = conditions.sd * np.where(conditions.share, 1.0, 1e-3)
    nearest = nearest_mean(gaps, np.ones(len(rows), bool), np.zeros(len(units)), units)
    opening = f"No weights were found that remove the correlations of {dose.name!r}"
    others = "merge rare levels, leave terms out, or narrow the range of doses."
    if nearest is None or nearest.distance <= conditions.tolerance + VERIFIED:
        return FitError(
            f"{opening}: {len(rows):,} rows must meet {len(units):,} conditions, at or past the edge of their reach.",
            f"Allow a {'larger ' * bool(conditions.tolerance)}tolerance, {others}",
        )

    def state(j: int) -> str:
        if not design.columns[j].is_level or not (columns[j] > 0).any():
            return design.columns[j].name
        doses = dose.values[rows][columns[j] > 0]
        return f"{design.columns[j].name} (doses from {doses.min():.4g} to {doses.max():.4g})"

    culprits = [state(j) for j in (nearest.binding - design.n_model).tolist() if j > 0]
    return FitError(
        f"{opening}, whose mean is {average(dose.values, case_weights)[0]:.4g}, with {listing(culprits, 5)}.",
        f"The least tolerance that can be met is about {nearest.distance:.2g}. Allow more than that, {others}",
    )
