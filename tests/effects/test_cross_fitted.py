import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression, LogisticRegression

import equipoise as eq
from equipoise.methods.folds import make_folds
from equipoise.studies.simulating.scenarios import kang_schafer

from support import FORMULA, TERMS, load

SPLINES = eq.Splines(folds=2)
LEARNERS = [SPLINES, eq.Boosting(trees=6, folds=2), eq.Forest(trees=4, folds=2), eq.Network(units=2, folds=2)]
LEARNERS.append(eq.Rules(folds=2))


@pytest.fixture
def data():
    return load("cohort.csv")


def test_aipw_follows_its_definition(data):
    weighting = eq.weight(data, FORMULA, method=SPLINES)
    folds, treated, y = make_folds(weighting.analysis.sample, 5), data["treat"].to_numpy(), data["y"].to_numpy()
    x, terms = np.c_[np.ones(len(y)), data["age", "female"].to_numpy()], []
    for arm in (0, 1):
        predicted = np.zeros(len(y))
        for k in range(5):
            train = (folds != k) & (treated == arm)
            predicted[folds == k] = x[folds == k] @ np.linalg.lstsq(x[train], y[train])[0]
        weights = weighting.weights * (treated == arm)
        correction = np.average(y - predicted, weights=weights)
        terms.append(predicted + correction + weights / weights.mean() * (y - predicted - correction))
    effect = weighting.effect("y", estimator="aipw", adjust=(LinearRegression(), "age + female"))
    assert effect.estimate == pytest.approx(np.mean(terms[1] - terms[0]))
    assert effect.se == pytest.approx(np.std(terms[1] - terms[0]) / np.sqrt(len(y)))


@pytest.mark.parametrize("estimator", ["aipw", "tmle"])
def test_learners_remove_the_bias_of_wrong_models(estimator):
    rng = np.random.default_rng(0)
    x, z = rng.uniform(-2, 2, size=(2, 1500))
    treated = rng.random(1500) < 1 / (1 + np.exp(0.8 - 0.6 * x**2))
    data = pl.DataFrame({"x": x, "z": z, "a": treated, "y": 2 * x**2 + treated * (1 + z) + rng.normal(size=1500)})
    wrong = eq.weight(data, "a ~ x + z").effect("y", estimator=estimator)
    learnt = eq.weight(data, "a ~ x + z", method="splines").effect("y", estimator=estimator, adjust="splines")
    assert wrong.ci[0] > 2
    assert learnt.ci[0] < 1 < learnt.ci[1] < learnt.ci[0] + 0.3


def test_the_network_undoes_kang_and_schafers_distortions():
    data = pl.DataFrame(kang_schafer(1_000, np.random.default_rng(0)))
    weighting = eq.weight(data, "treated ~ x1 + x2 + x3 + x4", method=SPLINES)
    linear, learnt = (weighting.effect("outcome", estimator="aipw", adjust=own) for own in (None, eq.Network(folds=2)))
    # The true effect is 0. One linear estimate can land near it by chance, but its residuals stay large.
    assert -1.5 < learnt.ci[0] < 0 < learnt.ci[1] < 1.5
    assert learnt.se < linear.se / 5


@pytest.mark.parametrize("learner", LEARNERS, ids=lambda own: own.name)
def test_the_outcomes_units_do_not_matter(data, learner):
    weighting = eq.weight(data.with_columns(other=pl.col("y") * 1024), f"arm ~ {TERMS}")
    one, other = (weighting.effect(name, estimator="aipw", adjust=learner).columns for name in ("y", "other"))
    assert_allclose(other["estimate"], 1024 * one["estimate"], 1e-5)


@pytest.mark.parametrize("learner", [*LEARNERS, LogisticRegression()], ids=lambda own: type(own).__name__)
def test_a_rare_event_that_some_folds_never_see(data, learner):
    data = data.with_columns(rare=pl.col("id") == data.filter(treat=1)["id"][0])
    effect = eq.weight(data, "treat ~ age").effect("rare", estimator="tmle", adjust=learner)
    assert 0 < effect.estimate < 0.02


def test_a_lost_rows_outcome_is_never_read(data):
    def effect(filling):
        lost = pl.col("id") % 7 == 0
        changed = data.with_columns(gone=lost, y=pl.when(lost).then(filling).otherwise("y"))
        weighting = eq.weight(changed, FORMULA, censoring="gone ~ treat + age")
        return weighting.effect("y", estimator="aipw", adjust=SPLINES)

    assert effect(None).estimate == effect(1e6).estimate


def test_it_can_be_bootstrapped_and_pickled(data):
    weighting = eq.weight(data, "treat ~ age + female")
    effect = weighting.effect("y", estimator="aipw", adjust=SPLINES, se=eq.Bootstrap(40))
    assert effect.se == pytest.approx(weighting.effect("y", estimator="aipw", adjust=SPLINES).se, rel=0.35)
    assert repr(pickle.loads(pickle.dumps(effect))) == repr(effect)


@pytest.mark.parametrize(
    ("adjust", "message"),
    [
        (eq.Splines(folds=1), "more than one fold"),
        (eq.Splines(bounds=(0.1, 0.9)), "propensity scores"),
        (eq.Entropy(), "models a treatment"),
        (eq.Ensemble(["glm", "splines"]), "not a learner"),
        ("forest", "both a learner and a column"),
        ((SPLINES, "age + y"), "includes the outcome"),
    ],
)
def test_refusals(data, adjust, message):
    with pytest.raises(eq.OptionError, match=message):
        eq.weight(data.with_columns(forest=1), FORMULA).effect("y", estimator="aipw", adjust=adjust)
