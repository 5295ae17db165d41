"""The values at which a regression predicts, from what a user wrote to whole columns."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from math import isfinite, prod
from numbers import Real
from typing import Any

import numpy as np

from equipoise.data.columns import Column, Factor
from equipoise.data.design import Design
from equipoise.data.treatment import Arms, Treatment
from equipoise.errors import OptionError, suggestion
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import constant

MAX_SETTINGS = 500


@dataclass(frozen=True, eq=False)
class Settings:
    """A point maps some of the model's variables to one value each."""

    design: Design
    offset: Design | None
    treatment: Treatment | None

    @cached_property
    def _variables(self) -> dict[str, Column]:
        designs = [design for design in (self.design, self.offset) if design is not None]
        return {name: design.scope.variables[name] for design in designs for name in design.formula.variables}

    def grid(self, at: Mapping[str, Any] | None) -> list[dict[str, Any]]:
        """Every combination of the values, with each arm if the treatment is not among them."""
        values = self._read("at", at)
        treatment = self.treatment
        if treatment is not None and treatment.name in self._variables and treatment.name not in values:
            if not isinstance(treatment, Arms):
                raise OptionError(
                    f"No dose of {treatment.name!r} was given.", f"Pass {{{treatment.name!r}: [...]}}, or use curve()."
                )
            values[treatment.name] = list(treatment.labels)
        if not values:
            raise OptionError("No variable was set.", "Pass values to predict at, as in {'treat': [0, 1]}.")
        if (size := prod(map(len, values.values()))) > MAX_SETTINGS:
            raise OptionError(f"That is {size:,} predictions, past the limit of {MAX_SETTINGS}.", "Give fewer values.")
        return [dict(zip(values, point, strict=True)) for point in product(*values.values())]

    def pairs(
        self, at: Mapping[str, Any] | None, reference: Mapping[str, Any] | None
    ) -> list[tuple[dict[str, Any], dict[str, Any]]]:
        """Each point of the grid with its reference, leaving out those that are their own."""
        points = self.grid(at)
        if reference is None and isinstance(self.treatment, Arms):
            reference = {self.treatment.name: self.treatment.labels[self.treatment.reference]}
        changes = self._read("reference", reference)
        if not changes or any(name not in points[0] or len(values) > 1 for name, values in changes.items()):
            name, value = next(iter(points[0].items()))
            raise OptionError(
                "A contrast needs one reference value for a variable that at= sets.",
                f"Pass one, as in reference={{{name!r}: {value!r}}}.",
            )
        pairs = [(point, point | {name: values[0] for name, values in changes.items()}) for point in points]
        if not (pairs := [(point, other) for point, other in pairs if point != other]):
            raise OptionError("The values in at= are those of the reference.", "Give another to compare with it.")
        return pairs

    def columns(self, point: Mapping[str, Any]) -> dict[str, Column]:
        changed: dict[str, Column] = {}
        for name, value in point.items():
            column, n_rows = self._variables[name], self.design.scope.n_rows
            if isinstance(column, Factor):
                changed[name] = Factor(constant(column.levels.index(value), n_rows), column.levels, column.declared)
            else:
                changed[name] = constant(float(value), n_rows)
        return changed

    def extrapolations(self, points: list[dict[str, Any]]) -> list[str]:
        """A sentence for each variable of the formula that is set beyond its range in the data."""
        notes, used = [], self.design.scope.used
        for name in points[0]:
            if name in self.design.formula.variables and not isinstance(column := self._variables[name], Factor):
                low, high = (float(end(column if used is None else column[used])) for end in (np.nanmin, np.nanmax))
                if not all(low <= point[name] <= high for point in points):
                    notes.append(f"{name} is from {low:g} to {high:g} in the data; beyond that the model extrapolates.")
        return notes

    def _read(self, option: str, given: Mapping[str, Any] | None) -> dict[str, list[Any]]:
        if not isinstance(given, Mapping | None):
            raise OptionError(f"{option}= must map variables to values.", "Write it as {'treat': 1}.")
        read = {}
        for name, values in (given or {}).items():
            if name not in self._variables:
                raise OptionError(f"The model has no variable {name!r}.", suggestion(name, self._variables))
            values = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
            if not values:
                raise OptionError(f"{option}= gives no value of {name!r}.", "Give at least one.")
            read[name] = list(dict.fromkeys(self._value(name, value) for value in values))
        return read

    def _value(self, name: str, value: Any) -> Any:
        column = self._variables[name]
        if isinstance(column, Factor):
            if (position := column.position(value)) is None:
                raise OptionError(f"{value!r} is not a level of {name!r}.", suggestion(value, column.levels))
            return column.levels[position]
        value = value.item() if isinstance(value, np.generic) else value
        if not (isinstance(value, Real) and isfinite(value)):
            raise OptionError(f"{name!r} is numeric, and {value!r} is not a finite number.", "Give it a number.")
        return value
