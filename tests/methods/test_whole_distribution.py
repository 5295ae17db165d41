from itertools import combinations

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import nnls
from scipy.spatial.distance import cdist

import equipoise as eq
from equipoise.methods import whole_distribution
from equipoise.numerics import kernels
from equipoise.numerics.blocks import InMemory
from equipoise.numerics.forms import LowRank

from support import FORMULA, TERMS, load
from support.contract import Contract, every_use


@every_use([eq.Energy(), eq.Kernel(moments=1)])
class TestWholeDistribution(Contract):
    rtol = 2e-6

    @pytest.fixture
    def data(self):
        return load("cohort.csv").head(250)


@pytest.fixture(scope="module")
def small(cohort):
    return cohort.head(150)


def scaled(values, weights):
    return values / np.sqrt(np.atleast_2d(np.cov(values.T, aweights=weights, ddof=0)).diagonal())


def points(data, weights=None):
    return scaled(data["age", "income", "female", "region"].to_dummies("region").to_numpy().astype(float), weights)


def solve(quadratic, linear, groups):
    """The least vᵀQv − 2 linear·v with v ≥ 0 summing to 1 in each group, by Lawson and Hanson's method."""
    # The penalty on the sums also makes Q positive definite, and the method of multipliers makes them exact.
    root, multipliers = np.linalg.cholesky(quadratic + 100 * groups.T @ groups), np.full(len(groups), 100.0)
    for _ in range(15):
        v, _ = nnls(root.T, np.linalg.solve(root, linear + multipliers @ groups))
        multipliers += 100 * (1 - groups @ v)
    return v


@pytest.mark.parametrize("method", [eq.Energy(), eq.Kernel(), eq.Kernel(ridge=1e-5, bandwidth=2)], ids=str)
@pytest.mark.parametrize(("name", "focal"), [("treat", None), ("treat", 1), ("arm", None), ("arm", "low")])
def test_weights_match_an_independent_solver(small, method, name, focal):
    survey, arms = small["survey_weight"].to_numpy(), small[name].to_numpy()
    x = points(small, survey)
    distances = cdist(x, x)
    k = -distances if method.name == "energy" else np.exp(-(distances**2) / (2 * x.shape[1] * method.bandwidth**2))
    rows = arms != focal
    target = survey * (True if focal is None else ~rows)
    groups = np.array([arms == arm for arm in set(arms) - {focal}], float)
    signs = [*groups, *(one - other for one, other in combinations(groups, 2) if focal is None)]
    quadratic = sum(k * np.outer(sign, sign) for sign in signs) + np.diag(method.ridge / 2 * survey.mean() / survey)
    expected = solve(quadratic[rows][:, rows], (k @ target)[rows] / target.sum(), groups[:, rows])

    options = {} if focal is None else {"estimand": "ATT", "treated": focal}
    weights = eq.weight(small, f"{name} ~ {TERMS}", method=method, sampling_weights="survey_weight", **options).weights
    assert_allclose(weights[rows] / target.sum(), expected, atol=1e-6)
    assert_allclose(weights[~rows], survey[~rows])


def test_weights_for_a_dose_match_an_independent_solver(small):
    n, x, a = len(small), points(small), scaled(small[["dose"]].to_numpy(), None)
    of_x, of_a, centre, share = cdist(x, x), cdist(a, a), np.eye(n) - 1 / n, 1 / (1 + np.sqrt(x.shape[1]))
    margins = (1 - share) * of_x + share * of_a
    quadratic = (centre @ of_x @ centre) * (centre @ of_a @ centre) - margins + 5e-5 * np.eye(n)
    expected = solve(quadratic, -margins.mean(axis=1), np.ones((1, n)))
    assert_allclose(eq.weight(small, f"dose ~ {TERMS}", method="energy").weights / n, expected, atol=1e-6)


@pytest.mark.parametrize("rank", [None, 40])
@pytest.mark.parametrize(("name", "statistic"), [("treat", "smd"), ("arm", "smd"), ("dose", "correlation")])
def test_moments_are_balanced_exactly(cohort, name, statistic, rank):
    weighting = eq.weight(cohort, f"{name} ~ {TERMS}", method=eq.Energy(moments=2, interactions=True, rank=rank))
    assert_allclose(weighting.balance(squares=True, interactions=True).table[statistic], 0, atol=1e-7)
    assert weighting.weights.min() >= 0


def test_exact_means_leave_out_a_level_that_the_target_lacks(cohort):
    table = cohort.filter((pl.col("region") != "west") | (pl.col("treat") == 0))
    weighting = eq.weight(table, FORMULA, method=eq.Energy(moments=1), estimand="ATT")
    assert not weighting.weights[table["region"] == "west"].any()
    assert_allclose(weighting.balance().table["smd"], 0, atol=1e-7)
    with pytest.raises(eq.FitError, match=r"region\[west\].*leave out moments="):
        eq.weight(table, FORMULA, method=eq.Energy(moments=1))


