"""The whole job on Parquet files that are larger than it may hold, against one plain read of them.

    python benchmarks/large.py FOLDER [--rows 50000000]

The files are written on the first run: 8 GB for the default size. The job runs in a process of its own, so that the
peak memory is its alone. The plain read decodes each file in turn with Polars, and keeps nothing.
"""

import argparse
import logging
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl

import equipoise as eq

FILE_ROWS = 1_000_000
COVARIATES = [f"x{j}" for j in range(30)]


def write_file(path: Path, n_rows: int, seed: int) -> None:
    """Correlated normal, skewed and binary covariates from one population, in which the effect is 1."""
    rng, population = np.random.default_rng(seed), np.random.default_rng(0)
    common, index, outcome, columns = rng.normal(size=n_rows), -0.6, rng.normal(size=n_rows), {}
    for j, name in enumerate(COVARIATES):
        z = 0.4 * common + 0.92 * rng.normal(size=n_rows)
        columns[name] = (50 + 10 * z, np.exp(0.5 * z), (z > 0.5) * 1.0)[j % 3]
        standard = (columns[name] - (50, 1.13, 0.31)[j % 3]) / (10, 0.6, 0.46)[j % 3] / np.sqrt(len(COVARIATES))
        index = index + population.normal(0, 0.9) * standard
        outcome += population.normal(0.5, 1) * standard
    treated = (rng.random(n_rows) < 1 / (1 + np.exp(-index))).astype(int)
    pl.DataFrame(columns | {"a": treated, "y": outcome + treated}).write_parquet(path)


def plain_read(folder: Path) -> float:
    start = time.perf_counter()
    for file in sorted(folder.glob("*.parquet")):
        pl.read_parquet(file)
    return time.perf_counter() - start


def job(folder: Path) -> tuple[float, float, list[int], str]:
    """Its seconds, its peak resident bytes, the columns that each pass read, and its answer."""
    passes: list[int] = []
    log = logging.getLogger("equipoise")
    log.setLevel(logging.DEBUG)
    log.addFilter(lambda record: passes.append(record.args[0]))
    start = time.perf_counter()
    weighting = eq.weight(eq.read(folder, stream=True), treatment="a", covariates=COVARIATES)
    worst, effect = weighting.balance().table["smd"].abs().max(), weighting.effect("y")
    answer = f"effect {effect.estimate:.5f} (SE {effect.se:.5f}), largest standardised difference {worst:.5f}"
    return time.perf_counter() - start, 1024.0 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, passes, answer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--write-only", action="store_true")
    arguments = parser.parse_args()
    folder = arguments.folder / str(arguments.rows)
    folder.mkdir(parents=True, exist_ok=True)
    for i, start in enumerate(range(0, arguments.rows, FILE_ROWS)):
        if not (path := folder / f"part-{i:04}.parquet").exists():
            write_file(draft := path.with_suffix(".draft"), min(FILE_ROWS, arguments.rows - start), i + 1)
            draft.rename(path)
    if arguments.write_only:
        return
    read = min(plain_read(folder) for _ in range(2))  # The first also brings the files into the system's cache.
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        seconds, peak, passes, answer = process.submit(job, folder).result()
    whole = sum(n_columns >= len(COVARIATES) for n_columns in passes)
    print(f"{arguments.rows:,} rows, {len(COVARIATES)} covariates: {answer}")
    print(f"  One plain read {read:8.1f} s")
    print(f"  The job        {seconds:8.1f} s, {seconds / read:.1f} x")
    print(f"  Peak memory    {peak / 1e9:8.2f} GB resident, {peak / arguments.rows:.0f} bytes a row")
    print(f"  Passes         {whole:8} over the covariates, and {len(passes) - whole} over one column")


if __name__ == "__main__":
    main()
