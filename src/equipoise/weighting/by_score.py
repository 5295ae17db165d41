"""Balance among rows with similar scores."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from equipoise.data.tables import Frame, Library, make_frame
from equipoise.diagnostics.balance import ArmBalance
from equipoise.diagnostics.overlap import within
from equipoise.errors import DataError, OptionError
from equipoise.numerics.ranks import quantile_groups
from equipoise.report.summary import Grid, Paragraph, Printable, Summary, fixed
from equipoise.weighting.analysis import PointAnalysis
from equipoise.weighting.groups import Groups
from equipoise.weighting.trimming import fractions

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

    arms = sample.arms
    whole = ArmBalance(sample.design, arms, case_weights, case_weights, case_weights)
    parts = []
    for group in np.unique(group_of[group_of > 0]).tolist():
        rows = group_of == group
        balance = replace(whole, after=case_weights * rows)
        part = {"group": group, "lower": scores[rows].min(), "upper": scores[rows].max(), "covariate": balance.names}
        part |= {f"n[{label}]": (own & rows).sum() for label, own in zip(arms.labels, arms.member, strict=True)}
        part |= {f"mean[{label}]": balance.means[len(arms) + i] for i, label in enumerate(arms.labels)}
        part |= {"sd": balance.sd, "smd": balance.worst("smd")[0]}
        parts.append({name: np.broadcast_to(values, len(balance.names)) for name, values in part.items()})
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return BalanceByScore(columns | {"covariate": columns["covariate"].tolist()}, sample.table.library)
