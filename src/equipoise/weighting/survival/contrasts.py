"""What is read from survival curves and hazard models: risks, restricted means and hazard ratios."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from equipoise.data.tables import Columns, Frame, Library, make_frame
from equipoise.errors import OptionError
from equipoise.inference.estimator import Estimate
from equipoise.inference.intervals import Estimates, Intervals, wald_intervals
from equipoise.lazy import cached_property
from equipoise.numerics.weights import AnalysisWeights
from equipoise.report.summary import Facts, Grid, Summary
from equipoise.weighting.estimation.presenting import ContrastTable, interval_cells
from equipoise.weighting.robustness.e_value import EValue


@dataclass(frozen=True, eq=False)
class Reading:
    """The estimator that reads something from a fit, which is done again only for other weights."""

    fitted: Any  # It has `weights`, and `refit(weights)`.
    read: Callable[[Any], Estimate]
    fixed: bool = False  # Take censoring weights as known too. They are all that depends on the case weights directly.

    def __call__(self, weights: AnalysisWeights, start: Estimate | None = None) -> Estimate:
        estimate = self.read(self.fitted if weights is self.fitted.weights else self.fitted.refit(weights))
        if not self.fixed:
            return estimate
        return replace(estimate, sensitivity=lambda: replace(estimate.sensitivity(), case=None))


def risk_intervals(estimates: Estimates, level: float) -> Intervals:
    """Wald intervals are taken on the scale log(−log(1 − risk)), which keeps them between 0 and 1."""
    plain = estimates.intervals(level)
    if estimates.kind == "bootstrap":
        return replace(plain, lower=plain.lower.clip(0, 1), upper=plain.upper.clip(0, 1))
    risk = plain.estimate.clip(0, 1)
    inside = (risk > 0) & (risk < 1 - 1e-12)
    hazard = -np.log1p(-np.where(inside, risk, 0.5))
    logs = wald_intervals(np.log(hazard), plain.se / (hazard * np.exp(-hazard)), estimates.degrees_of_freedom, level)
    ends = logs.exponentiated()
    lower, upper = (np.where(inside, -np.expm1(-end), risk) for end in (ends.lower, ends.upper))
    return replace(plain, estimate=risk, lower=lower, upper=upper)


@dataclass(frozen=True, eq=False, repr=False)
class SurvivalEffect(ContrastTable):
    """Contrasts in time to an event. For a ratio, `estimate` and the interval are the ratio's and `se` is its log's."""

    title: str
    heading: str  # What the contrast is, such as "Risk ratio".
    ratio: bool
    labels: Columns
    intervals: Intervals
    level: float
    library: Library
    facts: tuple[tuple[str, str], ...]
    by_group: tuple[str, Columns, Intervals] | None = None  # What was contrasted, its labels and its values.

    @property
    def table(self) -> Frame:
        """One row a contrast: what is compared, `estimate`, `se`, `lower`, `upper` and `p_value`."""
        return make_frame(self.columns, self.library)

    @cached_property
    def columns(self) -> dict[str, Any]:
        """`table` as a plain mapping from each column's name to its values."""
        return {**self.labels, **self.intervals.columns()}

    @property
    def means(self) -> Frame:
        """Each arm's or regime's own risk or restricted mean: `estimate`, `se`, `lower` and `upper`."""
        return make_frame(self.mean_columns, self.library)

    @cached_property
    def mean_columns(self) -> dict[str, Any]:
        if self.by_group is None:
            raise OptionError("A hazard ratio compares no means.", "See risk() or restricted_mean().")
        _, labels, intervals = self.by_group
        return {**labels, **{name: values for name, values in intervals.columns().items() if name != "p_value"}}

    def e_value(self) -> EValue:
        """How strong an unmeasured confounder would have to be, as a risk ratio, to explain the effect away."""
        if self.heading not in ("Risk ratio", "Hazard ratio"):
            raise OptionError(
                "An E-value needs a ratio of risks or of hazards.", 'Use risk(at, scale="ratio") or a Cox model.'
            )
        return EValue.of_ratios(self.columns, self.level, self.library, hazards=self.heading == "Hazard ratio")

    def summary(self) -> Summary:
        grids = [_grid(self.labels, interval_cells(self.columns, self.heading, self.level, logged=self.ratio))]
        if self.by_group is not None:
            heading, labels, _ = self.by_group
            grids.append(_grid(labels, interval_cells(self.mean_columns, heading, self.level)))
        return Summary(self.title, [*grids, Facts(self.facts)])


def _grid(labels: Columns, cells: Columns) -> Grid:
    shown = {name.capitalize(): [f"{v:g}" if isinstance(v, float) else v for v in own] for name, own in labels.items()}
    return Grid({**shown, **cells}, len(labels))
