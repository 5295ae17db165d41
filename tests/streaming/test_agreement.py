"""The same call gives the same numbers in memory, streamed, and on a cluster of two worker processes."""

import pickle
import re

import numpy as np
import polars as pl
import pytest

import equipoise as eq
from equipoise.data.streamed import parts

TERMS = "age + log(income) + region + female"
FORMULA = f"treat ~ {TERMS}"
LEARNT = "bs(age, df=5) + poly(income, 2):female + C(grade, reference=3) + I(region == 'island') + cr(scale(score))"

WEIGHTINGS = {
    "glm": {},
    "learnt": {"formula": f"treat ~ {LEARNT}", "estimand": "ATO"},
    "arms": {"formula": f"arm ~ {TERMS}", "cluster": "clinic", "stabilize": True},
    "indicator": {"formula": f"{FORMULA} + bmi + diet", "missing": "indicator", "sampling_weights": "survey"},
    "entropy": {"method": eq.Entropy(moments=2), "estimand": "ATT"},
    "drop": {"formula": f"{FORMULA} + bs(bmi) + diet", "missing": "drop", "strata": "grade"},
    "censoring": {"censoring": "lost ~ treat + age", "stabilize": True, "by": "grade"},
    "probit": {"method": eq.GLM(link="probit")},
    "firth": {"method": eq.GLM(firth=True)},
    "lasso": {"method": eq.GLM(penalty="lasso", strength=0.005)},
    "ordinal": {"formula": f"arm ~ {TERMS}", "method": eq.GLM(ordinal=["a", "b", "c"])},
    "cbps": {"method": "cbps"},
    "cbps for arms": {"formula": f"arm ~ {TERMS}", "method": "cbps"},
    "ipt": {"method": eq.IPT(quantiles=[0.5])},
    "sbw": {"method": eq.SBW(tolerance=0.02)},
    "given": {"method": eq.Scores("score")},
}
EFFECTS = {
    "aipw": {"outcome": "y", "estimator": "aipw", "adjust": "cr(age) + C(grade)"},
    "tmle": {"outcome": "event", "estimator": "tmle", "scale": "ratio"},
    "subgroups": {"outcome": "y", "by": "grade", "estimator": "horvitz_thompson"},
    "quantile": {"outcome": "y", "quantiles": 0.5},
    "averaged": {"outcome": "y", "se": "averaged"},
    "bias_aware": {"outcome": "y", "se": "bias_aware"},
    "bootstrap": {"outcome": "y", "se": eq.Bootstrap(50, seed=4, interval="bca")},
}


def cases(names, on_cluster):
    """Every case is streamed. A pass on a cluster has a fixed cost, so only some go there."""
    return [("parquet", name) for name in names] + [("dask", name) for name in on_cluster]


def assert_tables_agree(found, expected):
    found = found if isinstance(found, pl.DataFrame) else pl.from_pandas(found)
    assert found.columns == expected.columns
    for name, column in expected.to_dict().items():
        if column.dtype.is_numeric():
            np.testing.assert_allclose(found[name].to_numpy(), column.to_numpy(), rtol=1e-9, atol=1e-9, err_msg=name)
        else:
            assert found[name].to_list() == column.to_list()


@pytest.mark.parametrize(
    ("source", "name"),
    [
        *cases(WEIGHTINGS, ["glm", "learnt", "arms", "indicator", "entropy", "cbps"]),
        *[("lazy", "learnt"), ("lazy", "indicator"), ("scheduler", "drop")],
    ],
    indirect=["source"],
)
def test_weightings_agree(table, source, name, monkeypatch):
    monkeypatch.setattr(parts, "MAX_PART_ROWS", 1_000)
    options = {"formula": FORMULA} | WEIGHTINGS[name]
    expected, found = eq.weight(table, **options), eq.weight(source, **options)
    assert found.analysis.sample.design.matrix.dear
    np.testing.assert_allclose(found.weights, expected.weights, rtol=1e-9, atol=1e-9)
    assert_tables_agree(found.balance().table, expected.balance().table)
    assert_tables_agree(found.overlap().table, expected.overlap().table)
    assert_tables_agree(found.effect("y").table, expected.effect("y").table)
    if name != "given":
        assert_tables_agree(found.coefficients, expected.coefficients)


@pytest.mark.parametrize(("source", "name"), cases(EFFECTS, ["aipw", "averaged", "bootstrap"]), indirect=["source"])
def test_effects_agree(table, source, name):
    expected, found = (eq.weight(data, FORMULA).effect(**EFFECTS[name]) for data in (table, source))
    assert_tables_agree(found.table, expected.table)


@pytest.mark.parametrize("source", ["parquet", "dask"], indirect=True)
def test_diagnostics_and_the_report_agree(table, source, tmp_path):
    formula = f"{FORMULA} + bs(bmi) + diet"
    expected, found = (eq.weight(data, formula, missing="indicator").trim((0.2, 0.7)) for data in (table, source))
    checks = {"stats": ["smd", "variance_ratio", "ks"], "covariates": "C(grade)", "convention": "cobalt"}
    assert_tables_agree(found.balance(**checks).table, expected.balance(**checks).table)
    assert_tables_agree(found.fit_and_balance().table, expected.fit_and_balance().table)
    assert_tables_agree(found.to_frame(), expected.to_frame())
    assert str(found) == str(expected)
    assert str(found.table_one()) == str(expected.table_one())
    pages = [weighting.report(tmp_path / "page.html", "y").read_text() for weighting in (found, expected)]
    number = r"-?\d+\.\d+(?:e-?\d+)?"
    assert re.sub(number, "#", pages[0]) == re.sub(number, "#", pages[1])
    np.testing.assert_allclose(*(np.array(re.findall(number, page), float) for page in pages), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("source", ["parquet", "dask"], indirect=True)
def test_separation_is_found(table, source):
    formula = "event ~ age + I(y > 8)"
    expected, found = (eq.weight(data, formula) for data in (table, source))
    assert (expected.scores == 1).any()
    np.testing.assert_allclose(found.scores, expected.scores, rtol=1e-9)
    assert found.verdict.findings == expected.verdict.findings


@pytest.mark.parametrize("source", ["parquet", "lazy", "dask", "scheduler"], indirect=True)
def test_a_weighting_survives_pickling(table, source):
    restored = pickle.loads(pickle.dumps(eq.weight(source, FORMULA)))
    assert_tables_agree(restored.effect("y").table, eq.weight(table, FORMULA).effect("y").table)
