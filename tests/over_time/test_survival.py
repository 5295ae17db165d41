import json
import pickle
import tracemalloc
from operator import methodcaller

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from statsmodels.duration.survfunc import CumIncidenceRight

import equipoise as eq
from equipoise.weighting.survival.contrasts import Reading

from support import FORMULA, TERMS, assert_influence_matches_nudges, cell, load
from support.panels import make_panel, until_sick


@pytest.fixture(scope="module")
def tied():
    """Whole-number times, and entry times that fall between them."""
    data = load("cohort.csv").with_columns(pl.col("time").ceil(), one=1.0)
    return data.with_columns(entry=pl.min_horizontal(pl.col("id") % 4, pl.col("time") - 1) + 0.5)


def arrays(data, *names):
    return (data[name].to_numpy() for name in names)


@pytest.mark.parametrize("entry", [None, "entry"])
def test_tied_curves_match_statsmodels(tied, entry):
    weighting = eq.weight(tied, FORMULA)
    time, died, start, w = arrays(tied.with_columns(w=weighting.weights).filter(treat=1), "time", "died", "entry", "w")
    curves = weighting.survival(time="time", event="died", entry=entry).steps.filter(arm=1)
    at_risk = (time >= curves["time"].to_numpy()[:, None]) & (
        start < curves["time"].to_numpy()[:, None] if entry else True
    )
    assert curves["at_risk"].to_list() == at_risk.sum(axis=1).tolist()
    if entry:
        expected = np.cumprod(
            1 - np.array([w[(time == t) & (died == 1)].sum() for t in curves["time"]]) / (at_risk @ w)
        )
    else:
        expected = sm.SurvfuncRight(time, died, freq_weights=w).surv_prob
    assert_allclose(curves["survival"], expected, 1e-10)


def test_tied_competing_risks_match_statsmodels(tied):
    weighting = eq.weight(tied, FORMULA)
    time, status, w = arrays(tied.with_columns(w=weighting.weights).filter(treat=0), "time", "status", "w")
    expected = CumIncidenceRight(time, status, freq_weights=w)
    curves = weighting.survival(time="time", event="status", cause=2).curves_at(expected.times[:10]).filter(arm=0)
    assert_allclose(curves["risk"], expected.cinc[1][:10], 1e-10)


def test_unweighted_bands_are_greenwoods(tied):
    time, died = arrays(tied.filter(treat=1), "time", "died")
    expected = sm.SurvfuncRight(time, died)
    survival = eq.weight(tied, "treat ~ 1").survival(time="time", event="died")
    curves, s, se = (
        survival.curves_at(expected.surv_times[:9]).filter(arm=1),
        expected.surv_prob[:9],
        expected.surv_prob_se[:9],
    )
    assert_allclose(curves["se"], se, 1e-8)
    assert_allclose(curves["survival_lower"], s ** np.exp(-1.959964 * se / (s * np.log(s))), 1e-6)


@pytest.mark.parametrize("entry", [None, "entry"])
def test_efrons_ties_match_statsmodels(tied, entry):
    time, died, start, arm = arrays(tied, "time", "died", "entry", "arm")
    columns = np.c_[arm == "low", arm == "usual"] * 1.0
    expected = sm.PHReg(time, columns, died, entry=start if entry else None, ties="efron").fit().params
    survival = eq.weight(tied, "arm ~ 1", stabilize=True).survival(time="time", event="died", entry=entry)
    assert_allclose(np.log(survival.hazard_ratio().columns["estimate"]), expected, 1e-7)


def test_weighted_ties_match_the_partial_likelihood(tied):
    weighting = eq.weight(tied, FORMULA).trim((0.2, 0.7))
    time, died, x, w = arrays(
        tied.with_columns(w=weighting.weights).filter(pl.col("w") > 0), "time", "died", "treat", "w"
    )

    def loss(beta):
        risk, total = w * np.exp(beta * x), -beta * (w * x * died).sum()
        for t in np.unique(time[died == 1]):
            dying = (time == t) & (died == 1)
            shares = np.arange(dying.sum()) / dying.sum()
            total += w[dying].mean() * np.log(risk[time >= t].sum() - shares * risk[dying].sum()).sum()
        return total

    ratio = weighting.survival(time="time", event="died").hazard_ratio()
    assert np.log(ratio.estimate) == pytest.approx(minimize_scalar(loss).x, abs=1e-6)


