"""Balance among rows with similar scores."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from equipoise.data.tables import Frame, Library, make_frame
from equipoise.diagnostics.balance import imbalance
from equipoise.diagnostics.overlap import within
from equipoise.errors import DataError, OptionError
from equipoise.numerics.moments import column_moments
from equipoise.numerics.ranks import quantile_groups
from equipoise.report.summary import Grid, Paragraph, Printable, Summary, fixed
from equipoise.weighting.analysis import PointAnalysis
from equipoise.weighting.trimming import fractions
from equipoise.weighting.views.groups import Groups

MAX_GROUPS = 100


@dataclass(frozen=True, eq=False, repr=False)
class BalanceByScore(Printable):
    """The arms compared, without their weights, within ranges of the score."""

    columns: dict[str, Any]
    library: Library

    @property
    def table(self) -> Frame:
        """A row for each `group` and `covariate`: `lower` and `upper` scores, each arm's n and mean, and `smd`."""
        return make_frame(self.columns, self.library)

    def summary(self) -> Summary:
        columns = {name: np.asarray(values) for name, values in self.columns.items()}
        groups, first = np.unique(columns["group"], return_index=True)
        ranges = [f"{fixed(columns['lower'][i])}–{fixed(columns['upper'][i])}" for i in first]
        sizes: dict[str, Any] = {"Group": groups.tolist(), "Scores": ranges}
        sizes |= {name: values[first].tolist() for name, values in columns.items() if name.startswith("n[")}
        shown = {"Covariate": columns["covariate"][columns["group"] == groups[0]].tolist()}
        for group in groups:
            shown[f"SMD in {group}"] = [fixed(value) for value in columns["smd"][columns["group"] == group]]
        note = (
            "Each difference is over the whole sample's SD, and is blank where an arm has no rows. Small groups differ "
            "by chance: look for a covariate that leans the same way throughout, or changes steadily with the score."
        )
        return Summary("Balance by score", [Grid(sizes, 2), Grid(shown), Paragraph(note)])


def balance_by_score(
    analysis: PointAnalysis, band: tuple[float, float] | None = None, *, groups: int | None = None, arm: Any = None
) -> BalanceByScore:
    kept, sample, case_weights = Groups(analysis), analysis.sample, analysis.weights.case_weights
    scores = np.full(sample.n_rows, np.nan)
    scores[kept.rows] = kept.score_of(arm, "Balance by score")[1]
    if not sample.design.reported:
        raise OptionError("The model has no covariates to compare.", "Name some in the formula.")
    if band is None:
        if not (groups is None or (isinstance(groups, Integral) and 2 <= groups <= MAX_GROUPS)):
            raise OptionError(f"groups={groups!r} is not from 2 to {MAX_GROUPS}.", "Pass 5 for quintiles.")
        group_of = (1 + quantile_groups(scores, case_weights, groups or 5)) * analysis.kept
    elif groups is not None:
        raise OptionError("A band is one group of scores.", "Pass band= or groups=, not both.")
    else:
        group_of = within(scores[None], *fractions("band", band)) * 1
        if not group_of.any():
            raise DataError(f"No row has a score from {band[0]:g} to {band[1]:g}.", "Widen the band.")

    arms, design, whole = sample.arms, sample.design, kept.balance.statistics
    shape, reported = (group_of.max() + 1, len(arms)), list(design.reported)
    cells = group_of * len(arms) + np.maximum(arms.codes, 0)
    sizes = np.bincount(cells, minlength=np.prod(shape)).reshape(shape)
    moments = column_moments(design.matrix, cells - len(arms), sizes[1:].size, [case_weights], [])
    means = moments.mean[:, reported].reshape(-1, len(arms), len(reported))
    parts = []
    for group in (1 + np.flatnonzero(sizes[1:].any(axis=1))).tolist():
        own, mean = scores[group_of == group], means[group - 1]
        differences = np.array([mean[arm] - mean[reference] for arm, reference in whole.pairs])
        worst = np.take_along_axis(differences, imbalance("smd", differences).argmax(axis=0)[None], axis=0)[0]
        part = {"group": group, "lower": own.min(), "upper": own.max(), "covariate": whole.names}
        part |= {f"n[{label}]": sizes[group, i] for i, label in enumerate(arms.labels)}
        part |= {f"mean[{label}]": mean[i] + design.shifts[reported] for i, label in enumerate(arms.labels)}
        with np.errstate(divide="ignore", invalid="ignore"):  # Equal means of a constant column are balanced.
            part |= {"sd": whole.sd, "smd": np.where(np.abs(worst) <= 1e-13 * np.abs(mean[0]), 0, worst / whole.sd)}
        parts.append({name: np.broadcast_to(values, len(reported)) for name, values in part.items()})
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return BalanceByScore(columns | {"covariate": columns["covariate"].tolist()}, sample.table.library)
