"""Made-up populations in which a main-effects logistic model is wrong in different ways, and one where it is right.

Each gives covariates, the true score, and each row's mean outcome with and without treatment.
"""

import numpy as np
from scipy.special import expit

from equipoise.studies.simulating.scenarios import kang_schafer


def _observe(rng, covariates, score, untreated, effect, noise=1.0):
    treated = rng.random(len(score)) < score
    mean = untreated + treated * effect
    outcome = mean + noise * rng.normal(size=len(score)) if noise else (rng.random(len(score)) < mean) * 1.0
    return {**covariates, "treated": treated * 1, "outcome": outcome}, effect


def transformed(n, rng):
    """Kang and Schafer's: both models are linear in four variables, of which only distortions are seen."""
    drawn = kang_schafer(n, rng)
    seen = {name: drawn[name] for name in ("x1", "x2", "x3", "x4", "treated", "outcome")}
    return seen, drawn["mean_if_treated"] - drawn["mean_if_not"]


def _patients(n, rng):
    age = rng.uniform(25, 85, n)
    return {
        "age": age,
        "bmi": np.exp(rng.normal(3.25 + 0.001 * (age - 55), 0.16)),
        "income": np.exp(rng.normal(10.4, 0.7, n)),
        "visits": rng.poisson(1 + age / 30),
        "female": rng.integers(2, size=n),
        "smoker": (rng.random(n) < 0.3) * 1,
        "region": rng.choice(["north", "east", "south", "west"], n, p=[0.4, 0.3, 0.2, 0.1]),
        "marker": rng.normal(size=n),
        "height": rng.normal(170, 9, n),
    }


def clinic(n, rng):
    """Mixed covariates, with U-shapes and interactions in both models, and an effect that varies."""
    x = _patients(n, rng)
    age, bmi, income = (x["age"] - 55) / 17, (x["bmi"] - 26) / 4.3, np.log(x["income"]) - 10.4
    south = x["region"] == "south"
    index = (
        -0.9 + 0.7 * age**2 + 0.6 * age * (2 * x["female"] - 1) - 0.6 * income + 0.5 * x["smoker"] * bmi + 0.5 * south
    )
    untreated = (
        2 * age**2 + 1.5 * age * x["female"] - income + np.abs(bmi) + x["smoker"] * (1 + bmi) + 0.2 * x["visits"]
    )
    return _observe(rng, x, expit(index), untreated + south, 1 + 0.5 * age + 0.5 * x["smoker"])


def rules(n, rng):
    """Treatment follows guidelines with sharp thresholds, and so does the outcome: the home ground of trees."""
    x = _patients(n, rng)
    frail = (x["age"] > 65) & (x["bmi"] < 27)
    flagged = (np.abs(x["marker"]) > 1) & (x["female"] == 1)
    heavy = (x["bmi"] > 28) & (x["smoker"] == 1) & (x["age"] < 60)
    index = -1.2 + 2 * frail + 2 * flagged + 1.5 * heavy + 0.5 * (x["visits"] > 3)
    untreated = 3 * frail + 3 * flagged + 2 * heavy + 0.5 * (x["visits"] > 3) + 0.01 * x["age"]
    return _observe(rng, x, expit(index), untreated, 1.0 + frail - flagged)


def events(n, rng):
    """A 0/1 outcome, with a wave and a product among twelve correlated covariates."""
    z = 0.4 * rng.normal(size=n) + 0.92 * rng.normal(size=(12, n))
    shared = np.cos(2 * z[0]) + 0.6 * np.tanh(z[1] * z[2])
    risk = -0.8 + 1.5 * shared + 0.4 * z[3]
    untreated, treated = expit(risk), expit(risk - 0.6 + 0.3 * z[4])
    x = {f"x{j}": values for j, values in enumerate(z)}
    return _observe(rng, x, expit(-0.4 + 1.2 * shared + 0.3 * z[3]), untreated, treated - untreated, noise=0)


def linear(n, rng):
    """Main effects are right for both models, so flexibility can only cost."""
    z = 0.4 * rng.normal(size=n) + 0.92 * rng.normal(size=(10, n))
    slopes = np.linspace(1, 0.1, 10)
    x = {f"x{j}": values for j, values in enumerate(z)}
    return _observe(rng, x, expit(-0.3 + 0.3 * slopes @ z), 0.6 * slopes[::-1] @ z, 1 + 0.3 * z[0])


POPULATIONS = {"Kang-Schafer": transformed, "clinic": clinic, "rules": rules, "events": events, "linear": linear}