def test_the_log_rank_test_is_near_the_classical_one():
    data = load("cohort.csv")
    classical, _ = sm.duration.survdiff(*arrays(data, "time", "died", "arm"))
    test = eq.weight(data, "arm ~ 1", stabilize=True).survival(time="time", event="died").test()
    assert test.df == 2
    assert test.statistic == pytest.approx(classical, rel=0.1)


def check_estimators(survival, estimators):
    analysis = survival.analysis
    batch = np.random.default_rng(0).poisson(2, size=(2, len(analysis.case_weights))) * 1.0
    for estimator in estimators:
        assert_influence_matches_nudges(analysis, estimator, rows=(0, 1, 4, 9), rtol=1e-4)
        alone = [estimator(analysis.refit(case_weights)).values for case_weights in batch]
        assert_allclose(estimator(analysis.refit(batch)).values.T, alone, atol=1e-6)


def readings(survival, at):
    return [Reading(survival.fitted, methodcaller("read", [(0, at), (1, at)], area)) for area in (False, True)]


@pytest.mark.parametrize(
    "options",
    [
        {"event": "died", "entry": "entry"},
        {"event": "status", "cause": 1},
        {"event": "status", "cause": 2, "entry": "entry", "censoring": "treat + age"},
        {"event": "died", "censoring": "age", "data": load("cohort.csv")},
    ],
)
def test_influence_and_batches(tied, options):
    weighting = eq.weight(options.get("data", tied), FORMULA, sampling_weights="survey_weight")
    survival = weighting.survival(time="time", **{name: value for name, value in options.items() if name != "data"})
    cox = [Reading(survival._cox, methodcaller(name)) for name in ("coefficients", "log_rank")]
    check_estimators(survival, readings(survival, 6.0) + cox)


def test_censoring_weights_undo_informative_dropout():
    rng = np.random.default_rng(0)
    x, a = rng.normal(size=20_000), rng.integers(2, size=20_000)
    event, dropout = rng.exponential(np.exp(0.7 * a - x)), rng.exponential(2 * np.exp(-0.8 * x))
    data = pl.DataFrame({"x": x, "a": a, "time": np.minimum(event, dropout).clip(0, 1.5), "full": event.clip(0, 1.5)})
    data = data.with_columns(died=pl.Series(event < np.minimum(dropout, 1.5)), ever=pl.Series(event < 1.5))
    weighting = eq.weight(data, "a ~ 1")
    truth = weighting.survival(time="full", event="ever")
    plain, weighted = (weighting.survival(time="time", event="died", censoring=terms) for terms in (None, "x"))
    assert_allclose(weighted.curves_at(1.4)["risk"], truth.curves_at(1.4)["risk"], atol=0.008)
    assert (truth.curves_at(1.4)["risk"] - plain.curves_at(1.4)["risk"]).min() > 0.025
    # Hazards are not proportional, so their ratio depends on how much is censored: here as much, but at random.
    at_random = rng.permutation(dropout).clip(0, 1.5)
    data = data.with_columns(time=np.minimum(event, at_random), died=event < at_random)
    expected = eq.weight(data, "a ~ 1").survival(time="time", event="died").hazard_ratio()
    assert weighted.hazard_ratio().estimate == pytest.approx(expected.estimate, abs=0.015)


def test_the_bootstrap_agrees_with_the_sandwich():
    survival, se = eq.weight(load("cohort.csv"), FORMULA).survival(time="time", event="died"), eq.Bootstrap(400)
    for read in (methodcaller("risk", 5), methodcaller("restricted_mean", 5), methodcaller("hazard_ratio")):
        boot = eq.weight(load("cohort.csv"), FORMULA).survival(time="time", event="died", se=se)
        assert read(boot).se == pytest.approx(read(survival).se, rel=0.1)
    assert 90 < len(boot.curves) <= 100


def test_curves_end_at_zero_and_take_labels():
    data = pl.DataFrame({"a": [0, 0, 0, 1, 1, 1], "t": [0, 1, 2, 1, 1, 4], "s": ["died"] * 4 + ["censored", "died"]})
    survival = eq.weight(data, "a ~ 1").survival(time="t", event="s")
    assert_allclose(survival.curves["survival"], [2 / 3, 1 / 3, 0, 2 / 3, 0], atol=1e-12)
    assert survival.curves["at_risk"].to_list() == [3, 2, 1, 3, 1]
    assert_allclose(survival.restricted_mean(2).means["estimate"], [1, 5 / 3])
    assert survival.risk(1, scale="ratio").estimate == pytest.approx(0.5)
    assert repr(pickle.loads(pickle.dumps(survival))) == repr(survival)
    assert "At risk" in survival.plot().spec


