"""Scores from a generalised linear model."""

from dataclasses import dataclass

from equipoise.data.sample import Sample
from equipoise.data.treatment import Treatment
from equipoise.errors import OptionError, check_choice
from equipoise.methods.base import ALL_FOR_ARMS, Fit, Method, Support, fit_from_scores
from equipoise.methods.estimands import ESTIMANDS, Estimand
from equipoise.methods.likelihood import fit_likelihood
from equipoise.numerics.arrays import Array
from equipoise.numerics.links import Link, Logit, Multinomial, Probit

LINKS: dict[str, Link] = {"logit": Logit(), "probit": Probit()}


@dataclass(frozen=True)
class GLM(Method):
    """Maximum likelihood, with no penalty: logistic or probit for two arms, and multinomial logistic for more.

    Args:
        link: `"logit"` or `"probit"`.
    """

    link: str = "logit"

    name = "glm"
    support = Support(binary=ESTIMANDS, categorical=ALL_FOR_ARMS)

    def __post_init__(self) -> None:
        check_choice("link", self.link, LINKS)

    def describe(self, treatment: Treatment) -> str:
        if treatment.kind == "categorical":
            return "multinomial logistic regression"
        return "logistic regression" if self.link == "logit" else f"{self.link} regression"

    def check(self, treatment: Treatment, estimand: str) -> None:
        super().check(treatment, estimand)
        if treatment.kind != "binary" and self.link != "logit":
            raise OptionError(f"link={self.link!r} is for two arms.", "Leave the link out.")

    def fit(self, sample: Sample, estimand: Estimand, case_weights: Array, start: Fit | None = None) -> Fit:
        link = LINKS[self.link] if len(sample.arms) == 2 else Multinomial()
        scores = fit_likelihood(sample.design, sample.arms, link, case_weights, start.models[0] if start else None)
        return fit_from_scores(scores, sample, estimand, case_weights)
