import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.special import expit, logit

import equipoise as eq

from support import FORMULA, TERMS

ESTIMATORS = ("aipw", "ipwra", "tmle")


@pytest.fixture(scope="module")
def data(cohort):
    return cohort.with_columns(
        rare=(pl.col("id") % 15 == 0) & ((pl.col("event") == 0) | (pl.col("treat") == 0)),
        only_treated=(pl.col("id") % 15 == 0) & (pl.col("treat") == 1),
        old=pl.col("age") > 50,
        spared=pl.col("event") * pl.col("treat"),
    )


@pytest.mark.parametrize("outcome", ["y", "event"])
def test_three_arms_with_censoring_by_the_definitions(data, outcome):
    weighting = eq.weight(data, f"arm ~ {TERMS}", censoring="lost ~ arm + age", sampling_weights="survey_weight")
    x, y, c = sm.add_constant(data.select("age", "female").to_numpy()), data[outcome].to_numpy(), data["survey_weight"]
    family, w = sm.families.Gaussian() if outcome == "y" else sm.families.Binomial(), weighting.weights
    low, span = y[w > 0].min(), np.ptp(y[w > 0])
    expected = []
    for arm in ("high", "low", "usual"):
        rows = (data["arm"] == arm).to_numpy() & (w > 0)
        m, weighted = (
            sm.GLM(y[rows], x[rows], family, var_weights=v[rows]).fit().predict(x) for v in (c.to_numpy(), w)
        )

        def updated(shift, m=m):
            return low + span * expit(logit(np.clip((m - low) / span, 1e-9, 1 - 1e-9)) + shift)

        shift = brentq(lambda shift, rows=rows: w[rows] @ (y - updated(shift))[rows], -1, 1)
        means = np.average([m, weighted, updated(shift)], axis=1, weights=c)
        expected.append(means + np.array([np.average((y - m)[rows], weights=w[rows]), 0, 0]))
    ours = [
        weighting.effect(outcome, estimator=e, adjust=["age", "female"]).mean_columns["estimate"] for e in ESTIMATORS
    ]
    assert_allclose(ours, np.transpose(expected), 1e-7)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_with_no_terms_it_is_the_weighted_mean(data, estimator):
    weighting = eq.weight(data, FORMULA, estimand="ATO")
    effect = weighting.effect("y", estimator=estimator, adjust="1")
    assert effect.ci == pytest.approx(weighting.effect("y").ci)
    assert "ATO itself depends on the score model" in effect.notes[0]


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_numerator_changes_nothing_but_must_be_adjusted_for(data, estimator):
    stabilised = eq.weight(data, FORMULA, stabilize="age")
    plain = eq.weight(data, FORMULA).effect("y", estimator=estimator)
    assert stabilised.effect("y", estimator=estimator).ci == pytest.approx(plain.ci)
    with pytest.raises(eq.OptionError, match="leaves 'age' unbalanced"):
        stabilised.effect("y", estimator=estimator, adjust="female")