def test_memory_is_linear_in_the_rows():
    rng = np.random.default_rng(0)
    n = 200_000
    data = pl.DataFrame({"a": rng.integers(2, size=n), "x": rng.normal(size=n), "t": rng.random(n), "d": np.ones(n)})
    tracemalloc.start()
    survival = eq.weight(data, "a ~ x").survival(time="t", event="d")
    assert survival.restricted_mean(0.5).se * survival.hazard_ratio().se > 0
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 600 * n


def seventh(name, value):
    return pl.when(pl.col("id") == 7).then(value).otherwise(name).alias(name)


@pytest.mark.parametrize(
    ("change", "options", "call", "words"),
    [
        (seventh("time", -1), {}, None, r"negative in 1 row \(id 7\)"),
        (seventh("entry", 99), {"entry": "entry"}, None, r"not after 'entry' in 1 row \(id 7\)"),
        (seventh("died", 0.5), {}, None, "not a code"),
        (seventh("time", None), {}, None, "missing in 'time'"),
        ([], {"event": "status"}, None, "cause="),
        ([], {"event": "status", "cause": 0}, None, "not a kind of event"),
        ([], {"event": "status", "cause": [1, 2]}, None, "not one kind"),
        ([], {"event": "region"}, None, "used to fit"),
        ([], {"event": "arm"}, None, "means censored"),
        ([], {"censoring": "age + time"}, None, "neither the time"),
        ([], {"censoring": "died ~ age"}, None, "marks a row with an event"),
        ([], {"se": "exact"}, None, "not known"),
        ([], {}, methodcaller("risk", 13), "beyond follow-up, which ends at 12"),
        ([], {}, methodcaller("restricted_mean", -1), "0 or more"),
        (pl.col("died") * (1 - pl.col("treat")), {}, methodcaller("hazard_ratio"), "no finite fit"),
        (pl.col("died") * pl.col("treat"), {}, methodcaller("hazard_ratio"), "no finite fit"),
        (pl.col("died") * pl.col("treat"), {}, methodcaller("risk", 5, scale="ratio"), "above 0"),
    ],
)
def test_bad_input_is_refused(tied, change, options, call, words):
    weighting = eq.weight(tied.with_columns(change), f"treat ~ {TERMS}", id="id")
    with pytest.raises(eq.EquipoiseError, match=words):
        (call or id)(weighting.survival(**{"time": "time", "event": "died"} | options))


def over_time(data, **options):
    formula = "a ~ period + lag(a) + marker + female"
    return eq.weight_over_time(data, formula, id="id", time="period", censoring="lost ~ a + marker", **options)


MODELS = [("sick", None), ("sick ~ a + lag(a) + C(period) + female", "logistic"), ("sick ~ a + lag(a) + female", "cox")]


@pytest.mark.parametrize(("formula", "model"), MODELS)
def test_regimes_influence_and_batches(formula, model):
    survival = over_time(until_sick(make_panel()), sampling_weights="size").survival(formula, model=model)
    ratios = Reading(survival.hazards if model else survival._cox, methodcaller("coefficients"))
    check_estimators(survival, [*readings(survival, 3.0), ratios])
    assert repr(pickle.loads(pickle.dumps(survival))) == repr(survival)


def test_regimes_recover_the_true_curves():
    weighting = over_time(until_sick(make_panel(20_000, seed=1)))
    risks = [
        make_panel(20_000, seed=2, regime=a).group_by("id").agg(pl.col("sick").max())["sick"].mean() for a in (0, 1)
    ]
    for formula, model in MODELS:
        assert_allclose(weighting.survival(formula, model=model).risk(3).means["estimate"], risks, atol=0.025)


def test_a_saturated_hazard_model_gives_the_followers_curves():
    weighting = over_time(until_sick(make_panel(1_000)).filter(pl.col("period") < 2), stabilize=False)
    regimes = {"never": 0, "late": [0, 1]}
    plain, saturated = (weighting.survival(f, regimes=regimes) for f in ("sick", "sick ~ a*period + a*lag(a)"))
    for name in ("risk", "se", "at_risk"):
        assert_allclose(saturated.curves[name], plain.curves[name], 1e-7)
    assert plain.restricted_mean(1).mean_columns["estimate"][0] == pytest.approx(1 + plain.curves["survival"][0])


