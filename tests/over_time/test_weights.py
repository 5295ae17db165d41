import datetime
import pickle

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

import equipoise as eq

from support import FORMULA, assert_influence_matches_nudges, cell, load
from support.panels import make_panel

MODEL = "a ~ period + lag(a) + marker + female"
LOSS = "lost ~ a + marker"
ON_TIME = pl.col("period")


def weigh(data=None, formula=MODEL, **options):
    return eq.weight_over_time(make_panel() if data is None else data, formula, id="id", time="period", **options)


def in_unit(expression):
    return expression.over("id", order_by="period")


def product(data, factors):
    return data.select("id", "period", f=np.asarray(factors)).select(in_unit(pl.col("f").cum_prod()))["f"]


def own_probability(formula, frame):
    p = smf.logit(formula, frame).fit(disp=0, tol=1e-12).predict(frame)
    return p.where(frame[formula.split()[0]] == 1, 1 - p)


def test_lags_and_sums_match_polars():
    data = make_panel()
    terms = "lag(marker, 2, fill=-1) + cumsum(marker) + lag(cumsum(a)) + cumsum(lag(a)*female) + lag(arm == 'low')"
    design = weigh(formula=f"a ~ {terms} + lag(arm)").analysis.sample.design
    expected = data.select(
        in_unit(pl.col("marker").shift(2, fill_value=-1)),
        b=in_unit(pl.col("marker").cum_sum()),
        c=in_unit(pl.col("a").cum_sum().shift(fill_value=0)),
        d=in_unit((pl.col("a").shift(fill_value=0) * pl.col("female")).cum_sum()),
        e=in_unit((pl.col("arm") == "low").shift(fill_value=False)),
        f=in_unit((pl.col("arm") == "low").shift(fill_value=False)),
        g=in_unit((pl.col("arm") == "none").shift(fill_value=False)),
        h=ON_TIME == 0,
    )
    assert design.model_names[-3:] == ["lag(arm)[low]", "lag(arm)[none]", "lag(arm)[0]"]
    assert_allclose([design.values(j) for j in range(1, design.n_model)], expected.to_numpy().T, atol=1e-12)


def test_a_model_for_each_period_matches_statsmodels():
    data = make_panel()
    frame = data.with_columns(before=in_unit(pl.col("a").shift(fill_value=0))).to_pandas()
    factors = np.ones(len(frame))
    for period, rows in frame.groupby("period"):
        past = "before" if period else "1"
        factors[rows.index] = own_probability(f"a ~ {past}", rows) / own_probability(
            f"a ~ {past} + marker + female", rows
        )
        factors[rows.index] *= own_probability("lost ~ a", rows) / own_probability(LOSS, rows) * (1 - rows["lost"])
    assert_allclose(weigh(censoring=LOSS, pooled=False).weights, product(data, factors), 1e-7)


def test_doses_match_normal_densities():
    data = make_panel()
    frame = data.with_columns(before=in_unit(pl.col("dose").shift(fill_value=0))).to_pandas()
    top, bottom = (smf.ols(f"dose ~ {terms}", frame).fit().resid for terms in ("before", "before + marker"))
    factors = norm.pdf(top, scale=top.std(ddof=0)) / norm.pdf(bottom, scale=bottom.std(ddof=0))
    assert_allclose(weigh(formula="dose ~ lag(dose) + marker").weights, product(data, factors), 1e-7)


def test_arms_match_a_multinomial_model():
    data = make_panel()
    frame = data.to_pandas().assign(code=lambda d: d["arm"].factorize()[0])
    own = smf.mnlogit("code ~ marker", frame).fit(disp=0).predict()[frame.index, frame["code"]]
    assert_allclose(weigh(formula="arm ~ marker", stabilize=False).weights, product(data, 1 / own), 1e-7)


@pytest.mark.parametrize("method", ["glm", "cbps"])
def test_one_period_is_a_point_treatment(method):
    data = load("cohort.csv").with_columns(period=1)
    options = {"method": method, "stabilize": True, "censoring": "lost ~ treat + age"}
    point, over_time = eq.weight(data, FORMULA, cluster="id", **options), weigh(data, FORMULA, **options)
    assert_allclose(over_time.weights, point.weights, 1e-10)
    effect, contrast = point.effect("y_followup"), over_time.regress("y_followup ~ treat", rows="last").compare()
    assert_allclose([contrast.estimate, contrast.se, *contrast.ci], [effect.estimate, effect.se, *effect.ci], 1e-8)
    for name in ("smd", "smd_before"):
        plain = eq.weight(data, FORMULA, method=method).balance().columns[name]
        assert_allclose(weigh(data, FORMULA, method=method).balance().columns[name], plain, atol=1e-10)


