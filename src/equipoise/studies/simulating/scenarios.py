"""Made-up populations in which the truth is known.

Each is a function of a number of rows and a generator. It returns that many independent rows as plain columns: the
covariates, `treated`, `outcome`, `true_score`, and each row's expected outcome as `mean_if_treated` and `mean_if_not`.
"""

from typing import Any

import numpy as np

from equipoise.errors import check_choice
from equipoise.numerics.arrays import Array
from equipoise.studies.simulating.cohort import expit, simulate_cohort

COVARIATE_SHAPES = ("normal", "skewed", "binary")
OUTCOME_SHAPES = ("linear", "nonlinear", "heteroskedastic", "binary")


def two_covariates(
    n: int,
    rng: np.random.Generator,
    *,
    strength: float = 1.0,
    intercept: float = 0.0,
    covariates: str = "normal",
    outcome: str = "linear",
) -> dict[str, Any]:
    """logit e = intercept + strength (x₁ + 0.8 x₂), and by default y = A + 1.5 x₁ + x₂ + standard normal noise.

    Every shape of covariate has mean 0 and variance 1, so `strength` means the same for each.
    """
    check_choice("covariates", covariates, COVARIATE_SHAPES)
    check_choice("outcome", outcome, OUTCOME_SHAPES)
    if covariates == "normal":
        x1, x2 = rng.standard_normal((2, n))
    elif covariates == "skewed":
        x1, x2 = (rng.standard_gamma(4, (2, n)) - 4) / 2
    else:
        x1, x2 = ((rng.random((2, n)) < 0.3) - 0.3) / np.sqrt(0.21)
    score, baseline = expit(intercept + strength * (x1 + 0.8 * x2)), 1.5 * x1 + x2
    if outcome == "binary":
        if_not, if_treated = expit(0.5 * baseline - 1), expit(0.5 * baseline)
    elif outcome == "nonlinear":
        if_not = baseline + 0.5 * (x1 * x1 - 1) + np.sin(2 * x2)
        if_treated = if_not + 1 + 0.5 * x1 * x2 + 0.5 * x2
    else:
        if_not, if_treated = baseline, baseline + 1
    columns = {"x1": x1, "x2": x2, **assign(score, if_not, if_treated, rng)}
    if outcome == "binary":
        columns["outcome"] = (rng.random(n) < columns["outcome"]).astype(float)
    else:
        columns["outcome"] += rng.standard_normal(n) * (np.exp(0.4 * x1) if outcome == "heteroskedastic" else 1.0)
    return columns


def kang_schafer(n: int, rng: np.random.Generator, *, effect: float = 0.0) -> dict[str, Any]:
    """The design of Kang and Schafer (2007), with a treatment in place of non-response.

    The score and the outcome are linear in `z1` to `z4`. The analyst sees only `x1` to `x4`, in which neither is.
    """
    z1, z2, z3, z4 = rng.standard_normal((4, n))
    seen = np.exp(z1 / 2), z2 / (1 + np.exp(z1)) + 10, (z1 * z3 / 25 + 0.6) ** 3, (z2 + z4 + 20) ** 2
    baseline = 210 + 27.4 * z1 + 13.7 * (z2 + z3 + z4)
    columns = assign(expit(-z1 + 0.5 * z2 - 0.25 * z3 - 0.1 * z4), baseline, baseline + effect, rng)
    columns["outcome"] += rng.standard_normal(n)
    return {f"x{j}": x for j, x in enumerate(seen, 1)} | {"z1": z1, "z2": z2, "z3": z3, "z4": z4} | columns


def cohort(n: int, rng: np.random.Generator) -> dict[str, Any]:
    """The demonstration's cohort: smoking, and a binary outcome."""
    names = {"smoker": "treated", "cvd": "outcome", "risk_if_smoker": "mean_if_treated", "risk_if_not": "mean_if_not"}
    return {names.get(name, name): values for name, values in simulate_cohort(n, rng).items() if name != "id"}


def assign(score: Array, if_not: Array, if_treated: Array, rng: np.random.Generator) -> dict[str, Array]:
    """Draw the treatment. `outcome` is the expected one in the arm drawn, for the caller to add noise to."""
    treated = rng.random(len(score)) < score
    return {
        "treated": treated.view(np.int8),
        "outcome": np.where(treated, if_treated, if_not),
        "true_score": score,
        "mean_if_treated": if_treated,
        "mean_if_not": if_not,
    }
