"""Entropy balancing for a dose: keep the means of dose and covariates, and set their covariances to zero."""

from dataclasses import dataclass, field, replace

import numpy as np

from equipoise.data.design import Design
from equipoise.data.treatment import Dose
from equipoise.errors import FitError, listing
from equipoise.lazy import cached_property
from equipoise.methods.base import Fit
from equipoise.methods.conditions import VERIFIED, BalancedFit, Balancing, Conditions
from equipoise.methods.density import average, dose_variance
from equipoise.methods.scores import NamedModel
from equipoise.numerics.arrays import Array, Mask, ratio
from equipoise.numerics.blocks import InMemory
from equipoise.numerics.hull import nearest_mean
from equipoise.numerics.index_model import IndexModel, MeanLoss, fit_index_model
from equipoise.numerics.moments import column_moments
from equipoise.numerics.products import cross
from equipoise.numerics.stages import unit
from equipoise.numerics.tilting import Exponential

_MAX_ROUNDS = 100
_SETTLED = 1e-8  # Well inside the margin that `Conditions.allowance` leaves.
_MAX_STRETCH = 20.0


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


@dataclass(frozen=True, eq=False, kw_only=True)
class DoseFit(BalancedFit):
    """A fit that may have failed."""

    weights: DoseTilted = field(kw_only=False)


def balance_dose(
    method: Balancing, design: Design, dose: Dose, case_weights: Array, start: Fit | None = None
) -> BalancedFit:
    """A tolerance is on the weighted correlations. The means are always kept exactly."""
    if isinstance(start, BalancedFit):
        fit = _fit(start.conditions, dose, case_weights, start)
    else:
        fit = _first_fit(method, design, dose, case_weights)
    if case_weights.ndim > 1 or fit.weights.succeeded.all():
        return fit
    problem, least = _obstacles(fit.conditions, dose, case_weights)
    enough = None if start else _workable_tolerance(method, design, dose, case_weights, least)
    allow = f"a {'larger ' * bool(method.tolerance)}tolerance" if enough is None else f"tolerance={enough:g}"
    raise FitError(problem, f"Allow {allow}, merge rare levels, leave terms out, or narrow the range of doses.")


def _first_fit(method: Balancing, design: Design, dose: Dose, case_weights: Array) -> DoseFit:
    design = method.expanded_design(design, case_weights)
    products = (np.arange(2 * design.n_model) > design.n_model) * 1.0
    conditions = Conditions(design, _scales(design, dose, case_weights), method.tolerance, products)
    fit = _fit(conditions, dose, case_weights, None)
    return _settle(fit, dose, case_weights) if method.tolerance else fit


def _settle(fit: DoseFit, dose: Dose, case_weights: Array) -> DoseFit:
    """The solver bounds covariances, and a correlation divides by SDs that move with the weights.

    So refit until the SDs assumed are those achieved. Anderson's extrapolation saves most of the rounds.
    """
    first, last = fit, None
    for _ in range(_MAX_ROUNDS):
        succeeded = fit.weights.succeeded[..., None]
        scales = _scales(first.conditions.design, dose, case_weights * np.where(succeeded, fit.weights.values, 1.0))
        achieved = np.where(succeeded, scales, fit.conditions.sd)
        gap = np.log(achieved / fit.conditions.sd)
        settled = np.abs(gap).max(axis=-1) < _SETTLED
        if settled.all():
            break
        aim = achieved
        if last is not None:
            change = gap - last[1]
            stretch = ratio(-np.vecdot(gap, change), np.vecdot(change, change)).clip(-0.5, _MAX_STRETCH)
            aim = achieved * (achieved / last[0]) ** stretch[..., None]
        last, fit = (achieved, gap), _fit(replace(first.conditions, sd=aim), dose, case_weights, first)
        if aim is not achieved and not fit.weights.succeeded.all():  # It may only have gone too far.
            fit = _fit(replace(first.conditions, sd=achieved), dose, case_weights, first)
    weights = replace(fit.weights, succeeded=fit.weights.succeeded & settled)
    return fit if weights.succeeded.all() else replace(first, weights=weights)


def _fit(conditions: Conditions, dose: Dose, case_weights: Array, start: Fit | None) -> DoseFit:
    design, basis = conditions.design, dose_basis(dose, case_weights)
    with np.errstate(all="ignore"):
        least = case_weights.min(axis=-1, where=case_weights > 0, initial=np.inf)
        floor = Exponential().floor(case_weights.sum(axis=-1) / least)
    objective = MeanLoss(design.model, DoseLoss(), (basis,), case_weights, 2, lasso=conditions.allowance, floor=floor)
    model = fit_index_model(objective, start.models[0].model if start else None)
    named = NamedModel(model, design, ("the log weight", f"its slope in {dose.name}, about the mean"))
    weights = DoseTilted(model, conditions.met_by(model))
    return DoseFit(weights, unit(basis.shape[-1]), models=(named,), conditions=conditions)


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


def _obstacles(conditions: Conditions, dose: Dose, case_weights: Array) -> tuple[str, float]:
    """Why no weights were found, and the least bound on the standardised covariances that any weights could meet."""
    design, rows = conditions.design, np.flatnonzero(case_weights)
    columns, doses = design.model.take(rows), dose.values[rows]
    means, mean_dose = columns @ case_weights[rows] / case_weights.sum(), average(dose.values, case_weights)[0]
    centred = columns - np.r_[0.0, means[1:]][:, None]
    gaps = InMemory(np.r_[columns - means[:, None], centred * (doses - mean_dose)])
    # No tolerance loosens the means, so a gap in one counts a thousand times over.
    units = conditions.sd * np.where(conditions.share, 1.0, 1e-3)
    nearest = nearest_mean(gaps, np.ones(len(rows), bool), np.zeros(len(units)), units)
    aim = f"to within {conditions.tolerance:g} of 0" if conditions.tolerance else "to 0"
    opening = f"No weights were found that bring the correlations of {dose.name!r} {aim}"
    if nearest is None or nearest.distance <= conditions.tolerance + VERIFIED:
        cause = f"{len(rows):,} rows must meet {len(units):,} conditions, at or past the edge of their reach"
        return f"{opening}: {cause}.", conditions.tolerance

    def state(j: int) -> str:
        if len(np.unique(columns[j])) != 2:
            return design.columns[j].name
        own = doses[columns[j] == columns[j].max()]
        return f"{design.columns[j].name} (doses from {own.min():.4g} to {own.max():.4g})"

    culprits = [state(j) for j in (nearest.binding - design.n_model).tolist() if j > 0]
    problem = (
        f"{opening} and keep its mean of {mean_dose:.4g}. For {listing(culprits, 5)}, the covariance comes no nearer "
        f"than {nearest.distance:.2g} times the unweighted SDs."
    )
    return problem, float(nearest.distance)


def _workable_tolerance(
    method: Balancing, design: Design, dose: Dose, case_weights: Array, least: float
) -> float | None:
    """One that has been tried. The weighted SDs move, so `least` need not be enough."""
    for multiple in (1.1, 1.3, 1.6, 2.5, 5, 10):
        tolerance = min(float(f"{max(least, 0.01) * multiple:.2g}"), 1.0)
        if _first_fit(replace(method, tolerance=tolerance), design, dose, case_weights).weights.succeeded.all():
            return tolerance
    return None
