from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import equipoise as eq
from equipoise.methods.folds import make_folds
from equipoise.methods.learning.boosted_trees import BoostedRegressor, nodes_as_rules
from equipoise.methods.learning.learner import choices
from equipoise.methods.learning.task import Task

from support import FORMULA, load
from support.cases import cases, check_case
from support.contract import Contract, every_use

BOOSTING, FOREST = eq.Boosting(trees=6, folds=2), eq.Forest(trees=4, min_leaf=30, folds=2)
SPLINES, NETWORK, RULES = eq.Splines(folds=2), eq.Network(units=2, folds=2), eq.Rules(folds=2)
LOGISTIC = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10, solver="newton-cholesky"))


@pytest.fixture
def data():
    return load("cohort.csv")


@cases("learners")
def test_reference(case):
    check_case(case)


@every_use([BOOSTING, FOREST, SPLINES, NETWORK, RULES], estimands=("ATE",))
class TestLearners(Contract):
    rtol = 1e-6


@every_use([replace(SPLINES, calibrate="platt"), eq.Estimator(LOGISTIC, folds=2)], ("binary",), ("ATT", "ATO"))
class TestOtherTargets(Contract):
    rtol = 1e-6


class Spy(ClassifierMixin, BaseEstimator):
    """Its score is 0.9 for a value of the first column that it has seen, and otherwise 0.1."""

    def fit(self, features, response):
        self.seen_ = features[:, 0]
        return self

    def predict_proba(self, features):
        scores = np.where(np.isin(features[:, 0], self.seen_), 0.9, 0.1)
        return np.c_[1 - scores, scores]


def test_no_score_saw_its_own_row_or_cluster(data):
    data = data.with_columns(site=pl.col("id") % 37)
    assert (eq.weight(data, "treat ~ id", method=Spy()).scores == 0.1).all()
    assert (eq.weight(data, "treat ~ site", method=Spy(), cluster="site").scores == 0.1).all()
    assert (eq.weight(data, "treat ~ site", method=Spy()).scores == 0.9).all()
    assert (eq.weight(data, "treat ~ id", method=eq.Estimator(Spy(), folds=1)).scores == 0.9).all()


@pytest.mark.parametrize("learner", [replace(BOOSTING, stop="never"), FOREST, SPLINES, RULES], ids=lambda own: own.name)
def test_a_folds_own_treatments_do_not_move_its_scores(data, learner):
    analysis = eq.weight(data, FORMULA).analysis
    task = Task.of_treatment(analysis.sample, analysis.recipe.estimand, analysis.case_weights)
    inside = make_folds(analysis.sample, 2) == 0
    flipped = replace(task, response=np.where(inside, 1 - task.response, task.response))
    before, after = (learner.predict(own).values[1] for own in (task, flipped))
    assert np.array_equal(before[inside], after[inside])
    assert not np.allclose(before[~inside], after[~inside])


def test_a_classifier_gives_scikit_learns_own_held_out_scores(data):
    weighting = eq.weight(data, "treat ~ age + income", method=LOGISTIC)
    folds = PredefinedSplit(make_folds(weighting.analysis.sample, 5))
    expected = cross_val_predict(
        LOGISTIC, data["age", "income"].to_numpy(), data["treat"].to_numpy(), cv=folds, method="predict_proba"
    )
    assert_allclose(weighting.scores, expected[:, 1], 1e-9)
    assert not hasattr(LOGISTIC[-1], "coef_")


