"""The rows that move an estimate most."""

from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from equipoise.data.tables import Frame
from equipoise.errors import OptionError
from equipoise.inference.estimator import Estimate
from equipoise.inference.intervals import jacobian
from equipoise.numerics.arrays import Array, Codes, ratio
from equipoise.numerics.threads import serial_blas
from equipoise.report.summary import Grid, Paragraph, Printable, Summary, fixed
from equipoise.weighting.estimation.outcomes import read_outcome
from equipoise.weighting.estimation.presenting import with_labels
from equipoise.weighting.estimation.uncertainty import replicator
from equipoise.weighting.robustness.contrast_labels import contrast_labels

if TYPE_CHECKING:
    from equipoise.weighting.estimation.effect import Effect

MAX_ROWS = 1_000
# Influence is a first-order guess, which understates a row of high leverage. So more rows are refitted than are listed:
# a few always, and where refits go in batches as many as make this many case weights, which is all rows up to 2,000.
SPARE_ROWS = 5
REFITTED_CELLS = 4_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Influence(Printable):
    """For each contrast, the rows whose removal changes it most, with everything refitted."""

    effect: "Effect"
    contrasts: Codes  # This and the rest have one entry for each line of the table.
    rows: Codes
    changes: Array  # On the log scale for a ratio.
    approximate_changes: Array

    @property
    def table(self) -> Frame:
        """For each contrast, the largest change first: the row's position `row`, any `id`, its `treatment`, `outcome`
        and `weight`; `estimate_without` it; the `change`, which is in the log for a ratio; `change_in_se`; and the
        `approximate_change` that its influence predicts. A row that the analysis cannot do without has no `change`.
        """
        return self.effect.analysis.sample.table.frame(self.columns)

    @property
    def columns(self) -> dict[str, Any]:
        """`table` as a plain mapping from each column's name to its values."""
        return with_labels(contrast_labels(self.effect.columns, self.contrasts), self._who | self._numbers)

    @property
    def _who(self) -> dict[str, Any]:
        analysis, rows = self.effect.analysis, self.rows
        arms, name = analysis.sample.arms, analysis.options.id
        ids = None if name is None else analysis.sample.table.keys(name)
        return {
            "row": rows,
            **({} if ids is None else {"id": [ids.levels[code] for code in ids.codes[rows]]}),
            "treatment": [arms.labels[code] for code in arms.codes[rows]],
        }

    @property
    def _numbers(self) -> dict[str, Any]:
        effect, rows = self.effect, self.rows
        estimate, se = (np.asarray(effect.columns[name])[self.contrasts] for name in ("estimate", "se"))
        analyses = [member.analysis for member in effect.imputations]
        outcomes = np.mean([read_outcome(analysis, effect.outcome)[rows] for analysis in analyses], axis=0)
        observed = effect.analysis.observed
        without = estimate + self.changes if effect.scale == "difference" else estimate * np.exp(self.changes)
        return {
            "outcome": outcomes if observed is None else np.where(observed[rows], outcomes, np.nan),
            "weight": np.mean([analysis.weights.values[rows] for analysis in analyses], axis=0),
            "estimate_without": without,
            "change": self.changes,
            "change_in_se": ratio(self.changes, se),
            "approximate_change": self.approximate_changes,
        }

    def summary(self) -> Summary:
        effect, numbers = self.effect, self._numbers
        several = len(effect.contrasts.arms) > 1
        labels = contrast_labels(effect.columns, self.contrasts) if several else {}
        who = {name.capitalize(): values for name, values in self._who.items()}
        shown = {
            "Outcome": numbers["outcome"],
            "Weight": numbers["weight"],
            "Estimate without it": numbers["estimate_without"],
            "Change in SEs": [fixed(value, 2) for value in numbers["change_in_se"]],
        }
        words = "Rows are counted from 0. Each was left out alone, and the weights and the effect were fitted again."
        if note := effect.analysis.refit_note:
            words = f"Rows are counted from 0. Each was left out alone, by a refit that {note}."
        if not several:
            words += f" With every row the estimate is {effect.estimate:.5g}."
        if np.isnan(self.changes).any():
            words += " A blank means that the analysis fails without that row."
        grid = Grid(with_labels(labels, who | shown), len(labels) + len(who))
        return Summary(f"Rows that move the effect on {effect.outcome} most", [grid, Paragraph(words)])


@serial_blas
def influential_rows(effect: "Effect", n_rows: int) -> Influence:
    if isinstance(n_rows, bool) or not (isinstance(n_rows, Integral) and 1 <= n_rows <= MAX_ROWS):
        raise OptionError(f"rows={n_rows!r} is not a whole number from 1 to {MAX_ROWS:,}.", "Pass how many to list.")
    members = effect.imputations
    points = [member.function(member.analysis.weights) for member in members]
    approximate = -sum(jacobian(effect.contrasts, point.values) @ point.influence() for point in points) / len(points)
    kept = np.flatnonzero(np.any([member.analysis.kept for member in members], axis=0))
    order = kept[np.argsort(-np.abs(approximate[:, kept]), axis=-1, kind="stable")]
    affordable = (
        REFITTED_CELLS // effect.analysis.sample.n_rows if effect.analysis.batched and effect.chosen is None else 0
    )
    candidates = order if affordable >= len(kept) else order[:, : max(n_rows + SPARE_ROWS, affordable // len(order))]

    distinct, positions = np.unique(candidates, return_inverse=True)
    changes = np.mean(
        [_changes(member, point, distinct) for member, point in zip(members, points, strict=True)], axis=0
    )
    changes = np.take_along_axis(changes, positions.reshape(candidates.shape), axis=-1)
    largest = np.argsort(-np.nan_to_num(np.abs(changes), nan=np.inf), axis=-1, kind="stable")[:, :n_rows]
    contrasts, places = np.repeat(np.arange(len(largest)), largest.shape[1]), largest.ravel()
    rows = candidates[contrasts, places]
    return Influence(effect, contrasts, rows, changes[contrasts, places], approximate[contrasts, rows])


@np.errstate(all="ignore")
def _changes(effect: "Effect", point: Estimate, rows: Codes) -> Array:
    """(contrasts, rows): what leaving out each row does, and NaN where the analysis then fails."""

    def multipliers(batch: range) -> Array:
        return np.asarray(np.arange(effect.analysis.sample.n_rows) != rows[batch, None], float)

    results = replicator(effect.analysis, effect.function, point).results(multipliers, len(rows), "Influence")
    values = np.transpose([point.values * np.nan if isinstance(result, str) else result for result in results])
    return np.asarray(effect.contrasts(values) - effect.contrasts(point.values)[:, None])
