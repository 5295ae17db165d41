import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import equipoise as eq
from equipoise.studies.simulating import performance, simulation
from equipoise.studies.simulating.draws import TOGETHER
from equipoise.studies.simulating.scenarios import kang_schafer, two_covariates

from support import FORMULA, cell, load

KINDS = ["fixed", "sandwich", "averaged", "bias_aware"]
PLAIN = {"weights": ["true", "glm"], "estimators": "hajek"}


def recorded(seen, **options):
    """A user's scenario that keeps what it draws."""

    def scenario(n, rng):
        seen.append(pl.DataFrame(two_covariates(n, rng, **options)))
        return seen[-1]

    return scenario


# From an independent implementation: 40,000 draws, and 4,000 for the averaged error.
@pytest.mark.parametrize(
    ("strength", "variance", "ratio", "explained", "coverages"),
    [(0.5, 0.0369, 0.249, 0.759, (1.0, 0.948, 0.949)), (2, 0.395, 0.737, 0.278, (0.814, 0.658, 0.972))],
)
def test_the_reference_table(strength, variance, ratio, explained, coverages):
    result = eq.simulate("two_covariates", n=600, strength=strength, draws=2_000, seed=1, **PLAIN)
    true, fitted = result.table.to_dicts()
    checks = [
        (true, "variance", variance),
        (fitted, "variance_ratio", ratio),
        (true, "explained_by_imbalance", explained),
    ]
    checks += [(fitted, f"coverage_{kind}", share) for kind, share in zip(KINDS, coverages, strict=False)]
    for row, name, expected in checks:
        assert abs(row[name] - expected) <= 3.5 * row[f"{name}_mc_error"] + 5e-4, name
    assert abs(fitted["explained_by_imbalance"]) < 0.02


def test_the_bias_aware_interval_keeps_its_coverage_under_thin_overlap():
    (row,) = eq.simulate(n=600, strength=2.5, draws=1_000, weights="glm", estimators="hajek", se=KINDS).table.to_dicts()
    assert row["coverage_sandwich"] < 0.6
    assert 0.93 <= row["coverage_bias_aware"] <= 0.98
    assert row["width_bias_aware"] < 3.92 * row["rmse"] < row["width_averaged"]


@pytest.mark.parametrize("method", [*TOGETHER, eq.Entropy(moments=2)], ids=repr)
@pytest.mark.parametrize(
    ("shape", "options"), [("nonlinear", {}), ("binary", {"estimand": "ATT", "scale": "odds_ratio"})]
)
def test_a_batch_gives_what_a_user_gets_draw_by_draw(method, shape, options):
    seen, estimators = [], ["hajek", "horvitz_thompson", "aipw", "ipwra", "tmle"]
    scenario = recorded(seen, outcome=shape, strength=0.7)
    rows = eq.simulate(scenario, n=300, draws=2, weights=method, estimators=estimators, se=KINDS, **options).draws
    weighting = eq.weight(seen[1], "treated ~ x1 + x2", method=method, estimand=options.get("estimand", "ATE"))
    assert len(rows) == 2 * (len(estimators) - (weighting.scores is None))
    for row in rows.filter(draw=1).to_dicts():
        for kind in KINDS:
            scale = options.get("scale", "difference")
            effect = weighting.effect("outcome", estimator=row["estimator"], se=kind, scale=scale)
            expected = (np.log if options else np.array)([effect.estimate, *effect.ci])
            assert_allclose([row["estimate"], row[f"lower_{kind}"], row[f"upper_{kind}"]], expected, atol=1e-5)
        assert row["ess"] == pytest.approx(sum(weighting.ess.values()), rel=1e-5)
        assert row["smd"] == pytest.approx(np.mean(weighting.balance().columns["smd"] ** 2) ** 0.5, abs=1e-5)


