"""A result must still pickle once it has been used, when its lazily computed parts are all in place."""

import inspect
import pickle
from contextlib import suppress

import polars as pl
import pytest

import equipoise as eq
from equipoise.lazy import cached_property

from support import FORMULA

FEW = eq.Bootstrap(20)
RESULTS = {
    "weighting": lambda w: w,
    "censoring balance": lambda w: w.balance(of="censoring"),
    "tmle in subgroups": lambda w: w.effect("event", estimator="tmle", by="female", scale="ratio"),
    "ipwra": lambda w: w.effect("y", estimator="ipwra", se=FEW),
    "outcomes": lambda w: w.effect(["y", "event"]),
    "quantiles": lambda w: w.effect("y", quantiles=[0.25, 0.5]),
    "test": lambda w: w.effect("y").test(),
    "E-value": lambda w: w.effect("event").e_value(),
    "bounds": lambda w: w.effect("y", estimator="aipw").sensitivity(2),
    "influence": lambda w: w.effect("y").influence(2),
    "regression": lambda w: w.regress("visits ~ treat + age", family="poisson", offset="log(time)"),
    "predictions": lambda w: w.regress("grade ~ treat + age", family="ordinal", se=FEW).predict(),
    "contrast": lambda w: w.regress("grade ~ treat", family="multinomial").contrast(),
}


@pytest.fixture(scope="module", params=["one table", "imputed"])
def weighting(request, cohort):
    data = cohort.head(400).with_columns(grade=pl.col("visits").clip(0, 2))
    tables = data if request.param == "one table" else [data, data.with_columns(pl.col("income").reverse())]
    return eq.weight(tables, FORMULA, censoring="lost ~ treat + age", stabilize=True)


@pytest.mark.parametrize("name", RESULTS)
def test_a_used_result_pickles(weighting, name):
    result = RESULTS[name](weighting)
    printed = repr(result)
    for attribute, _ in inspect.getmembers(type(result), lambda member: isinstance(member, property | cached_property)):
        with suppress(eq.EquipoiseError):  # Such as `estimate`, of a table with several.
            getattr(result, attribute)
    assert repr(pickle.loads(pickle.dumps(result))) == printed
