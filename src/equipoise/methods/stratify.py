"""Stratification on the score, written as a weighting."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from equipoise.data.sample import Sample
from equipoise.data.treatment import Treatment
from equipoise.errors import FitError, OptionError, listing
from equipoise.lazy import cached_property
from equipoise.methods.base import Fit, Method, Support
from equipoise.methods.estimands import MODEL_FREE, Estimand
from equipoise.methods.numbers import check_number
from equipoise.numerics.arrays import Array, Codes, Mask, ratio
from equipoise.numerics.ranks import quantile_groups

MAX_STRATA = 100


@dataclass(frozen=True, eq=False)
class StratumWeights:
    """A stage: the target's size in a row's stratum over its own arm's. The strata count as given.

    A row that is its arm's only one in a stratum has no residual there, and would add nothing to a standard error
    however heavy it was. So its weight counts as given too.
    """

    strata: Codes  # (arms, n): the stratum that each row would be in, were it in each arm.
    member: Mask
    case_weights: Array
    target: Array

    @cached_property
    def target_sizes(self) -> Array:
        return self._totals(np.broadcast_to(self.target, self.strata.shape))

    @cached_property
    def arm_sizes(self) -> Array:
        return self._totals(self.case_weights * self.member)

    @cached_property
    def alone(self) -> Mask:
        """(arms, strata): where one row stands in for others."""
        single = self._totals(self.member & (self.case_weights > 0)) == 1
        return np.asarray(single & (self.target_sizes > self.arm_sizes))

    @cached_property
    def values(self) -> Array:
        return np.asarray((self._by_row(ratio(self.target_sizes, self.arm_sizes)) * self.member).sum(axis=0))

    def pull_back(self, sensitivity: Array) -> Array:
        def one(sensitivity: Array) -> Array:
            totals = self._totals(sensitivity * self.member) * ~self.alone
            through_target = self._by_row(ratio(totals, self.target_sizes)) * self.target
            through_arm = self._by_row(ratio(totals, self.arm_sizes)) * self.case_weights * self.member
            return np.asarray((through_target - through_arm).sum(axis=0))

        return np.apply_along_axis(one, -1, sensitivity)

    def _totals(self, values: Array | Mask) -> Array:
        """(arms, n) values as (arms, strata) sums."""
        return np.array([np.bincount(*pair, MAX_STRATA) for pair in zip(self.strata, values, strict=True)])

    def _by_row(self, by_stratum: Array) -> Array:
        return np.take_along_axis(by_stratum, self.strata, axis=1)


@dataclass(frozen=True, eq=False, kw_only=True)
class StratifiedFit(Fit):
    scored: Fit  # The fit that gave the scores.


@dataclass(frozen=True)
class Stratify(Method):
    """Cut the scores at quantiles of the target population, and weight each arm to the target's size in each stratum.

    With three or more arms, each arm has strata of its own probability, or for the ATT of its odds against the target.

    Args:
        method: Anything that `weight` takes as a method and that gives scores.
        strata: How many strata to cut: 5 for quintiles.
    """

    method: Any = "glm"
    strata: int = 5

    name = "stratify"
    support = Support(binary=MODEL_FREE, categorical=("ATE", "ATT"), batched=False)

    def __post_init__(self) -> None:
        from equipoise.methods.registry import resolve_method  # The registry imports this module.

        object.__setattr__(self, "method", resolve_method(self.method))
        if isinstance(self.method, Stratify):
            raise OptionError("Stratify was given another Stratify.", "Give it the method that fits the scores.")
        check_number("strata", self.strata, 2, MAX_STRATA, "5 is usual.", whole=True)

    def columns(self) -> tuple[str, ...]:
        return tuple(self.method.columns())

    def check(self, treatment: Treatment, estimand: str) -> None:
        super().check(treatment, estimand)
        self.method.check(treatment, estimand)

    def describe(self, treatment: Treatment) -> str:
        return f"{self.strata} strata of the score, from {self.method.describe(treatment)}"

    def fit(self, sample: Sample, estimand: Estimand, case_weights: Array, start: Fit | None = None) -> Fit:
        previous = start.scored if isinstance(start, StratifiedFit) else None
        scored: Fit = self.method.fit(sample, estimand, case_weights, previous)
        arms, population = sample.arms, estimand.population(sample.arms)
        assert population is not None, "it offers only the estimands that need no score"
        if scored.scores is None:
            raise OptionError(f"Strata need scores, and {self.method.name!r} has none.", 'Use a method such as "glm".')
        target, scores = case_weights * population.values, scored.scores.probabilities
        if len(arms) == 2:
            scores = scores[1:]
        elif estimand.focal is not None:
            scores = ratio(scores, scores + scores[estimand.focal])
        strata = np.broadcast_to(quantile_groups(scores, target, self.strata), arms.member.shape)
        weights = StratumWeights(strata, arms.member, case_weights, target)
        for arm, empty in enumerate((weights.target_sizes > 0) & (weights.arm_sizes == 0)):
            if empty.any():
                raise FitError(
                    f"There is no row with {arms.describe(arm)} in {self._name(empty)}, so nobody can stand in for "
                    "that part of the target population.",
                    "Ask for fewer strata, or choose another estimand.",
                )
        notes = scored.notes
        if (n_strata := np.count_nonzero(weights.target_sizes, axis=1).max()) < self.strata:
            notes += (f"Equal scores share a stratum, which leaves {n_strata} of the {self.strata}.",)
        notes += tuple(
            f"Only one row has {arms.describe(arm)} in {self._name(alone)}. The sandwich takes its weight as known."
            for arm, alone in enumerate(weights.alone)
            if alone.any()
        )
        error_note = "allows for the arms' shares of each stratum, and takes the strata as known"
        return StratifiedFit(
            weights, population, scored.scores, scored.models, notes=notes, error_note=error_note, scored=scored
        )

    def _name(self, chosen: Mask) -> str:
        return f"{'strata' if chosen.sum() > 1 else 'stratum'} {listing(np.flatnonzero(chosen) + 1)} of {self.strata}"
