"""Sparse designs and the solver that forms no Hessian give what dense designs and Newton's method give."""

import pickle
import tracemalloc
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import equipoise as eq
from equipoise.data import storage
from equipoise.numerics import sparse as sparse_matrix
from equipoise.numerics.blocks import InMemory
from equipoise.numerics.sparse import Sparse
from equipoise.numerics.wide import WideModel

from support import load
from support.contract import Contract, every_use

LASSO, RIDGE = eq.GLM(penalty="lasso", strength=0.004), eq.GLM(penalty="ridge", strength=0.02)
TOLERANT = [method(tolerance=0.05) for method in (eq.Entropy, eq.SBW, eq.IPT, eq.CBPS)]


@pytest.fixture
def make_sparse(monkeypatch):
    """From this call on, every design is sparse, and has several blocks."""

    def switch():
        monkeypatch.setattr(storage, "FEWEST_SPARSE_COLUMNS", 0)
        monkeypatch.setattr(storage, "MAX_DENSITY", 1)
        monkeypatch.setattr(sparse_matrix, "_BLOCK_ROWS", 350)

    return switch


@cache
def claims(n_rows=3_000, n_codes=240):
    """A table, a matrix of rare codes and counts, and their names."""
    rng = np.random.default_rng(0)
    codes = sparse.random_array((n_rows, n_codes), density=6 / n_codes, random_state=rng, format="csr")
    codes.data = np.where(codes.indices % 4, 1.0, np.ceil(3 * codes.data))
    age, risk = rng.normal(60, 10, n_rows), codes[:, :20] @ rng.normal(0, 0.5, 20)
    treat = (risk + (age - 60) / 20 + rng.logistic(size=n_rows) > 0.3) * 1
    table = {"treat": treat, "age": age, "y": treat + risk + rng.normal(size=n_rows), "g": rng.integers(2, size=n_rows)}
    return pd.DataFrame(table, index=np.arange(n_rows) + 7), codes, [f"code {j}" for j in range(n_codes)]


def numbers(w):
    table = w.balance(["smd", "variance_ratio", "ks"], convention="cobalt").columns
    effect = w.effect("y").table
    return [w.weights, *(table[name] for name in ("smd", "variance_ratio", "ks")), effect["estimate"], effect["se"]]


def assert_same(first, second):
    for own, other in zip(numbers(first), numbers(second), strict=True):
        assert_allclose(own, other, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    ("treatment", "method"),
    [
        *(("treat", method) for method in (LASSO, RIDGE, *TOLERANT, eq.GLM(penalty="lasso"), eq.GLM(penalty="ridge"))),
        *(("treat", method) for method in ("glm", "cbps", "entropy", "sbw", "energy", eq.GLM(firth=True))),
        *(("arm", method) for method in (LASSO, RIDGE, *TOLERANT[:3], "glm", "cbps")),
    ],
    ids=str,
)
def test_sparse_equals_dense(treatment, method, make_sparse):
    data = load("cohort.csv").with_columns(pl.when(pl.col("id") % 17 > 0).then("income"))
    options = {"method": method, "sampling_weights": "survey_weight", "missing": "drop"}
    formula = f"{treatment} ~ bs(age, df=4) + income + female * region"
    dense = eq.weight(data, formula, **options)
    assert isinstance(dense.analysis.sample.design.matrix, InMemory)
    make_sparse()
    w = eq.weight(data, formula, **options)
    assert isinstance(w.analysis.sample.design.matrix, Sparse)
    assert_same(w, dense)


@every_use([LASSO, RIDGE, *TOLERANT[:2]], kinds=("binary",), estimands=("ATE",))
class TestContract(Contract):
    keeps_settings = True

    @pytest.fixture(autouse=True)
    def _sparse(self, make_sparse):
        make_sparse()


@pytest.mark.parametrize("method", [LASSO, TOLERANT[0]], ids=str)
def test_every_way_to_pass_sparse_columns(method, monkeypatch):
    table, codes, names = claims()
    held = pd.DataFrame.sparse.from_spmatrix(codes, table.index, names).fillna(0).astype(pd.SparseDtype(float, 0))
    plain = pd.concat([table, held.sparse.to_dense()], axis=1)
    ways = [eq.with_sparse(table, codes, names), pd.concat([table, held], axis=1), pl.from_pandas(plain)]
    fits = [eq.weight(data, "treat ~ age + age:`code 1`", covariates=names, method=method) for data in ways]
    monkeypatch.setattr(storage, "MAX_DENSITY", 0)
    dense = eq.weight(plain, "treat ~ age + age:`code 1`", covariates=names, method=method)
    assert not isinstance(dense.analysis.fit.models[0].model, WideModel)
    for w in fits:
        assert isinstance(w.analysis.fit.models[0].model, WideModel)
        assert_same(w, dense)
        assert_allclose(w.coefficients["estimate"], dense.coefficients["estimate"], atol=1e-6)
    assert fits[0].to_frame().index.equals(table.index)
    assert repr(pickle.loads(pickle.dumps(fits[0]))) == repr(dense)


