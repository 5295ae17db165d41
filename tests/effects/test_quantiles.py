import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import equipoise as eq

from support import FORMULA, cell


def test_they_are_numpys_weighted_quantiles(cohort):
    weighting = eq.weight(cohort, FORMULA, estimand="ATT")
    means = weighting.effect("y", quantiles=[0.2, 0.5], by="female").means
    rows = ((cohort["treat"] == 0) & (cohort["female"] == 1)).to_numpy()
    expected = np.quantile(cohort["y"].to_numpy()[rows], 0.2, weights=weighting.weights[rows], method="inverted_cdf")
    assert cell(means, "estimate", female=1, quantile=0.2, arm=0) == expected


def test_without_weights_the_error_is_the_textbooks():
    """√(τ(1 − τ) / n) over the density at the quantile."""
    n, levels = 20_000, np.array([0.1, 0.5, 0.9])
    y = stats.lognorm(1).ppf((np.arange(n) + 0.5) / n)
    table = pl.DataFrame({"treat": np.repeat([0, 1], n), "y": np.r_[y, 2 * y]})
    effect = eq.weight(table, "treat ~ 1").effect("y", quantiles=levels, scale="ratio")
    expected = np.sqrt(levels * (1 - levels) / n) / stats.lognorm(1).pdf(stats.lognorm(1).ppf(levels))
    assert_allclose(effect.mean_columns["se"][::2], expected, 0.02)
    assert_allclose(effect.columns["estimate"], 2)


def test_the_error_allows_for_the_weights_fit():
    rng, estimates = np.random.default_rng(0), []
    for _ in range(200):
        x = rng.normal(size=1_000)
        treat = rng.logistic(size=1_000) < 0.5 * x
        table = pl.DataFrame({"x": x, "treat": treat, "y": 2 * x + treat + rng.normal(size=1_000)})
        weighting = eq.weight(table, "treat ~ x")
        effect = weighting.effect("y", quantiles=0.5)
        estimates.append((effect.estimate, effect.se))
    values, errors = np.transpose(estimates)
    assert values.mean() == pytest.approx(1, abs=3 * values.std() / np.sqrt(200))
    assert errors.mean() == pytest.approx(values.std(), rel=0.12)
    assert weighting.effect("y", quantiles=0.5, se="fixed").se > 1.2 * effect.se


def test_ties_are_pointed_out(cohort):
    weighting = eq.weight(cohort, FORMULA)
    assert "assume a continuous outcome" in weighting.effect("visits", quantiles=0.5).notes[0]
    assert weighting.effect("y", quantiles=0.5).notes == []


@pytest.mark.parametrize(
    ("outcome", "options", "message"),
    [
        ("event", {"quantiles": 0.25}, "no standard error"),
        ("y", {"quantiles": 0.999}, "beyond what"),
        ("y", {"quantiles": 50}, "between 0 and 1"),
        ("y", {"quantiles": 0.1, "scale": "ratio"}, "needs quantiles above 0"),
    ],
)
def test_refusals(cohort, outcome, options, message):
    with pytest.raises(eq.EquipoiseError, match=message):
        eq.weight(cohort, FORMULA).effect(outcome, **options)
