import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

import equipoise as eq

from support import FORMULA, assert_influence_matches_nudges


@pytest.fixture(scope="module")
def thin():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    a = rng.random(3000) < 1 / (1 + np.exp(-2 * x))
    return pl.DataFrame({"x": x, "a": a, "y": x + a + rng.normal(size=3000)})


def test_crumps_bound_solves_his_equation(thin):
    weighting = eq.weight(thin, "a ~ x")
    g = 1 / (weighting.scores * (1 - weighting.scores))
    threshold = brentq(lambda t: t - 2 * g[g <= t].mean(), 4.1, 1000)
    assert ((weighting.trim(rule="crump").weights > 0) != (g <= threshold)).sum() <= 2


@pytest.mark.parametrize(("options", "tail"), [({"rule": "sturmer"}, 0.05), ({"rule": "common_support"}, 0)])
def test_rules_from_each_arms_tail(thin, options, tail):
    weighting = eq.weight(thin, "a ~ x")
    e, a = weighting.scores, thin["a"].to_numpy()
    low, high = np.quantile(e[a], tail, method="inverted_cdf"), -np.quantile(-e[~a], tail, method="inverted_cdf")
    keep, trimmed = (e >= low) & (e <= high), weighting.trim(**options)
    assert np.array_equal(trimmed.weights > 0, keep)
    assert trimmed.n_trimmed == (~keep).sum()
    assert "limited to those with scores" in trimmed.target_population
    assert trimmed.effect("y").ci == pytest.approx(eq.weight(thin.filter(keep), "a ~ x").effect("y").ci)


def test_quantile_caps(thin):
    weighting = eq.weight(thin, "a ~ x")
    expected = weighting.weights.clip(*np.quantile(weighting.weights, [0.01, 0.95], method="inverted_cdf"))
    truncated = weighting.truncate(quantiles=(0.01, 0.95))
    assert_allclose(truncated.weights, expected)
    assert truncated.n_capped == (expected != weighting.weights).sum()
    assert weighting.n_capped == 0


@pytest.mark.parametrize("estimator", ["hajek", "horvitz_thompson"])
@pytest.mark.parametrize("estimand", ["ATE", "ATT", "ATO"])
def test_influence_through_every_stage(cohort, estimator, estimand):
    options = {"stabilize": True, "sampling_weights": "survey_weight", "censoring": "lost ~ treat + age"}
    weighting = eq.weight(cohort, "treat ~ age + income", by="female", estimand=estimand, **options)
    weighting = weighting.trim(scores=(0.2, 0.8))
    weighting = weighting.truncate(cap=np.quantile(weighting.weights, 0.9))
    function = weighting.effect("y_followup", estimator=estimator).function
    assert_influence_matches_nudges(weighting.analysis, function, rows=range(8), step=1e-4)
    factors = weighting.to_frame().select("^.*_factor$").to_numpy()
    assert_allclose(np.nan_to_num(factors.prod(axis=1)), weighting.weights)


@pytest.mark.parametrize("rule", ["crump", "sturmer", "common_support"])
def test_a_batch_trims_each_member_by_its_own_scores(cohort, rule):
    analysis = eq.weight(cohort, FORMULA).trim(rule=rule).truncate(quantiles=(0, 0.9)).analysis
    batch = np.random.default_rng(0).exponential(size=(3, len(cohort)))
    alone = [analysis.recipe.fit(case_weights).weights.values for case_weights in batch]
    assert_allclose(analysis.refit(batch).values, alone, 1e-6)


@pytest.mark.parametrize(
    "call",
    [
        lambda w: w.trim(),
        lambda w: w.trim(scores=(0.9, 0.1)),
        lambda w: w.trim(scores=(0.1, 0.9), rule="crump"),
        lambda w: w.trim(rule="crump", quantile=0.1),
        lambda w: w.trim(scores=(0.98, 0.99)),
        lambda w: w.truncate(cap=0),
        lambda w: w.truncate(quantiles=(1, 99)),
    ],
)
def test_refusals(cohort, call):
    with pytest.raises(eq.EquipoiseError):
        call(eq.weight(cohort, FORMULA))
