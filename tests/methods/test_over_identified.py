import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import least_squares
from scipy.special import expit
from scipy.stats import chi2, f

import equipoise as eq
from equipoise.diagnostics.overidentification import j_test_table, j_tests

from support import FORMULA
from support.contract import Contract, every_use

METHOD = eq.CBPS(over_identified=True)


@every_use([METHOD], estimands=["ATE", "ATT"])
class TestContract(Contract):
    pass


def the_tests(weighting):
    return j_tests(weighting.analysis.fit.models, weighting.analysis.clusters)


def two_step_gmm(table, estimand):
    """The fitted scores, each row's moments as a function of the coefficients, and the fit."""
    x = np.column_stack([np.ones(len(table)), table["age"] / 10 - 5, table["income"] / 1e4])
    a = table["treat"].to_numpy()

    def moments(beta, a):
        e = expit(x @ beta)
        balance = (a - e) / (1 - e) / (e if estimand == "ATE" else 1)
        return np.c_[x * (a - e)[:, None], x * balance[:, None]]

    first = sm.Logit(a, x).fit(disp=False, tol=1e-12).params
    chances = {1: expit(x @ first), 0: expit(-x @ first)}
    covariance = sum(moments(first, arm).T * chance @ moments(first, arm) for arm, chance in chances.items())
    whiten = np.linalg.inv(np.linalg.cholesky(covariance))
    fit = least_squares(lambda beta: whiten @ moments(beta, a).sum(axis=0), first, "3-point", xtol=1e-14, ftol=1e-14)
    return expit(x @ fit.x), moments(fit.x, a) @ whiten.T, fit


@pytest.mark.parametrize("estimand", ["ATE", "ATT"])
def test_scores_and_j_are_those_of_two_step_gmm(cohort, estimand):
    weighting = eq.weight(cohort, "treat ~ age + income", method=METHOD, estimand=estimand)
    scores, _, fit = two_step_gmm(cohort, estimand)
    assert_allclose(weighting.scores, scores, 1e-6)
    (test,) = the_tests(weighting)
    assert test[1:] == pytest.approx((2 * fit.cost, 3, chi2.sf(2 * fit.cost, 3)), rel=1e-6)


def test_with_clusters_j_is_hotellings_test_of_the_moments_that_the_fit_leaves(cohort):
    _, rows, fit = two_step_gmm(cohort, "ATE")
    left = rows @ np.linalg.svd(fit.jac)[0][:, 3:]
    totals = np.array(
        [left[(cohort["clinic"] == clinic).to_numpy()].sum(axis=0) for clinic in cohort["clinic"].unique()]
    )
    g, mean = len(totals), totals.mean(axis=0)
    statistic = g * mean @ np.linalg.solve(np.cov(totals.T), mean)
    (test,) = the_tests(eq.weight(cohort, "treat ~ age + income", method=METHOD, cluster="clinic"))
    assert test[1:] == pytest.approx((statistic, 3, f.sf(statistic * (g - 3) / (3 * (g - 1)), 3, g - 3)), rel=1e-5)


def test_a_saturated_model_has_nothing_to_test(cohort):
    weighting = eq.weight(cohort, "treat ~ region", method=METHOD)
    assert_allclose(weighting.weights, eq.weight(cohort, "treat ~ region").weights)
    (test,) = the_tests(weighting)
    assert test.df == 0
    assert test.describe().startswith("none")


def test_each_subgroup_has_a_test_and_other_fits_have_none(cohort):
    models = eq.weight(cohort, "treat ~ age", method=METHOD, by="female").analysis.fit.models
    assert j_test_table(models, None)["df"] == [2, 2]
    with pytest.raises(eq.OptionError, match="over_identified"):
        j_test_table(eq.weight(cohort, FORMULA, method="cbps").analysis.fit.models, None)
    with pytest.raises(eq.OptionError, match="tolerance"):
        eq.CBPS(over_identified=True, tolerance=0.1)
