"""Cox models of weighted episodes, and the log-rank score."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from equipoise.effects.episodes import WeightedEpisodes
from equipoise.errors import FitError
from equipoise.inference.estimator import Estimate
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array
from equipoise.numerics.cox import CoxModel, Hazards, PartialLikelihood, fit_cox
from equipoise.numerics.risk_sets import RiskSets
from equipoise.numerics.weights import AnalysisWeights


def fit_hazards(likelihood: PartialLikelihood, start: CoxModel | None, name: str) -> CoxModel:
    """Alone, a fit that fails raises."""
    model = fit_cox(likelihood, start)
    if model.solution.converged.ndim == 0 and not model.solution.converged:
        raise FitError(
            f"The Cox model of {name} has no finite fit, as when a group has no events or one at a time is at risk.",
            "Merge rare levels, leave terms out, or compare risks instead.",
        )
    return model


@dataclass(frozen=True, eq=False)
class ProportionalHazards:
    """A Cox model, fitted when it is first needed."""

    weighted: WeightedEpisodes
    risk_sets: RiskSets
    columns: Array  # (p, members)
    name: str
    start: CoxModel | None = None

    @property
    def weights(self) -> AnalysisWeights:
        return self.weighted.weights

    @cached_property
    def _likelihood(self) -> PartialLikelihood:
        weights = self.weighted.values.take(self.risk_sets.members, axis=-1)
        return PartialLikelihood(self.columns, self.risk_sets, weights)

    @cached_property
    def model(self) -> CoxModel:
        return fit_hazards(self._likelihood, self.start, self.name)

    def refit(self, weights: AnalysisWeights) -> "ProportionalHazards":
        start = vars(self).get("model")  # The log-rank test needs no fit, and exists where there is none.
        return ProportionalHazards(self.weighted.refit(weights), self.risk_sets, self.columns, self.name, start)

    def coefficients(self) -> Estimate:
        model = self.model
        values = np.where(model.solution.converged[..., None], model.solution.coefficients, np.nan)
        return self._estimate(values, model.pull_back)

    def log_rank(self) -> Estimate:
        """Observed less expected events for each column, had none any effect, as a share of all events."""
        likelihood = self._likelihood
        null, total = Hazards(likelihood, np.zeros(len(self.columns))), likelihood.total_weight[..., None]
        if total.ndim == 1 and not total > 0:
            raise FitError(f"No event of {self.name} has any weight among those compared.", "There is nothing to test.")
        total = np.where(total > 0, total, np.nan)

        def influence(directions: Array) -> Array:
            terms = null.score_influence(directions)
            shares = likelihood.event_weights / total
            terms[..., self.risk_sets.events] -= np.vecdot(directions, null.score)[..., None] * shares
            return np.asarray(terms / total)

        return self._estimate(null.score / total, influence)

    def _estimate(self, values: Array, influence: Callable[[Array], Array]) -> Estimate:
        size = values.shape[-1]
        each = np.broadcast_to(np.eye(size).reshape(size, *[1] * (values.ndim - 1), size), (size, *values.shape))
        return Estimate(
            np.moveaxis(values, -1, 0),
            self.weights,
            lambda: self.weighted.sensitivity(self.risk_sets.members)(influence(each)),
        )
