import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import equipoise as eq
from equipoise.inference import bootstrap
from equipoise.inference.resampling import Resampling

from support import FORMULA, load

SURVEY = {"sampling_weights": "survey_weight", "cluster": "clinic", "strata": "district"}


@pytest.fixture(scope="module")
def data():
    return load("cohort.csv")


@pytest.fixture(scope="module")
def weighting(data):
    return eq.weight(data, FORMULA)


def multipliers(n_rows, n_replicates, fractional=True):
    return Resampling(np.ones(n_rows, bool), None, fractional, 0).multipliers(range(n_replicates))


def skewed(n_rows):
    """With given scores of a half and an outcome of 0 in the untreated, the effect is a plain mean of skewed values."""
    values = stats.expon.ppf((np.arange(n_rows) + 0.5) / n_rows)
    table = pl.DataFrame({"a": [1] * n_rows + [0] * n_rows, "y": [*values, *[0.0] * n_rows], "e": 0.5})
    return eq.weight(table, "a ~ 1", method=eq.Scores("e")), values


@pytest.mark.parametrize("method", ["glm", "entropy"])
def test_a_replicate_is_the_whole_analysis_of_the_resampled_rows(data, method):
    def effect(table, se):
        weighting = eq.weight(table, FORMULA, method=method, censoring="lost ~ treat + age")
        weighting = weighting.trim(rule="crump") if method == "glm" else weighting
        return weighting.truncate(quantiles=(0.02, 0.98)).effect("y_followup", se=se)

    replicates = effect(data, eq.Bootstrap(20, kind="resample")).estimates.replicates.values
    for counts, means in zip(multipliers(len(data), 4, fractional=False), replicates.T, strict=False):
        resampled = data[np.repeat(np.arange(len(data)), counts.astype(int))]
        assert_allclose(means, effect(resampled, "fixed").means["estimate"], atol=1e-6)


@pytest.mark.parametrize("kind", ["fractional", "resample"])
@pytest.mark.parametrize(
    "design", [{}, {"cluster": "clinic"}, SURVEY, SURVEY | {"cluster": "half", "strata": "clinic"}]
)
def test_agrees_with_the_sandwich(data, kind, design):
    halves = data.with_columns(half=pl.int_range(pl.len()).over("clinic") % 2)
    weighting = eq.weight(halves, FORMULA, estimand="ATO", **design)
    sandwich, booted = weighting.effect("y"), weighting.effect("y", se=eq.Bootstrap(1_500, kind))
    assert booted.estimate == sandwich.estimate
    assert booted.se == pytest.approx(sandwich.se, rel=0.08)
    assert booted.ci == pytest.approx(sandwich.ci, abs=0.3 * sandwich.se)
    assert np.sqrt(booted.estimates.covariance.diagonal()) == pytest.approx(booted.means["se"].to_numpy())


def test_the_seed_alone_decides(weighting, monkeypatch):
    def table(threads, seed):
        monkeypatch.setenv("EQUIPOISE_THREADS", threads)
        return weighting.effect("y", se=eq.Bootstrap(350, seed=seed)).table

    assert table("1", 5).equals(table("3", 5))
    assert not table("1", 5).equals(table("1", 6))


def test_batches_agree_with_single_refits(weighting, monkeypatch):
    batched = weighting.effect("y", se=eq.Bootstrap(40)).estimates.replicates.values
    monkeypatch.setattr(bootstrap, "MAX_BATCH", 1)
    assert_allclose(weighting.effect("y", se=eq.Bootstrap(40)).estimates.replicates.values, batched, atol=1e-6)


def test_percentile_interval_of_a_ratio(weighting):
    effect = weighting.effect("died", scale="ratio", se=eq.Bootstrap(199), level=0.9)
    untreated, treated = effect.estimates.replicates.values
    assert effect.ci == pytest.approx(np.sort(treated / untreated)[[9, 189]])
    assert effect.se == pytest.approx(np.log(treated / untreated).std(ddof=1))


def test_ends_beyond_the_last_replicate_follow_a_normal_tail(weighting):
    usual, extreme = (weighting.effect("y", se=eq.Bootstrap(99), level=level) for level in (0.98, 0.9999))
    draws = usual.contrasts(usual.estimates.replicates.values)
    assert usual.ci == pytest.approx((draws.min(), draws.max()))
    further = (3.890592 - 2.326348) * usual.se  # The normal quantiles of 0.99995 and 0.99.
    assert extreme.ci == pytest.approx((draws.min() - further, draws.max() + further), rel=1e-5)
    assert extreme.table["lower_mc_error"][0] > 0.1 * usual.se


def test_normal_interval(weighting):
    effect = weighting.effect("y", se=eq.Bootstrap(100, interval="normal"))
    assert effect.ci == pytest.approx(stats.norm.interval(0.95, effect.estimate, effect.se))