def test_weighting_recovers_an_effect_that_adjustment_misses():
    data = make_panel(20_000, seed=1)
    truth = [make_panel(20_000, seed=2, regime=regime).filter(ON_TIME == 3)["y"].mean() for regime in (0, 1)]
    assert truth[1] - truth[0] == pytest.approx(-6)
    contrast = weigh(data, censoring=LOSS).regress("y ~ cumsum(a)", rows="last").compare()
    assert abs(contrast.estimate + 6) < 2.5 * contrast.se < 0.4
    totals = data.with_columns(pl.col("a", "marker").sum().over("id")).filter(ON_TIME == 3).to_pandas()
    for terms in ("a", "a + marker + female"):
        fit = smf.ols(f"y ~ {terms}", totals).fit()
        assert abs(4 * fit.params["a"] + 6) > max(0.8, 40 * fit.bse["a"])


def absorbed(data):
    return data.with_columns(in_unit((pl.col("a") * (pl.col("marker") > 0) | pl.col("sick")).cum_max()))


USES = {
    "pooled": {},
    "apart": {"pooled": False},
    "absorbing": {"data": absorbed(make_panel()), "absorbing": True, "formula": "a ~ period + marker"},
    "numerator": {"stabilize": "lag(a) + female"},
    "cbps": {"method": "cbps", "pooled": False, "censoring": None, "data": make_panel().drop_nulls()},
    "arms": {"formula": "arm ~ lag(arm) + marker"},
    "doses": {"formula": "dose ~ lag(dose) + marker", "pooled": False},
}


@pytest.mark.parametrize("use", USES)
def test_influence_and_batches(use):
    options = {"censoring": LOSS, "sampling_weights": "size"} | USES[use]
    weighting = weigh(**options).truncate(cap=3)
    analysis, name = weighting.analysis, weighting.analysis.sample.treatment.name
    model = weighting.regress(f"y ~ {name} + period + female", rows="all")
    batch = np.random.default_rng(0).exponential(size=(2, len(weighting.weights)))
    for estimator in (model.function, model.means(periods=[2]).function):
        assert_influence_matches_nudges(analysis, estimator, rows=(0, 3, int(analysis.panel.first_rows[1])), rtol=1e-4)
    alone = [analysis.refit(case_weights).values for case_weights in batch]
    assert_allclose(analysis.refit(batch).values, alone, 1e-6)


def test_order_labels_and_dates_change_nothing():
    data = make_panel()
    expected = weigh(censoring=LOSS).regress("y ~ cumsum(a)", rows="last").compare({"no": 0, "late": [0, 0, 1, 1]})
    month = pl.date(2020, ON_TIME + 9, 1)
    for time in (month, month.cast(pl.String), ON_TIME * 7 - 14):
        changed = data.sort("marker").with_columns(pl.format("u{}", "id").alias("id"), period=time)
        changed = changed.with_columns(pl.col("a").replace_strict({0: "no", 1: "yes"}))
        for table in (changed, changed.to_pandas()):
            model = weigh(table, MODEL.replace("lag(a)", "lag(a, fill='no')"), censoring=LOSS).regress(
                "y ~ cumsum(a)", rows="last"
            )
            contrast = model.compare({"no": "no", "late": [0, 0, "yes", "yes"]})
            assert_allclose([contrast.estimate, contrast.se], [expected.estimate, expected.se], 1e-7)
    means = weigh(data.with_columns(period=month), censoring=LOSS).regress("y ~ a + C(period)", rows="all")
    assert means.means(periods="2020-11-01").columns["period"] == [datetime.date(2020, 11, 1)] * 2


def test_regimes_average_over_every_unit():
    data = make_panel()
    model = weigh(censoring=LOSS).regress("y ~ lag(a) + cumsum(a)*female + period", rows="all")
    b = dict(zip(model.columns["term"], model.columns["estimate"], strict=True))
    female = data.filter(ON_TIME == 0)["female"].mean()
    expected = (
        b["Intercept"] + 2 * b["period"] + b["lag(a)"] + b["cumsum(a)"] + female * (b["female"] + b["cumsum(a):female"])
    )
    assert cell(model.means({"once": [0, 1, 0, 0]}).table, "estimate", period=2) == pytest.approx(expected)


