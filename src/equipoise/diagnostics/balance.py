"""How far apart the arms are on each covariate, and how far each is from the target population."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from equipoise.data.design import Design
from equipoise.data.treatment import Arms
from equipoise.lazy import cached_property
from equipoise.methods.estimands import ATE, Estimand
from equipoise.numerics.arrays import Array, Mask
from equipoise.numerics.moments import (
    Moments,
    column_moments,
    column_values,
    distribution_functions,
    effective_sample_size,
    weighted_columns,
)
from equipoise.numerics.threads import in_parallel

STATISTICS = ("smd", "variance_ratio", "ks")
CONVENTIONS = ("equipoise", "cobalt")


@dataclass(frozen=True, eq=False)
class ArmBalance:
    """Balance on a design's reported columns.

    Statistics are between *groups*: the K arms before weighting, the K arms after, and last the target population.
    """

    design: Design
    arms: Arms
    before: Array  # The case weights.
    after: Array
    target: Array
    estimand: Estimand = ATE
    convention: str = "equipoise"

    @property
    def names(self) -> list[str]:
        return [self.design.columns[position].name for position in self.design.reported]

    @cached_property
    def moments(self) -> Moments:
        """By group, of the reported columns as they are stored: less their shifts."""
        every = column_moments(
            self.design.matrix, self.arms.codes, len(self.arms), [self.before, self.after], [self.target]
        )
        reported = list(self.design.reported)
        return Moments(every.total, every.mean[..., reported], every.variance[..., reported])

    @property
    def means(self) -> Array:
        """(..., groups, columns)."""
        return np.asarray(self.moments.mean + self.design.shifts[list(self.design.reported)])

    @cached_property
    @np.errstate(invalid="ignore")  # Under complete separation the overlap population is empty.
    def sd(self) -> Array:
        """The denominator of each standardised difference."""
        variances = self._variances[..., : len(self.arms), :]
        if self.convention != "cobalt":
            return np.asarray(np.sqrt(variances.mean(axis=-2)))
        if self.estimand.focal is not None:
            variance = variances[self.estimand.focal]
        elif self.estimand == ATE:
            variance = variances.mean(axis=0)
        else:
            whole = column_moments(self.design.matrix, self.arms.codes, 1, [], [self.after])
            variance = whole.variance[0, list(self.design.reported)] * bessel(kish(self.after))
        return np.where(self.binary, 1.0, np.sqrt(variance))

    @cached_property
    def binary(self) -> Mask:
        return np.array([self.is_binary(i) for i in range(len(self.design.reported))], bool)

    def is_binary(self, i: int) -> bool:
        """Whether the i-th reported column takes at most two values."""
        position = self.design.reported[i]
        if self.design.columns[position].is_level:
            return True
        values = column_values(self.design.matrix, self._present)(position)
        return bool(((values == values.min()) | (values == values.max())).all())

    @cached_property
    def _present(self) -> Mask:
        return np.asarray(self.before > 0)

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """Every (arm, reference) pair, with the treatment's own reference always second."""
        reference = self.arms.reference
        order = [reference, *(arm for arm in range(len(self.arms)) if arm != reference)]
        return [(later, earlier) for earlier, later in combinations(order, 2)]

    def between_arms(self, statistic: str, *, before: bool = False) -> Array:
        """(..., pairs, columns)."""
        offset = 0 if before else len(self.arms)
        return self._compare(statistic, [(arm + offset, reference + offset) for arm, reference in self.pairs])

    def from_target(self, statistic: str, *, before: bool = False) -> Array:
        """(..., arms, columns)."""
        k = len(self.arms)
        return self._compare(statistic, [(arm + (0 if before else k), 2 * k) for arm in range(k)])

    def worst(self, statistic: str, *, before: bool = False) -> tuple[Array, Array]:
        """For each column, the statistic of the pair that is furthest from balance, and which pair that is."""
        values = self.between_arms(statistic, before=before)
        if len(values) == 1:
            return values[0], np.zeros(values.shape[1], int)
        distance = imbalance(statistic, values)  # Pairs tie at a tolerance, and rounding must not choose among them.
        pair = (distance >= distance.max(axis=0) * (1 - 1e-8)).argmax(axis=0)
        return np.take_along_axis(values, pair[None], axis=0)[0], pair

    def table(self, statistics: Sequence[str]) -> dict[str, Any]:
        """One row a covariate. With three or more arms, each statistic is that of its worst pair."""
        labels, means = self.arms.labels, self.means
        table: dict[str, Any] = {"covariate": self.names}
        for group, mean in enumerate(means[:-1]):
            table[f"mean{'_before' if group < len(labels) else ''}[{labels[group % len(labels)]}]"] = mean
        table |= {"target_mean": means[-1], "sd": self.sd}
        if self.convention == "cobalt":
            table["measure"] = ["raw difference" if binary else "standardised" for binary in self.binary]
        for statistic in statistics:
            table[f"{statistic}_before"], _ = self.worst(statistic, before=True)
            table[statistic], pair = self.worst(statistic)
            if len(labels) > 2:
                table[f"{statistic}_pair"] = [" vs ".join(str(labels[arm]) for arm in self.pairs[i]) for i in pair]
            for suffix in ("_before", ""):
                for label, values in zip(labels, self.from_target(statistic, before=bool(suffix)), strict=True):
                    table[f"target_{statistic}{suffix}[{label}]"] = values
        return table

    def pair_table(self, statistics: Sequence[str]) -> dict[str, Any]:
        """One row for each covariate and pair of arms."""
        names, labels = self.names, self.arms.labels
        table: dict[str, Any] = {
            "covariate": names * len(self.pairs),
            "arm": [labels[arm] for arm, _ in self.pairs for _ in names],
            "reference": [labels[reference] for _, reference in self.pairs for _ in names],
        }
        for statistic in statistics:
            table[f"{statistic}_before"] = self.between_arms(statistic, before=True).ravel()
            table[statistic] = self.between_arms(statistic).ravel()
        return table

    def _compare(self, statistic: str, groups: list[tuple[int, int]]) -> Array:
        first, second = map(list, zip(*groups, strict=True))
        if statistic == "ks":
            return np.array([self._ks[pair] for pair in groups])
        with np.errstate(divide="ignore", invalid="ignore"):
            if statistic == "variance_ratio":
                ratios = self._variances[..., first, :] / self._variances[..., second, :]
                return np.where(self.binary, np.nan, ratios) if self.convention == "cobalt" else ratios
            mean = self.moments.mean
            difference = mean[..., first, :] - mean[..., second, :]
            # A column that is constant in every arm has no SD: it is balanced if the constants agree.
            same = np.abs(difference) <= 1e-13 * np.abs(mean[..., first, :])
            return np.where(same, 0.0, difference / self.sd[..., None, :])

    @cached_property
    @np.errstate(invalid="ignore")  # With divisor n − 1, a single row has no variance.
    def _variances(self) -> Array:
        if self.convention != "cobalt":
            return self.moments.variance
        by_arm = [effective_sample_size(w, self.arms.codes, len(self.arms)) for w in (self.before, self.after)]
        return np.asarray(self.moments.variance * bessel(np.r_[*by_arm, kish(self.target)])[:, None])

    @cached_property
    def _ks(self) -> dict[tuple[int, int], Array]:
        k, member = len(self.arms), self.arms.member
        groups = [(a + offset, b + offset) for a, b in self.pairs for offset in (0, k)]
        groups += [(group, 2 * k) for group in range(2 * k)]
        columns = weighted_columns(
            self.design.matrix, np.vstack([self.before * member, self.after * member, self.target])
        )

        def distances(i: int) -> list[float]:
            position = self.design.reported[i]
            if self.design.columns[position].is_level:
                curves = self.moments.mean[:, i : i + 1]
            else:
                curves = distribution_functions(*columns(position))
            return [np.abs(curves[a] - curves[b]).max() for a, b in groups]

        by_column = np.reshape(list(in_parallel(distances, range(len(self.design.reported)))), (-1, len(groups)))
        return dict(zip(groups, by_column.T, strict=True))


def imbalance(statistic: str, values: Array) -> Array:
    """The distance of a statistic from its ideal, and 0 where it is undefined."""
    with np.errstate(divide="ignore"):
        distance = np.abs(np.log(values) if statistic == "variance_ratio" else values)
    return np.where(np.isnan(distance), 0.0, distance)


def kish(weights: Array) -> Array:
    """The effective sample size."""
    return np.asarray(weights.sum() ** 2 / np.square(weights).sum())


def bessel(size: Array) -> Array:
    """n / (n − 1), with the effective size for n."""
    with np.errstate(divide="ignore"):
        return np.asarray(size / (size - 1))
