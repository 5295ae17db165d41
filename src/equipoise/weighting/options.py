"""The one configuration behind `weight`, the command line and study files."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from equipoise.data.formula import Formula, parse_formula, parse_terms
from equipoise.data.rows import MISSING_RULES
from equipoise.errors import OptionError, check_choice
from equipoise.methods.estimands import ESTIMANDS


@dataclass(frozen=True)
class WeightOptions:
    """The arguments of `weight`, which documents them, checked as far as they can be without the data."""

    formula: str | None = None
    treatment: str | None = None
    covariates: Sequence[str] | None = None
    estimand: str = "ATE"
    method: Any = "glm"
    treated: Any = None
    reference: Any = None
    treatment_type: str | None = None
    stabilize: bool | str | float = False
    sampling_weights: str | None = None
    cluster: str | None = None
    strata: str | None = None
    by: str | None = None
    id: str | None = None
    missing: str = "error"
    censoring: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "estimand", str(self.estimand).upper())
        check_choice("estimand", self.estimand, ESTIMANDS)
        check_choice("missing", self.missing, MISSING_RULES)
        if self.covariates is not None:
            names = [self.covariates] if isinstance(self.covariates, str) else self.covariates
            object.__setattr__(self, "covariates", tuple(names))
        by_formula = self.formula is not None and self.treatment is None
        by_names = self.formula is None and None not in (self.treatment, self.covariates)
        if not (by_formula or by_names):
            raise OptionError("The model is not clear.", "Give a formula, or else both treatment= and covariates=.")
        for option in ("treatment", "sampling_weights", "cluster", "strata", "by", "id"):
            if not isinstance(getattr(self, option), str | None):
                raise OptionError(f"{option}= must be a column's name.", "Add the values to the table as a column.")
        if not (
            isinstance(self.stabilize, bool | str) or (isinstance(self.stabilize, Real) and 0 < self.stabilize < 1)
        ):
            raise OptionError(
                f"stabilize={self.stabilize!r} is not understood.",
                "Pass True, the terms of the numerator's model, or a probability between 0 and 1.",
            )
        check_seed(self.seed)

    def names(self) -> set[str]:
        """The columns of the treatment model, by which a file's header is recognised."""
        formula = self.model()
        return {str(formula.response), *formula.variables}

    def model(self) -> Formula:
        """The treatment model, with the treatment as its response."""
        formula = Formula((), self.treatment) if self.formula is None else parse_formula(self.formula)
        if self.covariates is None:
            return formula
        listed = parse_terms(self.covariates)
        if formula.response in listed.variables:
            raise OptionError(f"The treatment {formula.response!r} is among the covariates.", "Remove it from them.")
        return formula.plus(listed.terms)


def check_seed(seed: object) -> None:
    if not (isinstance(seed, Integral) and int(seed) >= 0):
        raise OptionError(f"seed={seed!r} is not a whole number of 0 or more.", "Pass one, such as seed=0.")
