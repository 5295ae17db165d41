import json
import pickle
import struct
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

import equipoise as eq
from equipoise.report.charts import relabel

from support import FORMULA


def rows_with(figure, *fields):
    datasets = json.loads(figure.spec)["datasets"].values()
    return [row for rows in datasets for row in rows if set(fields) <= set(row)]


def texts(figure):
    return [node.text for node in ElementTree.fromstring(figure.svg()).iter() if node.tag.endswith("text")]


@pytest.fixture(scope="module")
def w(cohort):
    return eq.weight(cohort.with_columns(y=pl.col("age") * pl.col("treat") + 1), FORMULA)


def test_saves_three_formats(w, tmp_path):
    figure = pickle.loads(pickle.dumps(w.plot.love()))
    assert figure.save(tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")
    width = float(ElementTree.parse(figure.save(tmp_path / "a.svg")).getroot().get("width"))
    (pixels,) = struct.unpack(">I", figure.save(tmp_path / "a.png", dpi=192).read_bytes()[16:20])
    assert pixels == pytest.approx(2 * width, abs=1)
    assert figure._repr_svg_().startswith("<svg")
    assert "Mine" in texts(eq.Figure.of(figure.chart.properties(title="Mine"), ""))
    with pytest.raises(eq.OptionError, match="format"):
        figure.save(tmp_path / "a.gif")


def test_love_plot_draws_each_weighting(w, cohort):
    other = eq.weight(cohort, FORMULA, estimand="ATT")
    figure = w.plot.love({"ATT": other}, name="ATE", labels={"age": "Age <b>&"})
    drawn = {row["series"]: row["value"] for row in rows_with(figure, "row") if row["row"] == "Age <b>&"}
    own, theirs = w.balance().columns, other.balance().columns
    expected = {"Unweighted": own["smd_before"][0], "ATE": own["smd"][0], "ATT": theirs["smd"][0]}
    assert drawn == pytest.approx({name: abs(value) for name, value in expected.items()})
    assert "Age <b>&" in texts(figure)


def test_love_plot_names_every_one_of_a_hundred_covariates():
    rng = np.random.default_rng(0)
    names = [f"x.{i}" for i in range(100)]
    data = pl.DataFrame(dict(zip(names, rng.normal(size=(100, 600)), strict=True)) | {"a": rng.random(600) < 0.5})
    figure = eq.weight(data, treatment="a", covariates=names).plot.love()
    assert set(names) <= set(texts(figure))
    assert 50 * 14 < float(ElementTree.fromstring(figure.svg()).get("height")) < 960  # Two columns, on one page.


def test_love_plot_of_too_many_keeps_the_worst_before_and_after(w):
    columns, figure = w.balance().columns, w.plot.love(top=2)
    worst = {columns["covariate"][np.abs(columns[name]).argmax()] for name in ("smd", "smd_before")}
    assert {row["row"] for row in rows_with(figure, "row")} >= {relabel(name, {}) for name in worst}
    assert f"the 2 least balanced of {len(columns['smd'])}" in figure.caption


def test_score_histogram_is_mirrored_and_complete(w, cohort):
    bars, treated = rows_with(w.plot.scores(), "end", "series"), cohort["treat"].to_numpy() == 1
    for bar in bars:
        rows, sign = (treated, 1) if bar["series"] == "treat = 1" else (~treated, -1)
        assert bar["y"] == pytest.approx(sign * np.mean((w.scores[rows] >= bar["x"]) & (w.scores[rows] < bar["end"])))
    assert sum(abs(bar["y"]) for bar in bars) == pytest.approx(2)


def test_thinning_keeps_the_largest_weight(w):
    assert max(row["y"] for row in rows_with(w.plot.weights_by_score(), "y")) == w.weights.max()
    assert max(row["x"] for row in rows_with(w.plot.weights(), "x") if "y" not in row) == w.weights.max()


def test_forest_plot_holds_the_intervals(w):
    effect = w.effect("y", scale="ratio", by="region")
    drawn = rows_with(w.plot.effects(effect), "lower")
    assert [row["row"] for row in drawn] == [f"y, region = {level}" for level in effect.columns["region"]]
    assert [row["upper"] for row in drawn] == pytest.approx(effect.columns["upper"])
    with pytest.raises(eq.OptionError, match="one scale"):
        w.plot.effects(effect, w.effect("y"))


def test_sensitivity_curve_is_the_effects_own(w):
    assert w.plot.sensitivity("event", [1, 2]).spec == w.effect("event").sensitivity([1, 2]).plot().spec
    assert "Difference in Death" in texts(w.plot.sensitivity("event", [1, 2], labels={"event": "Death"}))


def test_dose_response_takes_labels(smokers):
    figure = eq.weight(smokers, "bmi ~ age").plot.dose_response("income", labels={"bmi": "BMI", "income": "pay"})
    assert {"BMI", "Mean pay"} <= set(texts(figure))


def test_dose_response_is_the_regression_curve(smokers):
    w = eq.weight(smokers, "bmi ~ age + education")
    drawn = rows_with(w.plot.dose_response("income", df=1, doses=[20, 30]), "lower")
    slope, intercept = np.polyfit(smokers["bmi"], smokers["income"], 1, w=np.sqrt(w.weights))
    assert [row["y"] for row in drawn] == pytest.approx([intercept + 20 * slope, intercept + 30 * slope])


@pytest.mark.parametrize("formula", [FORMULA, "region ~ age + female", "income ~ age + female"])
def test_every_figure_renders(cohort, formula):
    plot = eq.weight(cohort, formula).plot
    figures = {"Weighted": plot.love(), "Share of rows": plot.weights()}
    figures |= {"age": plot.distribution("age"), "After weighting": plot.distribution("female")}
    if formula.startswith("income"):
        with pytest.raises(eq.OptionError, match="needs propensity scores"):
            plot.scores()
    else:
        figures |= {"Share of the group": plot.scores(), "Weight": plot.weights_by_score()}
        figures["Mean score"] = plot.calibration()
    for words, figure in figures.items():
        assert words in texts(figure)


def test_a_misspelt_label_is_refused(w):
    with pytest.raises(eq.OptionError, match="Did you mean 'income'"):
        w.plot.love(labels={"incom": "Income"})
