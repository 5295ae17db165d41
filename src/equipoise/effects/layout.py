"""What each of an effect's estimates stands for."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from equipoise.data.treatment import Arms
from equipoise.effects.scales import Contrasts
from equipoise.effects.subgroups import Subgroups


@dataclass(frozen=True, eq=False)
class Layout:
    """Estimates run through the arms, for each quantile if there are any, for each subgroup if there are any."""

    arms: Arms
    subgroups: Subgroups | None = None
    quantiles: tuple[float, ...] = ()

    def __len__(self) -> int:
        return self._per_subgroup * (1 if self.subgroups is None else len(self.subgroups))

    @property
    def _per_subgroup(self) -> int:
        return len(self.arms) * (len(self.quantiles) or 1)

    def arm_labels(self, positions: Iterable[int]) -> list[Any]:
        return [self.arms.labels[position % len(self.arms)] for position in positions]

    def labels(self, positions: Iterable[int]) -> dict[str, list[Any]]:
        """The subgroup and the quantile of each, as the first columns of a table."""
        positions, labels = list(positions), {}
        if self.subgroups is not None:
            name = self.subgroups.name + "_" * (self.subgroups.name == "quantile")
            labels[name] = [self.subgroups.groups.levels[position // self._per_subgroup] for position in positions]
        if self.quantiles:
            labels["quantile"] = [self.quantiles[i % self._per_subgroup // len(self.arms)] for i in positions]
        return labels

    def describe(self, position: int, *, against: Any = None) -> str:
        """In words; with `against`, of its contrast with the arm of that label."""
        arm = self.arms.describe(position % len(self.arms)) + ("" if against is None else f" vs {against}")
        others = (f"{name} = {label}" for name, (label,) in self.labels([position]).items())
        return " and ".join([arm, *others])

    def contrasts(self, reference: int, scale: str, *, pairs: bool = False) -> Contrasts:
        """Each arm against the reference, and with `pairs` then every later arm against every earlier one."""
        order = sorted(range(len(self.arms)), key=lambda arm: arm != reference)
        compared = [(later, earlier) for earlier, later in combinations(order, 2) if pairs or earlier == reference]
        blocks = range(0, len(self), len(self.arms))
        arms, references = zip(*((first + i, first + j) for first in blocks for i, j in compared), strict=True)
        return Contrasts(arms, references, scale)
