"""What travels to a cluster's workers, and what happens when one of them dies."""

import json
import os
import signal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed.comm.tcp import TCP
from distributed.protocol import dumps

import equipoise as eq
from equipoise.cli.main import main
from equipoise.data.streamed.cluster import Cluster

FORMULA = "treat ~ age + log(income) + region + female"


@pytest.mark.parametrize("source", ["dask", "scheduler"], indirect=True)
def test_killing_a_worker_during_a_fit_changes_nothing(table, source, client, monkeypatch):
    results, passes, killed = Cluster.results, [], []

    def with_a_death(self, job):
        """Once the fit's third pass has been submitted and has begun to answer."""
        passes.append(job.reading.kept)
        for result in results(self, job):
            if sum(passes) == 3 and not killed:
                held = client.has_what()
                killed.append(client.run(os.getpid)[max(held, key=lambda worker: len(held[worker]))])
                os.kill(killed[0], signal.SIGKILL)
            yield result

    monkeypatch.setattr(Cluster, "results", with_a_death)
    found, expected = eq.weight(source, FORMULA), eq.weight(table, FORMULA)
    assert sum(passes) > 3
    np.testing.assert_allclose(found.weights, expected.weights, rtol=1e-9)
    assert found.effect("y").ci == pytest.approx(expected.effect("y").ci, rel=1e-9)
    client.wait_for_workers(2)
    assert killed[0] not in client.run(os.getpid).values()


def test_the_traffic_of_an_iteration_does_not_grow_with_the_rows(client, monkeypatch):
    """The scheduler runs in this process, so its sockets and the client's carry all that either sends or gets."""
    sizes, write, read = [], TCP.write, TCP.read

    def count(message):
        sizes.append(sum(memoryview(frame).nbytes for frame in dumps(message, context={"compression": None})))
        return message

    async def counted_read(self, *arguments, **options):
        return count(await read(self, *arguments, **options))

    def traffic(n_rows):
        rng = np.random.default_rng(0)
        data = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["x", "z", "u"])
        data = data.assign(treat=(data["x"] + rng.logistic(size=n_rows) > 0) * 1, survey=rng.random(n_rows))
        parts = dd.from_delayed(client.scatter([data[i::4] for i in range(4)]), meta=data.head(0))
        model = eq.weight(parts, "treat ~ x + z + u", sampling_weights="survey").analysis.fit.models[0].model
        by_iteration = []
        with monkeypatch.context() as patch:
            patch.setattr(TCP, "write", lambda self, message, *a, **k: write(self, count(message), *a, **k))
            patch.setattr(TCP, "read", counted_read)
            for scale in (1.0, 0.9, 0.8):  # The least leaves out heartbeats and reconnections.
                sizes.clear()
                model.objective.expansion(scale * model.solution.coefficients)
                by_iteration.append(sum(sizes))
        return min(by_iteration)

    small, large = traffic(30_000), traffic(600_000)
    assert 0 < large < 1.5 * small
    assert large < 600_000 / 4  # One byte for each row of one part would pass this.


def test_the_command_line_runs_on_a_scheduler(table, folder, client, capsys):
    flags = ["--formula", FORMULA, "--outcome", "y", "--cluster", "clinic", "--json"]
    assert main(["run", str(folder), *flags, "--scheduler", client.scheduler.address]) == 0
    (found,), expected = json.loads(capsys.readouterr().out)["effects"], eq.weight(table, FORMULA, cluster="clinic")
    assert (found["lower"], found["upper"]) == pytest.approx(expected.effect("y").ci, rel=1e-9)
