import re

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.stats import gaussian_kde, norm

import equipoise as eq
from equipoise.methods.density import fit_from_predicted_dose
from equipoise.numerics.densities import kernel_sums

from support import TERMS, assert_influence_matches_nudges, cell
from support.contract import Contract, every_use

FORMULA = f"dose ~ {TERMS}"


@every_use([eq.GLM(density="kernel"), eq.Entropy(moments=2), eq.Weights("true_score")], kinds=["continuous"])
class TestDoses(Contract):
    pass


def normal_density(data, formula):
    residuals = smf.ols(formula, data.to_pandas()).fit().resid.to_numpy()
    return norm.pdf(residuals, scale=residuals.std())


def test_normal_weights_are_a_ratio_of_densities(cohort):
    weighting, conditional = eq.weight(cohort, FORMULA), normal_density(cohort, FORMULA)
    assert_allclose(weighting.weights, normal_density(cohort, "dose ~ 1") / conditional, 1e-8)
    assert_allclose(weighting.to_frame()["density"], conditional, 1e-8)
    assert weighting.scores is None


def test_coefficients_match_statsmodels(cohort):
    ours, theirs = eq.weight(cohort, FORMULA).coefficients, smf.ols(FORMULA, cohort.to_pandas()).fit()
    assert cell(ours, "estimate", term="age") == pytest.approx(theirs.params["age"])
    assert cell(ours, "se", term="age") == pytest.approx(theirs.bse["age"] * np.sqrt(theirs.df_resid / len(cohort)))


def test_kernel_weights_match_scipy(cohort):
    def density(formula):
        residuals = smf.ols(formula, cohort.to_pandas()).fit().resid.to_numpy()
        return gaussian_kde(residuals, 0.9 * len(cohort) ** -0.2 * residuals.std() / residuals.std(ddof=1))(residuals)

    weighting = eq.weight(cohort, FORMULA, method=eq.GLM(density="kernel"))
    assert_allclose(weighting.weights, density("dose ~ 1") / density(FORMULA), 1e-8)


def test_kernel_sums_match_their_definition():
    rng = np.random.default_rng(0)
    z, amounts = rng.standard_cauchy(200), rng.normal(size=200)
    gaps = z[:, None] - z
    sums, slopes = kernel_sums(z, amounts, np.array([0.3]))
    assert_allclose(sums, norm.pdf(gaps, scale=0.3) @ amounts, atol=1e-9)
    assert_allclose(slopes, -(gaps / 0.09 * norm.pdf(gaps, scale=0.3)) @ amounts, atol=1e-9)


def test_a_predicted_dose_gives_the_same_weights(cohort):
    weighting = eq.weight(cohort, FORMULA)
    predicted, sample = weighting.to_frame()["predicted_dose"].to_numpy(), weighting.analysis.sample
    assert_allclose(
        fit_from_predicted_dose(sample.treatment, predicted, np.ones(600)).weights.values, weighting.weights
    )


def test_a_dose_far_from_zero_changes_nothing(cohort):
    for method in ("glm", "entropy"):
        moved = eq.weight(cohort.with_columns(pl.col("dose") * 1e6 + 1e11), FORMULA, method=method)
        assert_allclose(moved.weights, eq.weight(cohort, FORMULA, method=method).weights, 1e-6)


def test_entropy_weights_meet_their_conditions(cohort):
    weights = eq.weight(cohort, "dose ~ age + income", method="entropy", sampling_weights="survey_weight").weights
    values, survey = cohort["dose", "age", "income"].to_numpy().T, cohort["survey_weight"].to_numpy()
    z = (values - np.average(values, axis=1, weights=survey)[:, None]) / values.std(axis=1)[:, None]
    terms = np.vstack([z, z[0] * z[1:]])
    assert_allclose(terms @ weights, 0, atol=1e-6)
    assert weights.sum() == pytest.approx(survey.sum())
    # They have the greatest entropy if their log is linear in the terms that they balance.
    assert np.linalg.lstsq(np.c_[terms.T, z[0] ** 0], np.log(weights / survey))[1] < 1e-16


def test_a_tolerance_bounds_the_correlations(cohort):
    weighting = eq.weight(cohort, FORMULA, method=eq.Entropy(tolerance=0.05))
    table = weighting.balance().table
    assert 0.0499 < table["correlation"].abs().max() <= 0.05
    assert_allclose(table["target_smd"], 0, atol=1e-7)
    assert_influence_matches_nudges(weighting.analysis, weighting.regress("y ~ dose").function)


def test_correlations_out_of_reach_are_explained(cohort):
    with pytest.raises(eq.FitError, match=r"high\[True\] \(doses from 8.*no nearer than"):
        eq.weight(cohort.with_columns(high=pl.col("dose") > 8), "dose ~ age + C(high)", method="entropy")


@pytest.mark.parametrize("tolerance", [0, 0.6])
def test_the_tolerance_that_an_error_suggests_can_be_met(tolerance):
    dose = np.random.default_rng(0).normal(size=600)
    table = pl.DataFrame({"dose": dose, "x": np.exp(dose)})
    with pytest.raises(eq.FitError) as error:
        eq.weight(table, "dose ~ x", method=eq.Entropy(tolerance=tolerance))
    suggested = float(re.search(r"tolerance=([\d.]+)", error.value.hint)[1])
    assert tolerance < suggested < 1
    weighting = eq.weight(table, "dose ~ x", method=eq.Entropy(tolerance=suggested))
    assert weighting.balance().table["correlation"].abs().max() <= suggested


