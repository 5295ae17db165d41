"""Balance where there are no arms: one weighted sample against its target, and a dose against the covariates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from equipoise.data.design import Design
from equipoise.data.treatment import Arms, Dose
from equipoise.diagnostics.balance import ArmBalance, bessel, kish
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Codes, ratio
from equipoise.numerics.products import cross

DOSE_STATISTICS = ("correlation", "variance_ratio", "ks")


@dataclass(frozen=True, eq=False)
class TargetBalance(ArmBalance):
    """Each statistic compares the one arm with the target population, whose SD standardises it."""

    @cached_property
    def sd(self) -> Array:
        sd = np.sqrt(self._variances[..., -1, :])
        return np.where(self.binary, 1.0, sd) if self.convention == "cobalt" else np.asarray(sd)

    def between_arms(self, statistic: str, *, before: bool = False) -> Array:
        return self.from_target(statistic, before=before)

    def table(self, statistics: Sequence[str]) -> dict[str, Any]:
        table: dict[str, Any] = {"covariate": self.names}
        table |= dict(zip(("mean_before", "mean", "target_mean"), self.means, strict=True)) | {"sd": self.sd}
        for statistic in statistics:
            table[f"{statistic}_before"], _ = self.worst(statistic, before=True)
            table[statistic], _ = self.worst(statistic)
        return table


@dataclass(frozen=True, eq=False, kw_only=True)
class DoseBalance(TargetBalance):
    """Adds the `"correlation"`: Pearson's, weighted. By cobalt's convention its SDs are those before weighting."""

    dose: Array
    groups: Codes | None = None  # Subgroups, within each of which the dose is centred.

    def between_arms(self, statistic: str, *, before: bool = False) -> Array:
        if statistic != "correlation":
            return super().between_arms(statistic, before=before)
        return self._correlations[:1] if before else self._correlations[1:]

    def table(self, statistics: Sequence[str]) -> dict[str, Any]:
        return super().table(statistics) | {"target_smd": self.from_target("smd")[0]}

    @cached_property
    def _correlations(self) -> Array:
        sets = (self.before, self.after)
        shares, deviations = np.array([w / w.sum() for w in sets]), np.array([self._deviations(w) for w in sets])
        if self.convention == "cobalt":
            shares *= bessel(np.array([[kish(w)] for w in sets]))
        (covariances,) = self.design.matrix.sum(lambda block, terms: (cross(terms, block),), shares * deviations)
        scales = np.sqrt(np.vecdot(shares, np.square(deviations))[:, None] * self._variances[:2])
        return ratio(covariances[:, list(self.design.reported)], scales[:1] if self.convention == "cobalt" else scales)

    def _deviations(self, weights: Array) -> Array:
        codes = self.arms.codes if self.groups is None else np.maximum(self.groups, 0)
        return np.asarray(
            self.dose - ratio(np.bincount(codes, weights * self.dose), np.bincount(codes, weights))[codes]
        )


def target_balance(
    design: Design, name: str, before: Array, after: Array, target: Array, convention: str = "equipoise"
) -> TargetBalance:
    return TargetBalance(design, _one_arm(name, len(before)), before, after, target, convention=convention)


def dose_balance(
    design: Design,
    dose: Dose,
    before: Array,
    after: Array,
    target: Array,
    convention: str = "equipoise",
    groups: Codes | None = None,
) -> DoseBalance:
    arm = _one_arm(dose.name, len(before))
    return DoseBalance(design, arm, before, after, target, convention=convention, dose=dose.values, groups=groups)


def _one_arm(name: str, n_rows: int) -> Arms:
    return Arms(name, np.zeros(n_rows, np.int8), ("all",), treated=None)