def test_units_are_dropped_whole():
    data = make_panel().with_columns(pl.when((pl.col("id") > 4) | (ON_TIME != 1)).then("marker"))
    gone = data.select(pl.col("marker").is_null().any().over("id"))["marker"].to_numpy()
    weights = weigh(data, censoring=LOSS, missing="drop").weights
    assert not weights[gone].any()
    assert_allclose(weights[~gone], weigh(data.filter(~gone), censoring=LOSS).weights, 1e-8)


def test_learners_keep_a_unit_in_one_fold():
    seen = []

    class Spy(LogisticRegression):
        def fit(self, x, y, sample_weight=None):
            seen.append(np.unique(x[:, -1], return_counts=True))
            return super().fit(x, y, sample_weight)

    data = make_panel().filter(pl.len().over("id") == 4)
    assert weigh(data, "a ~ marker + size", method=Spy()).weights.std() > 0
    assert len(seen) > 1
    assert all(len(units) < data["id"].n_unique() and set(rows) == {4} for units, rows in seen)


@pytest.mark.parametrize("options", [{}, {"pooled": False}, {"formula": "a ~ C(period) + marker"}, {"method": "cbps"}])
@pytest.mark.parametrize("stabilize", [True, False])
def test_a_period_with_one_treatment_has_a_factor_of_one(options, stabilize):
    data = make_panel().with_columns(pl.col("a") * (ON_TIME > 0))
    weighting = weigh(data, censoring=LOSS, stabilize=stabilize, **options)
    assert (weighting.to_frame().filter(ON_TIME == 0)["treatment_factor"] == 1).all()
    assert weighting.regress("y ~ cumsum(a)", rows="last").compare({"a": 0, "b": [0, 1, 1, 1]}).se > 0


@pytest.mark.parametrize(("name", "value"), [("a", 0), ("a", 1), ("arm", "low"), ("dose", 0.0)])
def test_a_pooled_model_leaves_out_a_period_with_no_choice(name, value):
    data = make_panel().with_columns(pl.when(ON_TIME > 0).then(name).otherwise(pl.lit(value)).alias(name))
    weighting, later = weigh(data, f"{name} ~ marker"), data["period"].to_numpy() > 0
    assert (weighting.weights[~later] == 1).all()
    assert_allclose(weighting.weights[later], weigh(data.filter(later), f"{name} ~ marker").weights, 1e-8)
    assert "No choice" in repr(weighting)


def test_a_period_with_no_start_by_chance_stays_in_the_model():
    data = absorbed(make_panel(30, 8))
    rows = data.filter(in_unit(pl.col("a").shift(fill_value=0)) == 0)
    assert (rows.group_by("period").agg(pl.col("a").max())["a"] == 0).any()
    weighting = weigh(data, "a ~ marker", absorbing=True, stabilize=False)
    factors = weighting.to_frame().join(rows, on=["id", "period"], maintain_order="right")["treatment_factor"]
    assert_allclose(factors, 1 / own_probability("a ~ marker", rows.to_pandas()), 1e-7)


def test_a_treatment_that_time_decides_fails():
    assert weigh(make_panel().with_columns(a=ON_TIME > 1)).verdict.status == "fail"


def test_a_censoring_model_that_ignores_a_period_without_loss_is_flagged():
    data = make_panel(1_000).with_columns(pl.col("lost") * (ON_TIME < 3))
    for loss, flagged in ((LOSS, True), (f"{LOSS} + C(period)", False)):
        assert ("loss" in [finding.check for finding in weigh(data, censoring=loss).verdict.findings]) == flagged


@pytest.mark.parametrize("missing", ["error", "drop", "indicator"])
def test_a_past_outcome_is_a_confounder_though_lost_rows_lack_it(missing):
    data = make_panel().with_columns(before=in_unit(pl.col("y").shift(fill_value=0)))
    weighting = weigh(data, f"{MODEL} + lag(y)", censoring=LOSS, missing=missing)
    assert_allclose(weighting.weights, weigh(data, f"{MODEL} + before", censoring=LOSS).weights, 1e-8)
    assert "lag(y)" in weighting.balance("dose").names
    assert weighting.regress("y ~ a", rows="all").compare(periods=3).se > 0


def test_uneven_starts_and_ends_are_named():
    data = make_panel().filter(~((pl.col("id") == 7) & (ON_TIME == 0)) & ~of_seven(3))
    words = " ".join(repr(weigh(data, censoring=LOSS).regress("y ~ cumsum(a)", rows="last")).split())
    assert "The last row of 1 unit comes before period = 3" in words
    assert "The first row of 1 unit comes after period = 0" in words