def population(binary):
    """Both models need x²; the truth is known for every row."""
    rng = np.random.default_rng(1)
    x = rng.uniform(-2, 2, 30_000)
    treat = rng.random(len(x)) < expit(-0.8 + 0.4 * x + 0.6 * x**2)
    means = np.array([-1 + 0.3 * x + 0.6 * x**2, -1.2 + x + 1.2 * x**2])
    means = expit(means) if binary else means
    own = np.where(treat, means[1], means[0])
    y = rng.random(len(x)) < own if binary else rng.normal(own)
    gain = means[1] - means[0]
    truth = {"ATE": gain.mean(), "ATT": gain[treat].mean(), "ATC": gain[~treat].mean()}
    return pl.DataFrame({"x": x, "treat": treat, "y": y}), truth


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("estimand", ["ATE", "ATT", "ATC"])
def test_one_right_model_is_enough(estimand, binary):
    table, truth = population(binary)
    right, wrong = "x + I(x**2)", "x"
    for scores, adjustments in ((right, [wrong]), (wrong, [right, wrong])):
        weighting = eq.weight(table, f"treat ~ {scores}", estimand=estimand)
        for estimator in ESTIMATORS:
            for adjust in adjustments:
                effect = weighting.effect("y", estimator=estimator, adjust=adjust)
                errors = abs(effect.estimate - truth[estimand]) / effect.se
                assert errors < 3 if right in (scores, adjust) else errors > 10, (scores, estimator, adjust)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_partial_separation_is_taken_to_its_limit_and_named(data, estimator):
    weighting = eq.weight(data, FORMULA)
    effect = weighting.effect("event", estimator=estimator, adjust="rare")
    (note,) = effect.notes
    assert "treat = 1" in note
    assert "because of rare (separation)" in note
    if estimator == "ipwra":  # A saturated model predicts each cell's weighted mean, on either scale.
        linear = eq.weight(data.with_columns(pl.col("event") * 2), FORMULA).effect(
            "event", estimator="ipwra", adjust="rare"
        )
        assert effect.ci == pytest.approx(np.array(linear.ci) / 2)
    bootstrap = weighting.effect("event", estimator=estimator, adjust="rare", se=eq.Bootstrap(200))
    assert bootstrap.se == pytest.approx(effect.se, rel=0.15)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_an_arm_with_no_event(data, estimator):
    weighting = eq.weight(data, FORMULA)
    effect = weighting.effect("spared", estimator=estimator)
    assert effect.mean_columns["estimate"][0] == pytest.approx(0, abs=1e-8)
    assert "spared is always 0" in effect.notes[0]
    with pytest.raises(eq.DataError, match="mean of 0"):
        weighting.effect("spared", estimator=estimator, scale="ratio")


def test_a_level_that_one_arm_lacks_matters_only_in_the_target(data):
    with pytest.raises(eq.FitError, match=r"cannot predict 1\d rows .* under treat = 0.* only_treated"):
        eq.weight(data, FORMULA).effect("y", estimator="aipw", adjust="age + only_treated")
    untreated = eq.weight(data, FORMULA, estimand="ATC")
    effect = untreated.effect("y", estimator="aipw", adjust="age + only_treated")
    assert effect.mean_columns["estimate"][0] == pytest.approx(data.filter(treat=0)["y"].mean())


@pytest.mark.parametrize("outcome", ["y", "event"])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_the_att_needs_no_model_of_the_treated(data, estimator, outcome):
    few = pl.concat([data.filter(treat=0), data.filter(treat=1)[:6]])
    weighting = eq.weight(few, "treat ~ age", estimand="ATT")
    effect = weighting.effect(outcome, estimator=estimator, adjust=TERMS)
    for name in ("estimate", "se"):
        assert effect.mean_columns[name][1] == pytest.approx(weighting.effect(outcome).mean_columns[name][1])


@pytest.mark.parametrize(
    ("outcome", "options", "message"),
    [
        ("old", {"estimator": "aipw"}, "perfectly in all"),
        ("y", {"estimator": "aipw", "adjust": "C(id)"}, "600 coefficients"),
        ("y", {"adjust": "age"}, "'hajek' has none"),
        ("y", {"estimator": "aipw", "adjust": "treat * age"}, "includes the treatment"),
        ("y", {"estimator": "aipw", "adjust": "y + age"}, "includes the outcome"),
        ("y", {"estimator": "aipw", "adjust": "bmi"}, "missing in 'bmi'"),
        ("y", {"estimator": "aipw", "adjust": 3}, "adjust=3"),
        ("y", {"estimator": "ipwra", "adjust": "splines"}, "not defined for a learner"),
        ("y", {"estimator": "tmle", "quantiles": 0.5}, "not defined for quantiles"),
    ],
)
def test_refusals(data, outcome, options, message):
    with pytest.raises(eq.EquipoiseError, match=message):
        eq.weight(data, FORMULA).effect(outcome, **options)


def test_a_dose_is_refused(data):
    with pytest.raises(eq.OptionError, match="regress"):
        eq.weight(data, f"dose ~ {TERMS}").effect("y", estimator="aipw")


def test_a_large_fit_that_stops_early_loses_no_digit_that_is_shown(data):
    """Repeating every row changes no estimate, and divides its variance."""
    small, large = (
        eq.weight(pl.concat([data] * times), FORMULA).effect("event", estimator="aipw") for times in (1, 225)
    )
    assert (large.estimate, large.se * 15) == pytest.approx((small.estimate, small.se), rel=1e-6)
