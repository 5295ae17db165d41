"""Time to an event after a treatment that is given once."""

from dataclasses import dataclass
from math import isfinite
from numbers import Real
from typing import Any

import numpy as np

from equipoise.data.columns import Factor, as_factor, truth
from equipoise.data.formula import Formula, parse_formula, parse_terms
from equipoise.data.rows import find_missing, missing_error, read_event
from equipoise.diagnostics.verdict import Verdict
from equipoise.effects.censoring import model_censoring
from equipoise.effects.episodes import Episodes, WeightedEpisodes
from equipoise.errors import DataError, FitError, OptionError, count, listing, suggestion
from equipoise.inference.intervals import check_level
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Mask
from equipoise.numerics.threads import serial_blas
from equipoise.report.time_charts import round_times
from equipoise.weighting.analysis import PointAnalysis
from equipoise.weighting.describe import judge
from equipoise.weighting.estimation.outcomes import (
    MISSING_OUTCOME,
    check_outcome,
    read_numeric_outcome,
    read_outcome,
    refuse_lone_units,
    refuse_separation,
    refuse_unadjusted_numerator,
    target_fact,
)
from equipoise.weighting.estimation.uncertainty import check_se
from equipoise.weighting.survival.result import Survival

MAX_CAUSES = 50


@dataclass(frozen=True, eq=False, repr=False)
class PointSurvival(Survival):
    """Each arm's weighted Kaplan–Meier curve or, with competing events, its Aalen–Johansen curve."""

    analysis: PointAnalysis
    time: str

    heading = "arm"
    clock = "time"

    def _read_time(self, time: Any) -> float:
        if not (isinstance(time, Real) and isfinite(time) and float(time) >= 0):
            raise OptionError(
                f"The time {time!r} is not a number of 0 or more.", f"Give it in the units of {self.time!r}."
            )
        return float(time)

    def _show_times(self, times: Array) -> Any:
        return times

    def _label(self, time: float) -> str:
        return f"{time:,.12g}"

    def _marks(self, end: float) -> Array:
        return round_times(end)

    def _between(self, marks: Array, end: float) -> Array:
        times = np.array([float(f"{marks[min(1, len(marks) - 1)] * i / 10:.12g}") for i in range(10 * len(marks))])
        return np.asarray(times[(times > 0) & (times <= end)])

    def _corner_times(self, events: Array, end: float) -> Array:
        return np.append(events[events < end], end)

    def _describe(self, group: int) -> str:
        return self.analysis.sample.arms.describe(group)

    @property
    def _time_title(self) -> str:
        return self.time

    @cached_property
    def verdict(self) -> Verdict:
        return judge(self.analysis)


@serial_blas
def survival(
    analysis: PointAnalysis,
    *,
    time: str,
    event: str,
    cause: Any = None,
    entry: str | None = None,
    censoring: str | None = None,
    se: Any = "sandwich",
    level: float = 0.95,
) -> Survival:
    check_level(level)
    check_se(se)
    sample, arms = analysis.sample, analysis.sample.arms
    sample.table.require([time, event, *([] if entry is None else [entry])])
    if not (cause is None or np.isscalar(cause)):
        raise OptionError(f"cause={cause!r} is not one kind of event.", "Name one, or give several the same code.")
    if len({time, event, entry}) < 3:
        raise OptionError("time=, event= and entry= must name different columns.", "Check their names.")
    start, stop = _read_times(analysis, time, entry)
    ended, of_cause = _read_events(analysis, event, cause)
    refuse_separation(analysis)
    refuse_unadjusted_numerator(analysis)
    refuse_lone_units(analysis, arms.codes, [arms.describe(arm) for arm in range(len(arms))])

    rows = np.arange(sample.n_rows) if analysis.observed is None else np.flatnonzero(analysis.observed)
    rows = rows[stop[rows].argsort()]
    episodes = Episodes(rows, start[rows], stop[rows], ended[rows], of_cause[rows], arms.codes[rows])
    name = event if cause is None else f"{event} = {cause!s}"
    if not (n_events := int((of_cause & analysis.kept).sum())):
        raise DataError(f"No row has the event {name}.", "Use 0 for a censored row and 1 for an event.")
    n_censored = int((~episodes.ended & analysis.kept[rows]).sum())
    counts = [count(n_events, "event"), f"{n_censored:,} censored"]
    if cause is not None:
        counts.append(f"{int((ended & ~of_cause & analysis.kept).sum()):,} with a competing event")
    curves = f"weighted {'Kaplan–Meier' if cause is None else 'Aalen–Johansen'}"
    facts = [target_fact(analysis), ("Follow-up", listing(counts) + (f"; at risk after {entry}" if entry else ""))]
    facts.append(("Curves", curves))
    weighted = WeightedEpisodes(episodes, analysis.weights)
    if censoring is not None:
        weighted = _with_censoring(analysis, episodes, censoring, (time, event))
        facts.append(("Censoring", f"a Cox model on {censoring}; {_spread(weighted)}"))
    common = (arms.labels, arms.reference, name, cause is not None, se, level, sample.table.library, tuple(facts))
    return PointSurvival(analysis, weighted, *common, time)


