import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import equipoise as eq

from support import FORMULA, cell
from support.contract import Contract, every_use


@every_use([eq.GLM()])
class TestLogit(Contract):
    pass


@every_use([eq.GLM(link="probit")])
class TestProbit(Contract):
    pass


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_coefficients_match_statsmodels(cohort, link):
    ours = eq.weight(cohort, FORMULA, method=eq.GLM(link=link)).coefficients
    theirs = getattr(smf, link)(FORMULA, cohort.to_pandas()).fit(disp=False, tol=1e-12)
    for name in theirs.params.index:
        term = name.replace("[T.", "[")
        assert cell(ours, "estimate", term=term) == pytest.approx(theirs.params[name], rel=1e-7)
        assert cell(ours, "se", term=term) == pytest.approx(theirs.bse[name], rel=1e-6)
        assert cell(ours, "p_value", term=term) == pytest.approx(theirs.pvalues[name], rel=1e-5)
    assert ("odds_ratio" in ours.columns) == (link == "logit")


def test_clustered_coefficients_match_statsmodels(cohort):
    ours = eq.weight(cohort, FORMULA, cluster="clinic").coefficients
    clustered = {"groups": cohort["clinic"].to_numpy(), "use_correction": False}
    theirs = smf.logit(FORMULA, cohort.to_pandas()).fit(disp=False, cov_type="cluster", cov_kwds=clustered)
    g = cohort["clinic"].n_unique()
    assert cell(ours, "se", term="age") == pytest.approx(theirs.bse["age"] * np.sqrt(g / (g - 1)))


def test_multinomial_scores_match_statsmodels(cohort):
    table = cohort.with_columns(code=pl.col("arm").rank("dense")).to_pandas()
    theirs = smf.mnlogit("code ~ age + female + region", table).fit(disp=False, tol=1e-12)
    assert_allclose(eq.weight(cohort, "arm ~ age + female + region").scores, theirs.predict(), 1e-7)


def test_overlap_weights_balance_exactly(cohort):
    assert_allclose(eq.weight(cohort, FORMULA, estimand="ATO").balance().table["smd"], 0, atol=1e-9)


def test_a_redundant_column_is_named_and_has_no_coefficient(cohort):
    weighting = eq.weight(cohort, "treat ~ age + female + I(2*age - female)")
    assert "Redundant   I(2*age - female)" in repr(weighting)
    assert cell(weighting.coefficients, "estimate", term="I(2*age - female)") is None


def test_a_link_for_two_arms_is_refused_for_three(cohort):
    with pytest.raises(eq.OptionError, match="probit"):
        eq.weight(cohort, "arm ~ age", method=eq.GLM(link="probit"))


@pytest.mark.parametrize("rare_level", [False, True])
def test_a_large_fit_solves_the_score_equations_on_any_thread_count(monkeypatch, rare_level):
    rng = np.random.default_rng(0)
    x, rare = rng.lognormal(size=140_001), np.arange(140_001) < 3
    a = np.where(rare, np.arange(len(x)) % 2, rng.random(len(x)) < 1 / (1 + np.exp(1 - 0.3 * x)))
    table = pl.DataFrame({"a": a, "x": x, "z": rare if rare_level else x**0.5, "y": x + rng.normal(size=len(x))})
    results = []
    for threads in "13":
        monkeypatch.setenv("EQUIPOISE_THREADS", threads)
        weighting = eq.weight(table, "a ~ x + z", estimand="ATO")
        results.append((weighting.weights.tobytes(), weighting.effect("y").se))
    assert results[0] == results[1]
    assert_allclose(np.array([x**0, x, table["z"]]) @ (a - weighting.scores) / len(x), 0, atol=1e-9)
