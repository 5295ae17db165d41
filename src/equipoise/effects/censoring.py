"""Weights for informative censoring in continuous time, from a Cox model of the time to censoring.

A row's weight at time t is P(uncensored before t) / P(uncensored before t | x). That differs for every row and time, so
follow-up is cut into stretches, in each of which the weight is that at the stretch's middle event. With no more
distinct censoring times than stretches, nothing is approximated. The cuts count as given.
"""

from dataclasses import dataclass, replace

import numpy as np

from equipoise.effects.episodes import Episodes
from equipoise.effects.hazards import fit_hazards
from equipoise.inference.variance import sums_by
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Codes, Mask
from equipoise.numerics.blocks import Matrix
from equipoise.numerics.cox import CoxModel, PartialLikelihood
from equipoise.numerics.risk_sets import RiskSets, later_sums, make_risk_sets, running_sums

MIN_STRETCHES, MAX_STRETCHES = 10, 50
MAX_EPISODES = 4_000_000  # A large table gets fewer stretches, down to the least.


@dataclass(frozen=True, eq=False)
class CensoringModel:
    columns: Array  # (p, n)
    risk_sets: RiskSets
    member_rows: Codes
    rows: Codes  # Of each episode.
    since: Codes  # An episode has come through the censoring times from this position
    until: Codes  # up to this one.

    def fit(self, case_weights: Array, start: "CensoringWeights | None" = None) -> "CensoringWeights":
        weights, columns = case_weights.take(self.member_rows, axis=-1), self.columns.take(self.member_rows, axis=-1)
        conditional, marginal = (PartialLikelihood(own, self.risk_sets, weights) for own in (columns, columns[:0]))
        fits = (
            fit_hazards(conditional, start.conditional if start else None, "censoring"),
            fit_hazards(marginal, None, ""),
        )
        return CensoringWeights(self, *fits)


@dataclass(frozen=True, eq=False)
class CensoringWeights:
    model: CensoringModel
    conditional: CoxModel
    marginal: CoxModel

    @cached_property
    def _ratios(self) -> Array:
        """Each episode's hazard ratio."""
        ratios: Array = np.exp(self.conditional.solution.coefficients @ self.model.columns)
        return ratios.take(self.model.rows, axis=-1)

    @cached_property
    def _cumulative(self) -> Array:
        """Each episode's hazard of censoring so far."""
        sums = running_sums(self.conditional.hazards.baseline)
        return np.asarray(self._ratios * (sums.take(self.model.until, axis=-1) - sums.take(self.model.since, axis=-1)))

    @cached_property
    @np.errstate(over="ignore", invalid="ignore")  # Callers refuse a weight that is not finite.
    def values(self) -> Array:
        marginal = running_sums(self.marginal.hazards.baseline).take(self.model.until, axis=-1)
        return np.where(self.conditional.solution.converged[..., None], np.exp(self._cumulative - marginal), np.nan)

    def refit(self, case_weights: Array) -> "CensoringWeights":
        return self.model.fit(case_weights, self)

    def pull_back(self, members: Codes, sensitivity: Array) -> Array:
        model, n_rows = self.model, self.model.columns.shape[-1]

        def before(values: Array, ends: Codes) -> Array:
            """For each censoring time, the sum of the values whose end is past it."""
            return later_sums(sums_by(values, ends[members], len(model.risk_sets.times) + 1))[..., :-1]

        scaled = sensitivity * self._ratios.take(members, axis=-1)
        on_index = sums_by(sensitivity * self._cumulative.take(members, axis=-1), model.rows[members], n_rows)
        on_coefficients, on_baseline = (
            on_index @ model.columns.T,
            before(scaled, model.until) - before(scaled, model.since),
        )
        influence = self.conditional.pull_back(on_coefficients, on_baseline)
        influence -= self.marginal.pull_back(on_coefficients[..., :0], before(sensitivity, model.until))
        return sums_by(influence, model.member_rows, n_rows)


def model_censoring(whole: Episodes, censored: Mask, matrix: Matrix) -> tuple[Episodes, CensoringModel]:
    """Cut up episodes that are each a row's whole follow-up, of which the `censored` end in what is to be modelled."""
    # An event comes before a censoring at the same time, so its row is no longer at risk of that.
    stop = np.where(whole.ended, np.nextafter(whole.stop, -np.inf), whole.stop)
    order = stop.argsort(kind="stable")
    risk_sets = make_risk_sets(whole.start[order], stop[order], censored[order])
    times, cuts = risk_sets.times, _cuts(risk_sets, len(stop))

    first, last = cuts.searchsorted(whole.start, "right"), cuts.searchsorted(whole.stop, "left")
    lengths = last - first + 1
    source = np.repeat(np.arange(len(stop)), lengths)
    stretch = np.arange(len(source)) + (first - lengths.cumsum() + lengths)[source]
    ends = np.minimum(whole.stop[source], np.r_[cuts, np.inf][stretch])
    in_order = ends.argsort()
    source, stretch, ends = source[in_order], stretch[in_order], ends[in_order]
    episodes, final = whole.take(source), stretch == last[source]
    starts = np.maximum(episodes.start, np.r_[-np.inf, cuts][stretch])
    episodes = replace(episodes, start=starts, stop=ends, ended=episodes.ended & final, event=episodes.event & final)

    event_times = whole.stop[whole.ended]
    edges = np.r_[0, event_times.searchsorted(cuts, "right"), len(event_times)]
    middles = event_times[np.minimum((edges[:-1] + edges[1:]) // 2, len(event_times) - 1)]
    until = times.searchsorted(middles, "left")[stretch]
    since = np.minimum(times.searchsorted(whole.start, "right")[source], until)
    columns = np.array([matrix.column(j) for j in range(1, matrix.shape[-2])]).reshape(-1, matrix.shape[-1])
    return episodes, CensoringModel(
        columns, risk_sets, whole.rows[order][risk_sets.members], episodes.rows, since, until
    )


def _cuts(risk_sets: RiskSets, n_rows: int) -> Array:
    """At even steps in the chance of having been censored."""
    n_stretches = int(np.clip(MAX_EPISODES // n_rows, MIN_STRETCHES, MAX_STRETCHES))
    if len(risk_sets.times) <= n_stretches:
        return risk_sets.times
    hazards = risk_sets.by_time(np.ones(len(risk_sets.events))) / risk_sets.total(np.ones(len(risk_sets.members)))
    risk = -np.expm1(-hazards.cumsum())
    return np.unique(risk_sets.times[risk.searchsorted(risk[-1] * np.arange(1, n_stretches) / n_stretches)])
