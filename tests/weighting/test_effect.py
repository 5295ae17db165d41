import numpy as np
import polars as pl
import pytest
from scipy import stats

import equipoise as eq

from support import FORMULA, cell


def test_with_no_covariates_the_means_are_the_plain_ones(cohort):
    means = eq.weight(cohort, "treat ~ 1").effect("y", level=0.9).means
    y = cohort.filter(treat=1)["y"].to_numpy()
    assert cell(means, "estimate", arm=1) == pytest.approx(y.mean())
    assert cell(means, "upper", arm=1) == pytest.approx(y.mean() + stats.norm.ppf(0.95) * y.std() / np.sqrt(len(y)))


def test_a_ratios_interval_is_symmetric_in_its_log(cohort):
    effect = eq.weight(cohort, FORMULA).effect("event", scale="ratio")
    assert effect.ci == pytest.approx(effect.estimate * np.exp(stats.norm.ppf([0.025, 0.975]) * effect.se))
    assert effect.p_value == pytest.approx(2 * stats.norm.sf(np.log(effect.estimate) / effect.se))


def test_clusters_use_t_and_dropped_ones_still_count(cohort):
    table = cohort.with_columns(age=pl.when(pl.col("clinic") != 1).then("age"))
    effect = eq.weight(table, FORMULA, cluster="clinic", missing="drop").effect("y")
    assert effect.ci[1] == pytest.approx(
        effect.estimate + stats.t.ppf(0.975, cohort["clinic"].n_unique() - 1) * effect.se
    )


def test_a_yes_or_no_outcome(cohort):
    weighting = eq.weight(cohort.with_columns(said=pl.col("event").replace_strict({1: "YES", 0: "no"})), FORMULA)
    assert weighting.effect("said").ci == weighting.effect("event").ci


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, {"outcome": "treat"}, "is the treatment"),
        ({}, {"outcome": "arm"}, "holds labels"),
        ({}, {"outcome": "y", "scale": "odds_ratio"}, "from 0 to 1"),
        ({}, {"outcome": "never", "scale": "ratio"}, "mean of 0"),
        ({}, {"outcome": "y", "level": 95}, "level=95"),
        ({}, {"outcome": "y", "se": "sandwhich"}, "Did you mean 'sandwich'"),
        ({"stabilize": "female"}, {"outcome": "y"}, "leaves 'female' unbalanced"),
        ({"cluster": "treat"}, {"outcome": "y"}, "Only one cluster"),
        ({"method": eq.Weights("true_score")}, {"outcome": "y", "estimator": "horvitz_thompson"}, "needs scores"),
    ],
)
def test_refusals(cohort, options, arguments, message):
    with pytest.raises(eq.EquipoiseError, match=message):
        eq.weight(cohort.with_columns(never=0), FORMULA, **options).effect(**arguments)


def test_printing_says_who_was_compared_and_keeps_labels_as_text(cohort):
    table = cohort.with_columns(pl.col("treat").replace_strict({1: "<b>drug</b>", 0: "none\x1b[2J"}))
    effect = eq.weight(table, FORMULA, treated="<b>drug</b>", estimand="ATT").effect("y")
    assert "ATT: the treated, those with treat = <b>drug</b>" in repr(effect)
    assert "\x1b" not in repr(effect)
    assert "&lt;b&gt;drug" in effect._repr_html_()
    assert "<b>" not in effect._repr_html_()