@pytest.mark.parametrize("estimand", ["ATE", "ATT"])
def test_the_low_rank_form_removes_most_of_the_distance(cohort, monkeypatch, estimand):
    x, treated = points(cohort), cohort["treat"].to_numpy() == 1

    def distance(weights):
        gap = weights * np.where(treated, 1 / weights[treated].sum(), -1 / weights[~treated].sum())
        return -gap @ cdist(x, x) @ gap

    exact = eq.weight(cohort, FORMULA, method="energy", estimand=estimand)
    monkeypatch.setattr(whole_distribution, "MAX_EXACT_ROWS", 599)
    monkeypatch.setattr(whole_distribution, "LANDMARKS", 150)
    approximate = eq.weight(cohort, FORMULA, method="energy", estimand=estimand)
    before, best, reached = (distance(w) for w in (np.ones(600), exact.weights, approximate.weights))
    assert 0.95 < (before - reached) / (before - best) < 1
    assert approximate.ess[0] > 0.9 * exact.ess[0]
    assert "approximate" in repr(approximate)
    assert "approximate" not in repr(exact)


@pytest.mark.parametrize("name", ["treat", "dose"])
def test_a_full_rank_is_exact(small, name):
    exact, full = (eq.weight(small, f"{name} ~ {TERMS}", method=eq.Energy(rank=rank)) for rank in (None, 150))
    assert_allclose(full.weights, exact.weights, atol=1e-5)


def test_an_updated_low_rank_inverse_is_the_inverse():
    rng = np.random.default_rng(0)
    form, vector = LowRank(rng.normal(size=(5, 40)), np.ones(40)), rng.normal(size=40)
    first, second = (np.where(rng.random(40) < 0.15, np.inf, 0.5) for _ in range(2))
    kept, found = np.isfinite(second), form.rough_inverse(second, form.rough_inverse(first))(vector)
    matrix = form.features.T @ form.features + 1.5 * np.eye(40)
    assert_allclose(matrix[kept] @ found, vector[kept], atol=1e-6)
    assert not found[~kept].any()


def test_discrete_covariates_give_the_saturated_weights(cohort):
    energy = eq.weight(cohort, "treat ~ region + female", method="energy")
    assert_allclose(energy.weights, eq.weight(cohort, "treat ~ region * female").weights, 1e-4)


def test_the_thread_count_changes_no_digit(cohort, monkeypatch):
    results = set()
    for threads in "13":
        monkeypatch.setenv("EQUIPOISE_THREADS", threads)
        results.add(eq.weight(cohort, FORMULA, method="energy").weights.tobytes())
    assert len(results) == 1


def test_the_standard_error_uses_residuals(cohort):
    weighting = eq.weight(cohort, FORMULA, method=eq.Energy(moments=1))
    x, y, influence = points(cohort), cohort["y"].to_numpy(), 0.0
    for arm, sign in ((0, -1), (1, 1)):
        weights = weighting.weights * (cohort["treat"] == arm).to_numpy()
        fitted = x @ np.linalg.lstsq(x * weights[:, None] ** 0.5, y * weights**0.5)[0]
        influence += sign * (weights * (y - fitted) + fitted - fitted.mean()) / len(y)
    effect = weighting.effect("y")
    assert effect.se == pytest.approx(np.linalg.norm(influence))
    assert effect.se < weighting.effect("y", se="fixed").se
    assert weighting.effect("y", se=eq.Bootstrap(replicates=200)).se == pytest.approx(effect.se, rel=0.15)
    assert "residuals" in repr(effect)


def test_too_few_rows_for_residuals_fall_back_on_fixed_weights(cohort):
    weighting = eq.weight(cohort.head(30), FORMULA, method="energy")
    assert weighting.effect("y").se == pytest.approx(weighting.effect("y", se="fixed").se)
    assert "too small for residuals" in repr(weighting)


@pytest.mark.parametrize("limit", [600, 599])
def test_energy_distances_match_their_definition(cohort, monkeypatch, limit):
    monkeypatch.setattr(kernels, "MAX_EXACT_ROWS", limit)
    monkeypatch.setattr(kernels, "LANDMARKS", 200)
    x, treated = points(cohort), cohort["treat"].to_numpy() == 1
    one, other = x[treated], x[~treated]
    expected = 2 * cdist(one, other).mean() - cdist(one, one).mean() - cdist(other, other).mean()
    found = kernels.energy_distances(InMemory(7 * x.T), np.ones(600), np.array([treated, ~treated]) * 1.0)
    assert found[0, 1] == pytest.approx(expected, rel=1e-9 if limit == 600 else 0.03)


@pytest.mark.parametrize(
    "options", [{"ridge": 0}, {"moments": 1.5}, {"rank": 1}, {"rank": True}, {"bandwidth": "1"}, {"interactions": 1}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(eq.OptionError, match=next(iter(options))):
        eq.Kernel(**options)


def test_too_large_a_rank_is_refused_at_once():
    table = pl.DataFrame({"a": np.arange(200_000) % 2, "x": np.arange(200_000.0)})
    with pytest.raises(eq.OptionError, match="rank of 3,000 or less"):
        eq.weight(table, "a ~ x", method=eq.Energy(rank=4000))
