import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import equipoise as eq

from support import FORMULA, TERMS, cell


@pytest.mark.parametrize("estimator", ["hajek", "horvitz_thompson", "aipw", "tmle"])
def test_weights_fitted_apart_give_each_subgroups_own_analysis(cohort, estimator):
    options = {"estimator": estimator, "scale": "ratio"}
    whole = eq.weight(cohort, "treat ~ age + income", by="region").effect("event", by="region", **options)
    for (region,), part in cohort.group_by("region"):
        weighting = eq.weight(part, "treat ~ age + income")
        assert [cell(whole.table, end, region=region) for end in ("lower", "upper")] == pytest.approx(
            weighting.effect("event", **options).ci
        )
        assert_allclose(whole.subgroup_balance[region].columns["smd"], weighting.balance().columns["smd"], atol=1e-7)


@pytest.mark.parametrize(("scale", "family"), [("difference", "gaussian"), ("odds_ratio", "binomial")])
def test_the_test_of_their_difference_is_that_of_the_interaction(cohort, scale, family):
    weighting = eq.weight(cohort, f"arm ~ {TERMS}", cluster="clinic")
    effect = weighting.effect("event", by="region", scale=scale, pairs=True, reference="low")
    regression = weighting.regress("event ~ arm * region", family=family)
    assert effect.heterogeneity.df == 2 * 3
    assert effect.heterogeneity.p_value == pytest.approx(regression.test("arm:region").p_value)
    assert effect.test().p_value == pytest.approx(regression.test("arm").p_value)


def test_imbalance_within_a_subgroup_is_pointed_out():
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=4_000), np.arange(4_000) % 2
    treat = rng.logistic(size=4_000) < x * (2 * group - 1)
    table = pl.DataFrame({"x": x, "group": group, "treat": treat, "y": x})
    assert "not balanced where group = 0 or group = 1" in repr(eq.weight(table, "treat ~ x").effect("y", by="group"))
    assert "not balanced" not in repr(eq.weight(table, "treat ~ x", by="group").effect("y", by="group"))


def test_subgroups_adjust_for_the_numerator(cohort):
    stabilised, plain = (eq.weight(cohort, FORMULA, stabilize=s).effect("y", by="female") for s in ("female", False))
    assert_allclose(stabilised.columns["lower"], plain.columns["lower"])


def test_a_column_with_one_of_our_names_overwrites_nothing(cohort):
    weighting = eq.weight(cohort, FORMULA)
    effect = weighting.effect("y", by="arm")
    assert effect.columns["arm_"] == ["high", "low", "usual"]
    assert effect.columns["arm"] == [1, 1, 1]


def test_references_and_pairs(cohort):
    weighting = eq.weight(cohort, f"arm ~ {TERMS}")
    pairs = weighting.effect("y", pairs=True).table
    assert pairs.select("arm", "reference").rows() == [("low", "high"), ("usual", "high"), ("usual", "low")]
    refitted = eq.weight(cohort, f"arm ~ {TERMS}", reference="low").effect("y")
    assert_allclose(weighting.effect("y", reference="low").columns["lower"], refitted.columns["lower"])
    assert cell(pairs, "se", arm="usual", reference="low") == pytest.approx(cell(refitted.table, "se", arm="usual"))


def test_several_outcomes(cohort):
    weighting = eq.weight(cohort, FORMULA)
    effects = weighting.effect(["y", "event"], estimator="aipw", by="female")
    assert effects.table["outcome"].to_list() == ["y", "y", "event", "event"]
    assert effects.table[2:].drop("outcome").equals(weighting.effect("event", estimator="aipw", by="female").table)
    assert len(effects.means) == 8
    assert "logistic regression" in repr(effects["event"])
    assert repr(pickle.loads(pickle.dumps(effects))) == repr(effects)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "treat"}, "is the treatment"),
        ({"by": "y"}, "is the outcome"),
        ({"by": "bmi"}, "missing in 'bmi'"),
        ({"by": "id"}, "600 subgroups"),
        ({"by": "age"}, r"(No|Only one) row with treat = \d and age = "),
        ({"by": ["female", "region"]}, "one column"),
        ({"by": "district", "estimator": "aipw", "adjust": "C(age)"}, "In the subgroup district = "),
        ({"reference": "placebo"}, "not a level"),
    ],
)
def test_refusals(cohort, options, message):
    with pytest.raises(eq.EquipoiseError, match=message):
        eq.weight(cohort, FORMULA).effect("y", **options)


@pytest.mark.parametrize("se", ["sandwich", eq.Bootstrap(20)], ids=["sandwich", "bootstrap"])
@pytest.mark.parametrize("estimator", ["hajek", "aipw", "tmle"])
@pytest.mark.parametrize("value", [0, 1])
def test_rounding_is_no_effect_where_everyone_has_the_same_outcome(cohort, value, estimator, se):
    data = cohort.with_columns(event=pl.when(pl.col("female") == 1).then(value).otherwise("event"))
    effect = eq.weight(data, FORMULA).effect("event", by="female", estimator=estimator, se=se)
    assert effect.table.row(1)[3:8] == (0, 0, 0, 0, 1)
    assert effect.heterogeneity.statistic == pytest.approx((effect.table["estimate"][0] / effect.table["se"][0]) ** 2)
    assert f"Where treat = 1 and female = 1, event is always {value}" in " ".join(effect.notes)
