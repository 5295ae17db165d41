"""A simulated cohort in which the truth is known: does smoking cause cardiovascular disease?"""

from typing import Any

import numpy as np

from equipoise.numerics.arrays import Array

FORMULA = "smoker ~ age + gender + race + education + income + bmi"

_RACES = np.array(["Asian", "Black", "Hispanic", "White"])
_EDUCATION = np.array(["school", "college", "degree"])


def simulate_cohort(n: int, rng: np.random.Generator) -> dict[str, Any]:
    """The columns of `n` made-up people, with the `true_score` and both true risks.

    Smokers are younger and leaner, which hides part of the harm, and poorer, which exaggerates it. The coefficients
    are chosen for teaching and describe no real population.
    """
    age = np.round(30 + 50 * rng.beta(2.2, 2.4, n))
    male = rng.random(n) < 0.49
    race = rng.choice(4, n, p=[0.10, 0.16, 0.18, 0.56])
    education = rng.choice(3, n, p=[0.38, 0.30, 0.32])
    income = np.round(np.exp(rng.normal(3.6 + 0.25 * education, 0.4)), 1)  # In thousands.
    bmi = np.round(rng.normal(27.5 + 0.03 * (age - 55) - 0.5 * education, 4), 1)

    score = expit(
        -0.5 - 0.045 * (age - 55) + 0.45 * male + np.array([-0.4, 0.1, -0.2, 0.0])[race]
        - 0.35 * education - 0.008 * (income - 50) - 0.05 * (bmi - 27)
    )  # fmt: skip
    baseline = -2.2 + 0.075 * (age - 55) + 0.4 * male - 0.1 * education - 0.004 * (income - 50) + 0.08 * (bmi - 27)
    risk_if_not, risk_if_smoker = expit(baseline), expit(baseline + 0.8)
    smoker = rng.random(n) < score
    return {
        "id": np.arange(1, n + 1),
        "age": age,
        "gender": np.where(male, "male", "female"),
        "race": _RACES[race],
        "education": _EDUCATION[education],
        "income": income,
        "bmi": bmi,
        "smoker": smoker.astype(int),
        "cvd": (rng.random(n) < np.where(smoker, risk_if_smoker, risk_if_not)).astype(int),
        "true_score": score,
        "risk_if_smoker": risk_if_smoker,
        "risk_if_not": risk_if_not,
    }


def expit(index: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-index)))
