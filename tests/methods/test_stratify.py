import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import equipoise as eq

from support import FORMULA, TERMS
from support.contract import Contract, every_use


@every_use([eq.Stratify()])
class TestStratify(Contract):
    pass


@pytest.mark.parametrize(("estimand", "target"), [("ATE", [0, 1]), ("ATT", [1]), ("ATC", [0])])
def test_the_effect_averages_those_of_the_strata(cohort, estimand, target):
    scores, a, y = eq.weight(cohort, FORMULA).scores, cohort["treat"].to_numpy(), cohort["y"].to_numpy()
    in_target = np.isin(a, target)
    strata = np.searchsorted(np.quantile(scores[in_target], [0.25, 0.5, 0.75], method="inverted_cdf"), scores)
    effects = np.array([y[(strata == s) & (a == 1)].mean() - y[(strata == s) & (a == 0)].mean() for s in range(4)])
    weighting = eq.weight(cohort, FORMULA, method=eq.Stratify(strata=4), estimand=estimand)
    assert weighting.effect("y").estimate == pytest.approx(effects[strata[in_target]].mean())
    assert_allclose(weighting.to_frame()["stratum"], strata + 1)
    assert_allclose(weighting.scores, scores)


def test_the_error_is_that_of_a_saturated_model_of_the_strata(cohort):
    weighting = eq.weight(cohort, FORMULA, method="stratify")
    saturated = eq.weight(cohort.with_columns(weighting.to_frame()["quintile"]), "treat ~ C(quintile)")
    assert weighting.effect("y").ci == pytest.approx(saturated.effect("y").ci)


def test_each_of_three_arms_has_its_own_strata(cohort):
    weighting = eq.weight(cohort, f"arm ~ {TERMS}", method="stratify")
    fifths = weighting.scores[:, 1].argsort().argsort() // 120
    assert_allclose(np.bincount(fifths, weighting.weights * (cohort["arm"] == "low").to_numpy()), 120)


@pytest.mark.parametrize("method", ["cbps", eq.GLM(link="probit"), eq.Scores("true_score")], ids=str)
def test_it_wraps_any_method_with_scores(cohort, method):
    weighting = eq.weight(cohort, FORMULA, method=eq.Stratify(method))
    assert_allclose(weighting.scores, eq.weight(cohort, FORMULA, method=method).scores)
    assert len(set(weighting.weights)) <= 10
    assert weighting.trim((0.2, 0.8)).n_trimmed > 0


def test_equal_scores_share_a_stratum(cohort):
    weighting = eq.weight(cohort, "treat ~ female", method="stratify")
    assert_allclose(weighting.weights, eq.weight(cohort, "treat ~ female").weights)
    assert "leaves 2 of the 5" in repr(weighting)


def test_refusals(cohort):
    with pytest.raises(eq.OptionError, match="'entropy' has none"):
        eq.weight(cohort, FORMULA, method=eq.Stratify("entropy"))
    with pytest.raises(eq.OptionError, match="strata=1 "):
        eq.Stratify(strata=1)
    with pytest.raises(eq.FitError, match="no row with treat = 1 in stratum 1"):
        eq.weight(cohort.filter((pl.col("treat") == 0) | (pl.col("age") > 55)), "treat ~ age", method="stratify")
