"""Everything that a weighting does with case weights, kept so that it can be done again with others."""

from dataclasses import dataclass, field, replace

import numpy as np

from equipoise.data.columns import Factor
from equipoise.data.sample import Sample
from equipoise.data.treatment import Arms
from equipoise.errors import EquipoiseError, FitError, count
from equipoise.methods.base import Fit, Method
from equipoise.methods.estimands import Estimand
from equipoise.methods.scores import KnownScores, ScoreFactor
from equipoise.numerics.arrays import Array, Mask
from equipoise.numerics.moments import group_sums
from equipoise.numerics.stages import Capped, Known, Piecewise, Product, Stage
from equipoise.numerics.threads import serial_blas
from equipoise.numerics.weights import AnalysisWeights
from equipoise.weighting.factors import FactorModel
from equipoise.weighting.trimming import Trim, Truncation

CENSORING = "censoring"
NUMERATORS = ("numerator", "censoring_numerator")


@dataclass(frozen=True, eq=False)
class Round:
    """All models, fitted once. Each trim adds a round."""

    case_weights: Array
    fit: Fit
    factors: dict[str, Stage]

    @property
    def censoring(self) -> ScoreFactor | None:
        """One over the chance of staying in."""
        factor = self.factors.get(CENSORING)
        return factor if isinstance(factor, ScoreFactor) else None


@dataclass(frozen=True, eq=False)
class Fitted:
    rounds: tuple[Round, ...]
    capped: tuple[Capped, ...]
    weights: AnalysisWeights

    @property
    def last(self) -> Round:
        return self.rounds[-1]


@dataclass(frozen=True, eq=False)
class Recipe:
    sample: Sample
    method: Method
    estimand: Estimand
    factors: dict[str, FactorModel] = field(default_factory=dict)
    lost: Mask | None = None
    by: tuple[str, Factor] | None = None
    trims: tuple[Trim, ...] = ()
    truncations: tuple[Truncation, ...] = ()  # Applied after the last trim, whenever they were asked for.

    @property
    def numerator_variables(self) -> tuple[str, ...]:
        """The covariates that the weights leave unbalanced, because the numerator puts them back.

        Subgroups that are fitted apart each keep their own distribution of a dose, so `by` is then among them.
        """
        names = self.factors["numerator"].variables if "numerator" in self.factors else ()
        if self.by is None or isinstance(self.sample.treatment, Arms):
            return names
        return tuple(dict.fromkeys((*names, self.by[0])))

    def fit(self, case_weights: Array, start: Fitted | None = None) -> Fitted:
        """Fit from the beginning. Only a method whose support says `batched` takes more than one vector."""
        return self.resume((self._round(case_weights, start.rounds[0] if start else None),), start)

    def resume(self, rounds: tuple[Round, ...], start: Fitted | None = None) -> Fitted:
        """Do the trims that `rounds` lacks, and put the weight together."""
        for trim in self.trims[len(rounds) - 1 :]:
            last = rounds[-1]
            assert last.fit.scores is not None, "trim() refuses a method without scores"
            keep = trim.keep(last.fit.scores.probabilities, self.sample.arms.member, last.case_weights)
            rounds += (self._round(last.case_weights * keep, start.rounds[len(rounds)] if start else None),)

        last = rounds[-1]
        stayed = () if self.lost is None else (Known(~self.lost * 1.0),)
        factor: Stage = Product((last.fit.weights, *last.factors.values(), *stayed))
        capped = []
        for truncation in self.truncations:
            factor = truncation.apply(factor, last.case_weights)
            capped.append(factor)
        numerators = tuple(last.factors[name] for name in NUMERATORS if name in last.factors)
        weights = AnalysisWeights(last.case_weights, factor, last.fit.tilt, Product(numerators) if numerators else None)
        if weights.values.ndim == 1 and not np.isfinite(weights.values.sum()):
            raise FitError(
                f"The weight is infinite in {count(int((~np.isfinite(weights.values)).sum()))}.",
                "The model finds the treatment received there impossible. Look for wild covariate values.",
            )
        return Fitted(rounds, tuple(capped), weights)

    @serial_blas
    def _round(self, case_weights: Array, start: Round | None) -> Round:
        previous = start.fit if start else None
        fit = self._fit_method(case_weights, previous) if self.by is None else self._fit_groups(case_weights, previous)
        factors = {
            name: factor.fit(case_weights, start.factors[name] if start else None)
            for name, factor in self.factors.items()
        }
        return Round(case_weights, fit, factors)

    def _fit_method(self, case_weights: Array, start: Fit | None) -> Fit:
        arms = self.sample.treatment
        if isinstance(arms, Arms) and case_weights.ndim == arms.codes.ndim == 1:
            for arm in np.flatnonzero(group_sums(case_weights, arms.codes, len(arms)) == 0).tolist():
                raise FitError(
                    f"There is no row with {arms.describe(arm)}{' left after trimming' if self.trims else ''}.",
                    "The arms cannot be compared here.",
                )
        return self.method.fit(self.sample, self.estimand, case_weights, start)

    def _fit_groups(self, case_weights: Array, start: Fit | None) -> Fit:
        assert self.by is not None
        name, groups = self.by
        rows = tuple(groups.codes == i for i in range(len(groups.levels)))
        labels = [f"{name} = {level}" for level in groups.levels]
        parts = []
        for i, label in enumerate(labels):
            try:
                parts.append(self._fit_method(case_weights * rows[i], start.parts[i] if start else None))
            except EquipoiseError as error:
                raise type(error)(f"Where {label}: {error.problem}", error.hint) from None
        scores = [part.scores.probabilities for part in parts if part.scores]
        return Fit(
            weights=Piecewise(tuple(part.weights for part in parts), rows),
            tilt=Piecewise(tuple(part.tilt for part in parts), rows),
            scores=KnownScores(np.select(rows, scores, 1 / len(self.sample.arms)))
            if len(scores) == len(parts)
            else None,
            models=tuple(
                replace(model, labels=tuple(f"{own}, where {label}" for own in model.labels))
                for part, label in zip(parts, labels, strict=True)
                for model in part.models
            ),
            parts=tuple(parts),
            notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
            error_note=next((part.error_note for part in parts if part.error_note), None),
        )
