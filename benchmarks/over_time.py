"""Treatments over time, and survival, each from a frame to its standard errors, against the peers' logistic fit."""

from functools import partial

import numpy as np
import pandas as pd
from harness import make_data, peak_bytes, race, report, yardsticks

import equipoise as eq

N_PERIODS = 10


def as_panel(data: pd.DataFrame) -> pd.DataFrame:
    """The rows as shuffled person-periods. A unit is `lost`, `ends` with an event, or is followed to the end."""
    n_rows, rng = len(data), np.random.default_rng(1)
    lost = rng.random(n_rows) < 0.04 * data["y"].rank(pct=True).to_numpy()
    ends = ~lost & (rng.random(n_rows) < 0.02)
    spell = np.r_[0, (lost | ends).cumsum()[:-1]]
    period = (np.arange(n_rows) - spell.searchsorted(spell)) % N_PERIODS
    data = data.assign(id=(period == 0).cumsum(), period=period, lost=lost * 1, ends=ends * 1)
    return data.sample(frac=1, random_state=0, ignore_index=True)


def make_panel(n_rows: int) -> tuple[pd.DataFrame, list[str]]:
    data, covariates = make_data(n_rows)
    return as_panel(data), covariates


def make_cohort(n_rows: int) -> tuple[pd.DataFrame, list[str]]:
    """Nearly every time is distinct, and about 60% are events."""
    data, covariates = make_data(n_rows)
    rng = np.random.default_rng(1)
    event, end = rng.exponential(5 * np.exp(0.2 * data["y"] - 1)), rng.uniform(0, 15, n_rows)
    return data.assign(time=np.minimum(event, end), died=(event <= end) * 1), covariates


def structural_model(data: pd.DataFrame, terms: str) -> object:
    weighting = eq.weight_over_time(
        data, f"a ~ period + lag(a) + {terms}", id="id", time="period", censoring=f"lost ~ a + {terms}"
    )
    return weighting.regress("y ~ cumsum(a)", rows="last").table


def survival(data: pd.DataFrame, terms: str) -> object:
    curves = eq.weight(data, f"a ~ {terms}").survival(time="time", event="died")
    return curves.curves, curves.restricted_mean(at=5).se, curves.hazard_ratio().se


def main(n_rows: int = 1_000_000, rounds: int = 5) -> None:
    jobs = {
        "Weights over time with censoring, and a structural model": (make_panel, structural_model),
        "Survival: curves with bands, restricted mean, hazard ratio": (make_cohort, survival),
    }
    for title, (make, job) in jobs.items():
        data, covariates = make(n_rows)
        ours = partial(job, data, " + ".join(covariates))
        report(f"{title}; {n_rows:,} rows", race({"Equipoise": ours} | yardsticks(data, covariates), rounds))
        print(f"  Extra memory: {peak_bytes(ours) / n_rows:,.0f} bytes a row")


if __name__ == "__main__":
    main()
