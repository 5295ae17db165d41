"""Which rows make two weightings disagree.

For weights w and w′ in one arm, μ(w′) − μ(w) = Σ (w′ − w)(y − μ(w)) / Σw′ exactly, since Σ w (y − μ(w)) = 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from equipoise.data.sample import Sample
from equipoise.data.tables import Frame
from equipoise.data.treatment import Arms
from equipoise.errors import DataError, OptionError, count
from equipoise.lazy import cached_property
from equipoise.methods.numbers import check_number
from equipoise.numerics.arrays import Array, Codes, Mask, read_only
from equipoise.numerics.moments import group_sums
from equipoise.report.summary import Grid, Paragraph, Part, Printable, Summary
from equipoise.weighting.estimation.outcomes import read_outcome, refuse_separation
from equipoise.weighting.weighting import Weighting

N_SHOWN = 10


def trace(first: Weighting, second: Weighting, outcome: str) -> "Trace":
    """Split the change in each arm's weighted mean, from one weighting to another, exactly among the rows.

    Args:
        first: The weighting to start from.
        second: Another, of the same table and treatment.
        outcome: A column of numbers, or of yes and no.
    """
    if not (isinstance(first, Weighting) and isinstance(second, Weighting)):
        raise OptionError("A trace is between two results of weight().", "Pass both, and then the outcome's name.")
    before, after = first.analysis, second.analysis
    check_same_rows([before.sample, after.sample])
    codes = before.sample.arms.codes, after.sample.arms.codes
    for analysis in (before, after):
        refuse_separation(analysis)
        if not (analysis.sample.arms.member @ analysis.weights.values).all():
            raise DataError("An arm has no weight, and so no mean to trace.", "Look at overlap().")
    outcomes, weighted = (read_outcome(before, outcome), read_outcome(after, outcome)), first.weights > 0
    _refuse_disagreement(outcome, (outcomes[0] != outcomes[1]) & weighted & (second.weights > 0))
    return Trace(first, second, outcome, np.where(weighted, *outcomes), np.where(weighted, *codes))


def check_same_rows(samples: Sequence[Sample]) -> None:
    """Refuse weightings that cannot be set side by side, row for row."""
    if len({(own.n_rows, own.treatment.name, getattr(own.treatment, "labels", None)) for own in samples}) > 1:
        raise OptionError("These weightings have different rows or arms.", "Fit them to one table and treatment.")
    received = [own.treatment.codes if isinstance(own.treatment, Arms) else own.treatment.values for own in samples]
    for own, values in zip(samples[1:], received[1:], strict=True):
        in_both = (own.case_weights > 0) & (samples[0].case_weights > 0)
        _refuse_disagreement(own.treatment.name, (values != received[0]) & in_both)


def _refuse_disagreement(name: str, rows: Mask) -> None:
    if rows.any():
        raise DataError(
            f"These weightings disagree about {name!r} in {count(int(rows.sum()))}.",
            "Fit them to one table, in one order.",
        )


@dataclass(frozen=True, eq=False, repr=False)
class Trace(Printable):
    """The change in each arm's weighted mean between two weightings, and the rows that it comes from."""

    first: Weighting
    second: Weighting
    outcome: str
    values: Array
    codes: Codes

    @cached_property
    def contributions(self) -> Array:
        """For every input row, (w′ − w)(y − μ(w)) / Σw′. Those of an arm add up to the change in its mean."""
        change = self.second.weights - self.first.weights
        residuals = self.values - self._means(self.first)[self.codes]
        return read_only(change * residuals / self._by_arm(self.second.weights)[self.codes])

    @property
    def table(self) -> Frame:
        """One row an arm: `mean_first`, `mean_second`, their `change`, and the `bound` that the sum of the
        contributions' absolute values puts on it.
        """
        return self.first.analysis.sample.table.frame(self.columns)

    @cached_property
    def columns(self) -> dict[str, Any]:
        """`table` as a plain mapping from each column's name to its values."""
        first, second = self._means(self.first), self._means(self.second)
        return {
            "arm": list(self.first.analysis.sample.arms.labels),
            "mean_first": first,
            "mean_second": second,
            "change": second - first,
            "bound": self._by_arm(np.abs(self.contributions)),
        }

    def rows(self, n: int = N_SHOWN) -> Frame:
        """The rows that contribute most: `row` (from 0), any `id`, `arm`, `outcome`, both scores and both weights,
        the `contribution`, and its `share` of the arm's bound.

        Args:
            n: How many.
        """
        check_number("n", n, 1, np.inf, "Give the number of rows to list.", whole=True)
        return self.first.analysis.sample.table.frame(self._row_columns(n))

    def _row_columns(self, n: int) -> dict[str, Any]:
        sizes, analysis = np.abs(self.contributions), self.first.analysis
        rows = np.argsort(-sizes, kind="stable")[: min(n, int(np.count_nonzero(sizes)))]
        codes, both = self.codes[rows], {"first": self.first, "second": self.second}
        columns: dict[str, Any] = {"row": rows}
        if analysis.options.id is not None:
            ids = analysis.sample.table.keys(analysis.options.id)
            columns["id"] = [ids.levels[code] for code in ids.codes[rows]]
        columns |= {"arm": [analysis.sample.arms.labels[code] for code in codes], "outcome": self.values[rows]}
        for name, weighting in both.items():
            if (scores := weighting.scores) is not None:  # With three or more arms, the score of the arm received.
                columns[f"score_{name}"] = scores[rows] if scores.ndim == 1 else scores[rows, codes]
        columns |= {f"weight_{name}": weighting.weights[rows] for name, weighting in both.items()}
        return columns | {"contribution": self.contributions[rows], "share": sizes[rows] / self.columns["bound"][codes]}

    def _by_arm(self, values: Array) -> Array:
        return group_sums(values, self.codes, len(self.first.analysis.sample.arms))

    def _means(self, weighting: Weighting) -> Array:
        return np.asarray(self._by_arm(weighting.weights * self.values) / self._by_arm(weighting.weights))

    def summary(self) -> Summary:
        arms, rows = self.first.analysis.sample.arms, self._row_columns(N_SHOWN)
        rows["share"] = [f"{share:.1%}" for share in rows["share"]]
        by_arm = self.columns | {"arm": [arms.describe(arm) for arm in range(len(arms))]}
        words = "A row's share is of its arm's bound, the sum of the contributions' absolute values."
        totals = self._by_arm(self.second.weights) / self._by_arm(self.first.weights)
        if np.abs(np.log(totals)).max() > np.log(1.25):
            words += " These weightings are on different scales, which loosens the bound; give both one numerator."
        parts: list[Part] = [Grid(_headed(by_arm)), Grid(_headed(rows), list(rows).index("outcome")), Paragraph(words)]
        return Summary(f"Where two weightings differ on {self.outcome}", parts)


def _headed(columns: dict[str, Any]) -> dict[str, Any]:
    return {name.replace("_first", " 1").replace("_second", " 2").capitalize(): v for name, v in columns.items()}
