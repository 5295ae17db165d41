"""A regression's predictions averaged over the target population, and contrasts between them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from equipoise.data.tables import Columns, Frame, Library, make_frame
from equipoise.effects.regression import AveragePredictions
from equipoise.effects.scales import SCALES, Contrasts, check_scale
from equipoise.errors import OptionError, check_choice
from equipoise.inference.intervals import Estimates
from equipoise.inference.joint import band_multiplier
from equipoise.lazy import cached_property
from equipoise.report.charts import curve_plot
from equipoise.report.figure import Figure
from equipoise.report.summary import Facts, Grid, Printable, Summary, number
from equipoise.weighting.estimation.presenting import ContrastTable, interval_cells, ranges, with_labels
from equipoise.weighting.estimation.uncertainty import Analysis
from equipoise.weighting.robustness.e_value import EValue, comparison_e_value


@dataclass(frozen=True, eq=False, repr=False)
class Predictions(Printable):
    """The mean outcome in the target population under each of several settings; for categories, each one's share."""

    analysis: Analysis
    function: AveragePredictions
    estimates: Estimates
    labels: Columns  # One entry for each setting.
    level: float
    band: bool
    library: Library
    facts: tuple[tuple[str, str], ...]
    members: tuple["Predictions", ...] = ()  # Those of each imputed table, if these are pooled.

    @property
    def outcome(self) -> str:
        """The name of the outcome's column."""
        return self.function.regression.response.name

    @property
    def table(self) -> Frame:
        """The variables that were set, the outcome if it has categories, `estimate`, `se`, `lower` and `upper`.

        A curve also has `band_lower` and `band_upper`.
        """
        return make_frame(self.columns, self.library)

    @cached_property
    def columns(self) -> dict[str, Any]:
        """`table` as a plain mapping from each column's name to its values."""
        return with_labels(self.label_rows(range(len(self.function.settings))), self._numbers)

    @cached_property
    def _numbers(self) -> dict[str, Any]:
        numbers = self.estimates.intervals(self.level).columns()
        del numbers["p_value"]
        if self.band:
            reach = band_multiplier(self.estimates, self.level) * numbers["se"]
            numbers |= {"band_lower": numbers["estimate"] - reach, "band_upper": numbers["estimate"] + reach}
        return numbers

    @property
    def _levels(self) -> tuple[Any, ...]:
        return self.function.regression.response.levels or (None,)

    def label_rows(self, settings: Sequence[int]) -> dict[str, list[Any]]:
        """The labels of these settings, each repeated for the levels of the outcome."""
        rows = {name: [values[i] for i in settings for _ in self._levels] for name, values in self.labels.items()}
        return rows if len(self._levels) == 1 else rows | {self.outcome: list(self._levels) * len(settings)}

    def compare(self, pairs: Sequence[tuple[int, int]], scale: str = "difference") -> "Comparison":
        """Contrast some settings with others.

        Args:
            pairs: The position of each setting and of its reference.
            scale: `"difference"`, `"ratio"` or `"odds_ratio"`.
        """
        check_choice("scale", scale, SCALES)
        width = len(self._levels)
        first, second = (tuple(i * width + j for i in side for j in range(width)) for side in zip(*pairs, strict=True))
        rows = self.label_rows(range(len(self.function.settings)))
        groups = [", ".join(f"{name} = {values[i]}" for name, values in rows.items()) for i in first + second]
        check_scale(scale, self.outcome, self.estimates.values[list(first + second)], groups)
        return Comparison(self, tuple(pairs), Contrasts(first, second, scale))

    def plot(self, *, labels: Mapping[str, str] | None = None) -> Figure:
        """The predictions as a curve over the last variable that was set, which must be numeric, with their band.

        Args:
            labels: Words for the outcome and the variables, in place of their names.
        """
        words, rows, numbers = labels or {}, self.label_rows(range(len(self.function.settings))), self._numbers
        along, outcome = list(self.labels)[-1], words.get(self.outcome, self.outcome)
        x = rows.pop(along)
        if not all(isinstance(value, Real) for value in x):
            raise OptionError(f"A curve needs numbers, and {along!r} has labels.", "Read the .table.")
        band, kind = ("band_", "a simultaneous band") if self.band else ("", "pointwise intervals")
        return curve_plot(
            x,
            numbers["estimate"],
            x_title=words.get(along, along),
            y_title=f"Mean {outcome}" if len(self._levels) == 1 else "Probability",
            caption=f"Predicted {outcome} in the target population, with {kind} at {100 * self.level:g}%.",
            lower=numbers[f"{band}lower"],
            upper=numbers[f"{band}upper"],
            series=[", ".join(map(str, row)) for row in zip(*rows.values(), strict=True)] or None,
            series_title=", ".join(words.get(name, name) for name in rows) or None,
        )

    def summary(self) -> Summary:
        labels, numbers = self.label_rows(range(len(self.function.settings))), self._numbers
        cells = interval_cells(numbers, "Mean" if len(self._levels) == 1 else "Probability", self.level)
        if self.band:
            cells["Simultaneous band"] = ranges(numbers["band_lower"], numbers["band_upper"])
        grid = Grid(with_labels(_printed(labels), cells), len(labels))
        return Summary(f"Predicted {self.outcome} in the target population", [grid, Facts(self.facts)])


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(ContrastTable):
    """Contrasts between a regression's average predictions.

    On a ratio scale, `estimate` and the interval are for the ratio, and `se` is that of its log.
    """

    predictions: Predictions
    pairs: tuple[tuple[int, int], ...]
    contrasts: Contrasts

    @property
    def table(self) -> Frame:
        """The variables that were set, `reference_` and the name of each that differs in the reference, and then
        `estimate`, `se`, `lower`, `upper` and `p_value`.
        """
        return make_frame(self.columns, self.predictions.library)

    @cached_property
    def columns(self) -> dict[str, Any]:
        """`table` as a plain mapping from each column's name to its values."""
        return with_labels(self._labels("reference_"), self._numbers)

    @cached_property
    def _numbers(self) -> dict[str, Any]:
        return self.contrasts.intervals(self.predictions.estimates, self.predictions.level).columns()

    def e_value(self) -> EValue:
        """How strong an unmeasured confounder would have to be, as a risk ratio, to explain each contrast away."""
        return comparison_e_value(self)

    def _labels(self, prefix: str) -> dict[str, list[Any]]:
        own, reference = map(self.predictions.label_rows, zip(*self.pairs, strict=True))
        return own | {prefix + name: values for name, values in reference.items() if values != own[name]}

    def summary(self) -> Summary:
        predictions, scale, labels = self.predictions, self.contrasts.scale, self._labels("vs ")
        heading = SCALES[scale].capitalize()
        cells = interval_cells(self._numbers, heading, predictions.level, logged=scale != "difference")
        grid = Grid(with_labels(_printed(labels), cells), len(labels))
        return Summary(f"Contrasts of {predictions.outcome} in the target population", [grid, Facts(predictions.facts)])


def _printed(labels: Columns) -> dict[str, list[Any]]:
    return {name: [number(v) if isinstance(v, float) else v for v in values] for name, values in labels.items()}
