import hashlib
import json
import re
import shutil
import subprocess
import sys

import polars as pl
import pytest

import equipoise as eq
from equipoise.cli.main import main

from support import FORMULA, REFERENCE

COHORT = str(REFERENCE / "cohort.csv")


def run_json(capsys, *arguments):
    assert main(["run", COHORT, "--formula", FORMULA, *arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_flags_mean_what_the_arguments_do(cohort, capsys):
    flags = (
        "--outcome event --estimand att --option link=probit --cluster clinic --stabilize --trim 0.2 0.8 --truncate 1"
    )
    results = run_json(capsys, *flags.split(), "--scale", "ratio", "--level", "0.9")
    weighting = eq.weight(cohort, FORMULA, estimand="ATT", method=eq.GLM("probit"), cluster="clinic", stabilize=True)
    effect = weighting.trim((0.2, 0.8)).truncate(1).effect("event", scale="ratio", level=0.9)
    assert results["format_version"] == 1
    assert (results["effects"][0]["lower"], results["effects"][0]["upper"]) == pytest.approx(effect.ci)


def test_missing_outcomes_are_dropped_before_fitting_only_on_request(cohort, capsys):
    assert main(["run", COHORT, "--formula", FORMULA, "--outcome", "y_followup"]) == 2
    assert "'y_followup'" in capsys.readouterr().err
    results = run_json(capsys, "--outcome", "y_followup", "--missing", "drop")
    expected = eq.weight(cohort.drop_nulls("y_followup"), FORMULA).effect("y_followup")
    assert results["effects"][0]["se"] == pytest.approx(expected.se)
    assert results["rows"]["dropped"] == cohort["y_followup"].null_count()


def test_files_keep_ids_and_do_not_run_in_a_spreadsheet(cohort, tmp_path):
    ids = pl.when(pl.col("id") == 2).then(pl.lit("=1+1")).otherwise(pl.col("id").cast(str).str.zfill(4))
    cohort.with_columns(id=ids).write_csv(tmp_path / "in.csv")
    assert (
        main(["run", str(tmp_path / "in.csv"), "--formula", FORMULA, "--id", "id", "--out", str(tmp_path / "o")]) == 0
    )
    weights = pl.read_csv(tmp_path / "o" / "weights.csv")
    assert weights["id"][:2].to_list() == ["0001", "'=1+1"]
    assert weights["weight"].to_numpy() == pytest.approx(eq.weight(cohort, FORMULA).weights)
    assert "smd" in pl.read_csv(tmp_path / "o" / "balance.csv").columns


def test_the_input_is_never_overwritten(tmp_path, capsys):
    source = shutil.copy(COHORT, tmp_path / "weights.csv")
    assert main(["run", str(source), "--formula", FORMULA, "--out", str(tmp_path)]) == 2
    assert "overwrite" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [source]


def test_the_demo_finds_the_truth_and_the_crude_comparison_does_not(capsys, tmp_path):
    assert main(["demo", "--out", str(tmp_path)]) == 0
    text = capsys.readouterr().out
    rows = {name: re.search(rf"^{name} +(\d.*)", text, re.M)[1].split() for name in ("Crude", "Weighted", "True")}
    assert float(rows["Weighted"][1]) < float(rows["True"][0]) < float(rows["Weighted"][3])
    assert float(rows["Crude"][3]) < float(rows["True"][0])


def test_help_does_not_import_the_numerical_libraries():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "equipoise", "--help"], capture_output=True, text=True
    )
    assert "demo" in run.stdout
    assert "numpy" not in run.stderr


def test_effect_flags(cohort, capsys):
    flags = "--outcome y --estimator aipw --adjust age --subgroups female --se bootstrap --replicates 40 --seed 2"
    effect = eq.weight(cohort, FORMULA).effect(
        "y", estimator="aipw", adjust="age", by="female", se=eq.Bootstrap(40, seed=2)
    )
    assert [row["se"] for row in run_json(capsys, *flags.split())["effects"]] == pytest.approx(
        effect.table["se"].to_list()
    )


