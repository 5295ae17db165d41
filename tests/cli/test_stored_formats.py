"""Study files of every format still run, and `results.json` keeps each key that it had, with a value of its type.

Beside each stored study is the list of keys that its format promises. Never edit either: add a folder for a new format.
"""

import json

import pytest

from equipoise.cli.main import main

from support import REFERENCE

STUDIES = sorted(REFERENCE.glob("format_*/*.toml"))


def keys(value, path=""):
    if isinstance(value, dict):
        return {key for name, inner in value.items() for key in keys(inner, f"{path}/{name}")}
    if isinstance(value, list):
        return {key for inner in value for key in keys(inner, f"{path}[]")}
    return {f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"}


@pytest.mark.parametrize("study", STUDIES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_stored_study_runs_and_its_results_keep_their_keys(study, capsys):
    assert main(["run", str(study), "--json"]) == 0
    promised = set(study.with_suffix(".keys").read_text(encoding="utf-8").splitlines())
    assert "/effects[]/estimate: number" in promised
    assert not promised - keys(json.loads(capsys.readouterr().out))
