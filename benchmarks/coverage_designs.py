"""The cells of the coverage study: what each draws, and how it is analysed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

import equipoise as eq
from equipoise.studies.simulating.performance import performance
from equipoise.studies.simulating.scenarios import assign, two_covariates

KINDS = ("fixed", "sandwich", "averaged", "bias_aware")
DRAWS = {200: 2_000, 1_000: 2_000, 5_000: 1_000}
OVERLAPS = {"good": 0.5, "poor": 1.5, "thin": 2.5}
DESIGNS = {
    "linear": {},
    "skewed covariates": {"covariates": "skewed"},
    "binary covariates": {"covariates": "binary"},
    "rare treatment": {"intercept": -2.5},
    "nonlinear outcome": {"outcome": "nonlinear"},
    "heteroskedastic": {"outcome": "heteroskedastic"},
    "binary outcome": {"outcome": "binary"},
}
METHODS = ["glm", "cbps", "ipt", "entropy", "sbw"]


@dataclass(frozen=True)
class Setting:
    """One call of `simulate`, or of a function like it."""

    design: str
    overlap: str
    options: dict
    run: Callable[..., pl.DataFrame] = lambda **options: eq.simulate(**options).table


def grid() -> list[Setting]:
    """Every design, size and overlap, with every parametric method."""
    settings = []
    for n, draws in DRAWS.items():
        for design, options in DESIGNS.items():
            for overlap, strength in OVERLAPS.items():
                # Tilting mostly has no solution there, and proving so is slow.
                weights = [name for name in METHODS if name != "ipt" or overlap != "thin" or n == 5_000]
                pairs = {"weights": weights, "estimators": ["hajek", "horvitz_thompson", "aipw"]}
                settings.append(
                    Setting(design, overlap, options | pairs | {"n": n, "strength": strength, "draws": draws})
                )
    return settings


def others() -> list[Setting]:
    """One thing changed at a time, from the linear design with logistic weights, Hájek's estimator and 1,000 rows."""
    usual = {"weights": "glm", "estimators": "hajek", "n": 1_000, "draws": 1_000}
    small = {"n": 200, "draws": 500}
    swept = {
        "ATT": {"estimand": "ATT"},
        "ATO": {"estimand": "ATO"},
        "ATT, nonlinear outcome": {"estimand": "ATT", "outcome": "nonlinear"},
        "risk ratio": {"outcome": "binary", "scale": "ratio"},
        "odds ratio": {"outcome": "binary", "scale": "odds_ratio"},
        "ipwra": {"estimators": "ipwra"},
        "tmle, binary outcome": {"estimators": "tmle", "outcome": "binary", "draws": 500},
        "20 covariates": {"scenario": twenty_covariates, "n": 300},
        "lognormal noise": {"scenario": lognormal_noise, "n": 300},
        "bootstrap": small | {"se": [*KINDS, eq.Bootstrap(200)]},
        **{name: small | {"weights": name} for name in ("stratify", "energy", "kernel")},
        "boosting": {"n": 200, "draws": 200, "weights": "boosting"},
    }
    single = {
        "cohort": {"scenario": "cohort"},
        "Kang–Schafer, true terms": {"scenario": "kang_schafer", "terms": "z1 + z2 + z3 + z4"},
        "Kang–Schafer, wrong terms": {"scenario": "kang_schafer"},
    }
    by_hand = {"sampling weights": sampled_by_arm, "50 clusters": clustered, "three arms": three_arms}
    settings = [Setting(design, "its own", usual | options) for design, options in single.items()]
    for overlap, strength in OVERLAPS.items():
        settings += [
            Setting(name, overlap, usual | options | {"strength": strength}) for name, options in swept.items()
        ]
        options = {"n": 1_000, "draws": 500, "strength": strength}
        settings += [Setting(name, overlap, options, partial(one_by_one, weigh)) for name, weigh in by_hand.items()]
    return settings


def twenty_covariates(n: int, rng: np.random.Generator, strength: float) -> dict:
    return two_covariates(n, rng, strength=strength) | {f"z{j}": rng.normal(size=n) for j in range(18)}


def lognormal_noise(n: int, rng: np.random.Generator, strength: float) -> dict:
    rows = two_covariates(n, rng, strength=strength)
    rows |= assign(rows["true_score"], rows["mean_if_not"], rows["mean_if_treated"], rng)
    return rows | {"outcome": rows["outcome"] + (rng.lognormal(size=n) - np.e**0.5) / np.sqrt(np.e**2 - np.e)}


def sampled_by_arm(n: int, rng: np.random.Generator, strength: float) -> eq.Weighting:
    """All the treated are sampled, and a third of the rest."""
    rows = pl.DataFrame(two_covariates(n * 3 // 2, rng, strength=strength)).with_columns(c=3 - 2 * pl.col("treated"))
    return eq.weight(
        rows.filter(rng.random(len(rows)) * rows["c"].to_numpy() < 1), "treated ~ x1 + x2", sampling_weights="c"
    )


def clustered(n: int, rng: np.random.Generator, strength: float) -> eq.Weighting:
    """A cluster shares a fifth of the outcome's noise, and its effect differs from 1."""
    rows, group = two_covariates(n, rng, strength=strength), np.arange(n) % 50
    rows["outcome"] += rng.normal(0, 0.5, 50)[group] + rng.normal(0, 0.3, 50)[group] * rows["treated"]
    return eq.weight(pl.DataFrame(rows | {"group": group}), "treated ~ x1 + x2", cluster="group")


def three_arms(n: int, rng: np.random.Generator, strength: float) -> eq.Weighting:
    """The contrast that is judged is that of the two arms that overlap least."""
    x1, x2 = rng.normal(size=(2, n))
    arm = (np.outer([0, 1, 0.5], strength * (x1 + 0.8 * x2)) + rng.gumbel(size=(3, n))).argmax(axis=0)
    rows = {
        "x1": x1,
        "x2": x2,
        "arm": np.array(["a", "b", "c"])[arm],
        "outcome": arm + 1.5 * x1 + x2 + rng.normal(size=n),
    }
    return eq.weight(pl.DataFrame(rows), "arm ~ x1 + x2")


def one_by_one(weigh: Callable, *, n: int, draws: int, strength: float, seed: int, se: tuple) -> pl.DataFrame:
    """A row like `simulate`'s, for a design that it cannot draw. The true effect is 1."""
    rng, rows = np.random.default_rng(seed), []
    for _ in range(draws):
        weighting, row = weigh(n, rng, strength), {"smd": np.nan, "ess": np.nan}
        kinds = [kind for kind in se if kind != "averaged" or weighting.analysis.clusters is None]
        for kind in kinds:
            effect = weighting.effect("outcome", se=kind).columns
            row |= {
                "estimate": effect["estimate"][0],
                **{f"{end}_{kind}": effect[end][0] for end in ("lower", "upper")},
            }
        rows.append(row)
    figures = performance(
        {key: np.array([row[key] for row in rows]) for key in row}, 1.0, np.zeros((draws, 1)), None, kinds
    )
    return pl.DataFrame([{"weights": "glm", "estimator": "hajek", "draws": draws, "failed": 0} | figures])
