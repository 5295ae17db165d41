"""Several weightings side by side: the result that users hold."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import nan
from typing import Any

import numpy as np

from equipoise.data.tables import Frame, Library, make_frame
from equipoise.diagnostics.verdict import MAX_SMD
from equipoise.errors import OptionError, check_choice, listing
from equipoise.lazy import cached_property
from equipoise.report.charts import love_plot
from equipoise.report.comparison_charts import Panel, panel_plot, score_plot
from equipoise.report.figure import Figure
from equipoise.report.summary import Facts, Grid, Paragraph, Part, Printable, Summary, fixed
from equipoise.studies.comparing.flags import Flag, find_flags
from equipoise.studies.comparing.profile import Estimated, Profile
from equipoise.weighting.estimation.presenting import interval_cells
from equipoise.weighting.trace import Trace, trace

# The printed tables: each column's heading and decimals.
_SCORES = {
    "auc": ("AUC", 3),
    "log_loss": ("Log loss", 3),
    "brier": ("Brier", 3),
    "score_min": ("Least score", 3),
    "score_q01": ("1%", 3),
    "score_median": ("Median", 3),
    "score_q99": ("99%", 3),
    "score_max": ("Largest", 3),
}
_WEIGHTS = {
    "weight_q99": ("99% weight", 2),
    "weight_max": ("Largest", 2),
    "ess": ("Least ESS", 1),
    "imbalance": ("Imbalance", 3),
    "imbalance_second_order": ("In squares, products", 3),
}


@dataclass(frozen=True, eq=False, repr=False)
class MethodComparison(Printable):
    """Weightings in the order that they were declared. Nothing here ranks them by their effects.

    `comparison["label"]` is one of the weightings.
    """

    profiles: Mapping[str, Profile]
    treatment: str
    outcome: str | None
    library: Library

    def __getitem__(self, label: str) -> Any:
        check_choice("method", label, self.profiles)
        if self.profiles[label].weighting is None:
            raise OptionError(f"{label!r} could not be fitted.", str(self.profiles[label].problem))
        return self.profiles[label].weighting

    @property
    def weightings(self) -> dict[str, Any]:
        """Those that could be fitted, by label."""
        return {label: profile.weighting for label, profile in self._fitted.items()}

    @cached_property
    def flags(self) -> tuple[Flag, ...]:
        """Each has a `kind`, the `methods` that it concerns, and a `message`."""
        return tuple(find_flags(self.profiles))

    @property
    def table(self) -> Frame:
        """One row a `method`, or one for each method and contrast.

        It has `auc`, `log_loss` and `brier`; quantiles of the scores and weights; `largest_share`; `ess` for each arm
        and their least; `imbalance`, `mean_imbalance` and `imbalance_second_order`; `verdict`; the effect's columns if
        there is an outcome; the `target`; and the kinds of its `flags`. Over time, `ess` and `imbalance` are the worst
        period's.
        """
        return make_frame(self.columns, self.library)

    @cached_property
    def columns(self) -> dict[str, Any]:
        """`table` as a plain mapping from each column's name to its values."""
        rows, context = [], []
        for label, profile, contrast in self._rows:
            effect = {} if profile.effect is None else {k: v[contrast] for k, v in profile.effect.columns.items()}
            rows.append({"method": label, **profile.statistics, **effect})
            kinds = dict.fromkeys(flag.kind for flag in self.flags if label in flag.methods)
            context.append((profile.population or None, ", ".join(kinds)))
        # Numbers are missing as NaN, and labels as None.
        blanks = {name: nan if isinstance(value, float) else None for row in rows for name, value in row.items()}
        columns: dict[str, Any] = {name: [row.get(name, blank) for row in rows] for name, blank in blanks.items()}
        columns |= {name: np.array(columns[name]) for name, blank in blanks.items() if blank is not None}
        return columns | {"target": [target for target, _ in context], "flags": [kinds for _, kinds in context]}

    @cached_property
    def _rows(self) -> list[tuple[str, Profile, int]]:
        return [
            (label, profile, contrast)
            for label, profile in self.profiles.items()
            for contrast in range(1 if profile.effect is None else len(profile.effect.names))
        ]

    @property
    def _fitted(self) -> dict[str, Profile]:
        return {label: profile for label, profile in self.profiles.items() if profile.weighting is not None}

    @property
    def _effect(self) -> Estimated | None:
        """One that says what they all are."""
        return next((profile.effect for profile in self.profiles.values() if profile.effect is not None), None)

    def _row_labels(self) -> list[str]:
        return [
            label if profile.effect is None or len(profile.effect.names) == 1 else f"{label}: {profile.effect.names[i]}"
            for label, profile, i in self._rows
        ]

    @property
    def periods(self) -> Frame:
        """For treatments over time: each method's table of `periods()`, one under another."""
        tables = {label: profile.periods for label, profile in self._fitted.items() if profile.periods is not None}
        if not tables:
            raise OptionError("This comparison has no periods.", "Pass id= and time= for a treatment over time.")
        stacked = {
            name: [cell for own in tables.values() for cell in own[name]] for name in next(iter(tables.values()))
        }
        return make_frame(
            {"method": [label for label, own in tables.items() for _ in own["period"]], **stacked}, self.library
        )

    def trace(self, first: str, second: str, outcome: str | None = None) -> Trace:
        """The rows behind the difference between two of the weightings' weighted means.

        Args:
            first: The label of the weighting to start from.
            second: The label of the other.
            outcome: By default the comparison's.
        """
        if (outcome := outcome or self.outcome) is None:
            raise OptionError("A trace needs an outcome.", "Pass outcome=.")
        return trace(self[first], self[second], outcome)

    def plot(self) -> Figure:
        """A row for each method, and panels for its predictions, scores, weights, ESS, imbalance and effect."""
        columns, effect, panels = self.columns, self._effect, []
        caption = "Each method in the order declared."
        if np.isfinite(columns["auc"]).any():
            scores = columns["score_q01"], columns["score_q99"]
            panels += [Panel("AUC", columns["auc"], 0.5, from_zero=False)]
            panels += [Panel("Log loss", columns["log_loss"]), Panel("Scores", columns["score_median"], ends=scores)]
            caption += " Scores run from the 1st percentile, through the median, to the 99th."
        weights = columns["weight_median"], columns["weight_q99"]
        panels += [
            Panel("Largest weight", columns["weight_max"], ends=weights),
            Panel("Least ESS", columns["ess"]),
            Panel("Largest imbalance", columns["imbalance"], MAX_SMD),
        ]
        caption += (
            " The line beside the largest weight runs from the median weight to the 99th percentile. Imbalance should "
            f"be left of the dashed line at {MAX_SMD}."
        )
        if effect is not None:
            ends = columns["lower"], columns["upper"]
            panels.append(Panel(effect.title, columns["estimate"], float(effect.ratio), ends, effect.ratio))
            caption += f" Effects have {100 * effect.level:g}% confidence intervals."
        return panel_plot(self._row_labels(), panels, caption)

    def plot_scores(self, *, binned: bool = False) -> Figure:
        """Each method's scores against those of the first that has any. With more arms, every arm's score is drawn.

        Args:
            binned: Draw cells of five or more rows in place of points, for a figure that is to be shared.
        """
        scores = {label: p.scores for label, p in self._fitted.items() if p.scores is not None and not p.variant_of}
        if len(scores) < 2:
            raise OptionError("Fewer than two of these methods have scores.", "See plot() and plot_balance().")
        return score_plot(scores, binned=binned)

    def plot_balance(self) -> Figure:
        """The Love plot of every method, on the same covariates."""
        tables = {label: profile.balance for label, profile in self._fitted.items() if profile.balance is not None}
        if "smd" in next(iter(tables.values())):
            return love_plot(tables)
        return love_plot(tables, statistic="correlation", title="Absolute correlation with the dose")

    def summary(self) -> Summary:
        fitted, effect = self._fitted, self._effect
        facts = [("Target", next(iter(fitted.values())).population)]
        facts += [(label, profile.method) for label, profile in fitted.items() if not profile.variant_of]
        scored = {label: p for label, p in fitted.items() if p.scores is not None and not p.variant_of}
        verdicts = {"Verdict": [profile.statistics["verdict"] for profile in fitted.values()]}
        parts: list[Part] = [Facts(facts), *([Grid(_cells(scored, _SCORES))] if scored else [])]
        parts.append(Grid(_cells(fitted, _WEIGHTS) | verdicts))
        words = "Imbalance is the largest on any formula's terms. Good prediction of the treatment is not the aim."
        if effect is not None:
            cells = interval_cells(self.columns, effect.title, effect.level, logged=effect.ratio)
            parts.append(Grid({"Method": self._row_labels(), **cells}))
            errors: dict[str, list[str]] = {}
            for label, profile in fitted.items():
                if profile.effect is not None:
                    errors.setdefault(profile.effect.error, []).append(label)
            parts.append(Facts([("Error", f"{listing(labels)}: {error}") for error, labels in errors.items()]))
            words += " Agreement cannot show that confounding is absent, and no method should be chosen for its effect."
        parts += [Facts([("Flag", str(flag)) for flag in self.flags])] if self.flags else []
        return Summary(f"Weightings for {self.treatment} compared", [*parts, Paragraph(words)])


def _cells(profiles: Mapping[str, Profile], layout: Mapping[str, tuple[str, int]]) -> dict[str, list[str]]:
    cells = {"Method": list(profiles)}
    for name, (heading, decimals) in layout.items():
        values = [profile.statistics.get(name, nan) for profile in profiles.values()]
        if not np.isnan(values).all():
            cells[heading] = [fixed(value, decimals) for value in values]
    return cells
