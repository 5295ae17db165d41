import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

import equipoise as eq

from support import FORMULA, TERMS, cell, load

METHODS = {"short": "treat ~ female", "logit": "glm", "entropy": "entropy", "splines": eq.Splines(folds=2)}


@pytest.fixture
def data():
    return load("cohort.csv")


def flagged(comparison, kind):
    return [label for flag in comparison.flags if flag.kind == kind for label in flag.methods]


def test_each_row_is_that_methods_own_analysis(data):
    comparison = eq.compare(data, FORMULA, METHODS, "y", stabilize=True, truncate=2, level=0.9)
    table = comparison.table
    assert table["method"].to_list() == [label + end for label in METHODS for end in ("", " [cap 2]")]
    alone = eq.weight(data, FORMULA, stabilize=True)
    expected = {
        "auc": roc_auc_score(data["treat"], alone.scores),
        "log_loss": log_loss(data["treat"], alone.scores),
        "brier": brier_score_loss(data["treat"], alone.scores),
        "score_median": np.median(alone.scores),
        "weight_q99": np.quantile(alone.weights, 0.99),
        "weight_max": alone.weights.max(),
        "ess[1]": alone.ess[1],
        "imbalance": np.abs(alone.balance().columns["smd"]).max(),
        "lower": alone.effect("y", level=0.9).ci[0],
    }
    assert {name: cell(table, name, method="logit") for name in expected} == pytest.approx(expected)
    assert cell(table, "estimate", method="logit [cap 2]") == pytest.approx(alone.truncate(2).effect("y").estimate)
    assert repr(pickle.loads(pickle.dumps(comparison))) == repr(comparison)


def test_a_short_formula_is_judged_on_the_terms_that_it_lacks(data):
    comparison = eq.compare(data, FORMULA, METHODS)
    expected = eq.weight(data, "treat ~ female").balance(covariates=TERMS).columns["smd"]
    assert cell(comparison.table, "imbalance", method="short") == pytest.approx(np.abs(expected).max())
    assert "short" in flagged(comparison, "poor_balance")
    assert "estimate" not in comparison.columns


def test_all_get_the_rows_that_all_can_use(data):
    holed = data.with_columns(age=pl.when(pl.col("id") % 10 > 0).then("age"))
    comparison = eq.compare(holed, FORMULA, METHODS, "y", missing="drop")
    assert comparison.columns["n"] == [540] * 4
    assert not flagged(comparison, "target")
    assert cell(comparison.table, "estimate", method="short") == pytest.approx(
        eq.weight(holed.drop_nulls("age"), "treat ~ female").effect("y").estimate
    )


def test_agreement_with_poor_balance_is_flagged(data):
    methods = {"none": "treat ~ 1", "short": "treat ~ female", "entropy": "entropy"}
    comparison = eq.compare(data.with_columns(y=pl.col("y") + pl.col("age")), FORMULA, methods, "y")
    assert flagged(comparison, "false_agreement") == ["none", "short"]
    assert "entropy" in flagged(comparison, "disagreement")
    alone = eq.compare(data, FORMULA, {"short": "treat ~ female"}, "y", truncate=100)
    assert not flagged(alone, "false_agreement")


def test_other_targets_are_flagged(data):
    methods = {
        "logit": "glm",
        "cbps": "cbps",
        "treated": {"estimand": "ATT"},
        "trimmed": {"trim": {"scores": (0.2, 0.8)}},
    }
    assert flagged(eq.compare(data, FORMULA, methods), "target") == ["treated", "trimmed"]
    assert flagged(eq.compare(data, FORMULA, ["glm", "treat ~ age"], estimand="ATO"), "target") == ["treat ~ age"]


def test_a_method_without_a_solution_keeps_its_row(data):
    data = data.with_columns(rare=(pl.col("id") % 40 == 0) & (pl.col("treat") == 1))
    comparison = eq.compare(data, "treat ~ age + rare", ["entropy", "glm", "treat ~ age"], "y")
    assert flagged(comparison, "failed") == ["entropy", "glm"]
    assert comparison.table["estimate"].is_null().to_list() == [True, True, False]
    assert "could not be fitted" in repr(comparison)
    assert "<svg" in comparison.plot().svg()


