import numpy as np
import polars as pl
import pytest
from scipy.stats import ks_2samp

import equipoise as eq

from support import FORMULA, cell


def mean_and_variance(x, w, unbiased=False):
    return np.average(x, weights=w), float(np.cov(x, aweights=w, ddof=int(unbiased)))


def test_means_and_distances_from_the_target_follow_their_definitions(cohort):
    weighting = eq.weight(cohort, FORMULA, estimand="ATO", sampling_weights="survey_weight")
    row = weighting.balance(["smd", "variance_ratio"]).table.row(by_predicate=pl.col("covariate") == "age", named=True)
    x, a, c = (cohort[name].to_numpy() for name in ("age", "treat", "survey_weight"))
    (m0, v0), (m1, v1) = mean_and_variance(x, c * (1 - a)), mean_and_variance(x, c * a)
    target, spread = mean_and_variance(x, c * weighting.scores * (1 - weighting.scores))
    after, variance = mean_and_variance(x, weighting.weights * a)
    sd = np.sqrt((v0 + v1) / 2)
    expected = {"mean_before[0]": m0, "mean_before[1]": m1, "mean[1]": after, "target_mean": target, "sd": sd}
    expected |= {"target_smd_before[0]": (m0 - target) / sd, "target_smd[1]": (after - target) / sd}
    expected |= {"target_variance_ratio[1]": variance / spread, "variance_ratio_before": v1 / v0}
    assert {name: row[name] for name in expected} == pytest.approx(expected)


def test_ks_with_ties_matches_scipy(cohort):
    table = eq.weight(cohort, FORMULA).balance("ks").table
    age, a = cohort["age"].to_numpy(), cohort["treat"].to_numpy() == 1
    assert cell(table, "ks_before", covariate="age") == pytest.approx(ks_2samp(age[a], age[~a]).statistic)
    assert cell(table, "target_ks_before[1]", covariate="age") == pytest.approx(ks_2samp(age[a], age).statistic)


@pytest.mark.parametrize("estimand", ["ATE", "ATT", "ATC", "ATO"])
def test_cobalts_convention(cohort, estimand):
    weighting = eq.weight(cohort, FORMULA, estimand=estimand)
    table = weighting.balance(convention="cobalt").table
    x, a, female = (cohort[name].to_numpy() for name in ("age", "treat", "female"))
    v0, v1 = x[a == 0].var(ddof=1), x[a == 1].var(ddof=1)
    variance = {"ATE": (v0 + v1) / 2, "ATT": v1, "ATC": v0, "ATO": mean_and_variance(x, weighting.weights, True)[1]}
    assert cell(table, "sd", covariate="age") == pytest.approx(np.sqrt(variance[estimand]))
    assert cell(table, "smd_before", covariate="female") == pytest.approx(female[a == 1].mean() - female[a == 0].mean())
    assert cell(table, "measure", covariate="female") == "raw difference"


def test_which_rows_the_table_has(cohort):
    weighting = eq.weight(cohort, "treat ~ cr(age, df=3) + female + region")
    levels = [f"region[{level}]" for level in sorted(cohort["region"].unique())]
    assert weighting.balance().table["covariate"].to_list() == ["age", "female", *levels]
    names = weighting.balance(covariates=["income"], squares=True, interactions=True).table["covariate"].to_list()
    assert {"income", "I(age**2)", "I(income**2)", "age:female", "age:region[west]"} <= set(names)
    assert "I(female**2)" not in names


def test_the_verdict_fails_on_a_covariate_left_out(cohort):
    weighting = eq.weight(cohort, "treat ~ female")
    assert weighting.verdict.status == "pass"
    (finding,) = weighting.balance(covariates="age").verdict.findings
    assert (finding.level, finding.check) == ("fail", "smd")
    assert "age" in finding.problem


def test_three_arms_show_the_worst_pair(cohort):
    balance = eq.weight(cohort, "arm ~ age", reference="usual").balance(covariates="income")
    pairs = balance.pairs.filter(covariate="income")
    means = dict(cohort.group_by("arm").agg(pl.col("income").mean()).rows())
    sd = np.sqrt(cohort.group_by("arm").agg(pl.col("income").var(ddof=0))["income"].mean())
    assert cell(pairs, "smd_before", arm="low", reference="usual") == pytest.approx(
        (means["low"] - means["usual"]) / sd
    )
    assert abs(cell(balance.table, "smd", covariate="income")) == pairs["smd"].abs().max()


def test_overlap_follows_its_definitions(cohort):
    weighting = eq.weight(cohort, FORMULA, stabilize=True, id="id")
    overlap, e, a = weighting.overlap(), weighting.scores, cohort["treat"].to_numpy() == 1
    low, high = max(e[a].min(), e[~a].min()), min(e[a].max(), e[~a].max())
    assert overlap.common_support == (low, high)
    assert np.array_equal(overlap.outside, (e < low) | (e > high))
    assert cell(overlap.table, "total_over_target", arm=1) == pytest.approx((1 / e[a]).sum() / len(e))
    top = overlap.largest.filter(arm=1).row(0, named=True)
    assert top["share"] == pytest.approx((1 / e[a]).max() / (1 / e[a]).sum())
    assert top["id"] == cohort["id"][int(np.where(a, e, 1).argmin())]


def test_a_dominant_weight_draws_cautions(cohort):
    table = cohort.with_columns(w=pl.when(pl.col("id") == 1).then(200.0).otherwise(1.0))
    verdict = eq.weight(table, "treat ~ 1", method=eq.Weights("w")).verdict
    assert (verdict.status, [finding.check for finding in verdict.findings]) == ("caution", ["ess", "largest_weight"])
