import re

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import equipoise as eq
from equipoise.effects.means import Hajek
from equipoise.methods.scores import ScoreFactor

from support import FORMULA, TERMS, assert_influence_matches_nudges
from support.cases import cases, check_case
from support.contract import Contract, every_use

METHODS = (eq.Entropy, eq.CBPS, eq.IPT, eq.SBW)


@cases("methods")
def test_reference_case(case):
    check_case(case)


@every_use([method() for method in METHODS])
class TestExact(Contract):
    pass


@every_use([eq.Entropy(tolerance=0.05), eq.CBPS(tolerance=0.05)], kinds=["binary"], estimands=["ATE", "ATT"])
class TestApproximateForTwoArms(Contract):
    keeps_settings = True


@every_use([eq.IPT(tolerance=0.05), eq.SBW(tolerance=0.05)], kinds=["categorical"], estimands=["ATE"])
class TestApproximateForThreeArms(Contract):
    keeps_settings = True


@every_use([eq.Entropy(moments=2, quantiles=0.5), eq.SBW(interactions=True)], kinds=["binary"], estimands=["ATT"])
class TestHigherTerms(Contract):
    keeps_settings = True


def columns_of(table):
    levels = table["region"].to_dummies().to_numpy().T
    return np.array([table["age"], table["income"], table["female"], *levels], float)


def means_by_arm(weighting, arm, values):
    return np.array([np.average(values, axis=-1, weights=weighting.weights * (arm == a)) for a in np.unique(arm)])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("treatment", "treated"), [("treat", None), ("treat", 1), ("arm", None), ("arm", "high")])
def test_arms_get_equal_means_and_totals(cohort, method, treatment, treated):
    options = {"estimand": "ATE" if treated is None else "ATT", "treated": treated, "sampling_weights": "survey_weight"}
    weighting = eq.weight(cohort, f"{treatment} ~ {TERMS}", method=method(), **options)
    arm, x = cohort[treatment].to_numpy(), np.array([np.ones(len(cohort)), *columns_of(cohort)])
    totals = np.array([x @ (weighting.weights * (arm == a)) for a in np.unique(arm)])
    target = x @ (cohort["survey_weight"].to_numpy() * (treated is None or arm == treated))
    expected = totals[0] if method is eq.CBPS and treated is None else target
    assert_allclose(totals, np.broadcast_to(expected, totals.shape), 1e-8)


@pytest.mark.parametrize("method", METHODS)
def test_each_option_balances_its_terms(cohort, method):
    age, female, arm = (cohort[name].to_numpy() for name in ("age", "female", "treat"))
    quartile = np.quantile(age, 0.25, method="inverted_cdf")
    terms = {"moments": (3, age**3), "interactions": (True, age * female), "quantiles": (0.25, age <= quartile)}
    plain = eq.weight(cohort, "treat ~ age + female", method=method())
    for option, (value, term) in terms.items():
        weighting = eq.weight(cohort, "treat ~ age + female", method=method(**{option: value}))
        assert_allclose(*means_by_arm(weighting, arm, term), 1e-8)
        assert not np.isclose(*means_by_arm(plain, arm, term), 1e-5)


def test_high_powers_of_a_covariate_far_from_zero_are_balanced(cohort):
    weighting = eq.weight(cohort.with_columns(pl.col("age") + 1e5), "treat ~ age", method=eq.Entropy(moments=4))
    assert_allclose(*means_by_arm(weighting, cohort["treat"].to_numpy(), cohort["age"].to_numpy() ** 4), 1e-8)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("estimand", ["ATE", "ATT"])
def test_a_tolerance_bounds_every_reported_difference(cohort, method, estimand):
    for formula in [FORMULA] if method is eq.CBPS else [FORMULA, f"arm ~ {TERMS}"]:
        treated = "high" if estimand == "ATT" and formula != FORMULA else None
        weighting = eq.weight(cohort, formula, method=method(tolerance=0.04), estimand=estimand, treated=treated)
        balance = weighting.balance().columns
        assert sum(name.startswith("region") for name in balance["covariate"]) == cohort["region"].n_unique()
        assert 0.035 < np.abs(balance["smd"]).max() <= 0.04


