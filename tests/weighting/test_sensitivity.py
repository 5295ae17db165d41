"""E-values, bounds under the marginal sensitivity model, and influential rows."""

import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from scipy.special import expit

import equipoise as eq
from equipoise.effects.bounds import Bounds
from equipoise.effects.e_values import e_values, risk_ratio_of_hazards
from equipoise.weighting.robustness.contrast_labels import cells_of

from support import FORMULA, TERMS, assert_influence_matches_nudges, load


@pytest.fixture(scope="module")
def data():
    return load("cohort.csv")


@pytest.fixture(scope="module")
def weighting(data):
    return eq.weight(data, FORMULA)


def test_published_e_values():
    """VanderWeele and Ding's (2017) example: a risk ratio of 3.9 (1.8 to 8.7) has E-values of 7.26 and 3.0."""
    ratios = np.array([[3.9, 1.8, 8.7], [1 / 3.9, 1 / 8.7, 1 / 1.8], [1.2, 0.9, 1.6]]).T
    assert_allclose(e_values(*ratios), [[7.26, 7.26, 1.69], [3, 3, 1]], atol=0.005)
    assert risk_ratio_of_hazards(np.array(4.0)) == pytest.approx(0.75 / (1 - 0.5**0.5))


@pytest.mark.parametrize("scale", ["difference", "ratio", "odds_ratio"])
def test_the_e_value_of_a_risk_is_that_of_the_risk_ratio(weighting, scale):
    ratio = weighting.effect("died", scale="ratio")
    result = weighting.effect("died", scale=scale).e_value()
    assert result.table.select("risk_ratio", "lower", "upper").row(0) == pytest.approx((ratio.estimate, *ratio.ci))
    # A confounder with both risk ratios at E can bias by E² / (2E − 1).
    assert result.estimate**2 / (2 * result.estimate - 1) == pytest.approx(max(ratio.estimate, 1 / ratio.estimate))


def test_the_e_value_of_a_difference_in_means(data, weighting):
    effect, y = weighting.effect("y"), data["y"].to_numpy()
    sd = (
        np.mean([np.cov(y, aweights=weighting.weights * (data["treat"] == a).to_numpy(), ddof=0) for a in (0, 1)])
        ** 0.5
    )
    ratios = np.exp(0.91 * np.array([effect.estimate, effect.ci[0]]) / sd)
    assert_allclose([effect.e_value().estimate, effect.e_value().interval], ratios + np.sqrt(ratios * (ratios - 1)))


def extreme_means(values, low, high):
    """The least and greatest weighted mean with weights between two limits, by Charnes and Cooper's linear program."""
    n = len(values)
    limits = np.block([[np.eye(n), -high[:, None]], [-np.eye(n), low[:, None]]])
    programs = (linprog([*sign * values, 0], limits, np.zeros(2 * n), [[*np.ones(n), 0]], [1]) for sign in (1, -1))
    return np.array([program.fun for program in programs]) * [1, -1]


@pytest.mark.parametrize("estimand", ["ATE", "ATT", "ATC", "ATO"])
def test_bounds_solve_the_linear_program(data, estimand):
    data = data.head(200)
    weighting = eq.weight(data, FORMULA, estimand=estimand, sampling_weights="survey_weight", stabilize=True)
    e, (a, y, c) = weighting.scores, data.select("treat", "y", "survey_weight").to_numpy().T
    means = []
    for arm, p in enumerate([1 - e, e]):
        if estimand in ("ATE", "ATO"):
            limits = [(1 if estimand == "ATE" else e * (1 - e)) * (1 + g * (1 - p) / p) for g in (1 / 2, 2)]
        else:
            limits = [1 if arm == (estimand == "ATT") else g * (1 - p) / p for g in (1 / 2, 2)]
        means.append(extreme_means(y[a == arm], *((c * limit)[a == arm] for limit in limits)))
    for scale, expected in (("difference", means[1] - means[0][::-1]), ("ratio", means[1] / means[0][::-1])):
        table = weighting.effect("y", scale=scale).sensitivity(2).table
        assert_allclose(table.select("lower_bound", "upper_bound").row(0), expected, 1e-7)


def test_augmented_bounds_are_those_of_the_residuals(data):
    data = data.head(200)
    weighting = eq.weight(data, FORMULA)
    e, (a, y, age) = weighting.scores, data.select("treat", "y", "age").to_numpy().T
    means = []
    for arm, p in enumerate([1 - e, e]):
        fitted = np.polyval(np.polyfit(age[a == arm], y[a == arm], 1), age)
        limits = ((1 + g * (1 - p) / p)[a == arm] for g in (1 / 3, 3))
        means.append(fitted.mean() + extreme_means((y - fitted)[a == arm], *limits))
    table = weighting.effect("y", estimator="aipw", adjust="age").sensitivity(3).table
    assert_allclose(table.select("lower_bound", "upper_bound").row(0), means[1] - means[0][::-1], 1e-7)