def test_covariates_that_rule_out_a_treatment_are_refused():
    weighting = weigh(make_panel().with_columns(pl.col("a") * pl.col("female")), censoring=LOSS)
    assert weighting.verdict.status == "fail"
    with pytest.raises(eq.SeparationError, match="female"):
        weighting.regress("y ~ a", rows="last")


def test_a_long_product_neither_underflows_nor_leaks_between_units():
    rng = np.random.default_rng(0)
    data = pl.DataFrame(
        {"id": np.repeat([1, 2], 2_000), "period": np.tile(np.arange(2_000), 2), "a": rng.integers(2, size=4_000)}
    )
    assert_allclose(weigh(data, "a ~ 1").weights, 1, 1e-9)
    with pytest.raises(eq.FitError, match="stabilize"):
        weigh(data, "a ~ 1", stabilize=False)


def test_one_bad_period_does_not_hide():
    data = make_panel(4_000, 8, seed=3).with_columns(
        z=pl.Series(np.random.default_rng(0).normal(size=1))[0] + pl.col("dose")
    )
    data = data.with_columns(pl.col("z") + 0.5 * pl.col("a") * (ON_TIME == 5))
    weighting = weigh(data, censoring=LOSS)
    assert weighting.verdict.status != "fail"
    (finding,) = weighting.balance("z").verdict.findings
    assert finding.level == "fail"
    assert "z where period = 5" in finding.problem


def test_balance_and_periods_follow_their_definitions():
    data, weighting = make_panel(), weigh()
    rows = data.with_columns(w=weighting.weights, before=in_unit(pl.col("a").shift())).filter(ON_TIME == 2)
    mean = (
        rows.filter(before=1)
        .group_by("a")
        .agg((pl.col("w") * pl.col("marker")).sum() / pl.col("w").sum())
        .sort("a")["w"]
    )
    sd = rows.group_by("a").agg(pl.col("marker").var(ddof=0))["marker"].mean() ** 0.5
    smd = cell(weighting.balance().by_history, "smd", period=2, history="after a = 1", covariate="marker")
    assert smd == pytest.approx((mean[1] - mean[0]) / sd)
    w, table = rows["w"], weighting.periods().table
    expected = {
        "at_risk": len(w),
        "n[1]": rows["a"].sum(),
        "mean": w.mean(),
        "max": w.max(),
        "ess": w.sum() ** 2 / (w * w).sum(),
    }
    assert {name: cell(table, name, period=2) for name in expected} == pytest.approx(expected)


def test_factors_multiply_to_the_weight_and_results_print():
    weighting = weigh(censoring=LOSS, pooled=False)
    frame = weighting.to_frame()
    factors = frame.select(pl.reduce(lambda a, b: a * b, pl.selectors.ends_with("_factor"))).to_series()
    assert_allclose(product(frame, factors), weighting.weights)
    capped = weighting.truncate(quantiles=(0.05, 0.95))
    assert capped.n_capped == pytest.approx(0.1 * np.count_nonzero(weighting.weights), abs=2)
    assert set(weighting.coefficients["factor"]) == {"treatment", "numerator", "censoring", "censoring_numerator"}
    doses = weigh(formula="dose ~ lag(dose) + marker")
    assert (
        np.abs(doses.balance().columns["correlation"]).max()
        < np.abs(doses.balance().columns["correlation_before"]).max()
    )
    for result in (capped, doses, weighting.balance(), weighting.periods(), capped.regress("y ~ a", rows="all")):
        assert repr(pickle.loads(pickle.dumps(result))) == repr(result)


def test_the_report_has_each_figure(tmp_path):
    weighting = weigh(make_panel().rename({"marker": "<b>"}), "a ~ `<b>`", censoring="lost ~ a")
    page = weighting.report(tmp_path / "r.html", sections=[weighting.regress("y ~ a", rows="last")]).read_text("utf-8")
    assert page.count("<figure>") == 3
    assert "<b>" not in page


