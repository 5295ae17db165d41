import hashlib
import json
import shutil

import numpy as np
import polars as pl
import pytest

import equipoise as eq
from equipoise.cli.main import main

from support import FORMULA, REFERENCE, load

DESIGN = f'data = "cohort.csv"\n[weights]\nformula = "{FORMULA}"\n'


@pytest.fixture
def run(tmp_path, capsys):
    """Runs a study file from another folder than its own, and gives the status and the JSON or the error."""
    for name in ("cohort.csv", "panel.csv"):
        shutil.copy(REFERENCE / name, tmp_path)

    def run(text, *flags):
        (tmp_path / "study.toml").write_text(text, encoding="utf-8-sig")
        status = main(["run", str(tmp_path / "study.toml"), "--json", *flags])
        printed = capsys.readouterr()
        return status, printed.err if status == 2 else json.loads(printed.out)

    return run


WHOLE = f"""{DESIGN}
method = {{ name = "entropy", moments = 2 }}
[checks]
max_smd = 0.01
min_ess = 100
[compare]
methods = {{ logit = "glm", small = {{ formula = "treat ~ age" }} }}
truncate = [4]
[[effects]]
outcome = "y"
se = {{ replicates = 50, seed = 3 }}
[[effects]]
outcome = "event"
scale = "ratio"
by = "female"
e_value = true
influence = 2
[[regressions]]
formula = "visits ~ treat * female"
family = "poisson"
test = ["treat:female"]
[[survival]]
time = "time"
event = "died"
at = 5
"""


def test_a_whole_study_gives_what_python_does_and_repeats(run, cohort, tmp_path):
    status, results = run(WHOLE, "--out", str(tmp_path / "out"))
    weighting = eq.weight(cohort, FORMULA, method=eq.Entropy(moments=2))
    survival = weighting.survival(time="time", event="died")
    expected = [
        weighting.effect("y", se=eq.Bootstrap(50, seed=3)),
        weighting.effect("event", scale="ratio", by="female"),
        *(survival.risk(5), survival.restricted_mean(5), survival.hazard_ratio()),
    ]
    assert status == 0
    for column in ("estimate", "se", "lower"):
        assert [row[column] for row in results["effects"]] == pytest.approx(
            [v for e in expected for v in e.table[column]]
        )
    model = weighting.regress("visits ~ treat * female", family="poisson")
    assert [row["se"] for row in results["coefficients"]] == pytest.approx(model.table["se"].to_list())
    methods = [row["method"] for row in results["comparisons"][0]["methods"]]
    assert methods == ["primary", "primary [cap 4]", "logit", "logit [cap 4]", "small", "small [cap 4]"]

    digest = hashlib.sha256((tmp_path / "cohort.csv").read_bytes()).hexdigest()
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert results["files"]["data"] == [{"name": "cohort.csv", "sha256": digest}]
    assert digest in page
    assert str(tmp_path) not in page + json.dumps(results)
    assert json.loads((tmp_path / "out" / "results.json").read_text()) == results == run(WHOLE)[1]


def test_a_failed_check_withholds_every_effect(run, tmp_path):
    text = f'{DESIGN}[checks]\nmax_smd = 0.01\n[compare.methods]\nother = "cbps"\n[[effects]]\noutcome = "y"'
    status, results = run(text, "--out", str(tmp_path / "out"))
    assert (status, results["withheld"], results["effects"]) == (3, True, [])
    assert "estimate" not in results["comparisons"][0]["methods"][0]
    assert "Effect of" not in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_over_time(run, tmp_path):
    formula, censoring = "a ~ period + lag(a) + marker", "lost ~ a + marker"
    text = f"""
        data = "panel.csv"
        weights = {{ formula = "{formula}", id = "id", time = "period", censoring = "{censoring}" }}
        compare.methods.balanced = "cbps"
        [[regressions]]
        formula = "y ~ cumsum(a)"
        rows = "last"
        regimes = {{ never = 0, late = [0, 0, 1, 1] }}
    """
    status, results = run(text, "--out", str(tmp_path / "out"))
    weighting = eq.weight_over_time(load("panel.csv"), formula, id="id", time="period", censoring=censoring)
    expected = weighting.regress("y ~ cumsum(a)", rows="last").compare({"never": 0, "late": [0, 0, 1, 1]})
    assert (status, results["effects"][0]["se"]) == (0, pytest.approx(expected.se))
    assert pl.read_csv(tmp_path / "out" / "weights.csv")["weight"].to_numpy() == pytest.approx(weighting.weights)


def test_imputed_files(run, cohort, tmp_path):
    rng = np.random.default_rng(0)
    tables = [cohort.with_columns(pl.col("bmi").fill_null(pl.Series(rng.normal(27, 4, 600)))) for _ in range(2)]
    for name, table in zip("ab", tables, strict=True):
        table.write_csv(tmp_path / f"{name}.csv")
    text = 'data = ["a.csv", "b.csv"]\nweights.formula = "treat ~ age + bmi"\neffects.outcome = "y"'
    _, results = run(text, "--out", str(tmp_path / "out"))
    assert results["effects"][0]["se"] == pytest.approx(eq.weight(tables, "treat ~ age + bmi").effect("y").se)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f'{DESIGN}estimnd = "ATT"', "Did you mean 'estimand'"),
        (f"{DESIGN}[check]", "Did you mean 'checks'"),
        (f'{DESIGN}[[effects]]\noutcome = "y"\nscal = "ratio"', "Did you mean 'scale'"),
        (f'{DESIGN}[[effects]]\nscale = "ratio"', "needs its outcome"),
        (f'{DESIGN}method = {{ name = "entropy", moment = 2 }}', "Did you mean 'moments'"),
        (f'{DESIGN}[checks]\nmax_smd = "small"', "max_smd in [checks] cannot be 'small'"),
        (f"format_version = 2\n{DESIGN}", "Upgrade"),
        ("data = cohort.csv", "not valid TOML"),
        ('data = "cohort.csv"\nweights = 3', "must be a table"),
        pytest.param("#" * 1_000_001, "past the limit", id="large"),
    ],
)
def test_mistakes_are_named(run, text, message):
    status, error = run(text)
    assert status == 2
    assert message in error


def test_flags_cannot_override_a_study_file(run):
    assert run(DESIGN, "--estimand", "ATT")[0] == 2


def test_the_starter_runs_once_its_formula_is_filled_in(run, tmp_path, capsys):
    arguments = ["init", str(tmp_path / "cohort.csv"), "--out", str(tmp_path / "new.toml")]
    assert (main(arguments), main(arguments)) == (0, 2)
    capsys.readouterr()
    text = (tmp_path / "new.toml").read_text().replace("TREATMENT ~ CONFOUNDER + CONFOUNDER", FORMULA)
    assert run(text)[0] == 0
    effects = text[text.index("# [[effects]]") :].replace("\n# ", "\n").removeprefix("# ").replace("OUTCOME", "y")
    assert run(text + effects)[1]["sensitivity"][0]["outcome"] == "y"


def test_the_manuals_study_file_runs(run):
    page = (REFERENCE.parents[1] / "docs" / "command-line.md").read_text(encoding="utf-8")
    status, results = run(page.partition("```toml\n")[2].partition("```")[0])
    assert (status, [row["measure"] for row in results["effects"]]) == (
        0,
        ["mean", "risk", "restricted mean", "hazard"],
    )
