from itertools import pairwise

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from dask import delayed
from distributed import Client, LocalCluster

import equipoise as eq

ENDS = (0, 700, 700, 703, 1900, 1900, 2400)  # Uneven parts, two of them empty.


@pytest.fixture(scope="package")
def table():
    """Only the third part has the region 'island'. The first lacks the last grade, and the second has no `bmi`."""
    rng, n = np.random.default_rng(3), ENDS[-1]
    rows = np.arange(n)
    age, income = rng.normal(50, 10, n) + rows / 400, rng.lognormal(10, 0.5, n)
    region = np.where((rows >= 1000) & (rows < 1120), "island", rng.choice(["north", "south", "west"], n))
    grade = np.where(rows < 700, rng.integers(1, 3, n), rng.integers(1, 4, n))
    index = (age - 53) / 20 + 0.4 * (region == "south") - 0.2 * (grade - 2) - 0.3
    score = 1 / (1 + np.exp(-index))
    treat = (rng.random(n) < score) * 1
    blank = (rng.random(n) < 0.1) | ((rows >= 700) & (rows < 703))
    y = treat + age / 10 + rng.normal(size=n)
    columns = {
        "treat": treat,
        "arm": np.array(["a", "b", "c"])[np.digitize(index + rng.logistic(size=n), [-0.8, 0.6])],
        "age": age,
        "income": income,
        "region": region,
        "grade": grade,
        "female": rng.random(n) < 0.5,
        "bmi": np.where(blank, np.nan, rng.normal(26, 4, n)),
        "diet": [None if gap else word for gap, word in zip(blank, rng.choice(["meat", "fish"], n), strict=True)],
        "score": score,
        "survey": rng.integers(0, 9, n) / 4,
        "clinic": [f"c{i}" for i in rng.integers(60, size=n)],
        "lost": (rng.random(n) < 0.15) * 1,
        "y": y,
        "event": (y > 6) * 1,
    }
    return pl.DataFrame(columns, nan_to_null=True)


@pytest.fixture(scope="package")
def pieces(table):
    return [table[start:stop] for start, stop in pairwise(ENDS)]


@pytest.fixture(scope="package")
def folder(pieces, tmp_path_factory):
    path = tmp_path_factory.mktemp("parts")
    for i, piece in enumerate(pieces):
        piece.write_parquet(path / f"part-{i}.parquet")
    return path


@pytest.fixture(scope="package")
def client(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path_factory.mktemp("dask"))}
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster, Client(cluster) as own:
        yield own


@pytest.fixture(scope="package")
def dask_frame(client, table, pieces):
    return dd.from_delayed([delayed(piece.to_pandas()) for piece in pieces], meta=table.to_pandas().head(0))


@pytest.fixture
def source(request, folder):
    """The table in the form that the test's parameter names."""
    match request.param:
        case "parquet":
            return eq.read(folder, stream=True)
        case "lazy":
            return pl.scan_parquet(folder)
        case "dask":
            return request.getfixturevalue("dask_frame")
    return eq.read(folder, scheduler=request.getfixturevalue("client").scheduler.address)
