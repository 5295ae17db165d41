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


def test_a_row_alone_in_its_stratum_still_adds_to_the_error():
    """Stratum 1 has one treated row, which stands for 50 and so carries half of its arm's weight."""
    rows = np.arange(100)
    a, y = (rows == 0) | (rows >= 75), np.random.default_rng(0).normal(size=100) + 10 * (rows == 0)
    table = pl.DataFrame({"a": a, "x": rows >= 50, "y": y})
    weighting = eq.weight(table, "a ~ x", method=eq.Stratify(strata=2))
    mean, se = weighting.effect("y").means["estimate", "se"].row(1)
    deviations = y[75:] - y[75:].mean()
    second = (y[75:].mean() - mean) / 100 + np.r_[np.zeros(25), deviations / 50]
    assert se == pytest.approx(np.hypot((y[0] - mean) / 2, np.linalg.norm(second)))
    assert "Only one row has a = True in stratum 1 of 2" in repr(weighting)


def test_refusals(cohort):
    with pytest.raises(eq.OptionError, match="'entropy' has none"):
        eq.weight(cohort, FORMULA, method=eq.Stratify("entropy"))
    with pytest.raises(eq.OptionError, match="strata=1 "):
        eq.Stratify(strata=1)
    with pytest.raises(eq.FitError, match=r"no row with treat = 1 in strat(um|a) 1"):
        eq.weight(cohort.filter((pl.col("treat") == 0) | (pl.col("age") > 55)), "treat ~ age", method="stratify")