def test_a_matrix_is_copied_and_its_repeated_entries_are_added():
    matrix = sparse.csc_array(([1.0, 2.0, 4.0], [2, 0, 2], [0, 3, 3]), shape=(3, 2))
    data = eq.with_sparse(pl.DataFrame({"a": [0, 1, 0]}), matrix, ["x", "empty"])
    assert matrix.indices.tolist() == [2, 0, 2]
    matrix.data[:] = 9
    assert data.column("x").tolist() == [2, 0, 5]
    assert data.column("empty").tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("matrix", "names", "message"),
    [
        (np.eye(2), ["x", "z"], "not a two-dimensional SciPy sparse"),
        (sparse.eye_array(3), ["x", "y", "z"], "3 × 3, for a table of 2 rows"),
        (sparse.eye_array(2), ["x"], "and 1 name"),
        (sparse.eye_array(2), "xz", "must list"),
        (sparse.eye_array(2), ["x", "a"], "named 'a'"),
        (sparse.diags_array([1, np.nan]), ["x", "z"], "missing or infinite values in 'z'"),
    ],
)
def test_an_unusable_matrix_is_refused(matrix, names, message):
    with pytest.raises(eq.DataError, match=message):
        eq.with_sparse(pl.DataFrame({"a": [0, 1]}), matrix, names)


def test_a_sparse_column_with_missing_values_follows_the_rule_for_them():
    table, codes, _ = claims()
    values = np.where(np.arange(len(table)) < 3, np.nan, codes[:, [0]].toarray()[:, 0])
    data = table.assign(x=pd.arrays.SparseArray(values, fill_value=0))
    with pytest.raises(eq.DataError, match=r"'x' \(3 rows\)"):
        eq.weight(data, "treat ~ x")
    assert eq.weight(data, "treat ~ x", missing="drop").n_dropped == 3


def test_a_factor_of_many_levels_gives_each_its_share_treated():
    rng = np.random.default_rng(0)
    site = rng.integers(400, size=40_000)
    data = pd.DataFrame({"site": site, "treat": (rng.random(len(site)) < 0.3 + site / 1000) * 1})
    w = eq.weight(data, "treat ~ C(site)")
    assert isinstance(w.analysis.sample.design.matrix, Sparse)
    assert_allclose(w.scores, data.groupby("site")["treat"].transform("mean"), 1e-8)


@pytest.fixture(scope="module")
def very_wide():
    table, codes, names = claims(20_000, 6_000)
    return eq.with_sparse(table, codes, names), names


def test_thousands_of_columns_take_little_memory_and_meet_the_conditions_for_a_minimum(very_wide):
    (data, names), (table, codes, _) = very_wide, claims(20_000, 6_000)
    tracemalloc.start()
    w = eq.weight(data, treatment="treat", covariates=names, method=eq.GLM(penalty="lasso", strength=0.005))
    assert w.effect("y").se > 0
    assert len(w.balance().table) == len(w.coefficients) - 1 == 6_000
    assert w.overlap().common_support
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6  # The Hessian would take 288 MB, and the dense design 960 MB.
    sd = np.sqrt(codes.power(2).mean(axis=0) - codes.mean(axis=0) ** 2)
    slopes = (table["treat"].to_numpy() - w.scores) @ codes / len(table) / sd
    signs = np.sign(w.coefficients["estimate"].to_numpy()[1:])
    assert 500 < np.count_nonzero(signs) < 3_000
    assert_allclose(slopes[signs != 0], 0.005 * signs[signs != 0], atol=1e-9)
    assert np.abs(slopes).max() < 0.005 + 1e-9


@pytest.mark.parametrize(
    ("method", "estimand"), [(eq.Entropy(tolerance=0.1), "ATC"), (eq.SBW(tolerance=0.12), "ATE")], ids=str
)
def test_a_tolerance_holds_for_thousands_of_columns(very_wide, method, estimand):
    data, names = very_wide
    w = eq.weight(data, "treat ~ age", covariates=names, method=method, estimand=estimand)
    assert_allclose(w.balance().table["smd"].abs().max(), method.tolerance, 1e-3)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("glm", "6,000 columns, past the limit of 5,000 for logistic regression.*a penalty or a tolerance"),
        ("entropy", "5,000 for entropy balancing"),
        ("energy", "5,000 for energy"),
        (eq.SBW(tolerance=0.1, interactions=True), "Products of 6,000 covariates"),
        (eq.SBW(tolerance=0.1, moments=2), "Powers and quantiles of 6,000 covariates"),
    ],
)
def test_what_needs_a_hessian_is_refused_by_name(very_wide, method, message):
    data, names = very_wide
    with pytest.raises(eq.DataError, match=message):
        eq.weight(data, treatment="treat", covariates=names, method=method)
