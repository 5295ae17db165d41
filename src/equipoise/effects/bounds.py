"""Bounds on each arm's mean under the marginal sensitivity model.

Of a row's weight w = h / p, the part h stands for the row itself and the rest, h (1 − p) / p, for people like it who
were not seen in its arm. An unmeasured confounder may multiply those odds, and so that rest, by anything from 1/Γ to Γ.
A weighted mean is greatest when rows above it get Γ and rows below it 1/Γ, so one sort finds the bounds for every Γ.
"""

from dataclasses import dataclass

import numpy as np

from equipoise.inference.estimator import Estimate, Estimator
from equipoise.numerics.arrays import Array, Codes, ratio
from equipoise.numerics.stages import Known, add
from equipoise.numerics.weights import AnalysisWeights, Sensitivity


@dataclass(frozen=True, eq=False)
class Bounds:
    """For each Γ in turn, the least value of each of the estimator's quantities and then the greatest.

    Each quantity must depend on the weights only through one normalised weighted mean, of outcomes or of residuals,
    over the rows whose code in `cells` is its position.
    """

    estimator: Estimator
    cells: Codes
    gammas: tuple[float, ...]

    def __call__(self, weights: AnalysisWeights, start: Estimate | None = None) -> Estimate:
        weights = weights.unstabilised()
        plain = self.estimator(weights, start.models[0] if start else None)
        on_weight = plain.sensitivity().weight
        assert on_weight is not None
        values = weights.values
        own = np.minimum(weights.target, values)
        # What multiplies the rest of the weight of a row above the bound; one below it gets the reciprocal.
        odds = np.array([(1 / gamma, gamma) for gamma in self.gammas]).ravel()

        residuals, shifts = np.zeros(values.shape), np.empty((len(odds), *plain.values.shape))
        for cell, terms in enumerate(on_weight):
            rows = np.flatnonzero(self.cells == cell)
            in_cell = values[..., rows]
            # A weighted mean's derivative in log w is w (y − mean) / Σw, whatever it is the mean of.
            residuals[..., rows] = ratio(terms[..., rows], in_cell) * in_cell.sum(axis=-1, keepdims=True)
            shifts[:, cell] = _extremes(residuals[..., rows], own[..., rows], in_cell - own[..., rows], odds)

        def at_extreme(factor: float, shift: Array) -> tuple[Array, Array | None, Array | None]:
            """At the optimum, which rows get Γ can be held fixed."""
            threshold = np.moveaxis(shift, 0, -1).take(self.cells, axis=-1, mode="clip")
            factors = np.where(residuals > threshold, factor, 1 / factor)
            extreme = own + (values - own) * factors
            changed = AnalysisWeights(weights.case_weights, Known(ratio(extreme, weights.case_weights)), weights.tilt)
            terms = self.estimator(changed, plain).sensitivity()
            assert terms.weight is not None
            through_tilt = terms.weight * ratio(own * (own < values) * (1 - factors), extreme)
            return terms.weight - through_tilt, add((terms.target, through_tilt)), terms.case

        def sensitivity() -> Sensitivity:
            routes = zip(*map(at_extreme, odds, shifts), strict=True)
            return Sensitivity(*(None if terms[0] is None else np.concatenate(terms) for terms in routes))

        bounds = (plain.values + shifts).reshape(-1, *plain.values.shape[1:])
        return Estimate(bounds, weights, sensitivity, (plain,))


@np.errstate(invalid="ignore", divide="ignore")
def _extremes(residuals: Array, own: Array, rest: Array, odds: Array) -> list[Array]:
    """The greatest weighted mean of the residuals for odds above 1 and the least for odds below, over every cut."""
    order = residuals.argsort(axis=-1)
    rest, ordered = np.take_along_axis(rest, order, -1), np.take_along_axis(residuals, order, -1)
    sizes, sums = rest.cumsum(axis=-1), (rest * ordered).cumsum(axis=-1)
    own_size, own_sum = own.sum(axis=-1, keepdims=True), np.vecdot(own, residuals)[..., None]
    extremes = []
    for factor in odds:
        change = 1 / factor - factor
        means = (own_sum + factor * sums[..., -1:] + change * sums) / (
            own_size + factor * sizes[..., -1:] + change * sizes
        )
        extremes.append(means.max(axis=-1) if factor > 1 else means.min(axis=-1))
    return extremes