@pytest.mark.parametrize("kind", ["resample", "fractional"])
def test_bca_agrees_with_scipy(kind):
    weighting, values = skewed(60)
    expected = stats.bootstrap([values], np.mean, n_resamples=100_000, method="BCa", random_state=0)
    ends = pytest.approx(tuple(expected.confidence_interval), abs=0.1 * expected.standard_error)
    assert weighting.effect("y", se=eq.Bootstrap(20_000, kind, interval="bca")).ci == ends
    assert weighting.effect("y", se=eq.Bootstrap(20_000, kind)).ci != ends


@pytest.mark.parametrize("interval", ["percentile", "bca", "normal"])
def test_monte_carlo_error_is_the_spread_over_seeds(interval):
    weighting, _ = skewed(60)
    runs = pl.concat(weighting.effect("y", se=eq.Bootstrap(300, seed=s, interval=interval)).table for s in range(60))
    for end in ("lower", "upper"):
        assert runs[f"{end}_mc_error"].mean() == pytest.approx(runs[end].std(), rel=0.3)


@pytest.mark.parametrize("interval", ["percentile", "bca"])
@pytest.mark.parametrize("design", [{}, SURVEY])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_p_value_is_that_of_the_interval_which_reaches_zero(data, interval, design, sign):
    weighting = eq.weight(data.with_columns(y=sign * (pl.col("y") - 0.85 * pl.col("treat"))), FORMULA, **design)
    se = eq.Bootstrap(300, interval=interval)
    ends = weighting.effect("y", se=se, level=1 - weighting.effect("y", se=se).p_value).ci
    assert np.abs(ends).min() < 1e-6


def with_rare_level(data, n_each):
    """A level that only a few rows of each arm have, which a resample can leave in one arm alone."""
    return eq.weight(data.with_columns(rare=pl.int_range(pl.len()).over("treat") < n_each), f"{FORMULA} + rare")


def test_a_few_failures_are_counted_with_their_cause(data):
    weighting = with_rare_level(data, 6)
    effect = weighting.effect("y", se=eq.Bootstrap(kind="resample"))
    counts, rare = multipliers(len(data), 1_000, fractional=False), weighting.analysis.sample.table.column("rare")
    absent = [counts[:, rare & (data["treat"] == arm).to_numpy()].sum(axis=1) == 0 for arm in (0, 1)]
    n_separated = (absent[0] != absent[1]).sum()
    assert sum(effect.estimates.replicates.failures.values()) == n_separated > 0
    assert effect.estimates.replicates.values.shape == (2, 1_000 - n_separated)
    assert f"{n_separated} replicates failed" in effect.estimates.description
    assert "rare" in effect.estimates.description


def test_many_failures_are_an_error_that_fractional_weights_avoid(data):
    weighting = with_rare_level(data, 2)
    with pytest.raises(eq.FitError, match=r"more than 1%.*no chance.*rare.*fractional"):
        weighting.effect("y", se=eq.Bootstrap(kind="resample"))
    assert weighting.effect("y", se=eq.Bootstrap(200)).estimates.replicates.failures == {}


def test_separation_that_the_analysis_trims_is_no_failure(data):
    effect = with_rare_level(data, 2).trim(rule="separation").effect("y", se=eq.Bootstrap(30, "resample"))
    assert effect.estimates.replicates.failures == {}


def test_a_replicate_with_no_events_stays_in_the_interval(data):
    few = data.with_columns(event=pl.int_range(pl.len()).over("treat") < 2)
    effect = eq.weight(few, FORMULA).effect("event", scale="ratio", se=eq.Bootstrap(200, "resample"))
    assert effect.ci == (0, np.inf)
    assert np.isfinite(effect.se)


def test_a_constant_outcome(data):
    effect = eq.weight(data.with_columns(y=0.0), FORMULA).effect("y", se=eq.Bootstrap(20, interval="bca"))
    assert (effect.se, effect.ci, effect.p_value) == (0, (0, 0), 1)


def test_prints_and_pickles(weighting):
    effect = weighting.effect("y", se="bootstrap")
    assert "1,000 replicates" in effect.estimates.description
    assert "Monte Carlo" in effect.estimates.description
    assert repr(pickle.loads(pickle.dumps(effect))) == repr(effect)


@pytest.mark.parametrize(
    "options", [{"replicates": 5}, {"replicates": 1e3}, {"kind": "wild"}, {"seed": -1}, {"interval": "basic"}]
)
def test_bad_options(options):
    with pytest.raises(eq.OptionError, match=next(iter(options))):
        eq.Bootstrap(**options)


def test_a_stratum_with_one_cluster_is_refused(data):
    lonely = data.with_columns(district=pl.when(pl.col("clinic") == 9).then(99).otherwise("district"))
    with pytest.raises(eq.DataError, match=r"Only one cluster.*99"):
        eq.weight(lonely, FORMULA, **SURVEY)