def test_boosting_stops_where_the_held_out_loss_is_least(data):
    data = data.with_columns(band=pl.col("age") // 10)
    weighting = eq.weight(data, "treat ~ band + female", method=eq.Boosting(trees=10, learning_rate=0.6, folds=2))
    folds = PredefinedSplit(make_folds(weighting.analysis.sample, 2))
    features, treated = data["band", "female"].to_numpy(), data["treat"].to_numpy()
    settings = {"learning_rate": 0.6, "max_depth": 3, "l2_regularization": 1.0}
    paths = [
        cross_val_predict(
            HistGradientBoostingClassifier(max_iter=n, **settings), features, treated, cv=folds, method="predict_proba"
        )
        for n in range(1, 11)
    ]
    best = np.argmax([np.log(path[np.arange(len(data)), treated]).sum() for path in paths])
    assert choices(weighting.analysis.fit)["n_trees"] == best + 1 < 10
    assert_allclose(weighting.scores, paths[best][:, 1], 1e-6)


@pytest.mark.parametrize("treatment", ["treat", "arm"])
def test_boosting_in_rounds_grows_the_trees_of_one_fit(data, treatment):
    data = data.with_columns(band=pl.col("age") // 10)
    weighting = eq.weight(data, f"{treatment} ~ band + female", method=eq.Boosting(80, stop="never", folds=1))
    model = HistGradientBoostingClassifier(max_iter=80, max_depth=3, l2_regularization=1.0)
    features = data["band", "female"].to_numpy()
    expected = model.fit(features, data[treatment].to_numpy()).predict_proba(features)
    assert_allclose(weighting.scores, expected[:, 1] if treatment == "treat" else expected, 1e-9)


def test_boosting_can_stop_on_balance(data):
    def imbalance(**options):
        columns = eq.weight(data, FORMULA, estimand="ATT", method=eq.Boosting(folds=1, **options)).balance().columns
        return np.square(columns["smd"]).sum()

    assert imbalance(trees=10, stop="balance") == pytest.approx(
        min(imbalance(trees=n, stop="never") for n in range(1, 11))
    )


def test_rules_find_thresholds_at_their_full_size_and_nothing_in_noise():
    rng = np.random.default_rng(0)
    age, bmi, smoker = rng.integers(30, 90, 8_000), rng.integers(18, 40, 8_000), rng.integers(2, size=8_000)
    scores = 1 / (1 + np.exp(1.5 - 2 * ((age > 65) & (bmi < 27)) - 1.5 * ((age < 50) & (bmi > 30) & (smoker == 1))))
    columns = {"age": age, "bmi": bmi, "smoker": smoker, "treat": rng.random(8_000) < scores}
    data = pl.DataFrame(columns | {"coin": rng.random(8_000) < 0.5})
    found = eq.weight(data, "treat ~ age + bmi + smoker", method="rules").scores
    for truth in np.unique(scores):  # Three binomial standard errors for the smallest group, of some 550 rows.
        assert np.median(found[scores == truth]) == pytest.approx(truth, abs=0.065)
    assert np.mean(np.abs(found - scores) > 0.1) < 0.02
    assert_allclose(eq.weight(data, "coin ~ age + bmi + smoker", method="rules").scores, 0.5, atol=0.02)


def test_a_boosters_nodes_as_rules_span_its_predictions(data):
    """They are read from a private attribute of scikit-learn's."""
    features = data["age", "income"].to_numpy()
    model = BoostedRegressor(max_iter=3, max_depth=2).fit(features, data["y"].to_numpy())
    rules = nodes_as_rules(model)
    met = np.array([np.all([(features[:, j] <= cut) == below for j, cut, below in rule], axis=0) for rule in rules]).T
    assert len(rules) <= 18
    assert_allclose(met @ np.linalg.lstsq(met * 1.0, model.predict(features))[0], model.predict(features))


def test_splines_find_a_curve_and_an_interaction():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3, 3000))
    truth = 1 / (1 + np.exp(0.5 - np.cos(2 * x[0]) - 0.7 * x[1] * x[2]))
    data = pl.DataFrame({"a": rng.random(3000) < truth, "x": x[0], "u": x[1], "v": x[2]})
    errors = [
        np.std(eq.weight(data, "a ~ x + u + v", method=own).scores - truth)
        for own in (eq.Splines(), eq.Splines(interactions=False), "glm")
    ]
    assert errors[0] < 0.05 < errors[1] < errors[2]


@pytest.mark.parametrize("library", [lambda table: table, pl.DataFrame.to_pandas])
def test_a_pipeline_can_encode_the_raw_columns(data, library):
    encoder = make_column_transformer((OneHotEncoder(drop="first"), ["region"]), (StandardScaler(), ["age"]))
    model = make_pipeline(encoder, LogisticRegression(C=np.inf, tol=1e-10, solver="newton-cholesky"))
    data = library(data.with_columns(age=pl.when(pl.col("id") % 50 > 0).then("age")))
    learnt = eq.weight(data, "treat ~ age + region", method=eq.Estimator(model, raw=True, folds=1), missing="drop")
    assert_allclose(learnt.weights, eq.weight(data, "treat ~ age + region", missing="drop").weights, 1e-6)


def test_a_regressor_weights_a_dose(data):
    learnt = eq.weight(
        data, "dose ~ age + region", method=eq.Estimator(LinearRegression(), folds=1), sampling_weights="survey_weight"
    )
    assert_allclose(
        learnt.weights, eq.weight(data, "dose ~ age + region", sampling_weights="survey_weight").weights, 1e-5
    )


