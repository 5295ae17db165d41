"""The factors of a weight besides the treatment's own: a stabilising numerator, and the chance of staying in."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from equipoise.data.design import Design
from equipoise.data.treatment import Arms, Dose
from equipoise.methods.density import DensityRatio, fit_density, marginal_density
from equipoise.methods.likelihood import fit_likelihood
from equipoise.methods.scores import KnownScores, ScoreFactor, Scores
from equipoise.numerics.arrays import Array
from equipoise.numerics.links import Logit, Multinomial
from equipoise.numerics.stages import Stage


class FactorModel(Protocol):
    @property
    def variables(self) -> tuple[str, ...]: ...

    def fit(self, case_weights: Array, start: Any = None) -> Stage:
        """`start` is what it returned for other case weights."""


@dataclass(frozen=True, eq=False)
class OwnProbability:
    """P(own arm | design)^power, by logistic regression: a numerator for power 1 and a denominator for −1."""

    design: Design
    arms: Arms
    power: int

    def fit(self, case_weights: Array, start: ScoreFactor | None = None) -> ScoreFactor:
        link = Logit() if len(self.arms) == 2 else Multinomial()
        scores = fit_likelihood(self.design, self.arms, link, case_weights, start.scores.models[0] if start else None)
        return ScoreFactor(scores, self.arms.member, case_weights, self.power)

    @property
    def variables(self) -> tuple[str, ...]:
        return self.design.formula.variables


@dataclass(frozen=True, eq=False)
class FixedNumerator:
    """A given P(treated)."""

    probability: float
    arms: Arms
    variables: tuple[str, ...] = ()

    def fit(self, case_weights: Array, start: ScoreFactor | None = None) -> ScoreFactor:
        both = np.array([[1 - self.probability], [self.probability]])
        scores: Scores = KnownScores(np.broadcast_to(both, self.arms.member.shape[-2:]))
        return ScoreFactor(scores, self.arms.member, case_weights, 1)


@dataclass(frozen=True, eq=False)
class DoseNumerator:
    """f(dose | design) / f(dose): weights for a dose already have the marginal density as their numerator."""

    design: Design
    dose: Dose
    kind: str

    def fit(self, case_weights: Array, start: DensityRatio | None = None) -> DensityRatio:
        density = fit_density(self.design, self.dose, case_weights, self.kind, start.numerator.named if start else None)
        return DensityRatio(density, marginal_density(self.dose, case_weights, self.kind))

    @property
    def variables(self) -> tuple[str, ...]:
        return self.design.formula.variables
