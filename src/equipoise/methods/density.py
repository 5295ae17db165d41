"""Weights for a dose: its marginal density over its density given the covariates."""

from dataclasses import dataclass, replace

import numpy as np

from equipoise.data.design import Design
from equipoise.data.treatment import Dose
from equipoise.errors import FitError
from equipoise.lazy import cached_property
from equipoise.methods.base import Fit
from equipoise.methods.scores import NamedModel
from equipoise.numerics.arrays import Array
from equipoise.numerics.densities import KernelDensity, Shape, StandardNormal
from equipoise.numerics.index_model import MeanLoss, fit_index_model
from equipoise.numerics.stages import unit

DENSITIES = ("normal", "kernel")

_DETERMINED = 1e-12  # The share of the dose's variance below which its residuals are mere rounding.


@dataclass(frozen=True, eq=False)
class Normal:
    """The row loss of a normal dose whose variance, (..., 1, 1), is held fixed."""

    variance: Array

    def value_and_slope(self, index: Array, /, *responses: Array) -> tuple[Array, Array]:
        error = index - responses[0]
        return 0.5 * np.square(error) / self.variance, error / self.variance

    def curvature(self, index: Array, /, *responses: Array) -> Array:
        return np.ones_like(index) / self.variance


@dataclass(frozen=True, eq=False)
class Density:
    """A stage: the density of each row's dose, for residuals about `mean` that share one distribution.

    The mean comes from `named` if there is a model, is the weighted mean if it has one value for all rows, and
    otherwise counts as given. A row with no case weight gets the density of a residual of 0.
    """

    dose: Dose
    mean: Array  # (..., n) or (..., 1)
    case_weights: Array
    kind: str = "normal"
    named: NamedModel | None = None

    @property
    def models(self) -> tuple[NamedModel, ...]:
        return () if self.named is None else (self.named,)

    @cached_property
    def sd(self) -> Array:
        """Of the residuals, by maximum likelihood, as (..., 1). NaN where the mean leaves nothing of the dose."""
        variance = average(np.square(self._residuals), self.case_weights)
        return np.sqrt(np.where(variance > _DETERMINED * dose_variance(self.dose, self.case_weights), variance, np.nan))

    @cached_property
    def log_values(self) -> Array:
        return np.asarray(self._shape.log_values - np.log(self.sd))

    @cached_property
    def values(self) -> Array:
        return np.exp(self.log_values)

    def pull_back(self, sensitivity: Array) -> Array:
        z, shares = self._z, self._shares
        on_z, influence = self._shape.pull_back(sensitivity)
        on_log_sd = -(sensitivity + on_z * z).sum(axis=-1, keepdims=True)
        influence = influence + on_log_sd * (0.5 * shares * (np.square(z) - 1))
        # A least-squares mean minimises the SD, so it has no route to θ through that.
        if self.named is not None:
            return np.asarray(influence + self.named.model.pull_back(on_z, (-np.ones_like(z) / self.sd)[..., None, :]))
        if self.mean.shape[-1] == 1:
            return np.asarray(influence - on_z.sum(axis=-1, keepdims=True) * (shares * z))
        return np.asarray(influence)

    @property
    def _residuals(self) -> Array:
        return np.where(self.case_weights > 0, self.dose.values - self.mean, 0.0)

    @property
    def _shares(self) -> Array:
        return np.asarray(self.case_weights / self.case_weights.sum(axis=-1, keepdims=True))

    @cached_property
    def _z(self) -> Array:
        return np.asarray(self._residuals / self.sd)

    @cached_property
    def _shape(self) -> Shape:
        if self.kind == "normal":
            return StandardNormal(self._z)
        n_rows = np.count_nonzero(self.case_weights, axis=-1, keepdims=True)
        return KernelDensity(self._z, self._shares, 0.9 * n_rows**-0.2)


@dataclass(frozen=True, eq=False)
class DensityRatio:
    """A stage: one density over another. Taken on the log scale, since both can underflow where the ratio does not."""

    numerator: Density
    denominator: Density

    @cached_property
    def values(self) -> Array:
        with np.errstate(over="ignore"):
            return np.asarray(np.exp(self.numerator.log_values - self.denominator.log_values))

    def pull_back(self, sensitivity: Array) -> Array:
        return np.asarray(self.numerator.pull_back(sensitivity) - self.denominator.pull_back(sensitivity))


def dose_variance(dose: Dose, case_weights: Array) -> Array:
    """As (..., 1). A dose that does not vary is an error, or NaN in a batch."""
    present = case_weights > 0
    varies = np.where(present, dose.values, -np.inf).max(-1) > np.where(present, dose.values, np.inf).min(-1)
    if varies.ndim == 0 and not varies:
        raise FitError(f"Every row has the same {dose.name!r}.", "There are no doses to compare here.")
    variance = average(np.square(dose.values - average(dose.values, case_weights)), case_weights)
    return np.where(varies[..., None], variance, np.nan)


def marginal_density(dose: Dose, case_weights: Array, kind: str = "normal") -> Density:
    return Density(dose, average(dose.values, case_weights), case_weights, kind)


def fit_density(
    design: Design, dose: Dose, case_weights: Array, kind: str = "normal", start: NamedModel | None = None
) -> Density:
    """The density of the dose given a design, about its least-squares fit. `start` is an earlier one's `named`."""
    loss = start.model.objective.loss if start else Normal(dose_variance(dose, case_weights)[..., None])
    objective = MeanLoss(design.model, loss, (dose.values[..., None, :],), case_weights)
    model = fit_index_model(objective, start.model if start else None)
    converged = model.solution.converged
    if converged.ndim == 0 and not converged:
        raise FitError(
            f"The model for {dose.name!r} did not converge.",
            "Look for wild values, and for covariates that nearly repeat one another.",
        )
    density = _checked(Density(dose, np.where(converged[..., None], model.index()[..., 0, :], np.nan), case_weights))
    # With the residuals' variance in the loss, the Hessian is the information that Wald tests need.
    model = replace(model, objective=replace(objective, loss=Normal(np.square(density.sd)[..., None])))
    return replace(density, kind=kind, named=NamedModel(model, design, (dose.name,), likelihood=True))


def fit_density_ratio(design: Design, dose: Dose, case_weights: Array, kind: str, start: Fit | None = None) -> Fit:
    """The weights f(dose) / f(dose | x) of a linear model."""
    return _ratio(fit_density(design, dose, case_weights, kind, start.models[0] if start else None))


def fit_from_predicted_dose(dose: Dose, predicted: Array, case_weights: Array, kind: str = "normal") -> Fit:
    """The same weights about (..., n) predictions from any regressor, which count as given."""
    return _ratio(_checked(Density(dose, predicted, case_weights, kind)))


def _ratio(conditional: Density) -> Fit:
    marginal = marginal_density(conditional.dose, conditional.case_weights, conditional.kind)
    return Fit(DensityRatio(marginal, conditional), unit(conditional.dose.values.shape[-1]), models=conditional.models)


def _checked(density: Density) -> Density:
    if density.sd.ndim == 1 and np.isnan(density.sd[0]):
        raise FitError(
            f"The covariates determine {density.dose.name!r} exactly, so nobody could have had another dose.",
            "Leave out any covariate that the dose was computed from.",
        )
    return density


def average(values: Array, case_weights: Array) -> Array:
    """The weighted mean, as (..., 1)."""
    with np.errstate(invalid="ignore"):
        return np.asarray((np.vecdot(values, case_weights) / case_weights.sum(axis=-1))[..., None])