def test_a_loose_tolerance_on_a_strong_correlation_is_met():
    x, noise = np.random.default_rng(0).normal(size=(2, 600))
    table = pl.DataFrame({"x": x, "dose": x + 0.05 * noise})
    weighting = eq.weight(table, "dose ~ x", method=eq.Entropy(tolerance=0.9))
    covariance = np.cov(x, table["dose"], aweights=weighting.weights)
    assert covariance[0, 1] / covariance.diagonal().prod() ** 0.5 == pytest.approx(0.9, abs=1e-6)


def test_the_verdict_fails_when_one_row_has_all_the_weight():
    x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    table = pl.DataFrame({"x": np.r_[x, 15], "dose": np.r_[x + noise, 0]})
    assert ("fail", "ess") in [(one.level, one.check) for one in eq.weight(table, "dose ~ x").verdict.findings]


def test_correlations_match_their_definition(cohort):
    weighting = eq.weight(cohort, FORMULA)
    pair = cohort["dose", "age"].to_numpy().T
    table, cobalt = (weighting.balance(convention=name).table for name in ("equipoise", "cobalt"))
    assert cell(table, "correlation_before", covariate="age") == pytest.approx(np.corrcoef(pair)[0, 1])
    covariance = np.cov(pair, aweights=weighting.weights)
    for found, variances in ((table, covariance.diagonal()), (cobalt, pair.var(axis=1, ddof=1))):
        assert cell(found, "correlation", covariate="age") == pytest.approx(covariance[0, 1] / variances.prod() ** 0.5)


def test_the_verdict_fails_on_a_correlation(cohort):
    (finding,) = eq.weight(cohort, "dose ~ female").balance(covariates=["age"]).verdict.findings
    assert (finding.level, finding.check) == ("fail", "correlation")
    assert "age" in finding.problem


@pytest.mark.parametrize(("slope", "flagged"), [(0.4, False), (0.8, True)])
def test_the_verdict_warns_of_infinite_variance(slope, flagged):
    x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    table = pl.DataFrame({"x": x, "a": slope * x + noise})
    weighting = eq.weight(table, "a ~ x")
    assert weighting.overlap().r_squared == pytest.approx(np.corrcoef(x, table["a"])[0, 1] ** 2)
    advice = [finding.advice for finding in weighting.verdict.findings if finding.check == "r_squared"]
    assert advice == ['Use method="entropy".'] * flagged
    assert "R²" not in repr(eq.weight(table, "a ~ x", method="entropy"))


def test_a_numerator_can_depend_on_covariates(cohort):
    weighting = eq.weight(cohort, FORMULA, stabilize="female")
    assert_allclose(weighting.weights, normal_density(cohort, "dose ~ female") / normal_density(cohort, FORMULA), 1e-8)
    assert_allclose(eq.weight(cohort, FORMULA, stabilize=True).weights, eq.weight(cohort, FORMULA).weights)
    with pytest.raises(eq.OptionError, match="fixed numerator"):
        eq.weight(cohort, FORMULA, stabilize=0.5)


@pytest.mark.parametrize("method", ["glm", "entropy", "energy"])
def test_subgroups_are_fitted_apart_and_must_be_adjusted_for(cohort, method):
    weighting = eq.weight(cohort, "dose ~ age + income", by="female", method=method)
    alone = eq.weight(cohort.filter(female=1), "dose ~ age + income", method=method)
    assert_allclose(weighting.weights[cohort["female"] == 1], alone.weights, 1e-5, 1e-6)
    assert weighting.balance().verdict.status == "pass"
    with pytest.raises(eq.EquipoiseError, match="female"):
        weighting.regress("y ~ dose")


@pytest.mark.parametrize("method", ["glm", eq.GLM(density="kernel"), "entropy", "energy"], ids=str)
def test_influence_through_every_stage(cohort, method):
    options = {"stabilize": "region", "censoring": "lost ~ dose + age", "by": "female"}
    weighting = eq.weight(cohort, "dose ~ age + region", method=method, **options).truncate(cap=2)
    assert weighting.n_capped > 0
    assert weighting.to_frame().select(pl.exclude("id", "treatment")).sum_horizontal().is_finite().all()
    assert "Follow-up" in repr(weighting)
    function = weighting.regress("y_followup ~ dose + female + region").function
    assert_influence_matches_nudges(weighting.analysis, function, rows=(0, 2, int(cohort["lost"].arg_max())))


def test_overlap_is_shown_by_fifths_of_the_dose(cohort):
    weighting = eq.weight(cohort, FORMULA)
    lowest = weighting.weights[cohort["dose"].arg_sort()[:120]]
    row = weighting.overlap().by_dose.row(0, named=True)
    assert (row["n"], row["lower"]) == (120, cohort["dose"].min())
    assert row["ess"] == pytest.approx(lowest.sum() ** 2 / (lowest @ lowest))
    assert "Share of the weight" in repr(weighting.overlap())


def test_what_a_dose_cannot_do_is_refused(cohort):
    with pytest.raises(eq.FitError, match="determine 'dose' exactly"):
        eq.weight(cohort.with_columns(twice=2 * pl.col("dose")), "dose ~ twice")
    with pytest.raises(eq.FitError, match="Where female = 1: Every row has the same"):
        eq.weight(cohort.with_columns(pl.col("dose") * (1 - pl.col("female"))), "dose ~ age", by="female")
    weighting = eq.weight(cohort, FORMULA)
    for call in (lambda: weighting.trim((0.1, 0.9)), lambda: weighting.effect("y"), lambda: weighting.balance().pairs):
        with pytest.raises(eq.OptionError):
            call()
