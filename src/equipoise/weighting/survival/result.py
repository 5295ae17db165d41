"""Survival curves as users hold them, for the arms of a point treatment or for regimes over time."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter, methodcaller
from typing import Any, ClassVar, TypeAlias

import numpy as np

from equipoise.data.tables import Columns, Frame, Library, make_frame
from equipoise.diagnostics.small_cells import SMALLEST_CELL
from equipoise.diagnostics.verdict import Verdict
from equipoise.effects.curves import Curves, ProductLimit
from equipoise.effects.episodes import Episodes, WeightedEpisodes
from equipoise.effects.hazards import ProportionalHazards
from equipoise.effects.scales import SCALES, Contrasts, check_scale
from equipoise.errors import DataError, FitError, OptionError, check_choice, listing
from equipoise.inference.estimator import Estimate
from equipoise.inference.intervals import Estimates
from equipoise.inference.joint import wald_test
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array
from equipoise.report.figure import Figure
from equipoise.report.summary import Facts, Grid, Paragraph, Printable, Summary, number
from equipoise.report.time_charts import survival_plot
from equipoise.weighting.estimation.presenting import JointTest, ranges
from equipoise.weighting.estimation.uncertainty import Analysis, estimate
from equipoise.weighting.survival.contrasts import Reading, SurvivalEffect, risk_intervals
from equipoise.weighting.survival.points import along_curve, without_small_steps
from equipoise.weighting.views.balance import verdict_part

# Each point of a band costs a pass over the rows, so a large table gets fewer.
MIN_BAND_TIMES, MAX_BAND_TIMES, MAX_BOOTSTRAP_TIMES = 20, 1_000, 50
BAND_CELLS = 8_000_000
CHUNK_CELLS = 10_000_000  # Of influence that is held at once.
MAX_POINTS = 200

Points: TypeAlias = Sequence[tuple[int, float]]  # Each is a group and a time.


@dataclass(frozen=True, eq=False, repr=False)
class Survival(Printable):
    """Weighted survival curves. `risk`, `restricted_mean` and `hazard_ratio` compare them, each with the reference."""

    analysis: Analysis
    weighted: WeightedEpisodes
    groups: tuple[Any, ...]
    reference: int
    event: str
    competing: bool
    se: Any
    level: float
    library: Library
    facts: tuple[tuple[str, str], ...]

    heading: ClassVar[str]  # What a group is.
    clock: ClassVar[str]  # What a restricted mean counts.

    @abstractmethod
    def _read_time(self, time: Any) -> float:
        """A time that the user gave, on the curves' own clock."""

    @abstractmethod
    def _show_times(self, times: Array) -> Any:
        """The reverse, as a column."""

    @abstractmethod
    def _label(self, time: float) -> str:
        """The reverse, as text."""

    @abstractmethod
    def _marks(self, end: float) -> Array:
        """A few round times up to `end`, for a table or an axis."""

    @abstractmethod
    def _between(self, marks: Array, end: float) -> Array:
        """A finer grid that holds those marks, and that gives away nobody's own time."""

    @abstractmethod
    def _corner_times(self, events: Array, end: float) -> Array:
        """The times that a whole curve lists, given those of its events."""

    @abstractmethod
    def _describe(self, group: int) -> str: ...

    @property
    @abstractmethod
    def _time_title(self) -> str: ...

    @property
    @abstractmethod
    def verdict(self) -> Verdict:
        """On the weights behind the curves."""

    @cached_property
    def fitted(self) -> Curves:
        return ProductLimit.of(self.weighted, len(self.groups))

    @property
    def has_curves(self) -> bool:
        """False for a model of the hazard that has ratios alone, as one with a covariate that changes does."""
        return True

    @property
    def curves(self) -> Frame:
        """One row a curve and time: `at_risk`, `survival`, `risk`, their `se`, and each one's pointwise band.

        With competing events there is only the risk. The times are those of the events or, in a large table or with
        the bootstrap, some of them; `steps` always has every event.
        """
        return make_frame(self.columns, self.library)

    @cached_property
    def columns(self) -> dict[str, Any]:
        """`curves` as a plain mapping from each column's name to its values."""
        return self._curve_columns(self._band_points)

    def curves_at(self, times: Any) -> Frame:
        """`curves` at these times.

        Args:
            times: One time or several, within the follow-up of every curve.
        """
        return make_frame(self._curve_columns(self._points(times)), self.library)

    @property
    def steps(self) -> Frame:
        """The curves at every time of an event, with the numbers at risk but no bands."""
        steps = self._steps
        groups = np.repeat(np.arange(len(steps)), [len(times) for times, _ in steps])
        times, risk = (np.concatenate(parts) for parts in zip(*steps, strict=True))
        survival = {} if self.competing else {"survival": 1 - risk}
        return make_frame({**self._places(groups, times), **survival, "risk": risk}, self.library)

    def risk(self, at: Any, *, scale: str = "difference", se: Any = None) -> SurvivalEffect:
        """Compare the chance of having had the event by some time.

        Args:
            at: That time, or several. An event at exactly that time counts.
            scale: `"difference"`, `"ratio"` or `"odds_ratio"`.
            se: Another kind of standard error than the curves have.
        """
        check_choice("scale", scale, SCALES)
        return self._contrast(at, scale, se, area=False)

    def restricted_mean(self, at: Any, *, scale: str = "difference", se: Any = None) -> SurvivalEffect:
        """Compare the mean time free of the event up to some time, which is the area under the survival curve.

        Args:
            at: That time, or several.
            scale: `"difference"` or `"ratio"`.
            se: Another kind of standard error than the curves have.
        """
        check_choice("scale", scale, ("difference", "ratio"))
        return self._contrast(at, scale, se, area=True)

    def hazard_ratio(self, *, se: Any = None) -> SurvivalEffect:
        """The ratio in a weighted Cox model with Efron's ties; with competing events, of the cause-specific hazards.

        Args:
            se: Another kind of standard error than the curves have.
        """
        estimates = self._estimate(self._cox, methodcaller("coefficients"), se)
        if not self._cox.model.free.all():
            raise FitError(f"Some {self.heading} is never at risk together with another.", "Check the times.")
        return self._ratios("Hazard ratio", self._pairs(self._others), estimates, np.positive)

    def test(self, *, se: Any = None) -> JointTest:
        """The weighted log-rank test that the curves are the same; with competing events, their cause-specific hazards.

        Args:
            se: Another kind of standard error than the curves have.
        """
        estimates = self._estimate(self._cox, methodcaller("log_rank"), se)
        hypothesis = f"the hazard of {self.event} is the same in every {self.heading} (log-rank)"
        return JointTest(hypothesis, wald_test(estimates, np.positive))

    def plot(self, *, risk: bool | None = None) -> Figure:
        """The curves with their bands, over the numbers at risk.

        Args:
            risk: Draw the risk, rising from 0, and not survival. That is the default with competing events.
        """
        if risk is False and self.competing:
            raise OptionError("With competing events, one less the risk is not survival.", "Plot the risk.")
        column = "risk" if risk or self.competing else "survival"
        return self._figure(self._band_points, self.columns, column, steps=self._every_step)

    def summary(self) -> Summary:
        times = self._marks(self._limits.min())
        times = times[times > 0] if times.any() else self._limits.min(keepdims=True)
        return self._summary([(group, time) for time in times.tolist() for group in range(len(self.groups))])

    def section(self) -> Summary:
        """The summary with the figure, for a report. No step or count in it describes fewer than five people."""
        points, marks = self._shareable_points, self._marks(self._limits.max())
        marked = sorted((point for point in points if point[1] in marks), key=itemgetter(1))
        summary = self._summary(marked, SMALLEST_CELL)
        if not points:
            return replace(summary, parts=[Paragraph("There are too few events to draw the curves."), *summary.parts])
        figure = self._figure(points, self._curve_columns(points), "risk", steps=False, least=SMALLEST_CELL)
        return replace(summary, parts=[figure, *summary.parts])

    def _figure(self, points: Points, columns: Columns, column: str, *, steps: bool, least: int = 0) -> Figure:
        ticks, groups = self._marks(max(time for _, time in points)), range(len(self.groups))
        return survival_plot(
            [self._describe(group) for group, _ in points],
            np.array([time for _, time in points]),
            [np.asarray(columns[column + ending]) for ending in ("", "_lower", "_upper")],
            {self._describe(group): _counts(self._at_risk(group, ticks), least) for group in groups},
            {time: self._label(time) for time in ticks.tolist()},
            origin=float(column == "survival"),
            steps=steps,
            x_title=self._time_title,
            y_title=f"Risk of {self.event}" if column == "risk" else "Survival",
            level=self.level,
        )

    def _summary(self, points: Points, least: int = 0) -> Summary:
        title, verdict = f"Risk of {self.event} over time", verdict_part(self.verdict)
        if not points:
            return Summary(title, [Facts(self.facts), verdict])
        estimates = self._estimate(self.fitted, methodcaller("read", points, False), None)
        risks, places = risk_intervals(estimates, self.level), self._places(*map(np.array, zip(*points, strict=True)))
        shown: dict[str, Any] = {
            "Time": [self._label(time) for _, time in points],
            self.heading.capitalize(): [self._describe(group) for group, _ in points],
            "At risk": _counts(places["at_risk"], least),
            "Risk": [number(value) for value in risks.estimate],
            "SE": risks.se,
            f"{100 * self.level:g}% interval": ranges(risks.lower.tolist(), risks.upper.tolist()),
        }
        return Summary(title, [Grid(shown, 2), Facts(self._facts(estimates, points)), verdict])

    def _evidence(self, group: int) -> Episodes:
        """The episodes that a group's curve rests on, as a group 0 of their own."""
        own = self._counted.take(np.flatnonzero(self._counted.group == group))
        return replace(own, group=np.zeros_like(own.group))

    @cached_property
    def _shareable_points(self) -> Points:
        marks, points = self._marks(self._limits.max()), []
        for group, limit in enumerate(self._limits):
            evidence, times = self._evidence(group), self._between(marks, limit)
            times = times[evidence.at_risk(0, times) >= SMALLEST_CELL]
            events = evidence.stop[evidence.event].searchsorted(times, "right")
            points += [(group, time) for time in times[without_small_steps(events, np.isin(times, marks))].tolist()]
        return points

    @cached_property
    def _limits(self) -> Array:
        """When each group's follow-up ends."""
        episodes = self._counted
        return np.array([episodes.stop[episodes.group == group].max() for group in range(len(self.groups))])

    @cached_property
    def _counted(self) -> Episodes:
        episodes = self.weighted.episodes
        followed = self.weighted.weights.values[episodes.rows] > 0
        return episodes if followed.all() else episodes.take(np.flatnonzero(followed))

    def _at_risk(self, group: int, times: Array) -> Array:
        return self._counted.at_risk(group, times)

    @property
    def _others(self) -> list[int]:
        if len(self.groups) < 2:
            raise OptionError(f"One {self.heading} has nothing to be compared with.", "Name at least two.")
        return [group for group in range(len(self.groups)) if group != self.reference]

    @cached_property
    def _cox(self) -> ProportionalHazards:
        episodes = self.weighted.episodes
        sets = episodes.risk_sets(episodes.event)
        columns = (episodes.group[sets.members] == np.array(self._others)[:, None]) * 1.0
        return ProportionalHazards(self.weighted, sets, columns, self.event)

    def _estimate(self, fitted: Any, read: Callable[[Any], Estimate], se: Any) -> Estimates:
        se = self.se if se is None else se
        return estimate(self.analysis, Reading(fitted, read, isinstance(se, str) and se == "fixed"), se)

    def _facts(self, estimates: Estimates, points: Points = ()) -> tuple[tuple[str, str], ...]:
        facts = (*self.facts, ("Error", estimates.description))
        first = [times[risks > 0].min(initial=np.inf) for times, risks in self._steps] if points else []
        if not (eventless := {self._describe(group): None for group, time in points if 0 < time < first[group]}):
            return facts
        words = f"Before its first event, {listing(eventless)} has a standard error of 0, so intervals are too narrow."
        return (*facts, ("Note", words))

    def _points(self, at: Any) -> Points:
        """Every group at each of the user's times."""
        given = list(at) if np.ndim(at) else [at]
        if not 1 <= len(given) * len(self.groups) <= MAX_POINTS:
            raise OptionError(f"{len(given):,} times were given.", f"Give from 1 to {MAX_POINTS // len(self.groups)}.")
        times, group = [self._read_time(time) for time in given], int(self._limits.argmin())
        if beyond := [own for own, time in zip(given, times, strict=True) if time > self._limits[group]]:
            end = self._label(self._limits[group])
            raise DataError(
                f"The time {listing(beyond)} is beyond follow-up, which ends at {end} for {self._describe(group)}.",
                "The curves say nothing past that. Choose an earlier time.",
            )
        return [(group, time) for time in times for group in range(len(self.groups))]

    @cached_property
    def _steps(self) -> list[tuple[Array, Array]]:
        return [self.fitted.steps(group) for group in range(len(self.groups))]

    @cached_property
    def _corners(self) -> list[tuple[Array, Array]]:
        """Each group's times, up to the end of its follow-up, and its risk at each."""
        corners = []
        for (times, risks), end in zip(self._steps, self._limits, strict=True):
            own = self._corner_times(times, end)
            corners.append((own, np.r_[0.0, risks][times.searchsorted(own, "right")]))
        return corners

    @property
    def _analytic(self) -> bool:
        return isinstance(self.se, str) and self.se != "bootstrap"

    @property
    def _n_cells(self) -> int:
        return max(len(self.weighted.episodes.rows), len(self.analysis.case_weights))

    @property
    def _most_times(self) -> int:
        most = MAX_BAND_TIMES if self._analytic else MAX_BOOTSTRAP_TIMES
        return int(np.clip(BAND_CELLS // (self._n_cells * len(self.groups)), MIN_BAND_TIMES, most))

    @property
    def _every_step(self) -> bool:
        return max(len(times) for times, _ in self._corners) <= self._most_times

    @cached_property
    def _band_points(self) -> Points:
        by_group = (along_curve(times, risks, self._most_times) for times, risks in self._corners)
        return [(group, time) for group, times in enumerate(by_group) for time in times.tolist()]

    def _curve_columns(self, points: Points) -> dict[str, Any]:
        size = int(np.clip(CHUNK_CELLS // self._n_cells, 1, 32)) if self._analytic else len(points)
        reads = (methodcaller("read", points[i : i + size], False) for i in range(0, len(points), size))
        chunks = [risk_intervals(self._estimate(self.fitted, read, None), self.level).columns() for read in reads]
        risk, se, lower, upper = (
            np.concatenate([c[name] for c in chunks]) for name in ("estimate", "se", "lower", "upper")
        )
        columns = self._places(*map(np.array, zip(*points, strict=True)))
        if not self.competing:
            columns |= {"survival": 1 - risk, "survival_lower": 1 - upper, "survival_upper": 1 - lower}
        return columns | {"risk": risk, "risk_lower": lower, "risk_upper": upper, "se": se}

    def _places(self, groups: Array, times: Array) -> dict[str, Any]:
        at_risk = np.zeros(len(times), int)
        for group in range(len(self.groups)):
            at_risk[groups == group] = self._at_risk(group, times[groups == group])
        labels = [self.groups[group] for group in groups.tolist()]
        return {self.heading: labels, "time": self._show_times(times), "at_risk": at_risk}

    def _pairs(self, groups: list[int]) -> dict[str, Any]:
        return {
            self.heading: [self.groups[i] for i in groups],
            "reference": [self.groups[self.reference]] * len(groups),
        }

    def _contrast(self, at: Any, scale: str, se: Any, *, area: bool) -> SurvivalEffect:
        points, others = self._points(at), self._others
        estimates = self._estimate(self.fitted, methodcaller("read", points, area), se)
        groups, times = map(np.array, zip(*points, strict=True))
        check_scale(scale, self.event, estimates.values, [self._describe(group) for group in groups])
        compared = np.flatnonzero(np.isin(groups, others))
        references = compared - groups[compared] + self.reference
        contrasts = Contrasts(tuple(compared.tolist()), tuple(references.tolist()), scale)
        name = "Restricted mean" if area else "Risk"
        own = {self.heading: [self.groups[group] for group in groups], "time": self._show_times(times)}
        return SurvivalEffect(
            f"Mean {self.clock} free of {self.event}" if area else f"Risk of {self.event}",
            "Odds ratio" if scale == "odds_ratio" else f"{name} {scale}",
            scale != "difference",
            {**self._pairs(groups[compared].tolist()), "time": self._show_times(times[compared])},
            contrasts.intervals(estimates, self.level),
            self.level,
            self.library,
            self._facts(estimates, points),
            (name, own, estimates.intervals(self.level) if area else risk_intervals(estimates, self.level)),
        )

    def _ratios(
        self, heading: str, labels: dict[str, Any], estimates: Estimates, chosen: Callable[[Array], Array]
    ) -> SurvivalEffect:
        intervals = estimates.intervals(self.level, chosen).exponentiated()
        title, facts = f"{heading} of {self.event}", self._facts(estimates)
        return SurvivalEffect(title, heading, True, labels, intervals, self.level, self.library, facts)


def _counts(counts: Array, least: int) -> list[str]:
    return [f"<{least}" if 0 < n < least else f"{n:,}" for n in counts]
