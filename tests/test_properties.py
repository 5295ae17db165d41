"""Whatever the input, each entry point gives a finite result or an `EquipoiseError`.

`EQUIPOISE_SEEDS=1000:5000 pytest tests/test_properties.py` searches further than the usual run does.
"""

import json
import os
import pickle
from contextlib import suppress

import numpy as np
import pytest

import equipoise as eq
from equipoise.cli.main import main

from support.odd import JUNK, Odd

RARE = (188, 281, 297, 369, 479)  # They reach an empty target, a lone row, a tiny column or a vast weight.
SEEDS = [*range(*map(int, os.environ.get("EQUIPOISE_SEEDS", "0:120").split(":")))]
SEEDS += [seed for seed in RARE if seed not in SEEDS]

pytestmark = pytest.mark.parametrize("seed", SEEDS)


def attempt(function, *arguments, **options):
    """The checked result, or None if it was refused."""
    with suppress(eq.EquipoiseError):
        if isinstance(options.get("se"), dict) and "replicates" in options["se"]:
            options["se"] = eq.Bootstrap(**options["se"])
        result = function(*arguments, **options)
        assert repr(result)
        if isinstance(result, eq.Weighting | eq.WeightingOverTime):
            assert np.isfinite(result.weights).all()
            assert (result.weights >= 0).all()
        elif isinstance(result, eq.Effect | eq.Regression | eq.Predictions | eq.Comparison | eq.SurvivalEffect):
            numbers = np.array([result.columns["estimate"], result.columns["se"]], float)
            redundant = np.isnan(numbers).all(axis=0) & isinstance(result, eq.Regression)
            assert np.isfinite(numbers[:, ~redundant]).all(), result
            assert not redundant.any() or "Other columns determine" in repr(result)
            pickle.dumps(result)
        elif isinstance(result, eq.Figure):
            assert result.svg().startswith("<svg")
        return result
    return None


def in_some_form(odd, table, folder):
    form = odd.choice(["polars", "pandas", "arrow", "csv", "parquet"])
    if form in ("csv", "parquet"):
        getattr(table, f"write_{form}")(folder / f"odd.{form}")
        return folder / f"odd.{form}"
    return table if form == "polars" else getattr(table, f"to_{form}")()


def some_weighting(odd, folder, over_time=False):
    """The first of a few tries that is not refused, and its treatment."""
    for _ in range(8):
        settings, data = odd.weights(over_time), in_some_form(odd, odd.table(), folder)
        if (weighting := attempt(eq.weight_over_time if over_time else eq.weight, data, **settings)) is not None:
            if odd.random() < 0.2:
                weighting = attempt(weighting.truncate, **odd.truncation()) or weighting
            if odd.random() < 0.2 and not over_time:
                weighting = attempt(weighting.trim, **odd.trim()) or weighting
            return weighting, settings["formula"].split()[0]
    return pytest.skip("Every try was refused, each with its reason.")


def test_diagnostics(seed, tmp_path):
    odd = Odd(f"diagnostics {seed}")
    w, _ = some_weighting(odd, tmp_path)
    attempt(w.balance, ["smd", "variance_ratio", "ks"], **odd.sometimes(convention=["cobalt"], covariates=["group"]))
    attempt(w.balance, **odd.sometimes(0.5, squares=[True], interactions=[True], of=["censoring"]))
    attempt(lambda: w.coefficients)
    for check in (w.overlap, w.to_frame, w.fit_and_balance, w.balance_by_score, w.table_one, w.methods_paragraph):
        attempt(check)
    figures = [w.plot.love, w.plot.scores, w.plot.weights, w.plot.weights_by_score, w.plot.calibration]
    attempt(odd.choice([*figures, lambda: w.plot.distribution(odd.choice(["x", "kind"]))]))
    attempt(w.report, tmp_path / "report.html", odd.choice([(), "y", "event"]), participants=odd.random() < 0.5)


def test_outcomes(seed, tmp_path):
    odd = Odd(f"outcomes {seed}")
    w, treatment = some_weighting(odd, tmp_path)
    for _ in range(3):
        if effect := attempt(w.effect, **odd.effect()):
            attempt(odd.choice([effect.e_value, effect.sensitivity, effect.influence, effect.test]))
    if model := attempt(w.regress, **odd.regression(treatment)):
        attempt(odd.choice([model.predict, model.contrast, model.curve, lambda: model.test(treatment)]))
    if curves := attempt(w.survival, **odd.survival()):
        at = odd.choice([1, 2, 3, [1, 2], odd.choice(JUNK)])
        for question in (curves.hazard_ratio, curves.test, lambda: curves.risk(at), lambda: curves.restricted_mean(at)):
            attempt(question)


