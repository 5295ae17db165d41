"""The default report's size, and its time against the plain job's. The report's time includes its fit and effect."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import make_data, race, report
from job import job

import equipoise as eq


def write(data: object, formula: str, path: Path) -> None:
    eq.weight(data, formula).report(path, outcomes="y")


def main() -> None:
    for n_rows, rounds in ((5_000, 5), (1_000_000, 3)):
        data, covariates = make_data(n_rows)
        formula = "a ~ " + " + ".join(covariates)
        with TemporaryDirectory() as folder:
            path = Path(folder) / "report.html"
            contenders = {"plain job": partial(job, data, formula), "report": partial(write, data, formula, path)}
            report(f"{n_rows:,} rows, 30 covariates", race(contenders, rounds), peers=("plain job",))
            print(f"  {'size':<40}{path.stat().st_size / 1e6:>10.2f} MB")


if __name__ == "__main__":
    main()