def test_certain_scores_are_refused_and_bounds_are_counted(data):
    tree = DecisionTreeClassifier()
    with pytest.raises(eq.FitError, match=r"exactly 0 or 1 in 600 rows.*bounds="):
        eq.weight(data, FORMULA, method=tree)
    free = eq.weight(data, FORMULA, method=SPLINES).scores
    bounded = eq.weight(data, FORMULA, method=replace(SPLINES, bounds=[0.3, 0.6]))
    n_moved = ((free < 0.3) | (free > 0.6)).sum()
    assert np.array_equal(bounded.scores, free.clip(0.3, 0.6))
    assert choices(bounded.analysis.fit)["n_bounded"] == n_moved
    assert f"changed {n_moved} rows" in repr(bounded)
    scores = eq.weight(data, "arm ~ age", method=eq.Estimator(tree, bounds=(0.05, 0.8))).scores
    assert 0.05 <= scores.min() < scores.max() <= 0.8
    assert_allclose(scores.sum(axis=1), 1)


@pytest.mark.parametrize("kind", ["platt", "isotonic"])
def test_calibration_repairs_an_overconfident_model(kind):
    class Overconfident(Spy):
        def predict_proba(self, features):
            scores = 1 / (1 + np.exp(-3 * features[:, 0]))
            return np.c_[1 - scores, scores]

    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 8000)
    truth = 1 / (1 + np.exp(-x))
    data = pl.DataFrame({"x": x, "a": rng.random(len(x)) < truth})
    raw, mended = (
        eq.weight(data, "a ~ x", method=eq.Estimator(Overconfident(), calibrate=own)).scores for own in (None, kind)
    )
    assert np.abs(mended - truth).mean() < 0.025 < 0.1 < np.abs(raw - truth).mean()


@pytest.mark.parametrize(
    "method", [eq.Ensemble([BOOSTING, SPLINES, NETWORK]), RandomForestClassifier(5, min_samples_leaf=30)]
)
def test_the_seed_decides_and_the_thread_count_does_not(data, monkeypatch, method):
    def scores(threads, seed=0):
        monkeypatch.setenv("EQUIPOISE_THREADS", str(threads))
        return eq.weight(data, FORMULA, method=method, seed=seed).scores

    assert np.array_equal(scores(1), scores(3))
    assert not np.allclose(scores(1), scores(1, seed=1))


@pytest.mark.parametrize(
    ("learner", "change"),
    [
        *(
            (BOOSTING, own)
            for own in ({"trees": 2}, {"depth": 1}, {"learning_rate": 0.5}, {"min_leaf": 80}, {"folds": 3})
        ),
        *((FOREST, own) for own in ({"trees": 2}, {"min_leaf": 50}, {"column_share": 1})),
        (SPLINES, {"knots": 3}),
        (NETWORK, {"units": 3}),
    ],
)
def test_every_option_changes_the_scores(data, learner, change):
    before, after = (eq.weight(data, FORMULA, method=own).scores for own in (learner, replace(learner, **change)))
    assert not np.allclose(before, after)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: eq.Boosting(trees=0), "trees=0"),
        (lambda d: eq.Boosting(folds=1), "held-out"),
        (lambda d: eq.Forest(bounds=(0, 1)), "strictly"),
        (lambda d: eq.Forest(folds=1, calibrate="platt"), "held-out"),
        (lambda d: eq.Estimator(LogisticRegression), "not a scikit-learn estimator"),
        (lambda d: eq.weight(d, FORMULA, method=LinearSVC()), "no probabilities"),
        (lambda d: eq.weight(d, FORMULA, method=LinearRegression()), "no probabilities"),
        (lambda d: eq.weight(d, "dose ~ age", method=LOGISTIC), "classifier"),
        (lambda d: eq.weight(d, "dose ~ age", method=eq.Boosting(stop="balance")), "dose"),
        (lambda d: eq.weight(d, FORMULA, method=eq.Splines(density="kernel")), "density"),
        (lambda d: eq.weight(d, FORMULA, method=LogisticRegression(C=-1)), "LogisticRegression failed"),
        (lambda d: eq.weight(d, FORMULA, method=KNeighborsClassifier(), sampling_weights="survey_weight"), "weights"),
        (
            lambda d: eq.weight(d.with_columns(treat=pl.col("id") == 3), FORMULA, method=SPLINES),
            "in one of the 2 folds",
        ),
    ],
)
def test_refusals(data, call, message):
    with pytest.raises(eq.EquipoiseError, match=message):
        call(data)


def test_a_plain_mean_says_that_it_holds_the_weights_fixed(data):
    weighting = eq.weight(data, FORMULA, method=SPLINES)
    effect = weighting.effect("y")
    assert effect.se == weighting.effect("y", se="fixed").se
    assert all(words in effect.estimates.description for words in ("fixed", "aipw", "tmle"))