def test_arms_doses_and_ready_weightings(data):
    arms = eq.compare(data.to_pandas(), f"arm ~ {TERMS}", ["glm", "entropy"], "y")
    assert_allclose(arms.table["estimate"][2:], arms["entropy"].effect("y").columns["estimate"])
    dose = eq.compare(data, f"dose ~ {TERMS}", ["glm"], "y")
    slope = np.polyfit(data["dose"], data["y"], 1, w=np.sqrt(dose["glm"].weights))[0]
    assert dose.columns["estimate"] == pytest.approx([slope])
    assert eq.compare(dose.weightings, outcome="y").table.equals(dose.table)


def test_over_time():
    panel, model = load("panel.csv"), {"id": "id", "time": "period", "censoring": "lost ~ marker + a"}
    methods = {"logit": "glm", "short": "a ~ lag(a)", "splines": eq.Splines(folds=2)}
    comparison = eq.compare(
        panel, "a ~ lag(a) + marker", methods, "y ~ cumsum(a)", rows="last", truncate=(0.01, 0.99), **model
    )
    alone = eq.weight_over_time(panel, "a ~ lag(a) + marker", **model)
    effect = alone.regress("y ~ cumsum(a)", rows="last").compare()
    assert cell(comparison.table, "se", method="logit") == pytest.approx(effect.se)
    assert cell(comparison.periods, "ess", method="logit", period=3) == pytest.approx(alone.ess[3])
    assert "short" in flagged(comparison, "poor_balance")
    assert "Difference in y" in repr(comparison)
    assert "marker" in comparison.plot_balance().spec


def test_figures(data):
    comparison = eq.compare(data.with_columns(high=pl.col("y") > 2), FORMULA, METHODS, "high", scale="ratio")
    for figure in (comparison.plot(), comparison.plot_scores(), comparison.plot_scores(binned=True)):
        assert ">splines<" in figure.svg()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimnd": "ATT"}, "Did you mean 'estimand'"),
        ({"scale": "ratio"}, "no outcome"),
        ({"outcome": "age"}, "cannot be the outcome"),
        ({"truncate": "1%"}, "not understood"),
        ({"methods": {"a": {"stabilize": True}}}, "cannot set 'stabilize'"),
        ({"methods": {"a": "arm ~ age"}}, "one treatment"),
        ({"methods": {"a": "boostin"}}, "In 'a'.*'boosting'"),
    ],
)
def test_refusals(data, options, message):
    with pytest.raises(eq.OptionError, match=message):
        eq.compare(data, FORMULA, **{"methods": ["glm"]} | options)


def test_a_trace_by_hand():
    data = pl.DataFrame({"a": [1, 1, 0, 0], "y": [2, 8, 0, 10], "e": [0.8, 0.6, 0.2, 0.2], "f": [0.6, 0.6, 0.4, 0.4]})
    trace = eq.compare(data, "a ~ 1", {"e": eq.Scores("e"), "f": eq.Scores("f")}, "y", stabilize=True).trace("e", "f")
    # The weights go from 5/8, 5/6, 5/8, 5/8 to 5/6, and the means from 38/7 and 5 to 5 and 5.
    assert_allclose(trace.contributions, [-3 / 7, 0, -5 / 8, 5 / 8], atol=1e-12)
    assert_allclose(trace.columns["bound"], [5 / 4, 3 / 7])
    assert cell(trace.rows(), "score_second", row=0) == 0.6
    assert "62" in repr(trace)


@pytest.mark.parametrize("treatment", ["treat", "arm"])
def test_contributions_sum_to_the_change(data, treatment):
    first = eq.weight(data, f"{treatment} ~ {TERMS}", id="id", sampling_weights="survey_weight").trim((0.2, 0.8))
    second = eq.weight(data, f"{treatment} ~ {TERMS}", method="entropy")
    trace = eq.trace(first, second, "y")
    change = second.effect("y").mean_columns["estimate"] - first.effect("y").mean_columns["estimate"]
    sums = [trace.contributions[(data[treatment] == arm).to_numpy()].sum() for arm in trace.columns["arm"]]
    assert_allclose(sums, change)
    assert (np.abs(change) <= trace.columns["bound"]).all()
    assert trace.rows(1)["id"][0] == data["id"][int(np.abs(trace.contributions).argmax())]


def test_a_trace_refuses_another_table(data):
    with pytest.raises(eq.DataError, match="disagree"):
        eq.trace(eq.weight(data, FORMULA), eq.weight(data.reverse(), FORMULA), "y")
