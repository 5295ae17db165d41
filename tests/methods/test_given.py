import polars as pl
import pytest

import equipoise as eq

from support import FORMULA
from support.contract import Contract, every_use


@every_use([eq.Scores("true_score"), eq.Weights("true_score")], kinds=["binary"])
class TestGiven(Contract):
    pass


@pytest.mark.parametrize("estimand", ["ATE", "ATT", "ATO"])
def test_given_weights_reproduce_fitted_ones_held_fixed(cohort, estimand):
    fitted = eq.weight(cohort, FORMULA, estimand=estimand)
    given = eq.weight(cohort.with_columns(w=fitted.weights), FORMULA, method=eq.Weights("w"), estimand=estimand)
    assert given.effect("y").ci == pytest.approx(fitted.effect("y", se="fixed").ci)
    assert "takes the given weights as known" in repr(given.effect("y"))
    assert given.scores is None


def test_scores_for_three_arms(cohort):
    fitted = eq.weight(cohort, "arm ~ age")
    table = cohort.with_columns(**dict(zip(["high", "low", "usual"], fitted.scores.T, strict=True)))
    method = eq.Scores({"usual": "usual", "low": "low", "high": "high"})
    assert eq.weight(table, "arm ~ age", method=method).weights == pytest.approx(fitted.weights)
    with pytest.raises(eq.OptionError, match="each arm"):
        eq.weight(table, "arm ~ age", method=eq.Scores("low"))


@pytest.mark.parametrize(
    ("method", "values", "message"),
    [
        (eq.Scores, [0.5, 1.2, 0.5, 0.5], "outside 0 to 1 in 1 row"),
        (eq.Scores, [0.0, 0.5, 1.0, 0.5], "probability of 0 in 2 rows"),
        (eq.Scores, [None, 0.5, 0.5, 0.5], "missing in 'e'"),
        (eq.Weights, [1.0, -1.0, 1.0, 1.0], "negative in 1 row"),
    ],
)
def test_impossible_values_are_refused(method, values, message):
    with pytest.raises(eq.DataError, match=message):
        eq.weight(pl.DataFrame({"a": [1, 1, 0, 0], "e": values}), "a ~ 1", method=method("e"))