def test_the_figures_follow_their_definitions():
    seen = []
    result = eq.simulate(recorded(seen), n=100, draws=60, **PLAIN)
    true, fitted = (result.draws.filter(weights=name) for name in ("true", "glm"))
    scores = [(d["treated"] - d["true_score"]).to_numpy() @ sm.add_constant(d["x1", "x2"].to_numpy()) for d in seen]
    errors = fitted["estimate"].to_numpy() - 1
    regression = sm.OLS(errors, sm.add_constant(np.array(scores) / 100)).fit()
    expected = {
        "truth": 1,
        "bias": errors.mean(),
        "variance": errors.var(ddof=1),
        "rmse": np.mean(errors**2) ** 0.5,
        "variance_ratio": errors.var(ddof=1) / true["estimate"].var(),
        "explained_by_imbalance": regression.rsquared_adj,
        "residual_variance": regression.mse_resid,
        "coverage_fixed": ((fitted["lower_fixed"] < 1) & (fitted["upper_fixed"] > 1)).mean(),
        "width_sandwich": (fitted["upper_sandwich"] - fitted["lower_sandwich"]).median(),
        "power_averaged": ((fitted["lower_averaged"] > 0) | (fitted["upper_averaged"] < 0)).mean(),
    }
    assert {name: cell(result.table, name, weights="glm") for name in expected} == pytest.approx(expected)


def test_monte_carlo_errors_match_the_spread_of_repeated_studies():
    def figures(x, y):
        return [
            *(figure(y) for figure in (performance.mean, performance.variance, performance.median)),
            performance.root_mean_square(y),
            performance.variance_ratio(y, x),
            *performance.regression(y, x[:, None]),
        ]

    noise = np.random.default_rng(0).logistic(size=(400, 2, 800))
    values, errors = np.array([figures(x, x + other) for x, other in noise]).T
    assert_allclose(errors.mean(axis=1), values.std(axis=1), rtol=0.12)


def test_the_seed_alone_decides_the_answer(monkeypatch):
    monkeypatch.setattr(simulation, "BATCH_ROWS", 1_000)
    tables = []
    for threads, seed in (("1", 4), ("3", 4), ("1", 5)):
        monkeypatch.setenv("EQUIPOISE_THREADS", threads)
        tables.append(eq.simulate(n=100, draws=35, seed=seed).draws)
    assert tables[0].equals(tables[1])
    assert tables[0]["estimate"].n_unique() == len(tables[0])
    assert not tables[0].equals(tables[2])


def test_failed_draws_are_counted_with_their_cause():
    seen = []
    result = eq.simulate(recorded(seen, intercept=-3.0), n=30, draws=40, **PLAIN)
    too_few = sum(data["treated"].sum() < 2 for data in seen)
    assert cell(result.table, "failed", weights="true") == too_few > 0
    assert cell(result.table, "draws", weights="true") == 40 - too_few
    assert result.draws.filter(weights="true")["estimate"].null_count() == too_few
    assert sum(result.failures["glm", "hajek"].values()) == cell(result.table, "failed", weights="glm")
    assert "Only one row" in repr(result)


def test_the_truth_is_that_of_the_target_population():
    rows = two_covariates(400_000, np.random.default_rng(9), outcome="nonlinear")
    expected = (rows["mean_if_treated"] - rows["mean_if_not"])[rows["treated"] == 1].mean()
    result = eq.simulate(n=500, draws=200, outcome="nonlinear", estimand="ATT", se="fixed", **PLAIN)
    assert expected > 1.15
    assert_allclose(result.columns["truth"], expected, atol=0.015)


def test_kang_and_schafer_is_right_in_z_and_wrong_in_x():
    assert kang_schafer(50_000, np.random.default_rng(0))["outcome"].mean() == pytest.approx(210, abs=0.5)
    options = {"draws": 100, "weights": "entropy", "estimators": "hajek", "se": "fixed", "effect": 10}
    wrong, right = (eq.simulate("kang_schafer", terms=t, **options).columns for t in (None, "z1 + z2 + z3 + z4"))
    assert right["truth"] == pytest.approx([10])
    assert abs(right["bias"][0]) < 0.05
    assert wrong["bias"][0] < -2