def test_survival_flags(cohort, capsys):
    results = run_json(capsys, *["--event", "status", "--cause", "1", "--duration", "time", "--at", "5"])
    risk = eq.weight(cohort, FORMULA).survival(time="time", event="status", cause=1).risk(5)
    assert (results["effects"][0]["measure"], results["effects"][0]["se"]) == ("risk", pytest.approx(risk.se))


def test_a_dose_gets_its_curve(cohort, capsys, tmp_path):
    flags = ["--formula", "dose ~ age", "--regress", "y ~ dose", "--doses", "4", "6", "--out", str(tmp_path)]
    curve = eq.weight(cohort, "dose ~ age").regress("y ~ dose").curve([4, 6])
    assert [row["se"] for row in run_json(capsys, *flags)["predictions"]] == pytest.approx(curve.table["se"].to_list())


@pytest.mark.parametrize("flags", ["--family poisson", "--scale ratio", "--outcome y --replicates 50", "--at 5"])
def test_a_flag_that_would_do_nothing_is_refused(flags, capsys):
    assert main(["run", COHORT, "--formula", FORMULA, *flags.split()]) == 2
    assert "needs" in capsys.readouterr().err


def test_compare_keeps_the_order_given(cohort, capsys):
    methods = ["cbps", "glm", 'second={name="entropy",moments=2}']
    assert main(["compare", COHORT, "--formula", FORMULA, "--methods", *methods, "--outcome", "y", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["comparisons"][0]["methods"]
    expected = [
        eq.weight(cohort, FORMULA, method=m).effect("y").estimate for m in ("cbps", "glm", eq.Entropy(moments=2))
    ]
    assert [row["estimate"] for row in rows] == pytest.approx(expected)


def test_simulate(tmp_path):
    assert (
        main(
            [
                "simulate",
                *["--n", "200", "--draws", "30", "--strength", "0.5", "1", "--weights", "glm", "--out"],
                str(tmp_path),
            ]
        )
        == 0
    )
    expected = eq.simulate(n=200, draws=30, strength=[0.5, 1.0], weights=["glm"]).table
    assert pl.read_csv(tmp_path / "simulation.csv")["bias"].to_list() == pytest.approx(expected["bias"].to_list())


def test_a_subgroup_column_may_share_its_name_with_a_key(cohort, tmp_path, capsys):
    cohort.rename({"region": "level"}).write_csv(tmp_path / "in.csv")
    flags = ["--formula", "treat ~ age", "--outcome", "y", "--subgroups", "level", "--json"]
    assert main(["run", str(tmp_path / "in.csv"), *flags]) == 0
    found = [(row["by"], row["subgroup"], row["level"]) for row in json.loads(capsys.readouterr().out)["effects"]]
    assert found == [("level", region, 0.95) for region in cohort["region"].unique().sort()]


def test_a_folder_is_streamed_and_hashed(cohort, tmp_path, capsys):
    folder = tmp_path / "parts"
    folder.mkdir()
    lines = ""
    for name, part in zip(("a.parquet", "b.parquet"), cohort.iter_slices(400), strict=True):
        part.write_parquet(folder / name)
        lines += f"{hashlib.sha256((folder / name).read_bytes()).hexdigest()}  {name}\n"
    flags = ["--formula", FORMULA, "--outcome", "y", "--stream", "--json", "--out", str(tmp_path / "out")]
    assert main(["run", str(folder), *flags]) == 0
    results = json.loads(capsys.readouterr().out)
    assert results["effects"][0]["se"] == pytest.approx(eq.weight(cohort, FORMULA).effect("y").se, rel=1e-9)
    assert results["files"]["data"] == [{"name": "parts", "sha256": hashlib.sha256(lines.encode()).hexdigest()}]
