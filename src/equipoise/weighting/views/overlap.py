"""The view of overlap and of the weights' spread that users hold."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from equipoise.data.tables import Frame
from equipoise.data.treatment import Arms, Dose
from equipoise.diagnostics.overlap import QUANTILES, WeightSummary, common_support, summarise_weights, within
from equipoise.diagnostics.verdict import Finding, Verdict, density_findings, weight_findings
from equipoise.errors import OptionError, count
from equipoise.lazy import cached_property
from equipoise.methods.density import DensityRatio
from equipoise.numerics.arrays import Array, Mask, read_only
from equipoise.numerics.ranks import TIE, quantile_groups
from equipoise.report.summary import Facts, Grid, Part, Printable, Summary, fixed, number
from equipoise.weighting.analysis import PointAnalysis
from equipoise.weighting.views.balance import verdict_part

Interval: TypeAlias = tuple[float, float] | tuple[()]

N_LARGEST = 5


@dataclass(frozen=True, eq=False, repr=False)
class Overlap(Printable):
    """Whether the arms cover the same scores, and how concentrated their weights are."""

    analysis: PointAnalysis

    @property
    def common_support(self) -> Interval | dict[Any, Interval] | None:
        """The scores that both arms reach, as (lower, upper), or () if there are none.

        With three or more arms, one such range for each arm's probability. None if the method has no scores.
        """
        if self._bounds is None:
            return None
        ranges: list[Interval] = [
            (float(min(low, high)), float(high)) if low <= high * (1 + TIE) else ()
            for low, high in np.hstack(self._bounds)
        ]
        return ranges[1] if len(ranges) == 2 else dict(zip(self.analysis.sample.arms.labels, ranges, strict=True))

    @cached_property
    def outside(self) -> Mask | None:
        """For every input row, whether it is in the analysis and outside the common support."""
        if self._bounds is None or self.analysis.fit.scores is None:
            return None
        return read_only(~within(self.analysis.fit.scores.probabilities, *self._bounds) & self.analysis.kept)

    @property
    def n_outside(self) -> int | None:
        """The number of rows outside the common support."""
        return None if self.outside is None else int(self.outside.sum())

    @property
    def ess(self) -> dict[Any, float]:
        """Kish's effective sample size by arm. It describes the weights, not the precision of an estimate."""
        return {summary.label: summary.ess for summary in self.by_arm}

    @cached_property
    def r_squared(self) -> float | None:
        """For density-ratio weights, the share of the dose's variance that its model explains beyond the numerator's.

        With `by`, the largest in any subgroup. None for other weights.
        """
        fits, numerator = self.analysis.subgroup_fits, self.analysis.fitted.last.factors.get("numerator")
        ratios = [fit.weights for fit in fits if isinstance(fit.weights, DensityRatio)]
        if len(ratios) == 1 and isinstance(numerator, DensityRatio):
            ratios = [DensityRatio(numerator.numerator, ratios[0].denominator)]
        return max((1 - (ratio.denominator.sd / ratio.numerator.sd).item() ** 2 for ratio in ratios), default=None)

    @property
    def by_dose(self) -> Frame:
        """For a dose, one row a fifth of its distribution: `lower`, `upper`, `n`, `ess` and `share` of the weight."""
        return self.analysis.sample.table.frame(self.dose_columns)

    @cached_property
    def dose_columns(self) -> dict[str, Any]:
        """`by_dose` as a plain mapping from each column's name to its values."""
        dose, weights = self.analysis.sample.treatment, self.analysis.weights
        if not isinstance(dose, Dose):
            raise OptionError(f"{dose.name!r} has arms, not doses.", "Read the .table of arms.")
        fifths = quantile_groups(dose.values, weights.case_weights)
        groups = [rows for fifth in range(5) if (rows := (fifths == fifth) & self.analysis.kept).any()]
        summaries = [summarise_weights(None, weights.values, rows) for rows in groups]
        return {
            "lower": [float(dose.values[rows].min()) for rows in groups],
            "upper": [float(dose.values[rows].max()) for rows in groups],
            "n": [summary.n for summary in summaries],
            "ess": [summary.ess for summary in summaries],
            "share": [summary.total / self.by_arm[0].total for summary in summaries],
        }

    @property
    def table(self) -> Frame:
        """One row an arm: `n`, `ess`, quantiles of the weights, `largest_share`, and `total_over_target`."""
        return self.analysis.sample.table.frame(self.columns)

    @property
    def largest(self) -> Frame:
        """The five largest weights of each arm, with their `row` (counted from 0) and their `share` of the arm."""
        analysis = self.analysis
        weights, found = analysis.weights.values, []
        for summary, rows in zip(self.by_arm, self._rows, strict=True):
            positions = np.flatnonzero(rows & (weights > 0))
            top = positions[np.argsort(-weights[positions], kind="stable")[:N_LARGEST]]
            found += [(summary.label, row, weights[row] / summary.total) for row in top.tolist()]
        positions = np.array([row for _, row, _ in found], int)
        table: dict[str, Any] = {"arm": [label for label, _, _ in found], "row": positions}
        if analysis.options.id is not None:
            ids = analysis.sample.table.keys(analysis.options.id)
            table["id"] = [ids.levels[code] for code in ids.codes[positions]]
        table |= {"weight": weights[positions], "share": [share for _, _, share in found]}
        return analysis.sample.table.frame(table)

    @cached_property
    def columns(self) -> dict[str, Any]:
        """`table` as a plain mapping from each column's name to its values."""
        weights = self.analysis.weights
        quantiles = np.array([np.quantile(weights.values[rows], list(QUANTILES.values())) for rows in self._rows])
        unstabilised, size = weights.unstabilised().values, weights.target.sum()
        return {
            "arm": [summary.label for summary in self.by_arm],
            "n": [summary.n for summary in self.by_arm],
            "ess": [summary.ess for summary in self.by_arm],
            **dict(zip(QUANTILES, quantiles.T, strict=True)),
            "largest_share": [summary.largest_share for summary in self.by_arm],
            "total_over_target": [float(unstabilised.dot(rows) / size) if size else np.nan for rows in self._rows],
        }

    @cached_property
    def by_arm(self) -> list[WeightSummary]:
        treatment = self.analysis.sample.treatment
        labels = treatment.labels if isinstance(treatment, Arms) else ("all",)
        weights = self.analysis.weights.values
        return [summarise_weights(label, weights, rows) for label, rows in zip(labels, self._rows, strict=True)]

    @property
    def heading(self) -> str:
        """Of a column of `groups`."""
        return "Dose" if self._is_dose else "Arm"

    @property
    def _is_dose(self) -> bool:
        return isinstance(self.analysis.sample.treatment, Dose)

    @property
    def groups(self) -> list[str]:
        """Each arm in words."""
        treatment = self.analysis.sample.treatment
        if isinstance(treatment, Arms):
            return [treatment.describe(arm) for arm in range(len(treatment))]
        return [f"any {treatment.name}"]

    @cached_property
    def verdict(self) -> Verdict:
        return Verdict(tuple(self._findings()))

    def _findings(self) -> Iterator[Finding]:
        if self.analysis.separation is not None:
            yield self.analysis.separation
        if self._bounds is not None and (self._bounds[0] > self._bounds[1] * (1 + TIE)).any():
            advice = "These data cannot compare them. Check whether a covariate gives the treatment away."
            yield Finding("fail", "common_support", "The arms have no scores in common.", advice)
        for summary, group in zip(self.by_arm, self.groups, strict=True):
            yield from weight_findings(summary, group, dose=self._is_dose)
        if self.r_squared is not None and not self.analysis.recipe.truncations:  # Capped weights have a variance.
            yield from density_findings(self.analysis.sample.treatment.name, self.r_squared)

    @cached_property
    def _rows(self) -> Mask:
        treatment, kept = self.analysis.sample.treatment, self.analysis.kept
        return treatment.member & kept if isinstance(treatment, Arms) else kept[None]

    @cached_property
    def _bounds(self) -> tuple[Array, Array] | None:
        scores = self.analysis.fit.scores
        return None if scores is None else common_support(scores.probabilities, self._rows)

    def describe_support(self) -> str | None:
        support = self.common_support
        if support is None:
            return None
        if not (all(support.values()) if isinstance(support, dict) else support):
            return "empty"
        outside = f"{count(self.n_outside or 0)} outside it"
        if isinstance(support, dict) or not support:
            return f"{outside} for some arm's score"
        return f"scores from {number(support[0], 3)} to {number(support[1], 3)}, with {outside}"

    def summary(self) -> Summary:
        columns = self.columns
        shown = {self.heading: self.groups, "Rows": columns["n"], "ESS": [fixed(ess, 1) for ess in columns["ess"]]}
        for name, heading in {"min": "Least", "median": "Median", "q99": "99%", "max": "Largest"}.items():
            shown[heading] = [number(value, 3) for value in columns[name]]
        shown["Its share"] = [f"{share:.1%}" for share in columns["largest_share"]]
        shown["Total / target"] = [fixed(total) for total in columns["total_over_target"]]
        support = self.describe_support()
        parts: list[Part] = [] if support is None else [Facts([("Common support", support)])]
        parts += [Grid(shown), self._dose_grid()] if self._is_dose else [Grid(shown)]
        return Summary("Overlap and weights", [*parts, verdict_part(self.verdict)])

    def _dose_grid(self) -> Grid:
        columns = self.dose_columns
        ranges = zip(columns["lower"], columns["upper"], strict=True)
        return Grid(
            {
                "Doses": [f"{lower:,.4g} to {upper:,.4g}" for lower, upper in ranges],
                "Rows": columns["n"],
                "ESS": [fixed(ess, 1) for ess in columns["ess"]],
                "Share of the weight": [f"{share:.1%}" for share in columns["share"]],
            }
        )
