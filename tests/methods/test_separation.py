import numpy as np
import polars as pl
import pytest
from scipy.optimize import linprog

import equipoise as eq

from support import assert_influence_matches_nudges


def separable_rows(x, a):
    """By the definition: the rows whose margin some direction raises while it lowers nobody's."""
    margins = np.c_[np.ones(len(a)), x] * (2 * a - 1)[:, None]
    programs = (linprog(-row, A_ub=-margins, b_ub=np.zeros(len(a)), bounds=(-1, 1)) for row in margins)
    return np.array([program.fun < -1e-7 for program in programs])


@pytest.mark.parametrize("link", ["logit", "probit"])
@pytest.mark.parametrize("seed", range(25))
def test_scores_are_0_or_1_for_just_the_separable_rows(seed, link):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 3, size=(22, 4)) * 1.0
    a = (x @ [2, -2, 1, 0] - 1 + rng.logistic(size=22) > 0).astype(int)
    table = pl.DataFrame(x * [1, 1e3, 1e-3, 1] + 7).with_columns(a=a)
    scores = eq.weight(table, treatment="a", covariates=table.columns[:4], method=eq.GLM(link=link)).scores
    assert np.array_equal((scores == 0) | (scores == 1), separable_rows(x, a))


@pytest.fixture
def no_treated_in(cohort):
    return lambda region: cohort.with_columns(pl.col("treat") * (pl.col("region") != region))


@pytest.mark.parametrize("region", ["north", "south", "west"])
def test_the_refusal_names_the_level_even_when_it_is_the_reference(no_treated_in, region):
    weighting = eq.weight(no_treated_in(region), "treat ~ age + region")
    with pytest.raises(eq.SeparationError, match=rf"treat = 1, because of region\[{region}\]\. .*separation.*ATO"):
        weighting.effect("y")
    assert weighting.verdict.status == "fail"
    assert "se" not in weighting.coefficients.columns


@pytest.mark.parametrize("estimand", ["ATT", "ATO", "ATM", "ATEN"])
def test_rows_outside_the_target_change_nothing(no_treated_in, estimand):
    table = no_treated_in("west")
    whole = eq.weight(table, "treat ~ age + region", estimand=estimand)
    rest = eq.weight(table.filter(pl.col("region") != "west"), "treat ~ age + region", estimand=estimand)
    assert whole.effect("y").ci == pytest.approx(rest.effect("y").ci)
    assert_influence_matches_nudges(whole.analysis, whole.effect("y").function)


def test_trimming_removes_separation_by_a_combination(cohort):
    lead = pl.col("visits") - pl.col("district")
    table = cohort.with_columns(treat=pl.when(lead == 0).then("treat").otherwise((lead > 0).cast(int)))
    weighting = eq.weight(table, "treat ~ age + visits + district")
    with pytest.raises(eq.SeparationError, match="because of visits and district"):
        weighting.effect("y")
    tied = eq.weight(table.filter(lead == 0), "treat ~ age + visits")
    assert weighting.trim(rule="separation").effect("y").ci == pytest.approx(tied.effect("y").ci)


def test_complete_separation_still_has_diagnostics():
    table = pl.DataFrame({"a": [0, 0, 0, 1, 1, 1], "x": range(6), "y": [3, 1, 4, 1, 5, 9]})
    for estimand in ("ATE", "ATT", "ATO"):
        weighting = eq.weight(table, "a ~ x", estimand=estimand)
        assert weighting.scores.tolist() == [0, 0, 0, 1, 1, 1]
        assert weighting.overlap().common_support == ()
        assert "Fail" in repr(weighting)
        assert "empty" in repr(weighting.overlap())
        with pytest.raises(eq.EquipoiseError):
            weighting.effect("y")


def test_one_impossible_arm_of_three():
    table = pl.DataFrame({"arm": list("aabbccaaab"), "site": list("nnnnnnssss"), "y": range(10)})
    weighting = eq.weight(table, "arm ~ site")
    assert weighting.scores[-1].tolist() == [pytest.approx(0.75), pytest.approx(0.25), 0]
    with pytest.raises(eq.SeparationError, match=r"4 rows .* arm = c, because of site\[s\]"):
        weighting.effect("y")


def test_an_extreme_score_is_not_separation(cohort):
    table = cohort.with_columns(age=pl.when(pl.col("id") == 3).then(1500).otherwise("age"))
    assert eq.weight(table, "treat ~ age").analysis.separation is None
