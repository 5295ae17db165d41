import pickle

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import equipoise as eq

from support import FORMULA, TERMS, cell


@pytest.fixture(scope="module")
def data(cohort):
    return cohort.with_columns(
        times=pl.col("id") % 3 + 1,
        grade=pl.col("visits").clip(0, 3),
        rare=(pl.col("event") == 0) & (pl.col("id") % 20 == 0),
        sure=(pl.col("event") == 1) & (pl.col("id") % 10 == 0),
        twin=pl.col("age") * 2,
        never=0,
    )


@pytest.fixture(scope="module")
def weighting(data):
    return eq.weight(data, FORMULA)


def columns(data, *names):
    return sm.add_constant(data.select(names).to_numpy().astype(float), has_constant="add")


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
@pytest.mark.parametrize(
    ("outcome", "options", "family"),
    [
        ("y", {}, sm.families.Gaussian()),
        ("event", {"family": "binomial"}, sm.families.Binomial()),
        ("event", {"family": "binomial", "link": "log"}, sm.families.Binomial(sm.families.links.Log())),
        ("visits", {"family": "poisson", "offset": "log(time)"}, sm.families.Poisson()),
    ],
)
def test_with_fixed_weights_it_is_statsmodels_robust_fit(data, weighting, outcome, options, family):
    offset = np.log(data["time"].to_numpy()) if "offset" in options else None
    x, y = columns(data, "treat", "female", "age"), data[outcome].to_numpy()
    model, near = sm.GLM(y, x, family, offset, var_weights=weighting.weights), [-2.9, 0.25, 0.3, 0.03]
    theirs = model.fit(near, method="newton", max_start_irls=0, cov_type="HC0", tol=1e-13)
    ours = weighting.regress(f"{outcome} ~ treat + female + age", se="fixed", **options)
    assert_allclose(ours.columns["estimate"], theirs.params, 1e-5)
    assert_allclose(ours.columns["se"], theirs.bse, 1e-5)
    assert ours.test("treat", "female").p_value == pytest.approx(
        theirs.wald_test(np.eye(4)[1:3], scalar=True).pvalue, rel=1e-4
    )
    x[:, 1] = 1
    assert ours.predict({"treat": 1}).columns["estimate"] == pytest.approx(theirs.predict(x, offset=offset).mean())


def test_categories_match_statsmodels_on_repeated_rows(data):
    weighting = eq.weight(data, "treat ~ 1", method=eq.Weights("times"))
    repeated = data[np.repeat(np.arange(len(data)), data["times"])]
    x, y = columns(repeated, "treat", "age"), repeated["grade"].to_numpy()
    treated = columns(data.with_columns(treat=1), "treat", "age")

    theirs, ours = sm.MNLogit(y, x).fit(disp=0), weighting.regress("grade ~ treat + age", family="multinomial")
    assert_allclose(ours.columns["estimate"], theirs.params.T.ravel(), 1e-6)
    assert ours.columns["level"] == [1, 1, 1, 2, 2, 2, 3, 3, 3]
    assert_allclose(ours.predict({"treat": 1}).columns["estimate"], theirs.predict(treated).mean(axis=0), 1e-6)

    model = OrderedModel(y, x[:, 1:], distr="logit")
    theirs, ours = model.fit(method="newton", disp=0), weighting.regress("grade ~ treat + age", family="ordinal")
    cuts = model.transform_threshold_params(theirs.params)[1:-1]
    assert_allclose(ours.columns["estimate"], [*-cuts, *theirs.params[:2]], atol=1e-5)
    assert_allclose(ours.predict({"treat": 1}).columns["estimate"], theirs.predict(treated[:, 1:]).mean(axis=0), 1e-5)


def test_reversing_an_ordinal_outcome_reverses_its_slope(weighting):
    levels = ["usual", "low", "high"]
    up, down = (weighting.regress("arm ~ treat", family="ordinal", levels=order) for order in (levels, levels[::-1]))
    assert cell(up.table, "estimate", term="treat") == pytest.approx(-cell(down.table, "estimate", term="treat"))
    assert "usual < low < high" in repr(up)


@pytest.mark.parametrize(("family", "scale"), [("gaussian", "difference"), ("binomial", "ratio")])
def test_a_saturated_model_gives_the_weighted_means_contrasts(data, family, scale):
    weighting = eq.weight(data, f"arm ~ {TERMS}", reference="usual", estimand="ATO", cluster="clinic")
    regression, effect = weighting.regress("event ~ arm", family=family), weighting.effect("event", scale=scale)
    assert regression.columns["term"] == ["Intercept", "arm[high]", "arm[low]"]
    contrast = regression.contrast(scale=scale).columns
    assert contrast["reference_arm"] == ["usual", "usual"]
    for name in ("estimate", "se", "lower", "p_value"):
        assert_allclose(contrast[name], effect.columns[name], 1e-6)


