"""What a weighting method is: the options it holds, what it supports, and the fit that it returns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from equipoise.data.sample import Sample
from equipoise.data.treatment import Treatment
from equipoise.errors import OptionError, listing
from equipoise.methods.estimands import Estimand
from equipoise.methods.scores import NamedModel, ScoreFactor, Scores
from equipoise.numerics.arrays import Array
from equipoise.numerics.stages import Stage

# With three or more arms there is no one untreated group: the ATT with `treated=` names any arm as the target.
ALL_FOR_ARMS = ("ATE", "ATT", "ATO", "ATM", "ATEN")

ARMS = ("binary", "categorical")
KINDS = (*ARMS, "continuous")


@dataclass(frozen=True)
class Option:
    """Where an option applies, and which contract tests it is exempt from, once it is moved off its default."""

    kinds: tuple[str, ...]
    exemptions: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Support:
    """A method's row in the table that drives refusals, the contract tests and the manual."""

    binary: tuple[str, ...] = ()  # The estimands that it offers for each type of treatment.
    categorical: tuple[str, ...] = ()
    continuous: tuple[str, ...] = ()
    batched: bool = True  # `fit` takes a batch of case weights.
    exemptions: Mapping[str, str] = field(default_factory=dict)  # Contract tests that it fails by its nature, and why.
    options: Mapping[str, Option] = field(default_factory=dict)  # One that is not listed applies everywhere.


@dataclass(frozen=True, eq=False)
class Fit:
    """A method's weights, before any numerator, censoring factor, cap or case weight."""

    weights: Stage
    tilt: Stage
    scores: Scores | None = None
    models: tuple[NamedModel, ...] = ()
    parts: tuple["Fit", ...] = ()  # The fits that this one combines, such as those of subgroups.
    notes: tuple[str, ...] = ()  # Sentences for the summary.
    error_note: str | None = None  # How the standard error treats these weights, unless it allows for their fit.


class Method(ABC):
    """A frozen dataclass of options, which checks them in `__post_init__`."""

    name: ClassVar[str]
    support: ClassVar[Support]

    @abstractmethod
    def describe(self, treatment: Treatment) -> str:
        """A phrase for the summary, such as 'logistic regression'."""

    @abstractmethod
    def fit(self, sample: Sample, estimand: Estimand, case_weights: Array, start: Fit | None = None) -> Fit:
        """Fit with these case weights, in which every arm has some weight.

        `start` is this method's fit to the same rows with other case weights. With one vector of case weights a
        failure raises; in a batch, the member that failed gets NaN weights.
        """

    def columns(self) -> tuple[str, ...]:
        """The columns that it reads from the table, beyond the formula's."""
        return ()

    def takes_wide(self, treatment: Treatment) -> bool:
        """Whether it forms no Hessian of a large design, and so takes many more columns."""
        return False

    def chosen_options(self) -> dict[str, Option]:
        """Those of its support's options that are not at their defaults."""
        listed = self.support.options.items()
        return {name: option for name, option in listed if getattr(self, name) != getattr(type(self), name)}

    def check(self, treatment: Treatment, estimand: str) -> None:
        """Refuse a treatment, an estimand or an option that it does not support."""
        offered = getattr(self.support, treatment.kind)
        if not offered:
            raise OptionError(
                f"The method {self.name!r} does not take a {treatment.kind} treatment, which {treatment.name!r} is.",
                "Choose another method.",
            )
        if estimand not in offered:
            raise OptionError(
                f"The method {self.name!r} has no {estimand} for a {treatment.kind} treatment.",
                f"Choose {listing(offered, conjunction='or')}, or another method.",
            )
        for name, option in self.chosen_options().items():
            if treatment.kind not in option.kinds:
                raise OptionError(
                    f"{name}={getattr(self, name)!r} is for a {listing(option.kinds, conjunction='or')} treatment, "
                    f"and {treatment.name!r} is {treatment.kind}.",
                    f"Leave out {name}=.",
                )


def check_flag(option: str, value: object) -> None:
    if not isinstance(value, bool):
        raise OptionError(f"{option}={value!r} is not understood.", "Pass True or False.")


def fit_from_scores(
    scores: Scores,
    sample: Sample,
    estimand: Estimand,
    case_weights: Array,
    notes: tuple[str, ...] = (),
    error_note: str | None = None,
) -> Fit:
    """The weights h(x) / P(own arm | x)."""
    member = sample.arms.member
    weights = ScoreFactor(scores, member, case_weights, -1, estimand)
    tilt = estimand.population(sample.arms) or ScoreFactor(scores, member, case_weights, 0, estimand)
    return Fit(weights, tilt, scores, scores.models, notes=notes, error_note=error_note)
