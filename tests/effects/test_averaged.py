"""The averaged error against its definition, and the comparison of errors that an effect shows."""

import pickle

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import equipoise as eq
from equipoise.inference.intervals import jacobian
from equipoise.studies.simulating.scenarios import two_covariates
from equipoise.weighting.estimation import errors_compared

from support import FORMULA, load


def draw(strength, n=400, seed=3, **options):
    return pl.DataFrame(two_covariates(n, np.random.default_rng(seed), strength=strength, **options))


def factor(weighting, outcome, **options):
    sandwich, averaged = (weighting.effect(outcome, se=se, **options).columns["se"] for se in ("sandwich", "averaged"))
    return np.square(averaged / sandwich)


def test_the_formula_for_the_hajek_ate():
    data = draw(1.5)
    x, a, y = sm.add_constant(data["x1", "x2"].to_numpy()), data["treated"].to_numpy() == 1, data["outcome"].to_numpy()
    e, n = sm.Logit(a, x).fit(disp=0, tol=1e-12).predict(), len(y)
    fit1, fit0 = sm.OLS(y[a], x[a]).fit(), sm.OLS(y[~a], x[~a]).fit()
    m1, m0, v = fit1.predict(x), fit0.predict(x), e * (1 - e)
    d1, d0 = (m1 - m1.mean()) / (n * e), (m0 - m0.mean()) / (n * (1 - e))
    k = -x @ np.linalg.solve(x.T * v @ x, x.T @ (v * (d1 + d0)))
    q1 = (d1 + (1 - e) * k) ** 2 + np.mean(fit1.resid**2) / (n * e) ** 2
    q0 = (d0 + e * k) ** 2 + np.mean(fit0.resid**2) / (n * (1 - e)) ** 2
    expected = (e * q1 + (1 - e) * q0).sum() / np.where(a, q1, q0).sum()
    assert abs(expected - 1) > 0.2
    assert_allclose(factor(eq.weight(data, "treated ~ x1 + x2"), "outcome"), expected, 1e-7)


@pytest.mark.parametrize("estimator", ["hajek", "horvitz_thompson", "aipw"])
@pytest.mark.parametrize(
    ("treatment", "options", "scale"),
    [
        *[("treat", {"estimand": name}, "difference") for name in ("ATE", "ATT", "ATC", "ATO", "ATM", "ATEN")],
        ("treat", {}, "ratio"),
        ("treat", {"method": eq.GLM(link="probit")}, "difference"),
        ("arm", {}, "ratio"),
        ("arm", {"estimand": "ATO"}, "difference"),
        ("arm", {"estimand": "ATT", "treated": "high"}, "difference"),
    ],
)
def test_it_averages_the_influence_in_a_world_where_the_models_hold(estimator, treatment, options, scale):
    """Put every row in every arm, in proportion to its score and a residual either side of its prediction. The plain
    influence of those rows, which nudging tests elsewhere, is then what the factor is defined from.
    """
    data = load("cohort.csv").head(500).with_columns(pl.col("y") + 20)
    formula, options = f"{treatment} ~ age + income", options | {"sampling_weights": "survey_weight"}
    weighting = eq.weight(data, formula, **options)
    arms, scores = weighting.analysis.sample.arms, weighting.analysis.fit.scores.probabilities
    x, y, c = sm.add_constant(data["age", "income"].to_numpy()), data["y"].to_numpy(), data["survey_weight"].to_numpy()
    copies = []
    for label, member, chance in zip(arms.labels, arms.member, scores, strict=True):
        means = sm.WLS(y[member], x[member], c[member]).fit().predict(x)
        spread = np.average((y - means)[member] ** 2, weights=c[member]) ** 0.5
        labelled = data.with_columns(pl.lit(label).alias(treatment), survey_weight=c * chance / 2)
        copies += [labelled.with_columns(y=means + sign * spread) for sign in (-1, 1)]
    world = pl.concat(copies)
    ideal = eq.weight(world, formula, **options).effect("y", estimator=estimator)
    influence = ideal.function(ideal.analysis.weights).influence() / world["survey_weight"].to_numpy()
    if "method" in options:  # The factor uses the observed information, which for a probit is not this world's.
        own, expected = (analysis.fit.models[0] for analysis in (weighting.analysis, ideal.analysis))
        assert_allclose(own.design.shifts, expected.design.shifts)
        vars(own.model)["inverse_hessian"] = expected.model.inverse_hessian
    real = weighting.effect("y", estimator=estimator, scale=scale)
    slopes = jacobian(real.contrasts, real.estimates.values)
    squares = np.square(slopes @ influence).reshape(len(slopes), len(arms), 2, -1).mean(axis=2)
    expected = (squares * scores * c).sum(axis=(1, 2)) / (squares * arms.member * c).sum(axis=(1, 2))
    assert_allclose(factor(weighting, "y", estimator=estimator, scale=scale), expected, 1e-6)


@pytest.mark.parametrize("method", ["cbps", "ipt", "entropy", "sbw"])
def test_exact_balance_has_the_factor_of_the_augmented_estimator(method):
    data = draw(1.2)
    expected = factor(eq.weight(data, "treated ~ x1 + x2"), "outcome", estimator="aipw")
    assert_allclose(factor(eq.weight(data, "treated ~ x1 + x2", method=method), "outcome"), expected, 1e-6)


