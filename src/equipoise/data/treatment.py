"""Treatment coding: which rows are in which arm, or what dose they had."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from equipoise.data.columns import Column, Factor, as_factor, refuse_disguised_numbers, truth
from equipoise.errors import DataError, OptionError, check_choice, listing, suggestion
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Codes, Mask, indicators

MAX_ARMS = 50

TreatmentType: TypeAlias = Literal["binary", "categorical", "continuous"]


@dataclass(frozen=True, eq=False)
class Arms:
    """Two or more arms. With two, arm 0 is the untreated and arm 1 the treated."""

    name: str
    codes: Codes  # (..., n); 0 for a row outside the analysis.
    labels: tuple[Any, ...]
    reference: int = 0
    treated: int | None = 1

    @property
    def kind(self) -> TreatmentType:
        return "binary" if len(self.labels) == 2 else "categorical"

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def member(self) -> Mask:
        """(..., arms, n)."""
        return indicators(self.codes, len(self))

    def describe(self, arm: int) -> str:
        return f"{self.name} = {self.labels[arm]}"


@dataclass(frozen=True, eq=False)
class Dose:
    """A continuous treatment."""

    name: str
    values: Array  # (..., n); finite for a row outside the analysis.
    kind: TreatmentType = "continuous"


Treatment: TypeAlias = Arms | Dose


def code_treatment(
    name: str,
    column: Column,
    used: Mask | None,
    *,
    treated: Any = None,
    reference: Any = None,
    treatment_type: str | None = None,
) -> Treatment:
    """Decide what kind of treatment the `used` rows of a column hold, never guessing which level is the treated."""
    if treatment_type is not None:
        check_choice("treatment_type", treatment_type, ("binary", "categorical", "continuous"))
    if _is_dose(name, column, used, treatment_type):
        if treated is not None or reference is not None:
            raise OptionError(f"{name!r} is continuous, so it has no arms.", "Leave out treated= and reference=.")
        values = np.asarray(column, float)
        return Dose(name, values.copy() if used is None else np.where(used, values, values[used][0]))

    factor = as_factor(column) if used is None and not isinstance(column, Factor) else as_factor(column).restrict(used)
    if treatment_type is None:
        refuse_disguised_numbers(name, factor, 'pass treatment_type="categorical"')
    labels = factor.levels
    if len(labels) < 2:
        raise DataError(f"Every row has {name} = {labels[0]}.", "An effect needs at least two arms to compare.")
    if len(labels) > (2 if treatment_type == "binary" else MAX_ARMS):
        limit = "a binary treatment has 2" if treatment_type == "binary" else f"the limit is {MAX_ARMS} arms"
        raise DataError(f"{name!r} has {len(labels):,} levels ({listing(labels, 4)}), and {limit}.", "Merge levels.")
    codes = np.maximum(factor.codes, 0).astype(np.int8, copy=False)
    treated_arm, reference_arm = _find(name, factor, "treated", treated), _find(name, factor, "reference", reference)
    if len(labels) > 2:
        return Arms(name, codes, labels, reference_arm or 0, treated_arm)
    if _treated_of_two(name, factor, treated_arm, reference_arm) == 1:
        return Arms(name, codes, labels)
    return Arms(name, 1 - codes, labels[::-1])


def _is_dose(name: str, column: Column, used: Mask | None, treatment_type: str | None) -> bool:
    if isinstance(column, Factor):
        if treatment_type == "continuous":
            raise DataError(f"{name!r} holds labels, so it cannot be continuous.", "Make it numeric.")
        return False
    if treatment_type in ("binary", "categorical"):
        return False
    values = column if used is None else column[used]
    if len(set(values[:64].tolist())) > 10:
        return True
    distinct = as_factor(values).levels
    if len(distinct) <= 2:
        return treatment_type == "continuous" and len(distinct) == 2
    if treatment_type is None and len(distinct) <= 10 and all(isinstance(value, int) for value in distinct):
        raise OptionError(
            f"{name!r} takes the values {listing(distinct, 10)}, which could be arms or doses.",
            'Pass treatment_type="categorical" or treatment_type="continuous".',
        )
    return True


def _find(name: str, factor: Factor, option: str, label: Any) -> int | None:
    if label is None:
        return None
    position = factor.position(label)
    if position is None and truth(label) is not None:
        position = next((i for i, meaning in enumerate(factor.truths) if meaning == truth(label)), None)
    if position is None:
        raise OptionError(f"{option}={label!r} is not a level of {name!r}.", suggestion(label, factor.levels))
    return position


def _treated_of_two(name: str, factor: Factor, treated: int | None, reference: int | None) -> int:
    labels, meanings = factor.levels, factor.truths
    if treated is not None and treated == reference:
        raise OptionError(f"{labels[treated]!r} cannot be both treated and the reference.", "Name one of them.")
    if treated is not None:
        return treated
    if reference is not None:
        return 1 - reference
    if set(meanings) != {False, True}:
        raise OptionError(
            f"Cannot tell which of {labels[0]!r} and {labels[1]!r} in {name!r} is the treatment.",
            f"Pass treated={labels[0]!r} or treated={labels[1]!r}.",
        )
    return meanings.index(True)