def test_the_time_varying_cox_model_matches_statsmodels():
    data = until_sick(make_panel())
    period, sick, a, marker = arrays(data, "period", "sick", "a", "marker")
    expected = sm.PHReg(period + 1.0, np.c_[a, marker], sick, entry=period + 0.5, ties="efron").fit().params
    survival = eq.weight_over_time(data, "a ~ 1", id="id", time="period").survival(
        "sick ~ a + marker + period", model="cox"
    )
    assert survival.coefficients().columns["term"] == ["a", "marker"]
    assert_allclose(np.log(survival.coefficients().columns["estimate"]), expected, 1e-7)
    assert cell(survival.hazard_ratio().table, "estimate", term="a") == pytest.approx(np.exp(expected[0]))
    assert "There are no curves. 'marker' changes" in repr(survival)


def test_bad_follow_up_over_time_is_refused():
    with pytest.raises(eq.DataError, match=r"rows after sick = 1 in \d+ units \(id"):
        over_time(make_panel()).survival("sick")
    with pytest.raises(eq.OptionError, match="no period with period = 4"):
        over_time(until_sick(make_panel())).survival("sick").risk(4)


def test_regimes_need_consecutive_periods():
    data = make_panel().with_columns(period=30 * pl.col("period") + pl.col("id") % 30)
    weighting = eq.weight_over_time(until_sick(data), "a ~ marker", id="id", time="period", censoring="lost ~ marker")
    for call in (lambda: weighting.survival("sick"), lambda: weighting.regress("y ~ cumsum(a)", rows="last").means()):
        with pytest.raises(eq.DataError, match=r"has a gap in \d+ units \(id"):
            call()


def test_a_period_with_no_event_has_no_hazard():
    data = until_sick(make_panel(600).with_columns(pl.col("sick") * (pl.col("period") != 1)))
    weighting = over_time(data)
    survival = weighting.survival("sick ~ a + C(period)")
    frame = data.with_columns(w=weighting.weights).filter(pl.col("period") != 1, pl.col("w") > 0).to_pandas()
    fit = sm.formula.glm("sick ~ a + C(period)", frame, family=sm.families.Binomial(), var_weights=frame["w"]).fit()
    hazards = fit.predict(pl.DataFrame({"a": 1, "period": [0, 2, 3]}).to_pandas())
    assert_allclose(survival.curves.filter(regime="always")["survival"], np.cumprod(1 - hazards)[[0, 0, 1, 2]], 1e-7)
    check_estimators(survival, readings(survival, 4.0))


def test_events_that_a_loss_hides_are_counted():
    data = until_sick(make_panel()).with_columns(sick=pl.col("sick") | pl.col("lost"))
    assert f"leaves out {data['lost'].sum()} events" in repr(over_time(data).survival("sick"))


def test_a_curve_with_no_event_yet_is_flagged(tied):
    data = tied.with_columns(pl.col("died") * ((pl.col("treat") == 0) | (pl.col("time") > 5)))
    survival = eq.weight(data, FORMULA).survival(time="time", event="died")
    assert "treat = 1 has a standard error of 0" in repr(survival.risk(5))
    assert "standard error of 0" not in repr(survival.risk(8))


def test_a_large_table_gets_bands_where_its_curves_are_steep():
    rng = np.random.default_rng(0)
    time = rng.exponential(np.where(rng.random(20_000) < 0.5, 0.01, 100))
    data = pl.DataFrame({"a": rng.integers(2, size=len(time)), "t": time.clip(0, 50), "d": time < 50})
    survival = eq.weight(data, "a ~ 1").survival(time="t", event="d")
    curve, steps = survival.curves.filter(arm=1), survival.steps.filter(arm=1)
    assert len(curve) < len(steps) / 10
    assert_allclose(np.interp(steps["time"], [0, *curve["time"]], [0, *curve["risk"]]), steps["risk"], atol=0.01)


def test_a_report_shows_no_step_of_a_few_events():
    data = load("cohort.csv")
    figure = eq.weight(data, FORMULA).survival(time="time", event="died").section().parts[0]
    spec = json.loads(figure.spec)
    curves, counts = (spec["datasets"][chart["data"]["name"]] for chart in spec["vconcat"])
    for arm in (0, 1):
        time, died = arrays(data.filter(treat=arm), "time", "died")
        shown = np.array([row["x"] for row in curves if row["series"] == f"treat = {arm}"])
        steps = np.diff(np.sort(time[died == 1]).searchsorted(shown, "right"))
        assert len(steps) > 10
        assert ((steps == 0) | (steps >= 5)).all()
        assert (time >= shown.max()).sum() >= 5
        assert_allclose(shown, shown.round(1))
    assert {"1", "2", "3", "4"}.isdisjoint(row["words"] for row in counts)
