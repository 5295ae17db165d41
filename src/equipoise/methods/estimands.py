"""Target populations, each defined by its tilting function h(x) of the arms' probabilities."""

from dataclasses import dataclass

import numpy as np

from equipoise.data.treatment import Arms, Treatment
from equipoise.errors import OptionError
from equipoise.numerics.arrays import Array, constant
from equipoise.numerics.stages import Known, Stage, unit

ESTIMANDS = ("ATE", "ATT", "ATC", "ATO", "ATM", "ATEN")
MODEL_FREE = ESTIMANDS[:3]  # Their populations can be listed without a score.

_POPULATIONS = {
    "ATE": "everyone in the sample",
    "ATO": "the overlap population, who could plausibly have been in any arm",
    "ATM": "the matchable population, who have a counterpart in every arm",
    "ATEN": "the population whose arm was most uncertain, weighted by the entropy of the score",
}


@dataclass(frozen=True)
class Estimand:
    name: str
    focal: int | None = None  # The arm that is the target population, for the ATT and the ATC.

    def tilt(self, probabilities: Array) -> Array:
        """h as (..., n), from (..., arms, n) probabilities."""
        if self.focal is not None:
            return probabilities[..., self.focal, :]
        match self.name:
            case "ATO":
                return np.asarray(1 / (1 / probabilities).sum(axis=-2))
            case "ATM":
                return np.asarray(probabilities.min(axis=-2))
            case "ATEN":
                return np.asarray(-_p_log_p(probabilities).sum(axis=-2))
        return constant(1.0, probabilities.shape[-1])

    def elasticity(self, probabilities: Array) -> Array:
        """∂log h/∂log pₖ, broadcastable to (..., arms, n). It is arbitrary but finite where h is 0."""
        if self.name in MODEL_FREE:
            return np.asarray(np.arange(probabilities.shape[-2]) == self.focal, float)[:, None]
        tilt = self.tilt(probabilities)[..., None, :]
        if self.name == "ATM":
            least = probabilities <= tilt * (1 + 1e-12)  # At a tie, the mean of the one-sided derivatives.
            return np.asarray(least / least.sum(axis=-2, keepdims=True))
        elasticity = tilt / probabilities if self.name == "ATO" else -(_p_log_p(probabilities) + probabilities) / tilt
        return np.where(tilt == 0, 0.0, elasticity)

    def population(self, treatment: Treatment) -> Stage | None:
        """Who is in the target, if that can be said without a score."""
        if self.focal is not None and isinstance(treatment, Arms):
            return Known(treatment.member[..., self.focal, :].astype(float))
        n_rows = (treatment.codes if isinstance(treatment, Arms) else treatment.values).shape[-1]
        return unit(n_rows) if self.name == "ATE" else None

    def describe(self, treatment: Treatment) -> str:
        if self.focal is not None and isinstance(treatment, Arms):
            return (
                f"the {'treated' if self.name == 'ATT' else 'untreated'}, those with {treatment.describe(self.focal)}"
            )
        return _POPULATIONS[self.name]


ATE = Estimand("ATE")


def make_estimand(name: str, treatment: Treatment) -> Estimand:
    if not isinstance(treatment, Arms):
        return Estimand(name)
    if len(treatment) > 2 and name == "ATT" and treatment.treated is None:
        raise OptionError(
            f"With {len(treatment)} arms, the ATT needs to know its target.", "Name that arm in treated=."
        )
    if len(treatment) > 2 and name != "ATT" and treatment.treated is not None:
        raise OptionError(
            f"With {len(treatment)} arms, treated= names the target of the ATT, and the estimand is the {name}.",
            'Pass estimand="ATT", or choose the arm to compare with in reference=.',
        )
    return Estimand(name, {"ATT": treatment.treated, "ATC": 0}.get(name))


def _p_log_p(probabilities: Array) -> Array:
    return np.where(probabilities == 0, 0.0, probabilities * np.log(probabilities))
