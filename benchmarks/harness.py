"""Data, timing and the yardstick that the benchmarks share."""

import time
import tracemalloc
from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

if pd.__version__.startswith("2."):  # Some peers hold it back. This is how every later version behaves.
    pd.options.mode.copy_on_write = True


def make_data(n_rows: int, n_covariates: int = 30, seed: int = 0) -> tuple[pd.DataFrame, list[str]]:
    """Correlated normal, skewed and binary covariates in their own units, a treatment `a` and an outcome `y`."""
    rng = np.random.default_rng(seed)
    common, index, outcome, columns = rng.normal(size=n_rows), -0.6, rng.normal(size=n_rows), {}
    for j in range(n_covariates):
        z = 0.4 * common + 0.92 * rng.normal(size=n_rows)
        x = (50 + 10 * z, np.exp(0.5 * z), (z > 0.5) * 1.0)[j % 3]
        standard = (x - x.mean()) / x.std() / np.sqrt(n_covariates)
        index = index + rng.normal(0, 0.9) * standard
        outcome += rng.normal(0.5, 1) * standard
        columns[f"x{j}"] = x
    treated = (rng.random(n_rows) < 1 / (1 + np.exp(-index))).astype(int)
    return pd.DataFrame({**columns, "a": treated, "y": outcome + treated}), list(columns)


def race(contenders: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Each contender's median seconds over about `rounds` runs, after an untimed one.

    They take up to five turns each, in random order, to share the noise. A pause before each turn lets the threads of
    the contender before stop spinning.
    """
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    rng, turns = np.random.default_rng(0), min(rounds, 5)
    for run in contenders.values():
        run()
    for _ in range(turns):
        for name in rng.permutation(list(contenders)):
            time.sleep(0.12)
            seconds[name] += [once(contenders[name]) for _ in range(round(rounds / turns))]
    return {name: float(np.median(times)) for name, times in seconds.items()}


def once(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def yardsticks(data: pd.DataFrame, covariates: list[str], treatment: str = "a") -> dict[str, Callable[[], object]]:
    """The peers' logistic fits alone, from arrays made beforehand. The yardstick is the faster."""
    from glum import GeneralizedLinearRegressor
    from sklearn.linear_model import LogisticRegression

    x, a = np.ascontiguousarray(data[covariates], float), data[treatment].to_numpy()
    return {
        "scikit-learn": lambda: LogisticRegression(solver="newton-cholesky", C=np.inf, tol=1e-8).fit(x, a),
        "glum": lambda: GeneralizedLinearRegressor(family="binomial", alpha=0, gradient_tol=1e-8).fit(x, a),
    }


def report(title: str, seconds: Mapping[str, float], peers: tuple[str, ...] = ("scikit-learn", "glum")) -> None:
    """Print each time, and its ratio to the fastest peer's."""
    fastest = min(seconds[peer] for peer in peers)
    print(f"\n{title}")
    for name, time_taken in seconds.items():
        print(f"  {name:<40}{time_taken:>10.4f} s{time_taken / fastest:>9.2f} x")


def peak_bytes(run: Callable[[], object]) -> int:
    """The most memory that NumPy and Python held at once during `run`, beyond what they held before."""
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