@pytest.mark.parametrize(("outcome", "scale"), [("y", "difference"), ("high", "odds_ratio")])
def test_an_effect_planted_in_real_covariates_is_recovered(outcome, scale):
    data = load("cohort.csv").with_columns(high=pl.col("y") > pl.col("y").median())
    weighting = eq.weight(pd.DataFrame(data.to_dict(as_series=False)), FORMULA)
    table = eq.simulate(weighting, outcome=outcome, effect=[0, 0.7], scale=scale, draws=100, se="fixed", **PLAIN).table
    assert isinstance(table, pd.DataFrame)
    assert (table["bias"].abs() < 4 * table["bias_mc_error"]).all()
    # An odds ratio shrinks towards 1 when it is averaged over people.
    assert list(table["truth"]) == pytest.approx([0, 0, 0.7, 0.7]) if outcome == "y" else 0.3 < table["truth"][2] < 0.7


def test_draws_built_on_a_weighting_keep_its_estimand():
    data = load("cohort.csv")
    result = eq.simulate(eq.weight(data, FORMULA, estimand="ATO"), outcome="y", n=(200, 300), draws=3)
    assert "the ATO" in repr(result)
    assert set(result.columns["weights"]) == {"true", "glm"}
    with pytest.raises(eq.OptionError, match="by="):
        eq.simulate(eq.weight(data, "treat ~ age", by="female"), outcome="y")


def test_a_sweep_prints_plots_and_pickles():
    options = {"draws": 20, "weights": {"known": "true", "tilted": "entropy"}}
    result = eq.simulate(n=[100, 200], strength=[0.5, 1], **options)
    alone = eq.simulate(n=200, strength=0.5, **options)
    assert result.table.filter(n=200, strength=0.5).drop("n", "strength").equals(alone.table)
    assert "horvitz_thompson with tilted" in repr(result)
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    assert "known, averaged, strength = 1" in result.plot("coverage").chart.to_json()


def test_the_cohort_and_the_bootstrap():
    result = eq.simulate("cohort", n=400, draws=3, weights="glm", estimators="hajek", se=["sandwich", eq.Bootstrap(50)])
    assert_allclose(result.draws["se_bootstrap"], result.draws["se_sandwich"], rtol=0.35)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"scenario": "kang_shafer"}, "kang_schafer"),
        ({"strenght": 2}, "strength"),
        ({"strength": "2"}, "not a number"),
        ({"strength": []}, "empty"),
        ({"draws": 10**9}, "draws="),
        ({"n": 2.5}, "n="),
        ({"weights": ["glm", eq.GLM(link="probit")]}, "more than one"),
        ({"weights": "cbps", "estimand": "ATEN"}, "ATEN"),
        ({"weights": "entropy", "estimators": "horvitz_thompson"}, "needs scores"),
        ({"se": "robust"}, "se="),
        ({"terms": "x1 + outcome"}, "not a covariate"),
        ({"terms": "x1 + x3"}, "x3"),
        ({"scale": "odds_ratio"}, "odds ratio"),
        ({"scale": "ratio", "outcome": "nonlinear", "estimand": "ATC"}, "above 0"),
        ({"scenario": "people.csv"}, "--formula"),
        ({"scenario": lambda n: None}, "cannot be called"),
        ({"scenario": lambda n, rng, gain: None}, "gain"),
        ({"scenario": pl.DataFrame({"x": [1]})}, "eq.weight"),
        ({"weights": eq.Scores("true_scroe")}, "true_score"),
        ({"scenario": lambda n, rng: {"x": np.zeros(n)}}, "true_score"),
        ({"scenario": lambda n, rng: two_covariates(n + 1, rng)}, "one value a row"),
        ({"scenario": lambda n, rng: two_covariates(n, rng) | {"true_score": np.full(n, 2)}}, "outside 0 to 1"),
    ],
)
def test_refusals(arguments, words):
    with pytest.raises(eq.EquipoiseError, match=words):
        eq.simulate(**({"n": 100, "draws": 4} | arguments))
