"""Predictions, their contrasts and subgroups' balance on the command line are those of the library."""

import json

import pytest

import equipoise as eq
from equipoise.cli.main import main

from support import FORMULA, REFERENCE, TERMS


def run_json(capsys, formula, flags):
    assert main(["run", str(REFERENCE / "cohort.csv"), "--formula", formula, *flags.split(), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def assert_same(rows, table, name):
    assert [row[name] for row in rows] == pytest.approx(table[name].to_list())


@pytest.mark.parametrize(("flag", "at"), [("", None), ("age=[40,60]", {"age": [40, 60]})])
def test_predictions_and_their_contrasts(cohort, capsys, flag, at):
    results = run_json(capsys, FORMULA, f"--regress event~treat*age --family binomial --predict {flag} --e-value")
    model = eq.weight(cohort, FORMULA).regress("event ~ treat * age", family="binomial")
    assert_same(results["predictions"], model.predict(at).table, "estimate")
    assert_same(results["effects"], model.contrast(at).table, "se")
    assert_same(results["e_values"], model.contrast(at).e_value().table, "e_value")


def test_doses_against_a_reference(cohort, capsys):
    results = run_json(capsys, f"dose ~ {TERMS}", "--regress y~dose --doses 5 6 --versus dose=4")
    model = eq.weight(cohort, f"dose ~ {TERMS}").regress("y ~ dose")
    assert_same(results["effects"], model.contrast({"dose": [5, 6]}, {"dose": 4}).table, "estimate")


def test_balance_within_subgroups(cohort, capsys):
    rows = run_json(capsys, FORMULA, "--outcome y --subgroups female")["subgroup_balance"]
    expected = eq.weight(cohort, FORMULA).effect("y", by="female").subgroup_balance[1]
    assert_same([row for row in rows if row["subgroup"] == 1], expected.table, "smd")