CASES = [
    ({}, {}),
    ({"estimand": "ATT", "method": "cbps"}, {"estimator": "aipw"}),
    ({"estimand": "ATO", "stabilize": True}, {"by": "female"}),
    ({"method": "entropy", "sampling_weights": "survey_weight"}, {"scale": "ratio", "se": "fixed"}),
    ({"censoring": "lost ~ treat + age", "cluster": "clinic"}, {"outcome": "y_followup"}),
    ({"formula": f"arm ~ {TERMS}"}, {"pairs": True}),
]


def effect_of(data, design, options):
    return eq.weight(data, **{"formula": FORMULA} | design).effect(**{"outcome": "y"} | options)


@pytest.mark.parametrize(("design", "options"), CASES)
def test_no_confounding_gives_the_effect_itself(data, design, options):
    effect = effect_of(data, design, options)
    table = effect.sensitivity(1).table.select("lower_bound", "upper_bound", "lower", "upper")
    assert_allclose(table, effect.table.select(pl.col("estimate").alias("again"), "estimate", "lower", "upper"), 1e-7)


@pytest.mark.parametrize(("design", "options"), CASES)
def test_influence_and_batches_of_bounds(data, design, options):
    effect = effect_of(data, design, options)
    analysis, bounds = effect.analysis, Bounds(effect.function, cells_of(effect.layout), (1.5, 3.0))
    assert_influence_matches_nudges(analysis, bounds, step=1e-4)
    batch = analysis.case_weights * np.random.default_rng(0).exponential(size=(2, len(data)))
    together = bounds(analysis.refit(batch), bounds(analysis.weights)).values
    assert_allclose(together.T, [bounds(analysis.refit(member)).values for member in batch], 1e-6)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("se", "tolerance"), [("sandwich", 1e-7), (eq.Bootstrap(100), 2e-3)])
def test_the_conclusion_changes_at_the_tipping_points(data, sign, se, tolerance):
    effect = eq.weight(data.with_columns(y=sign * pl.col("y")), FORMULA).effect("y", se=se)
    result = effect.sensitivity()
    assert 1 < result.gamma_interval < result.gamma_estimate < result.table["gamma"].max()
    assert result.table.select("lower", "upper").row(0) == pytest.approx(effect.ci)
    table, side = (
        effect.sensitivity([result.gamma_interval, result.gamma_estimate]).table,
        "lower" if sign > 0 else "upper",
    )
    assert_allclose([table[side][0], table[f"{side}_bound"][1]], 0, atol=tolerance)


def test_tipping_points_at_the_extremes(data):
    weighting = eq.weight(data.with_columns(far=pl.col("y") + 1e3 * pl.col("treat"), noise=pl.col("id") % 2), FORMULA)
    assert weighting.effect("far").sensitivity(2).tipping.row(0)[-2:] == (np.inf, np.inf)
    assert weighting.effect("noise").sensitivity(2).gamma_interval == 1


def confounded(seed, n_rows, gamma=2.0):
    """An effect of 1. The true odds are Γ times those given x alone if the untreated outcome's noise is in its top
    share, and 1/Γ times otherwise, which is the worst that a confounder of that strength can do.
    """
    rng = np.random.default_rng(seed)
    x, noise = rng.normal(size=n_rows), rng.random(n_rows)
    high, low, score = (expit(0.5 * x + shift) for shift in (np.log(gamma), -np.log(gamma), 0))
    treated = rng.random(n_rows) < np.where(noise > 1 - (score - low) / (high - low), high, low)
    return pl.DataFrame({"x": x, "a": treated, "y": 0.3 * x + 3 * noise + treated})


@pytest.mark.parametrize("estimator", ["hajek", "aipw"])
@pytest.mark.parametrize("estimand", ["ATE", "ATT"])
def test_bounds_hold_the_truth_under_a_confounder_of_known_strength(estimand, estimator):
    def table(seed, n_rows):
        effect = eq.weight(confounded(seed, n_rows), "a ~ x", estimand=estimand).effect("y", estimator=estimator)
        return effect.sensitivity([1, 1.5, 2]).table

    large = table(0, 30_000)
    assert large["lower"][1] > 1  # A smaller Γ is not enough.
    assert 0.8 < large["lower_bound"][2] < 1.02
    held = np.mean([(own["lower"] <= 1) & (own["upper"] >= 1) for own in (table(s, 500) for s in range(20))], axis=0)
    assert held[0] == 0
    assert held[2] >= 0.9


