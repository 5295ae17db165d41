"""What a study asks of its outcomes: effects, regressions and survival."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from equipoise.data.formula import parse_formula, parse_terms
from equipoise.errors import OptionError
from equipoise.studies.settings import check_arguments, check_keys, parameter_names
from equipoise.weighting.estimation.uncertainty import Bootstrap
from equipoise.weighting.over_time.weighting import WeightingOverTime
from equipoise.weighting.weighting import Weighting

KINDS = {"effects": "effect", "regressions": "regress", "survival": "survival"}  # Each section's method.


@dataclass(frozen=True)
class EffectFollowUp:
    sensitivity: bool | float | Sequence[float] = False  # True, or values of Γ.
    e_value: bool = False
    influence: int = 0  # How many rows to list.


@dataclass(frozen=True)
class RegressionFollowUp:
    test: Sequence[str] = ()
    doses: Sequence[float] | None = None
    scale: str | None = None
    predict: bool | Mapping[str, Any] = False  # True for each arm, or the values to set.
    versus: Mapping[str, Any] | None = None  # The reference of a contrast, such as a dose of 0.
    e_value: bool = False

    @property
    def contrasts(self) -> bool:
        return self.scale is not None or self.versus is not None or self.e_value


@dataclass(frozen=True)
class StructuralFollowUp:
    test: Sequence[str] = ()
    regimes: Mapping[str, Any] | None = None
    reference: str | None = None
    scale: str | None = None


@dataclass(frozen=True)
class SurvivalFollowUp:
    at: Any = None  # The times at which to compare risks and restricted means.
    scale: str | None = None

    def __post_init__(self) -> None:
        if self.scale is not None and self.at is None:
            raise OptionError("A scale is for the comparison at some time.", "Give that time as at.")


@dataclass(frozen=True)
class Question:
    kind: str
    arguments: Mapping[str, Any]  # Of the weighting's method.
    follow_up: Any  # What to ask of that method's result.

    @property
    def outcomes(self) -> list[str]:
        """The columns that hold its outcome."""
        arguments = self.arguments
        if "formula" in arguments:
            text = arguments["formula"]
            return [str(parse_formula(text).response) if "~" in text or self.kind != "survival" else text]
        names = [arguments[key] for key in ("outcome", "time", "event", "entry") if key in arguments]
        return [name for entry in names for name in ([entry] if isinstance(entry, str) else entry)]

    @property
    def columns(self) -> list[str]:
        """Every column that it reads."""
        names, arguments = self.outcomes, self.arguments
        if "~" in arguments.get("formula", ""):
            names += parse_formula(arguments["formula"]).variables
        for key in ("adjust", "offset", "censoring"):
            terms = arguments.get(key)
            if isinstance(terms, str) and "~" in terms.strip()[1:]:
                formula = parse_formula(terms)
                names += [str(formula.response), *formula.variables]
            elif isinstance(terms, str | list):
                names += parse_terms(terms).variables
        return names + ([arguments["by"]] if arguments.get("by") else [])


def make_question(kind: str, settings: object, over_time: bool) -> Question:
    if over_time and kind == "effects":
        raise OptionError("Over time, an effect needs a model of the treatment's history.", "Use a regression.")
    method: Callable[..., Any] = getattr(WeightingOverTime if over_time else Weighting, KINDS[kind])
    regression = StructuralFollowUp if over_time else RegressionFollowUp
    follow_up = {"effects": EffectFollowUp, "regressions": regression, "survival": SurvivalFollowUp}[kind]
    place, later = f"[[{kind}]]", parameter_names(follow_up)
    given = check_keys(place, settings, [*parameter_names(method), *later])
    arguments = check_arguments(place, {key: given[key] for key in given if key not in later}, method)
    if isinstance(arguments.get("se"), Mapping):
        arguments["se"] = Bootstrap(**check_arguments(f"se in {place}", arguments["se"], Bootstrap))
    after = check_arguments(place, {key: given[key] for key in given if key in later}, follow_up)
    return Question(kind, arguments, follow_up(**after))
