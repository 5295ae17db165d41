"""Scores from a generalised linear model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from equipoise.data.sample import Sample
from equipoise.data.treatment import Dose, Treatment
from equipoise.errors import OptionError, check_choice
from equipoise.methods.base import ALL_FOR_ARMS, ARMS, Fit, Method, Option, Support, check_flag, fit_from_scores
from equipoise.methods.density import DENSITIES, fit_density_ratio
from equipoise.methods.estimands import ESTIMANDS, Estimand
from equipoise.methods.folds import check_folds
from equipoise.methods.likelihood import finite_scores, fit_likelihood, likelihood_of
from equipoise.methods.ordered import arm_order, fit_ordered
from equipoise.methods.penalised import PENALTIES, fit_penalised
from equipoise.numerics.arrays import Array
from equipoise.numerics.firth import fit_firth
from equipoise.numerics.links import ComplementaryLogLog, Link, Logit, Multinomial, Probit

LINKS: dict[str, Link] = {"logit": Logit(), "probit": Probit(), "cloglog": ComplementaryLogLog()}

_LINK_NAMES = {"logit": "logistic", "probit": "probit", "cloglog": "complementary log-log"}
_OPTIONS = {
    "link": Option(("binary",)),
    "firth": Option(ARMS, {"repeated_rows": "The correction weighs less against more rows."}),
    "penalty": Option(ARMS, {"duplicated_column": "Two copies of a column share its penalty."}),
    "ordinal": Option(("categorical",)),
    "density": Option(("continuous",), {"repeated_rows": "The kernel narrows with more rows."}),
}


@dataclass(frozen=True)
class GLM(Method):
    """Logistic regression for two arms, multinomial logistic for more, and a linear model's density for a dose.

    By default the fit is maximum likelihood, with no penalty.

    Args:
        link: `"logit"`, or for two arms `"probit"` or `"cloglog"` (complementary log-log).
        firth: Apply Firth's correction, which reduces small-sample bias and keeps the fit finite under separation.
        penalty: `"ridge"` or `"lasso"`, on the coefficients of the standardised columns.
        strength: The penalty's multiplier against the mean log likelihood. By default cross-validation chooses it.
        folds: The number of folds in that cross-validation.
        ordinal: Fit a proportional-odds model. List the arms from the lowest to the highest, or pass True if they
            are numbers or declared categories.
        density: For a dose, the shape of its distribution: `"normal"`, or `"kernel"` to estimate it.
    """

    link: str = "logit"
    firth: bool = False
    penalty: str | None = None
    strength: float | None = None
    folds: int = 5
    ordinal: bool | Sequence[Any] = False
    density: str = "normal"

    name = "glm"
    support = Support(binary=ESTIMANDS, categorical=ALL_FOR_ARMS, continuous=("ATE",), options=_OPTIONS)

    def __post_init__(self) -> None:
        check_choice("link", self.link, LINKS)
        check_choice("density", self.density, DENSITIES)
        check_flag("firth", self.firth)
        if isinstance(self.ordinal, Iterable) and not isinstance(self.ordinal, str):
            object.__setattr__(self, "ordinal", tuple(self.ordinal))
        elif not isinstance(self.ordinal, bool):
            raise OptionError(f"ordinal={self.ordinal!r} is not understood.", "Pass True, or list the arms in order.")
        self._check_penalty()
        if len(rivals := [name for name in self.chosen_options() if name in ("firth", "penalty", "ordinal")]) > 1:
            raise OptionError(f"{rivals[0]}= and {rivals[1]}= cannot be combined.", "Choose one of them.")
        if self.firth and self.link != "logit":
            raise OptionError(f"Firth's correction is for the logit, not link={self.link!r}.", "Leave out link=.")

    def _check_penalty(self) -> None:
        check_folds(self.folds)
        if self.penalty is not None:
            check_choice("penalty", self.penalty, PENALTIES)
        elif self.strength is not None:
            raise OptionError("strength= is that of a penalty.", 'Pass penalty="ridge" or penalty="lasso" too.')
        strength: object = self.strength
        if strength is not None and (
            isinstance(strength, bool) or not (isinstance(strength, Real) and 0 < float(strength) < np.inf)
        ):
            raise OptionError(f"strength={strength!r} is not a positive number.", "Leave it out to have it chosen.")
        if self.folds != GLM.folds and (self.penalty is None or strength is not None):
            raise OptionError("folds= is for choosing a penalty's strength, which is not done here.", "Leave it out.")

    def takes_wide(self, treatment: Treatment) -> bool:
        return self.penalty is not None

    def describe(self, treatment: Treatment) -> str:
        if isinstance(treatment, Dose):
            return f"a ratio of {self.density} densities, about a linear model of the dose"
        if self.ordinal is not False:
            order = (str(treatment.labels[arm]) for arm in arm_order(treatment, self.ordinal))
            return f"ordinal logistic regression, with {' < '.join(order)}"
        model = f"{'multinomial logistic' if len(treatment) > 2 else _LINK_NAMES[self.link]} regression"
        if self.penalty is None:
            return f"{model} with Firth's correction" if self.firth else model
        chosen = f"of strength {self.strength:g}" if self.strength else f"chosen by {self.folds}-fold cross-validation"
        return f"{model} with a {self.penalty} penalty {chosen}"

    def fit(self, sample: Sample, estimand: Estimand, case_weights: Array, start: Fit | None = None) -> Fit:
        if isinstance(sample.treatment, Dose):
            return fit_density_ratio(sample.design, sample.treatment, case_weights, self.density, start)
        design, arms, previous = sample.design, sample.arms, start.models[0] if start else None
        link = LINKS[self.link] if len(arms) == 2 else Multinomial(pinned=int(self.penalty is None))
        if self.penalty is not None:
            return fit_penalised(sample, estimand, link, self.penalty, self.strength, self.folds, case_weights, start)
        model = previous.model if previous else None
        if self.ordinal is not False:
            scores = fit_ordered(design, arms, arm_order(arms, self.ordinal), case_weights, model)
        elif self.firth:
            scores = finite_scores(
                fit_firth(likelihood_of(design, arms, link, case_weights), model), design, arms, link
            )
        else:
            scores = fit_likelihood(design, arms, link, case_weights, previous)
        return fit_from_scores(scores, sample, estimand, case_weights)
