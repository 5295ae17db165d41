"""A streamed table is never collected: memory stays bounded, the rest is refused, and Ctrl-C leaves nothing behind."""

import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import polars as pl
import pytest

import equipoise as eq
from equipoise.data.streamed import parts
from equipoise.inference import bootstrap

FORMULA = "treat ~ age + region"


def write(path, n_rows, n_columns):
    rng = np.random.default_rng(0)
    columns = {f"x{j}": rng.normal(size=n_rows) for j in range(n_columns)}
    treat = (columns["x0"] + rng.logistic(size=n_rows) > 0) * 1
    pl.DataFrame(columns | {"treat": treat, "y": treat + columns["x0"]}).write_parquet(path)
    return list(columns)


def peak_bytes(run):
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_does_not_grow_with_the_covariates(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "MAX_PART_ROWS", 4_000)
    monkeypatch.setenv("EQUIPOISE_THREADS", "2")
    names = write(tmp_path / "wide.parquet", 140_000, 24)

    def job(covariates):
        w = eq.weight(eq.read(tmp_path / "wide.parquet", stream=True), treatment="treat", covariates=covariates)
        return w.balance().table, w.effect("y").se

    few, many = (peak_bytes(lambda k=k: job(names[:k])) for k in (2, 24))
    assert many - few < 0.2 * 22 * 140_000 * 8


@pytest.mark.parametrize("method", ["glm", "cbps", "ipt", "entropy", "sbw"])
def test_a_fit_that_starts_from_a_subsample_agrees_with_memory(tmp_path, method):
    names = write(tmp_path / "long.parquet", 140_000, 6)
    found, expected = (
        eq.weight(eq.read(tmp_path / "long.parquet", stream=stream), treatment="treat", covariates=names, method=method)
        for stream in (True, False)
    )
    np.testing.assert_allclose(found.weights, expected.weights, rtol=1e-9, atol=1e-9)
    assert found.effect("y").ci == pytest.approx(expected.effect("y").ci, rel=1e-9)


def test_a_bootstrap_holds_few_replicates_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(bootstrap, "MAX_CELLS", 70_000)  # As for 2 ** 22 rows or more.
    monkeypatch.setattr(bootstrap, "keep_memory_warm", lambda: None)
    names = write(tmp_path / "long.parquet", 70_000, 2)
    w = eq.weight(eq.read(tmp_path / "long.parquet", stream=True), treatment="treat", covariates=names)
    assert peak_bytes(lambda: w.effect("y", se=eq.Bootstrap(100))) < 0.3 * 100 * 70_000 * 8


@pytest.mark.parametrize(
    ("name", "run"),
    [
        ("'energy'", lambda data: eq.weight(data, FORMULA, method="energy")),
        ("'boosting'", lambda data: eq.weight(data, FORMULA, method="boosting")),
        ("A continuous treatment", lambda data: eq.weight(data, "income ~ age")),
        ("over time", lambda data: eq.weight_over_time(data, FORMULA, id="clinic", time="grade")),
        ("regress", lambda data: eq.weight(data, FORMULA).regress("y ~ treat")),
        ("survival", lambda data: eq.weight(data, FORMULA).survival(time="income", event="event")),
        ("A learner", lambda data: eq.weight(data, FORMULA).effect("y", estimator="aipw", adjust="forest")),
    ],
)
@pytest.mark.parametrize("source", ["parquet", "lazy"], indirect=True)
def test_what_needs_the_whole_table_is_refused_by_name(source, name, run):
    with pytest.raises(eq.OptionError, match=f"{name}.* needs a table in memory"):
        run(source)


def test_a_query_that_shuffles_is_refused(table):
    shuffled = table.lazy().map_batches(lambda frame: frame.sample(fraction=1, shuffle=True))
    with pytest.raises(eq.DataError, match="another order"):
        eq.weight(shuffled, FORMULA)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send a process Ctrl-C")
def test_ctrl_c_stops_a_run_and_leaves_no_output(folder, tmp_path):
    program = (
        "import logging, signal, sys; from equipoise.cli.main import main;"
        "signal.signal(signal.SIGINT, signal.default_int_handler);"
        "logging.basicConfig(stream=sys.stdout); logging.getLogger('equipoise').setLevel('DEBUG'); sys.exit(main())"
    )
    flags = ["--formula", FORMULA, "--outcome", "y", "--stream", "--se", "bootstrap", "--replicates", "100000"]
    command = [sys.executable, "-c", program, "run", str(folder), *flags, "--out", str(tmp_path / "out")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        for _ in range(60):  # Each line is a pass, so this is well into the bootstrap.
            assert process.stdout.readline()
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=60)
    assert (process.returncode, errors) == (130, "")
    assert not list(tmp_path.rglob("*"))
