"""Any estimator, run in each subgroup with the weights that were fitted to the whole."""

from dataclasses import dataclass, fields, replace

import numpy as np

from equipoise.data.columns import Factor
from equipoise.errors import EquipoiseError
from equipoise.inference.estimator import Estimate, Estimator
from equipoise.numerics.weights import AnalysisWeights, Sensitivity


@dataclass(frozen=True, eq=False)
class Subgroups:
    """The levels of a column."""

    name: str
    groups: Factor

    def __len__(self) -> int:
        return len(self.groups.levels)

    def describe(self, group: int) -> str:
        return f"{self.name} = {self.groups.levels[group]}"

    def restrict(self, weights: AnalysisWeights, group: int) -> AnalysisWeights:
        return replace(weights, case_weights=weights.case_weights * (self.groups.codes == group))


@dataclass(frozen=True, eq=False)
class WithinSubgroups:
    """The estimator's quantities for the first subgroup, then for the second, and so on."""

    estimator: Estimator
    subgroups: Subgroups

    def __call__(self, weights: AnalysisWeights, start: Estimate | None = None) -> Estimate:
        parts: list[Estimate] = []
        notes: list[str] = []
        for group in range(len(self.subgroups)):
            where = f"In the subgroup {self.subgroups.describe(group)}"
            try:
                part = self.estimator(self.subgroups.restrict(weights, group), start.models[group] if start else None)
            except EquipoiseError as error:
                raise type(error)(f"{where}: {error.problem}", error.hint) from None
            parts.append(part)
            notes += [f"{where}: {note}" for note in part.notes]

        def sensitivity() -> Sensitivity:
            own = [part.sensitivity() for part in parts]
            routes = ([getattr(part, route.name) for part in own] for route in fields(Sensitivity))
            return Sensitivity(*(None if terms[0] is None else np.concatenate(terms) for terms in routes))

        whole = replace(parts[0].weights, case_weights=weights.case_weights)
        return Estimate(np.concatenate([part.values for part in parts]), whole, sensitivity, tuple(parts), tuple(notes))