def test_the_strength_of_measured_covariates(data, weighting):
    table = weighting.effect("y").sensitivity(2).covariates
    assert table["percentile_95"].is_sorted(descending=True)
    for name, *strengths in table.rows():
        reduced = eq.weight(data, f"{FORMULA} - {name}").scores
        odds = weighting.scores / (1 - weighting.scores) * (1 - reduced) / reduced
        assert_allclose(strengths, np.quantile(np.maximum(odds, 1 / odds), [0.5, 0.95, 1], method="inverted_cdf"))
    assert len(table) == 4


@pytest.mark.parametrize("scale", ["difference", "ratio"])
def test_influential_rows_are_those_whose_removal_matters_most(data, scale):
    data = data.head(120)
    effect = eq.weight(data, FORMULA, id="id").effect("y", scale=scale)
    without = np.array(
        [eq.weight(data.filter(pl.col("id") != i), FORMULA).effect("y", scale=scale).estimate for i in data["id"]]
    )
    changes = without - effect.estimate if scale == "difference" else np.log(without / effect.estimate)
    rows, table = np.argsort(-np.abs(changes))[:5], effect.influence(5).table
    assert table["row"].to_list() == rows.tolist()
    assert table.select("id", "treatment", "outcome").rows() == data[rows].select("id", "treat", "y").rows()
    assert_allclose(table.select("estimate_without", "change"), np.c_[without, changes][rows], 1e-6)
    assert_allclose(table["approximate_change"][:2], changes[rows[:2]], 0.5)


def test_a_row_that_the_analysis_cannot_do_without_comes_first(data):
    rare = (pl.int_range(pl.len()).over("treat") < pl.when(pl.col("treat") == 1).then(1).otherwise(30)).alias("rare")
    data = data.with_columns(rare).with_columns(y=pl.col("y") + 5 * pl.col("rare") * (1 - pl.col("treat")))
    result = eq.weight(data, f"{FORMULA} + rare").effect("y").influence(3)
    assert result.table.select("row", "change").row(0) == (data["treat"].arg_max(), None)
    assert "fails without" in repr(result)


@pytest.mark.parametrize("options", [{}, {"by": "region", "scale": "ratio"}])
def test_results_print_pickle_and_plot(weighting, options):
    effect = weighting.effect("died", **options)
    for result in (effect.e_value(), effect.sensitivity([1, 2]), effect.influence(2)):
        assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
        assert ("region" in result.table.columns) == bool(options)
    assert "Γ" in effect.sensitivity([1, 2]).plot().chart.to_json(ensure_ascii=False)


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (lambda w: w.effect("y").sensitivity(0.5), "gamma"),
        (lambda w: w.effect("y").sensitivity([]), "gamma"),
        (lambda w: w.effect("y").sensitivity("2"), "gamma"),
        (lambda w: w.effect("y", estimator="tmle").sensitivity(), "aipw"),
        (lambda w: w.effect("y", quantiles=0.5).sensitivity(), "quantiles"),
        (lambda w: w.effect("y", quantiles=0.5).e_value(), "quantiles"),
        (lambda w: w.effect("y", by="female").e_value().estimate, "2 contrasts"),
        (lambda w: w.effect("y").influence(0), "rows"),
    ],
)
def test_refusals(weighting, ask, words):
    with pytest.raises(eq.OptionError, match=words):
        ask(weighting)


def test_given_weights_have_no_bounds(data):
    with pytest.raises(eq.OptionError, match="Scores"):
        eq.weight(data, FORMULA, method=eq.Weights("survey_weight")).effect("y").sensitivity()


@pytest.mark.parametrize("pooled", [False, True])
def test_the_e_value_of_a_regressions_contrast(data, pooled):
    weighting = eq.weight([data, data] if pooled else data, FORMULA)
    risks = weighting.regress("event ~ treat", family="binomial").contrast().e_value()
    expected = weighting.effect("event").e_value()
    assert (risks.estimate, risks.interval) == pytest.approx((expected.estimate, expected.interval))

    y, treat, weights = data["y"].to_numpy(), data["treat"].to_numpy(), eq.weight(data, FORMULA).weights
    slope, intercept = np.polyfit(treat, y, 1, w=np.sqrt(weights))
    sd = np.sqrt(np.average((y - intercept - slope * treat) ** 2, weights=weights))
    means = weighting.regress("y ~ treat").contrast().e_value()
    assert means.table["risk_ratio"][0] == pytest.approx(np.exp(0.91 * slope / sd))
