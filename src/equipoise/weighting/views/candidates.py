"""The table behind an automatic choice, or behind an ensemble's coefficients."""

from dataclasses import dataclass
from math import nan
from typing import Any

from equipoise.data.tables import Frame
from equipoise.data.treatment import Dose
from equipoise.errors import OptionError
from equipoise.lazy import cached_property
from equipoise.methods.learning.learner import choices
from equipoise.report.summary import Facts, Grid, Paragraph, Part, Printable, Summary, fixed
from equipoise.weighting.analysis import PointAnalysis

_HEADINGS = {
    "coefficient": "Coefficient",
    "held_out_loss": "Held-out loss",
    "imbalance": "Imbalance",
    "imbalance_second_order": "In squares, products",
    "ess": "Least ESS",
    "expected_error": "Expected error",
}


@dataclass(frozen=True, eq=False, repr=False)
class Candidates(Printable):
    """The methods that `method="auto"` tried, or that an ensemble averages."""

    analysis: PointAnalysis

    def __post_init__(self) -> None:
        if not has_candidates(self.analysis):
            raise OptionError(
                f"The method {self.analysis.recipe.method.name!r} has no candidates.",
                'They belong to "auto" and "ensemble". To set several methods side by side, use eq.compare.',
            )

    @property
    def table(self) -> Frame:
        """One row a `candidate`, within each `subgroup` if those were fitted apart.

        For an ensemble: its `coefficient` and any `held_out_loss`. For an automatic choice: `chosen`, `imbalance`,
        `imbalance_second_order`, the least `ess` of an arm, `expected_error`, and any `problem` that ruled it out.
        """
        return self.analysis.sample.table.frame(self.columns)

    @cached_property
    def columns(self) -> dict[str, Any]:
        """`table` as a plain mapping from each column's name to its values."""
        chosen, by = choices(self.analysis.fit), self.analysis.recipe.by
        if by is None:
            rows = _rows(chosen)
        else:
            groups = zip(by[1].levels, chosen["subgroups"], strict=True)
            rows = [{"subgroup": level, **row} for level, own in groups for row in _rows(own)]
        names = dict.fromkeys(name for row in rows for name in row)
        ordered = [name for name in ("subgroup", "candidate", "chosen", *_HEADINGS, "problem") if name in names]
        return {name: [row.get(name, nan if name in _HEADINGS else None) for row in rows] for name in ordered}

    def grid(self) -> Grid:
        columns = self.columns
        labels = {name.capitalize(): columns[name] for name in ("subgroup", "candidate") if name in columns}
        cells = {
            heading: [fixed(value, 1 if name == "ess" else 3) for value in columns[name]]
            for name, heading in _HEADINGS.items()
            if name in columns
        }
        if "chosen" in columns:
            marks = zip(columns["chosen"], columns["problem"], strict=True)
            cells[""] = ["chosen" if chosen else "ruled out" if problem else "" for chosen, problem in marks]
        return Grid(labels | cells, len(labels))

    def summary(self) -> Summary:
        columns = self.columns
        parts: list[Part] = [self.grid()]
        if "chosen" in columns:
            dose = isinstance(self.analysis.sample.treatment, Dose)
            measure = "correlation with the dose" if dose else "standardised difference"
            words = (
                f"Imbalance is the largest {measure}. Of the candidates within 0.1, the one with the least expected "
                "error is chosen: it combines both kinds of imbalance with the ESS. No outcome was read."
            )
            parts.append(Paragraph(words))
            if problems := [pair for pair in zip(columns["candidate"], columns["problem"], strict=True) if pair[1]]:
                parts.append(Facts(problems))
        return Summary("Candidates", parts)


def has_candidates(analysis: PointAnalysis) -> bool:
    return hasattr(analysis.recipe.method, "candidates")


def candidate_parts(analysis: PointAnalysis) -> list[Part]:
    """For a weighting's own summary."""
    return [Candidates(analysis).grid()] if has_candidates(analysis) else []


def _rows(chosen: dict[str, Any]) -> list[dict[str, Any]]:
    if "method" in chosen:
        judged = chosen["candidates"].items()
        return [
            {"candidate": label, "chosen": label == chosen["method"], "problem": None, **row} for label, row in judged
        ]
    losses = chosen.get("held_out_loss")
    return [
        {"candidate": label, "coefficient": share} | ({"held_out_loss": losses[label]} if losses else {})
        for label, share in chosen["coefficients"].items()
    ]