@pytest.mark.parametrize(
    ("method", "least", "dispersion", "slope"),
    [
        (eq.Entropy, 0, lambda w: w * np.log(w) - w, np.log),
        (eq.IPT, 1, lambda w: (w - 1) * np.log(w - 1) - w, lambda w: np.log(w - 1)),
        (eq.SBW, 0, lambda w: w**2 / 2, np.positive),
    ],
)
def test_approximate_weights_solve_the_primal_problem(cohort, method, least, dispersion, slope):
    table = cohort.head(90)
    x, treated = columns_of(table), table["treat"].to_numpy() == 1
    z = (x - x.mean(axis=1, keepdims=True)) / np.sqrt((x[:, treated].var(1) + x[:, ~treated].var(1)) / 2)[:, None]
    gaps = np.r_[z[:, treated], -z[:, treated]] / len(table)
    theirs = minimize(
        lambda w: (dispersion(w).sum(), slope(w)),
        np.full(treated.sum(), 1 / treated.mean()),
        jac=True,
        method="SLSQP",
        bounds=[(least + 1e-12, None)] * treated.sum(),
        constraints=[
            {"type": "eq", "fun": lambda w: w.sum() - len(table), "jac": np.ones_like},
            {"type": "ineq", "fun": lambda w: 0.05 - gaps @ w, "jac": lambda w: -gaps},
        ],
        options={"ftol": 1e-13, "maxiter": 500},
    )
    assert_allclose(eq.weight(table, FORMULA, method=method(tolerance=0.1)).weights[treated], theirs.x, atol=1e-4)


def test_cbps_keeps_its_tolerance_when_the_weights_fall_short_of_the_sample():
    rng = np.random.default_rng(0)
    x = rng.normal(size=80)
    table = pl.DataFrame({"x": x, "a": rng.logistic(size=80) < 3 * x})
    weighting = eq.weight(table, "a ~ x", method=eq.CBPS(tolerance=0.5))
    assert weighting.weights.sum() < 2 * len(table)
    assert 0.45 < abs(weighting.balance().columns["smd"][0]) <= 0.5


@pytest.mark.parametrize("method", [method(moments=2, tolerance=0.1) for method in METHODS])
def test_subgroups_are_fitted_as_if_apart(cohort, method):
    together = eq.weight(cohort, "treat ~ age + region", method=method, by="female").weights
    apart = eq.weight(cohort.filter(female=1), "treat ~ age + region", method=method).weights
    assert_allclose(together[cohort["female"].to_numpy() == 1], apart, atol=1e-6)


@pytest.mark.parametrize("method", [eq.Entropy(), eq.SBW()])
@pytest.mark.parametrize("level", ["a first level", "z last level"])
def test_rows_unlike_any_in_the_target_get_no_weight(cohort, method, level):
    unlike = (pl.col("treat") == 0) & (pl.col("id") % 20 == 0)
    table = cohort.with_columns(region=pl.when(unlike).then(pl.lit(level)).otherwise("region"))
    ours, without = (eq.weight(t, FORMULA, method=method, estimand="ATT") for t in (table, table.filter(~unlike)))
    assert ours.weights[table["region"].to_numpy() == level].max() < 1e-9
    assert ours.effect("y").estimate == pytest.approx(without.effect("y").estimate)
    assert ours.effect("y").se == pytest.approx(without.effect("y").se)


def test_redundancy_is_judged_within_each_arm(cohort):
    """The column is 0 in every untreated row, and averages 0 among the treated."""
    deviation = pl.col("treat") * (pl.col("y") - pl.col("y").filter(treat=1).mean())
    weighting = eq.weight(cohort.with_columns(z=deviation), "treat ~ age + z", method="entropy")
    assert [model.redundant for model in weighting.analysis.fit.models] == [["z"], []]
    assert_allclose(weighting.balance().columns["smd"], 0, atol=1e-8)


@pytest.mark.parametrize(("estimand", "treated"), [("ATE", None), ("ATT", "low")])
def test_the_scores_of_tilting_pass_on_their_influence(cohort, estimand, treated):
    analysis = eq.weight(cohort, f"arm ~ {TERMS}", method="ipt", estimand=estimand, treated=treated).analysis
    sample, c = analysis.sample, analysis.case_weights

    def own_score(case_weights):
        return ScoreFactor(analysis.recipe.fit(case_weights).last.fit.scores, sample.arms.member, case_weights, 1)

    on_scores, nudge = cohort["y"].to_numpy(), np.exp(1e-3 * (np.arange(len(c)) == 3))
    up, down = (np.log(own_score(c * factor).values) @ on_scores for factor in (nudge, 1 / nudge))
    assert own_score(c).pull_back(on_scores[None])[0, 3] == pytest.approx((up - down) / 2e-3, rel=1e-4)


@pytest.mark.parametrize("method", [eq.Entropy(), eq.SBW(tolerance=0.02)])
def test_a_large_fit_that_starts_from_a_subsample_is_balanced(method):
    rng = np.random.default_rng(0)
    x = rng.normal(size=140_000)
    table = pl.DataFrame({"x": x, "a": rng.logistic(size=len(x)) < x - 1})
    analysis = eq.weight(table, "a ~ x", method=method, estimand="ATT")
    assert analysis.balance().columns["smd"][0] == pytest.approx(method.tolerance, abs=1e-8)