def test_the_factor_tends_to_one_under_a_wrong_working_model_and_sampling_by_arm():
    data = draw(0.5, 120_000, covariates="binary", outcome="nonlinear").with_row_index()
    sampled = data.filter((pl.col("treated") == 1) | (pl.col("index") % 4 == 0)).with_columns(
        c=4 - 3 * pl.col("treated")
    )
    weighting = eq.weight(sampled, "treated ~ x1 + x2", sampling_weights="c", estimand="ATT")
    assert_allclose(factor(weighting, "outcome"), 1, atol=0.03)


@pytest.mark.parametrize("se", ["averaged", "bias_aware"])
def test_invariances(se):
    data = draw(1.5, outcome="nonlinear").with_columns(c=1 + pl.col("x1").abs())

    def width(data, formula="treated ~ x1 + x2", **options):
        effect = eq.weight(data, formula, sampling_weights="c", **options).effect("outcome", se=se)
        return effect.ci[1] - effect.ci[0]

    dropped = pl.concat([data, data.head(30).with_columns(outcome=pl.lit(1e9), c=pl.lit(0.0))])
    others = [
        width(data, treated=0),
        width(data, stabilize=True),
        width(data.reverse()),
        width(dropped),
        width(data.with_columns(pl.col("c") * 1e4, pl.col("x1") * 1e-6 + 1, pl.col("outcome") + 1e4)),
        width(data.with_columns(twin=pl.col("x1")), "treated ~ x2 + twin + x1"),
    ]
    assert_allclose(others, width(data), 1e-6)


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_rows_that_could_not_be_treated_do_not_touch_the_att(link):
    data = draw(1.0).with_columns(barred=0)
    barred = pl.concat([data, data.filter(treated=0).with_columns(barred=1)])
    options = {"estimand": "ATT", "method": eq.GLM(link=link)}
    with_them = factor(eq.weight(barred, "treated ~ x1 + x2 + barred", **options), "outcome")
    assert_allclose(with_them, factor(eq.weight(data, "treated ~ x1 + x2", **options), "outcome"), 1e-6)


@pytest.mark.parametrize(
    "method",
    [eq.GLM(ordinal=["usual", "low", "high"]), eq.GLM(firth=True), eq.GLM(penalty="ridge", strength=0.01), "cbps"],
    ids=["ordinal", "firth", "ridge", "cbps"],
)
def test_other_score_models_agree_with_the_sandwich_under_good_overlap(method):
    data = load("cohort.csv").with_columns(pl.col("arm").shuffle(0))
    weighting = eq.weight(data, "arm ~ age + income", method=method)
    assert_allclose(factor(weighting, "y"), 1, 0.1)


def test_it_is_refused_where_it_is_not_defined():
    data = load("cohort.csv").with_columns(group=pl.col("id") % 20)
    weighting = eq.weight(data, FORMULA)
    for other, words in [
        (eq.weight(data, FORMULA, cluster="group"), "clusters"),
        (eq.weight(data, "treat ~ age", by="female"), "by="),
        (weighting.truncate(cap=3), "truncated"),
    ]:
        with pytest.raises(eq.OptionError, match=words):
            other.effect("y", se="averaged")
        assert np.isnan(other.effect("y").error_columns["se_averaged"]).all()
    for refused in (
        lambda: weighting.effect("y", se="averaged", by="female"),
        lambda: weighting.effect("y", se="bias_aware", quantiles=0.5),
        lambda: weighting.regress("y ~ treat", se="averaged"),
        lambda: weighting.effect("y", se="averaged").test(),
    ):
        with pytest.raises(eq.OptionError):
            refused()


def test_an_effect_shows_what_fitting_removed():
    weighting = eq.weight(draw(0.3), "treated ~ x1 + x2")
    effect, fixed = weighting.effect("outcome"), weighting.effect("outcome", se="fixed")
    share, text = 1 - (effect.se / fixed.se) ** 2, " ".join(repr(effect).split())
    assert effect.errors["variance_removed"].item() == pytest.approx(share)
    assert f"{fixed.se:.4f}" in text
    assert f"removed {share:.0%}" in text
    assert "barely" not in text


def test_a_constant_outcome_has_no_errors_to_compare():
    text = repr(eq.weight(draw(2.5).with_columns(outcome=pl.lit(5.1)), "treated ~ x1 + x2").effect("outcome"))
    assert "barely" not in text
    assert "held fixed" not in text


def test_a_wide_model_prints_without_the_averaged_error_and_says_so(monkeypatch):
    monkeypatch.setattr(errors_compared, "MAX_COLUMNS", 2)
    effect = eq.weight(draw(2.5), "treated ~ x1 + x2").effect("outcome")
    assert np.isnan(effect.error_columns["se_averaged"]).all()
    assert "not checked" in repr(effect)


def test_thin_support_shows_both_errors_and_suggests_the_ato():
    weighting = eq.weight(draw(2.5), "treated ~ x1 + x2")
    averaged = weighting.effect("outcome", se="averaged")
    text = " ".join(repr(weighting.effect("outcome")).split())
    assert all(words in text for words in (f"{averaged.se:.4f}", "barely support", 'estimand="ATO"'))
    assert repr(pickle.loads(pickle.dumps(averaged))) == repr(averaged)
