"""The bias-aware interval against its definition."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import equipoise as eq
from equipoise.studies.simulating.scenarios import two_covariates

from support import FORMULA, load


def weigh(strength, seed=0, estimand="ATE", **options):
    data = pl.DataFrame(two_covariates(500, np.random.default_rng(seed), strength=strength, **options))
    return data, eq.weight(data, "treated ~ x1 + x2", estimand=estimand)


def floor(data, weighting, estimator, binary):
    """The floor on the variance of the augmented ATE, and its degrees of freedom."""
    x, y, by_arm, means = sm.add_constant(data["x1", "x2"].to_numpy()), data["outcome"].to_numpy(), [], []
    arms = [data["treated"].to_numpy() == arm for arm in (0, 1)]
    for rows in arms:
        fit = sm.GLM(y[rows], x[rows], sm.families.Binomial() if binary else sm.families.Gaussian()).fit(tol=1e-12)
        m, weights = fit.predict(x), weighting.weights * rows
        shares, slope = weights / weights.sum(), m * (1 - m) if binary else np.ones_like(m)
        imbalance = x.T @ ((1 / len(y) - shares) * slope)
        reach = shares + rows * (x @ np.linalg.solve(x.T * slope * rows @ x, imbalance))
        risk = (m / (shares @ shares) + 1) / (1 / (shares @ shares) + 2)
        variance = risk * (1 - risk) if binary else fit.scale
        plain = weights / len(y) if estimator == "horvitz_thompson" else shares
        by_chance = (variance * rows).sum() / rows.sum() * 2 / rows.sum() / len(y)
        by_arm.append(max((reach**2 * variance).sum(), (plain**2 * variance).sum()) - by_chance)
        means.append(m)
    total = sum(by_arm) + np.var(means[1] - means[0]) / len(y)
    return total, total**2 / sum(own**2 / (rows.sum() - 3) for own, rows in zip(by_arm, arms, strict=True))


@pytest.mark.parametrize("level", [0.8, 0.95])
@pytest.mark.parametrize("outcome", ["linear", "heteroskedastic", "binary"])
@pytest.mark.parametrize("estimator", ["hajek", "horvitz_thompson", "aipw"])
def test_the_interval_is_a_quantile_of_the_folded_t(estimator, outcome, level):
    data, weighting = weigh(2.0, outcome=outcome)
    plain, augmented = (weighting.effect("outcome", estimator=name) for name in (estimator, "aipw"))
    variance, freedom = floor(data, weighting, estimator, outcome == "binary")
    bias, noise = abs(plain.estimate - augmented.estimate), max(variance**0.5, augmented.se)
    error = stats.t(freedom, bias, noise)
    effect = weighting.effect("outcome", estimator=estimator, se="bias_aware", level=level)
    assert effect.estimate == plain.estimate == pytest.approx(np.mean(effect.ci))
    reaches = np.array([effect.ci[1] - effect.estimate, abs(effect.estimate)])
    assert_allclose(error.sf(reaches) + error.cdf(-reaches), [1 - level, effect.p_value], 1e-5, 1e-12)
    assert effect.se == pytest.approx(np.hypot(bias, noise))


@pytest.mark.parametrize("estimator", ["aipw", "ipwra"])
def test_the_floor_is_the_variance_that_noise_in_the_outcomes_causes(estimator):
    """The estimate is linear in the outcomes, so moving each in turn gives that variance with no formula."""
    data = weigh(1.5)[0].head(40).with_columns(c=1 + pl.col("x2").abs())
    x, y, treated = sm.add_constant(data["x1", "x2"].to_numpy()), data["outcome"].to_numpy(), data["treated"] == 1
    rows, c = np.flatnonzero(treated), data["c"].to_numpy()
    moved = data.with_columns(**{f"y{row}": y + (np.arange(len(y)) == row) for row in rows})
    weighting = eq.weight(moved, "treated ~ x1 + x2", sampling_weights="c")
    effect = weighting.effect("outcome", estimator=estimator, se="bias_aware")
    reach = np.array([weighting.effect(f"y{row}", estimator=estimator).estimate for row in rows]) - effect.estimate
    residuals = sm.WLS(y[rows], x[rows], (c if estimator == "aipw" else weighting.weights)[rows]).fit().resid
    variance = np.average(residuals**2, weights=c[rows]) * len(rows) / (len(rows) - 3)
    by_chance = 2 / len(rows) * (c @ c) / c.sum() ** 2
    assert reach @ reach > 1 / weighting.ess[1]
    assert effect.estimates.floor.of_outcomes[1] == pytest.approx(variance * (reach @ reach - by_chance))


def test_without_covariates_it_is_welchs_interval():
    data = weigh(1.0)[0].head(30)
    welch = stats.ttest_ind(*(data.filter(treated=arm)["outcome"] for arm in (1, 0)), equal_var=False)
    effect = eq.weight(data, "treated ~ 1").effect("outcome", se="bias_aware")
    assert_allclose([*effect.ci, effect.p_value], [*welch.confidence_interval(), welch.pvalue], 1e-6)


def test_an_arm_without_events_is_not_certain():
    data = weigh(1.0, outcome="binary")[0].with_columns(pl.col("outcome") * pl.col("treated"))
    weighting = eq.weight(data, "treated ~ x1 + x2")
    upper = weighting.effect("outcome", se="bias_aware").mean_columns["upper"][0]
    assert 1.9 / weighting.ess[0] < upper < 3 / weighting.ess[0]


@pytest.mark.parametrize("estimator", ["aipw", "ipwra", "tmle"])
def test_a_doubly_robust_estimator_allows_for_curvature_and_keeps_its_sandwich(estimator):
    data, _ = weigh(1.0)
    data = data.with_columns(pl.col("outcome") + (pl.col("x1") + 0.8 * pl.col("x2")) ** 2)
    weighting = eq.weight(data, "treated ~ x1 + x2")
    plain, aware = (weighting.effect("outcome", estimator=estimator, se=se) for se in ("sandwich", "bias_aware"))
    assert "square" in aware.estimates.description
    assert aware.ci[0] <= plain.ci[0] + 1e-12
    assert aware.p_value >= plain.p_value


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
    assert_allclose(*(floor.of_outcomes for floor in floors))
    assert list(floors[0].freedom) == [(data["treated"] == arm).sum() - 3 for arm in (0, 1)]


def test_clusters_use_their_own_t():
    weighting = eq.weight(load("cohort.csv").with_columns(group=pl.col("id") % 8), FORMULA, cluster="group")
    effect = weighting.effect("y", estimator="aipw", se="bias_aware")
    assert effect.ci[1] - effect.estimate == pytest.approx(stats.t(7).ppf(0.975) * effect.se)


@pytest.mark.parametrize("design", ["cluster", "strata"])
def test_what_a_cluster_or_stratum_shares_is_left_out_of_the_floor(design):
    data, _ = weigh(0.5)
    group = np.arange(len(data)) % 25
    shared = data.with_columns(pl.col("outcome") + np.random.default_rng(2).normal(0, 2, 25)[group], group=group)
    plain, grouped = (
        eq.weight(table, "treated ~ x1 + x2", **options).effect("outcome", se="bias_aware").estimates.floor.of_outcomes
        for table, options in ((data, {}), (shared, {design: "group"}))
    )
    assert_allclose(grouped, plain, 0.25)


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
