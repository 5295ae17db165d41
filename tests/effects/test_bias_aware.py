"""The bias-aware interval against its definition."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import equipoise as eq
from equipoise.studies.scenarios import two_covariates

from support import FORMULA, load


def weigh(strength, seed=0, estimand="ATE", **options):
    data = pl.DataFrame(two_covariates(500, np.random.default_rng(seed), strength=strength, **options))
    return data, eq.weight(data, "treated ~ x1 + x2", estimand=estimand)


def floor(data, weighting, x, binary=False):
    """The variance of the augmented ATE when each row has its arm's average residual variance."""
    y, variance, means = data["outcome"].to_numpy(), 0.0, []
    for rows in (data["treated"].to_numpy() == arm for arm in (0, 1)):
        m = (sm.Logit(y[rows], x[rows]).fit(disp=0) if binary else sm.OLS(y[rows], x[rows]).fit()).predict(x)
        shape, shares = (m * (1 - m) if binary else np.ones_like(m))[rows], weighting.weights[rows]
        dispersion = ((y - m)[rows] ** 2).sum() / shape.sum() * rows.sum() / (rows.sum() - 3)
        variance += dispersion * (shares**2 * shape).sum() / shares.sum() ** 2
        means.append(m)
    return variance + np.var(means[1] - means[0]) / len(y)


@pytest.mark.parametrize("level", [0.8, 0.95])
@pytest.mark.parametrize("outcome", ["linear", "heteroskedastic", "binary"])
@pytest.mark.parametrize("estimator", ["hajek", "horvitz_thompson", "aipw"])
def test_the_interval_is_a_quantile_of_the_folded_normal(estimator, outcome, level):
    data, weighting = weigh(2.0, outcome=outcome)
    plain, augmented = (weighting.effect("outcome", estimator=name) for name in (estimator, "aipw"))
    x = sm.add_constant(data["x1", "x2"].to_numpy())
    bias, noise = abs(plain.estimate - augmented.estimate), floor(data, weighting, x, outcome == "binary") ** 0.5
    noise = max(noise, augmented.se)
    error = stats.foldnorm(bias / noise, scale=noise)
    effect = weighting.effect("outcome", estimator=estimator, se="bias_aware", level=level)
    assert effect.estimate == plain.estimate
    assert_allclose(effect.ci, plain.estimate + np.array([-1, 1]) * error.ppf(level), 1e-6)
    assert_allclose([effect.se, effect.p_value], [np.hypot(bias, noise), error.sf(abs(plain.estimate))], 1e-5, 1e-12)


def test_clear_curvature_along_the_score_joins_the_model():
    data, weighting = weigh(1.5, outcome="nonlinear")
    data = data.with_columns(curve=np.log(weighting.scores / (1 - weighting.scores)) ** 2)
    expected = eq.weight(data, "treated ~ x1 + x2").effect("outcome", estimator="aipw", adjust="x1 + x2 + curve")
    effect = weighting.effect("outcome", se="bias_aware")
    assert_allclose(effect.estimates.augmented, expected.estimates.values, 1e-7)
    assert "square" in effect.estimates.description
    assert "square" not in weigh(1.5)[1].effect("outcome", se="bias_aware").estimates.description


def test_the_floor_counts_the_coefficients_of_the_estimators_own_model():
    data, _ = weigh(1.0)
    noise = pl.DataFrame(np.random.default_rng(1).normal(size=(len(data), 60)))
    wide = eq.weight(data.hstack(noise), treatment="treated", covariates=noise.columns, method=eq.Scores("true_score"))
    narrow = eq.weight(data, "treated ~ x1 + x2", method=eq.Scores("true_score"))
    floors = [
        w.effect("outcome", estimator="aipw", adjust="x1 + x2", se="bias_aware").estimates.floor for w in (wide, narrow)
    ]
    assert_allclose(*floors)


def test_clusters_use_t_and_no_floor():
    weighting = eq.weight(load("cohort.csv").with_columns(group=pl.col("id") % 8), FORMULA, cluster="group")
    plain, aware = (weighting.effect("y", estimator="aipw", se=se) for se in ("sandwich", "bias_aware"))
    assert_allclose([*aware.ci, aware.p_value], [*plain.ci, plain.p_value], 1e-8)


def test_it_counts_the_bias_of_capped_weights():
    _, weighting = weigh(1.5)
    capped = weighting.truncate(cap=2)
    assert capped.effect("outcome").ci[0] > 1
    low, high = capped.effect("outcome", se="bias_aware").ci
    assert low < 1 < high


def test_the_reference_arm_changes_no_interval():
    data = load("cohort.csv").with_columns(pl.col("y") + pl.col("age") ** 2 / 20)
    renamed = data.with_columns(pl.col("arm").replace({"usual": "a usual"}))
    first, second = (eq.weight(d, "arm ~ age + income").effect("y", se="bias_aware") for d in (data, renamed))
    assert "square" in first.estimates.description
    assert_allclose(sorted(first.mean_columns["upper"]), sorted(second.mean_columns["upper"]), 1e-7)


def test_an_outcome_model_that_cannot_be_fitted_is_named():
    """Three treated rows cannot fit three coefficients. The ATE needs that model, and the ATT does not."""
    data, _ = weigh(1.0)
    few = pl.concat([data.filter(treated=0), data.filter(treated=1).head(3)])
    with pytest.raises(eq.FitError, match=r"bias_aware.*only 3 rows"):
        eq.weight(few, "treated ~ x1 + x2").effect("outcome", se="bias_aware")
    effect = eq.weight(few, "treated ~ x1 + x2", estimand="ATT").effect("outcome", se="bias_aware")
    assert np.isfinite(effect.ci).all()