def test_over_time(seed, tmp_path):
    odd = Odd(f"over time {seed}")
    w, treatment = some_weighting(odd, tmp_path, over_time=True)
    for check in (w.balance, w.periods, w.to_frame, lambda: w.coefficients):
        attempt(check)
    history = odd.choice([treatment, f"cumsum({treatment})", f"{treatment} + lag({treatment})"])
    regimes = odd.choice([None, None, {"never": 0, "late": [0, 0, 1]}, {"odd": odd.choice(JUNK)}])
    if model := attempt(w.regress, **odd.regression(history), rows=odd.choice(["last", "all"])):
        attempt(odd.choice([model.means, model.compare]), regimes)
    if curves := attempt(w.survival, odd.choice(["died", f"died ~ {history}"]), regimes=regimes):
        attempt(odd.choice([curves.hazard_ratio, curves.test, lambda: curves.risk(2)]))


def test_comparisons_imputations_and_simulations(seed, tmp_path):
    odd = Odd(f"studies {seed}")
    settings, table = odd.weights(), odd.table()
    if pooled := attempt(eq.weight, [table, odd.choice([table.reverse(), table, odd.table()])], **settings):
        attempt(pooled.effect, **odd.effect())
    methods = {"first": settings.pop("method"), "second": odd.choice(["entropy", f"a ~ {odd.terms()}", *JUNK])}
    if comparison := attempt(eq.compare, table, methods=methods, outcome=odd.choice([None, "y"]), **settings):
        attempt(comparison.trace, "first", "second", "y")
    scenario = odd.choice(["two_covariates", "kang_schafer", "cohort", attempt(eq.weight, table, **settings)])
    options = odd.sometimes(0.3, n=[2, 5, 20], strength=[0, 30], estimand=["ATT", "ATO"], terms=["x1"], effect=[0])
    attempt(eq.simulate, scenario, **({"n": 60, "draws": odd.choice([1, 2, 5])} | options))


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {as_toml(item)}" for key, item in value.items()) + "}"
    return "nan" if value != value else json.dumps(value)


def test_study_files(seed, tmp_path, capsys):
    odd = Odd(f"study file {seed}")
    odd.table().write_csv(tmp_path / "odd.csv")
    over_time = odd.random() < 0.15
    study = {"data": "odd.csv", "weights": odd.weights(over_time)}
    treatment = study["weights"]["formula"].split()[0]
    follow_up = odd.sometimes(sensitivity=[True, [1.5]], e_value=[True], influence=[3])
    study |= odd.sometimes(0.6 * (not over_time), effects=[odd.effect() | follow_up])
    study |= odd.sometimes(
        trim=[odd.trim()],
        truncate=[odd.truncation()],
        checks=[odd.sometimes(0.7, max_smd=[0.1], min_ess=[10])],
        compare=[odd.sometimes(0.7, methods=[{"other": "cbps"}], truncate=[[3]])],
        regressions=[odd.regression(treatment) | odd.sometimes(test=[[treatment]], scale=["ratio"], doses=[[0, 1]])],
        survival=[odd.survival() | odd.sometimes(0.5, at=[2], scale=["ratio"])],
        report=[odd.sometimes(0.5, participants=[True], labels=[{"x": "<i>"}], true_scores=["chance"])],
    )
    study |= odd.sometimes(0.03, data=[["odd.csv", "odd.csv"], ".", "\0"], read=[{"decimal": ","}], format_version=[1])
    text = "\n".join(f"{key} = {as_toml(value)}" for key, value in study.items())
    at = odd.randrange(len(text))
    (tmp_path / "study.toml").write_text(text if odd.random() < 0.95 else text[:at] + text[at + 1 :], encoding="utf-8")

    out = ["--out", str(tmp_path / "out")] * (odd.random() < 0.3)
    status = main(["run", str(tmp_path / "study.toml"), "--json", *out])
    printed = capsys.readouterr()
    if status == 2:
        assert printed.err.startswith("equipoise: ")
        assert not (tmp_path / "out").exists()
    else:
        assert status in (0, 3)
        assert all(row[name] is not None for row in json.loads(printed.out)["effects"] for name in ("estimate", "se"))