def test_influence_with_a_tolerance_and_censoring(cohort):
    table = cohort.with_columns(gone=(pl.col("id") % 9 == 4) * 1)
    weighting = eq.weight(table, FORMULA, method=eq.SBW(tolerance=0.05), censoring="gone ~ age", stabilize=True)
    analysis = weighting.analysis
    assert_influence_matches_nudges(analysis, Hajek(cohort["y"].to_numpy(), analysis.sample.arms.codes, 2))


class TestOutOfReach:
    TABLE = pl.DataFrame({"a": [1, 1, 1, 0, 0, 0], "frailty": [5, 6, 7, 1, 2, 3], "age": [1, 3, 2, 3, 1, 2]})

    @pytest.mark.parametrize("method", METHODS)
    def test_the_covariate_its_target_and_its_range_are_named(self, method):
        with pytest.raises(eq.FitError, match=r"a = 0 .* in frailty \(target 6, reachable 1 to 3\)\. .*tolerance.*ATO"):
            eq.weight(self.TABLE, "a ~ age + frailty", method=method(), estimand="ATT")

    def test_weights_of_at_least_one_reach_less_far(self):
        with pytest.raises(eq.FitError, match=r"frailty \(target 4, reachable 1.5 to 2.5\)"):
            eq.weight(self.TABLE, "a ~ frailty", method="ipt")

    @pytest.mark.parametrize("method", [eq.CBPS(), eq.CBPS(over_identified=True)])
    def test_separated_arms_cannot_be_equated(self, method):
        with pytest.raises(eq.FitError, match=r"frailty \(1 to 3 where a = 0 and 5 to 7 where a = 1\)"):
            eq.weight(self.TABLE, "a ~ frailty", method=method)

    @pytest.mark.parametrize("method", [eq.Entropy, eq.IPT, eq.SBW])
    def test_covariates_in_the_way_together_are_named_with_the_least_tolerance(self, cohort, method):
        table = cohort.with_columns(tenure=pl.col("age") + 4 * pl.col("treat") + pl.col("id") % 2)
        with pytest.raises(eq.FitError, match="at once") as caught:
            eq.weight(table, f"{FORMULA} + tenure", method=method())
        assert set(re.findall(r"(\S+) \(target", str(caught.value))) == {"age", "tenure"}
        least = float(re.search(r"tolerance above ([\d.]+)", str(caught.value))[1])
        eq.weight(table, f"{FORMULA} + tenure", method=method(tolerance=1.01 * least))
        with pytest.raises(eq.FitError):
            eq.weight(table, f"{FORMULA} + tenure", method=method(tolerance=0.9 * least))

    def test_the_covariates_are_found_among_hundreds(self):
        rng = np.random.default_rng(0)
        table = pl.DataFrame(rng.normal(size=(1500, 160))).with_columns(a=np.arange(1500) % 2)
        table = table.with_columns(twin=pl.col("column_7") + pl.col("a") + 0.1 * rng.random(1500))
        with pytest.raises(eq.FitError) as caught:
            eq.weight(table, treatment="a", covariates=table.drop("a").columns, method="entropy")
        assert set(re.findall(r"(\S+) \(target", str(caught.value))) == {"column_7", "twin"}

    def test_a_level_that_an_arm_lacks_is_not_dropped_as_redundant(self, cohort):
        table = cohort.filter((pl.col("region") != "south") | (pl.col("treat") == 1))
        with pytest.raises(eq.FitError, match=r"region\[south\] \(target 0\.\d+, reachable only 0\)"):
            eq.weight(table, FORMULA, method="entropy")

    @pytest.mark.parametrize("method", METHODS)
    def test_only_that_member_of_a_batch_fails(self, cohort, method):
        analysis = eq.weight(cohort, FORMULA, method=method()).analysis
        lacking = ((cohort["region"] != "south") | (cohort["treat"] == 1)).to_numpy()
        weights = analysis.refit(np.array([lacking * 1.0, np.ones(len(cohort))])).values
        assert np.isnan(weights[0, lacking]).all()
        assert_allclose(weights[1], analysis.weights.values, atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        *({"moments": value} for value in (0, 1.5, 7, True)),
        *({"quantiles": value} for value in (1, [0.5, 0], "median")),
        *({"tolerance": value} for value in (-0.1, np.nan, np.inf, "0.1")),
        {"interactions": "no"},
    ],
    ids=str,
)
def test_bad_options_are_refused(options):
    with pytest.raises(eq.OptionError, match=next(iter(options))):
        eq.Entropy(**options)


def test_what_a_method_does_not_support_is_refused(cohort):
    with pytest.raises(eq.OptionError, match="no ATO"):
        eq.weight(cohort, FORMULA, method="entropy", estimand="ATO")
    with pytest.raises(eq.OptionError, match="continuous"):
        eq.weight(cohort, "dose ~ age", method="sbw")
    with pytest.raises(eq.OptionError, match=r"tolerance=0\.1 is for a binary"):
        eq.weight(cohort, "arm ~ age", method=eq.CBPS(tolerance=0.1))
