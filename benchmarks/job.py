"""The whole job (weights, balance table, effect and its sandwich error) against the peers' logistic fit alone."""

import subprocess
import sys
from functools import partial

import polars as pl
from harness import make_data, peak_bytes, race, report, yardsticks

import equipoise as eq


def job(data: object, formula: str, **options: object) -> object:
    weighting = eq.weight(data, formula, **options)
    return weighting.balance().table, weighting.effect("y").se


def main() -> None:
    for n_rows, rounds in ((5_000, 200), (100_000, 15), (1_000_000, 7)):
        data, covariates = make_data(n_rows)
        formula = "a ~ " + " + ".join(covariates)
        ours = {
            "Equipoise, pandas": partial(job, data, formula),
            "Equipoise, Polars": partial(job, pl.from_pandas(data), formula),
        }
        report(f"{n_rows:,} rows, 30 covariates", race(ours | yardsticks(data, covariates), rounds))
    ratio = peak_bytes(ours["Equipoise, pandas"]) / (8 * n_rows * (len(covariates) + 1))
    print(f"\nExtra memory at {n_rows:,} rows: {ratio:.2f} x the design matrix")
    command = partial(subprocess.run, [sys.executable, "-m", "equipoise", "--help"], capture_output=True, check=True)
    print(f"equipoise --help: {race({'help': command}, 10)['help']:.3f} s")


if __name__ == "__main__":
    main()