def test_an_interacted_model_averages_to_ipwra(data):
    weighting = eq.weight(data, FORMULA, estimand="ATT")
    contrast = weighting.regress("event ~ treat * (age + region)", family="binomial").contrast()
    assert contrast.ci == pytest.approx(weighting.effect("event", estimator="ipwra", adjust="age + region").ci)


@pytest.mark.parametrize(("labels", "treated"), [({1: "drug", 0: "placebo"}, "drug"), ({1: 1, 0: 2}, 1)])
def test_the_treated_level_keeps_its_sign(data, weighting, labels, treated):
    relabelled = eq.weight(data.with_columns(pl.col("treat").replace_strict(labels)), FORMULA, treated=treated)
    regression = relabelled.regress("y ~ treat")
    assert cell(regression.table, "estimate", term=f"treat[{treated}]") == pytest.approx(weighting.effect("y").estimate)
    assert regression.contrast().estimate == pytest.approx(weighting.effect("y").estimate)


@pytest.mark.parametrize(("factor", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e8)])
def test_the_outcomes_units_do_not_matter(data, weighting, factor, shift):
    rescaled = eq.weight(data.with_columns(pl.col("y") * factor + shift, pl.col("visits") * factor), FORMULA)
    for formula, family, unit in (("y ~ treat + age", "gaussian", factor), ("visits ~ treat + age", "poisson", 1)):
        ours, plain = (w.regress(formula, family=family).columns for w in (rescaled, weighting))
        for name in ("estimate", "se"):
            assert_allclose(ours[name][1:] / unit, plain[name][1:], 1e-6)


def test_setting_the_offset_gives_rates(weighting):
    regression = weighting.regress("visits ~ treat", family="poisson", offset="log(time)")
    rate = regression.predict({"time": 1000, "treat": 0}).columns["estimate"]
    assert rate == pytest.approx(1000 * cell(regression.table, "ratio", term="Intercept"))


def test_with_clusters_one_coefficients_test_is_its_t_test(data):
    regression = eq.weight(data, FORMULA, cluster="clinic").regress("y ~ treat + region")
    assert regression.test().p_value == pytest.approx(cell(regression.table, "p_value", term="treat"))
    assert f"F(3, {data['clinic'].n_unique() - 3})" in repr(regression.test("region"))


def test_a_straight_lines_band_over_all_doses_is_scheffes(data):
    regression = eq.weight(data, f"dose ~ {TERMS}").regress("y ~ dose")
    curve = regression.curve(5 + 1.5 * np.tan(np.linspace(-1.55, 1.55, 60)))
    reach = (curve.columns["band_upper"] - curve.columns["estimate"]) / curve.columns["se"]
    assert_allclose(reach, np.sqrt(stats.chi2.ppf(0.95, 2)), 5e-3)
    assert "extrapolates" in repr(curve)
    assert "extrapolates" not in repr(regression.curve())
    assert "simultaneous band" in regression.curve().plot().caption
    slope = regression.contrast({"dose": 6}, {"dose": 5})
    assert (slope.estimate, slope.se) == pytest.approx(
        [cell(regression.table, c, term="dose") for c in ("estimate", "se")]
    )


def test_a_redundant_column_has_no_number_and_cannot_be_moved_alone(weighting):
    regression = weighting.regress("y ~ treat + age + twin")
    assert cell(regression.table, "estimate", term="twin") is None
    assert "determine twin" in repr(regression)
    assert regression.contrast().ci == pytest.approx(weighting.regress("y ~ treat + age").contrast().ci)
    with pytest.raises(eq.FitError, match="age and twin"):
        regression.predict({"age": 50})


def test_rows_that_are_fitted_exactly_are_pointed_out(data, weighting):
    alone = eq.weight(data.with_columns(first=pl.col("id") == 1), FORMULA).regress("y ~ treat + first")
    assert "fits 1 row exactly, since no others determine first." in alone.context.notes[0]
    assert "fits 1 row exactly" in repr(alone.contrast())
    assert "exactly" not in repr(weighting.regress("y ~ treat + age"))