def of_seven(period):
    return (pl.col("id") == 7) & (period == ON_TIME)


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (lambda d: pl.concat([d, d.filter(of_seven(1))]), {}, r"more than once, first period = 1.*id 7"),
        (lambda d: d.filter(~of_seven(1)), {}, r"gap.*id 7"),
        (lambda d: d.with_columns(lost=of_seven(0) * 1), {"censoring": LOSS}, r"rows after lost = 1.*id 7"),
        (lambda d: d.with_columns(a=of_seven(0) * 1), {"absorbing": True}, r"stops.*id 7"),
        (lambda d: d.with_columns(size=1 + of_seven(1)), {"sampling_weights": "size"}, r"'size' changes.*id 7"),
        (lambda d: d.with_columns(clinic=ON_TIME), {"cluster": "clinic"}, "'clinic' changes"),
        (lambda d: d.with_columns(period=pl.format("v{}", ON_TIME)), {}, "order is not known"),
        (lambda d: d.with_columns(id=pl.when(~of_seven(1)).then("id")), {"missing": "drop"}, "'id' is missing"),
        (None, {"formula": "a ~ cumsum(a)"}, "both sides"),
        (None, {"formula": "a ~ lag(a, 0)"}, "at least 1"),
        (None, {"formula": "a ~ cumsum(arm)"}, "labels cannot be added"),
        (None, {"stabilize": "a"}, "include the treatment"),
        (None, {"method": "entropy"}, "has none"),
        (None, {"formula": "dose ~ marker", "absorbing": True}, "needs arms"),
    ],
)
def test_bad_designs_are_refused(change, options, words):
    with pytest.raises(eq.EquipoiseError, match=words):
        weigh(change(make_panel()) if change else None, **options)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda w: w.regress("y ~ a + female"), 'rows="last"'),
        (lambda w: w.regress("marker ~ a + female", rows="all"), "used to fit"),
        (lambda w: w.regress("y ~ a", rows="all"), "'female' unbalanced"),
        (lambda w: w.regress("y ~ a + female + marker", rows="all").means(), "'marker' changes"),
        (lambda w: w.regress("y ~ a + female", rows="all").means({"short": [1, 1]}), "2 values"),
        (lambda w: w.regress("y ~ a + female", rows="all").means({"odd": 2}), "not a level"),
        (lambda w: w.regress("y ~ a + female", rows="all").means(periods=[9]), "no period"),
        (lambda w: w.regress("y ~ a + female", rows="all").predict(), "whole regime"),
        (lambda w: w.regress("y ~ female", rows="all").compare(), "does not involve"),
        (lambda w: eq.weight(make_panel(), "a ~ lag(marker)"), "weight_over_time"),
    ],
)
def test_bad_models_are_refused(call, words):
    with pytest.raises(eq.EquipoiseError, match=words):
        call(weigh(censoring=LOSS, stabilize="female"))


def test_wide_to_long():
    wide = pl.DataFrame({"who": ["p", "q"], "sex": [1, 0], "a1": ["no", "yes"], "a2": ["yes", None], "y": [2.5, None]})
    long = eq.wide_to_long(wide, {"a": ["a1", "a2"], "y": [None, "y"]}, id="who", time="year", times=[2001, 2005])
    expected = {"who": ["p", "p", "q"], "year": [2001, 2005, 2001], "sex": [1, 1, 0], "a": ["no", "yes", "yes"]}
    assert long.to_dict(as_series=False) == expected | {"y": [None, 2.5, None]}
    assert eq.wide_to_long(wide.to_pandas(), {"a": ["a1", "a2"]})["id"].tolist() == [0, 0, 1]
    assert eq.wide_to_long(wide, {"y": ["y"]}, id="who")["who"].to_list() == ["p", "q"]
    with pytest.raises(eq.OptionError, match="every period"):
        eq.wide_to_long(wide, {"a": ["a1", "a2"], "y": ["y"]})
    with pytest.raises(eq.OptionError, match="two columns named 'sex'"):
        eq.wide_to_long(wide, {"sex": ["a1", "a2"]})


def test_the_report_describes_no_few_units(tmp_path):
    few = pl.col("id") < 3
    data = make_panel().with_columns(ward=pl.when(few).then(pl.lit("secret")).otherwise(pl.lit("main")), rare=few * 1)
    weighting = weigh(data, f"{MODEL} + ward", censoring=LOSS)
    sections = [weighting.regress(formula, rows="all") for formula in ("rare ~ a", "y ~ a + ward", "y ~ a")]
    page = weighting.report(tmp_path / "r.html", sections=sections).read_text("utf-8")
    assert "secret" not in page
    assert page.count("Withheld. It rests") == 2
    with pytest.raises(eq.OptionError, match="web page"):
        weighting.report(tmp_path / "data.csv")