def _read_times(analysis: PointAnalysis, time: str, entry: str | None) -> tuple[Array, Array]:
    stop = read_outcome(analysis, time)
    _refuse(analysis, stop < 0, f"The time {time!r} is negative", "Count it from the start of treatment.")
    if entry is None:
        return np.broadcast_to(-np.inf, stop.shape), stop
    start = read_numeric_outcome(analysis.sample.table, entry, analysis.observed)
    _refuse(analysis, start < 0, f"The entry time {entry!r} is negative", "Count it from the start of treatment.")
    _refuse(analysis, start >= stop, f"{time!r} is not after {entry!r}", "Such a row is never at risk; leave it out.")
    return start, stop


def _read_events(analysis: PointAnalysis, event: str, cause: Any) -> tuple[Mask, Mask]:
    """The rows with an event of any cause, and with that of interest."""
    check_outcome(analysis, event)
    column, observed = analysis.sample.table.column(event), analysis.observed
    if missing := find_missing({event: column}, observed):
        raise missing_error(missing, MISSING_OUTCOME)
    status = as_factor(column).restrict(observed)
    if not isinstance(column, Factor):
        _refuse(
            analysis, (column < 0) | (column != np.floor(column)), f"{event!r} is not a code", "Use 0, 1, 2 and so on."
        )
    censored = [truth(level) is False or str(level).strip().casefold() == "censored" for level in status.levels]
    causes = [level for level, is_censored in zip(status.levels, censored, strict=True) if not is_censored]
    if len(causes) > MAX_CAUSES or (isinstance(column, Factor) and len(causes) > 1 and not any(censored)):
        raise DataError(
            f"Cannot tell which of {listing(map(repr, causes), 4)} in {event!r} means censored.",
            'Code that as 0, "no" or "censored", and each kind of event as something else.',
        )
    if cause is None and len(causes) > 1:
        raise OptionError(
            f"{event!r} has more than one kind of event: {listing(map(repr, causes))}.",
            "Name the one of interest in cause=, with 0 for censored; or code any event as 1.",
        )
    ended = ~np.array([*censored, True])[status.codes] & (True if observed is None else observed)
    if cause is None:
        return ended, ended
    if (position := status.position(cause)) is None or censored[position]:
        raise OptionError(f"cause={cause!r} is not a kind of event in {event!r}.", suggestion(cause, causes))
    return ended, ended & (status.codes == position)


def _with_censoring(
    analysis: PointAnalysis, episodes: Episodes, text: str, outcomes: tuple[str, str]
) -> WeightedEpisodes:
    sample = analysis.sample
    formula: Formula = parse_formula(text) if isinstance(text, str) and "~" in text.strip()[1:] else parse_terms(text)
    if not formula.terms or not set(outcomes).isdisjoint(formula.variables):
        raise OptionError(
            f"censoring={text!r} must have baseline covariates, and neither the time nor the event.",
            'Write it as "treat + age", or as "dropout ~ treat + age" to model only some of the censored rows.',
        )
    # Censoring after the last event changes no weight, and the end of a study must not be taken for dropping out.
    censored = ~episodes.ended & (episodes.stop < episodes.stop[episodes.ended].max())
    if (name := formula.response) is not None:
        marked = read_event(name, sample.table.column(name), analysis.observed, "censoring that is to be modelled")
        ended = np.isin(np.arange(sample.n_rows), episodes.rows[episodes.ended])
        _refuse(analysis, marked & ended, f"{name!r} marks a row with an event as censored", "Mark only censored rows.")
        censored &= marked[episodes.rows]
    if not censored.any():
        raise DataError(
            "No row is censored before the last event, so there is nothing to model.", "Leave censoring= out."
        )
    pieces, model = model_censoring(episodes, censored, sample.design_for(formula, analysis.observed).model)
    weighted = WeightedEpisodes(pieces, analysis.weights, model.fit(analysis.weights.case_weights))
    if not np.max(weighted.values) < 1e150:
        raise FitError("The censoring model makes some weights infinite.", "Look for wild covariate values.")
    return weighted


def _spread(weighted: WeightedEpisodes) -> str:
    assert weighted.factor is not None
    factors = weighted.factor.values[weighted.values > 0]
    low, high = np.quantile(factors, [0.01, 0.99])
    return f"98% of its stabilised weights are from {low:.2f} to {high:.2f}, and the largest is {factors.max():.3g}"


def _refuse(analysis: PointAnalysis, rows: Mask, problem: str, hint: str) -> None:
    """Raise if any row that needs an outcome is among these, naming the first."""
    found = np.flatnonzero(rows if analysis.observed is None else rows & analysis.observed).tolist()
    if found:
        name = analysis.options.id
        ids = analysis.sample.table.keys(name).labels() if name else range(len(rows))
        where = f"{name or 'counting from 0, row'} {listing((ids[i] for i in found), 4)}"
        raise DataError(f"{problem} in {count(len(found))} ({where}).", hint)