def test_risks_above_one_are_pointed_out(weighting):
    regression = weighting.regress("event ~ treat + age", family="binomial", link="log")
    assert "risk above 1 for 600 rows" in repr(regression.predict({"age": 120}))
    assert "risk above 1" not in repr(regression.predict({"age": 50}))


def test_a_resample_that_loses_a_level_fails_and_is_counted(data):
    weighting = eq.weight(data.with_columns(few=pl.col("id") <= 2), FORMULA)
    with pytest.raises(eq.EquipoiseError, match="No row is left to estimate a term"):
        weighting.regress("y ~ treat + few", se=eq.Bootstrap(40, kind="resample"))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("event ~ treat + rare", {"family": "binomial"}, r"in 2\d rows .* because of rare \(separation"),
        ("event ~ treat + rare", {"family": "poisson"}, "because of rare"),
        ("event ~ treat + rare", {"family": "multinomial"}, "because of rare"),
        ("event ~ treat + rare", {"family": "ordinal"}, "because of rare"),
        ("event ~ treat + rare", {"family": "binomial", "link": "log"}, "because of rare"),
        ("sure ~ treat + event", {"family": "binomial"}, "because of event"),
        ("never ~ treat", {"family": "binomial"}, "in 600 rows"),
        ("event ~ treat + sure", {"family": "binomial", "link": "log"}, "every risk is below 1"),
        ("y ~ treat", {"family": "poisson"}, "0 or more"),
        ("visits ~ treat", {"family": "binomial"}, "from 0 to 1"),
        ("y ~ treat", {"family": "ordinal"}, "takes 2 to 50"),
        ("arm ~ treat", {"family": "ordinal"}, "alphabetical order"),
        ("arm ~ treat", {"family": "ordinal", "levels": ["low", "high"]}, "once each"),
        ("y ~ treat", {"levels": [1, 2]}, "takes no levels"),
        ("y ~ treat", {"link": "log"}, "no link 'log'"),
        ("y ~ treat", {"family": "poison"}, "Did you mean 'poisson'"),
        ("visits ~ treat", {"family": "poisson", "offset": "region"}, "not one complete number"),
        ("grade ~ treat", {"family": "ordinal", "offset": "age"}, "takes no offset"),
        ("age ~ treat", {}, "used to fit the weights"),
        ("y_followup ~ treat", {}, "censoring="),
        ("y ~ treat + bmi", {}, "missing in 'bmi'"),
    ],
)
def test_refusals(weighting, formula, options, message):
    with pytest.raises(eq.EquipoiseError, match=message):
        weighting.regress(formula, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: r.predict({"aeg": 3}), "Did you mean 'age'"),
        (lambda r: r.predict({"region": "mars"}), "not a level"),
        (lambda r: r.predict({"age": "old"}), "not a finite number"),
        (lambda r: r.predict({"age": range(300)}), "past the limit"),
        (lambda r: r.contrast({"treat": 0}), "those of the reference"),
        (lambda r: r.contrast(reference={"age": 50}), "one reference value"),
        (lambda r: r.curve(), "continuous treatment"),
        (lambda r: r.test("income"), "no term 'income'"),
    ],
)
def test_refusals_after_the_fit(weighting, call, message):
    with pytest.raises(eq.EquipoiseError, match=message):
        call(weighting.regress("y ~ treat + age + region"))


def test_the_numerators_covariates_must_be_in_the_model(data):
    with pytest.raises(eq.OptionError, match="leaves 'female' unbalanced"):
        eq.weight(data, FORMULA, stabilize="female").regress("y ~ treat")


def test_results_pickle_and_print(data):
    regression = eq.weight(data.to_pandas(), FORMULA).regress("grade ~ treat * female", family="ordinal")
    for result in (regression, regression.predict(), regression.contrast({"female": [0, 1]}), regression.test()):
        assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    assert list(regression.predict().table.columns[:3]) == ["treat", "grade", "estimate"]


def test_an_interaction_is_found_in_either_order(weighting):
    model = weighting.regress("y ~ female * treat")
    assert model.test("treat : female").p_value == pytest.approx(model.table["p_value"][-1])


@pytest.mark.parametrize("vast", [1e20, 1e140])
def test_a_weight_that_swamps_the_others_is_refused(data, vast):
    swamped = data.with_columns(given=pl.when(pl.col("id") == data["id"][0]).then(vast).otherwise(1.0))
    with pytest.raises(eq.FitError, match="too uneven"):
        eq.weight(swamped, "treat ~ age", method=eq.Weights("given")).regress("y ~ treat + income + age")
