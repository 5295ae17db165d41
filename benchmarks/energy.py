"""Energy balancing: the exact fit against statspai's, and the low-rank fit's time, memory and loss."""

import sys
import time
from functools import partial

import numpy as np
import pandas as pd
from harness import make_data, peak_bytes, race, report
from scipy.spatial.distance import cdist

import equipoise as eq


def ours(data: pd.DataFrame, covariates: list[str], **options: int) -> np.ndarray:
    return eq.weight(data, treatment="a", covariates=covariates, method=eq.Energy(**options)).weights


def theirs(data: pd.DataFrame, covariates: list[str]) -> np.ndarray:
    import statspai

    return np.asarray(statspai.weightit(data, "a", covariates, method="energy").weights)


def objective(data: pd.DataFrame, covariates: list[str], weights: np.ndarray, ridge: float = 0.0) -> float:
    """The three energy distances, from their definition."""
    points, a = (data[covariates] / data[covariates].std(ddof=0)).to_numpy(), data["a"].to_numpy()
    control, treated = (weights * (a == arm) / weights[a == arm].sum() for arm in (0, 1))
    gaps = np.array([control - 1 / len(a), treated - 1 / len(a), treated - control])
    products = np.hstack([gaps @ cdist(points, block) for block in np.array_split(points, 20)])
    return float(-(products * gaps).sum() + ridge / 2 * (control @ control + treated @ treated))


def exact(n_covariates: int) -> None:
    data, covariates = make_data(5_000, n_covariates)
    weights: dict[str, np.ndarray] = {}

    def fit(name: str) -> None:
        weights[name] = {"Equipoise": ours, "statspai": theirs}[name](data, covariates)

    seconds = race({name: partial(fit, name) for name in ("Equipoise", "statspai")}, 1)
    report(f"Exact, 5,000 rows, {n_covariates} covariates", seconds, peers=("statspai",))
    for name, found in weights.items():
        print(f"  objective, {name:<29}{objective(data, covariates, found, ridge=1e-4):.12g}")


def loss(n_covariates: int) -> None:
    data, covariates = make_data(10_000, n_covariates)
    fits = np.ones(len(data)), ours(data, covariates), ours(data, covariates, rank=512)
    before, best, approximate = (objective(data, covariates, weights) for weights in fits)
    share = (before - approximate) / (before - best)
    print(f"10,000 rows, {n_covariates} covariates: rank 512 removes {share:.2%} of what the exact fit removes")


def scaling() -> None:
    for n_rows in (50_000, 100_000, 200_000):
        data, covariates = make_data(n_rows)
        start = time.perf_counter()
        peak, seconds = peak_bytes(partial(ours, data, covariates)), time.perf_counter() - start
        print(f"{n_rows:>9,} rows{seconds:>8.2f} s{1e6 * seconds / n_rows:>7.1f} µs a row{peak / 1e9:>7.2f} GB")


PARTS = {
    "exact": lambda: (exact(30), exact(3)),
    "loss": lambda: (loss(30), loss(3)),
    "scaling": scaling,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
