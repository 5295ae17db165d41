"""How well the default standard error of energy, kernel and stratified weights matches the spread of their estimates.

python benchmarks/distribution_coverage.py [DRAWS]
"""

import sys

import numpy as np
import polars as pl

import equipoise as eq

N_ROWS = 500
METHODS = {
    "a": {"energy": "energy", "energy, exact means": eq.Energy(moments=1), "kernel": "kernel", "stratify": "stratify"},
    "dose": {"glm": "glm", "entropy": "entropy", "energy": "energy", "energy, exact means": eq.Energy(moments=1)},
}


def draw(n_covariates: int, seed: int) -> tuple[pl.DataFrame, str]:
    """Normal covariates with one index behind treatment and outcome. Either treatment's true effect is 1."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_covariates, N_ROWS))
    index = x.sum(axis=0) / np.sqrt(n_covariates)
    a, dose = (0.8 * index + rng.logistic(size=N_ROWS) > 0) * 1, 0.5 * index + rng.normal(size=N_ROWS)
    untreated = index + rng.normal(size=N_ROWS)
    columns = {f"x{j}": column for j, column in enumerate(x)}
    table = pl.DataFrame({**columns, "a": a, "dose": dose, "y_a": untreated + a, "y_dose": untreated + dose})
    return table, " + ".join(columns)


def analyse(table: pl.DataFrame, terms: str, treatment: str, method: object) -> tuple[float, float, float]:
    """The estimate's error, its default standard error, and that with the weights held fixed."""
    weighting = eq.weight(table, f"{treatment} ~ {terms}", method=method)
    default, fixed = (weighting.regress(f"y_{treatment} ~ {treatment}", se=se).table for se in ("sandwich", "fixed"))
    return default["estimate"][1] - 1, default["se"][1], fixed["se"][1]


def main(n_draws: int = 400) -> None:
    print("| Treatment | Covariates | Method | Bias / SD | SE / SD | Fixed SE / SD | Coverage |\n" + "|---" * 7 + "|")
    for treatment, methods in METHODS.items():
        for n_covariates in (3, 20):
            for name, method in methods.items():
                found = [analyse(*draw(n_covariates, seed), treatment, method) for seed in range(n_draws)]
                errors, se, fixed = np.transpose(found)
                ratios = " | ".join(f"{values.mean() / errors.std():.2f}" for values in (errors, se, fixed))
                coverage = (np.abs(errors) < 1.96 * se).mean()
                print(f"| {treatment} | {n_covariates} | {name} | {ratios} | {coverage:.0%} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
