"""Every estimator with every registered method whose weights have estimating equations."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import equipoise as eq
from equipoise.methods.registry import METHODS

from support import FORMULA, assert_influence_matches_nudges
from support.cases import cases, check_case
from support.contract import every_use

ARGUMENTS = {"scores": ["true_score"], "weights": ["true_score"]}
EVERY = [
    method(*ARGUMENTS.get(name, [])) for name, method in METHODS.items() if "influence" not in method.support.exemptions
]
FITTED = [method for method in EVERY if method.name != "scores"]


@pytest.fixture(scope="module")
def data(cohort):
    return cohort.with_columns(grade=pl.col("visits").clip(0, 2))


def estimators(weighting, treatment):
    regression = weighting.regress(f"event ~ {treatment} + age", family="binomial")
    results = [
        regression,
        regression.curve([4, 6]) if treatment == "dose" else regression.predict(),
        weighting.regress(f"y ~ {treatment} * female"),
        weighting.regress(f"visits ~ {treatment}", family="poisson", offset="log(time)"),
    ]
    if treatment != "dose":
        results += [
            weighting.effect("y", by="female"),
            weighting.effect("event", estimator="aipw"),
            weighting.effect("y", estimator="ipwra", adjust="age + female"),
            weighting.effect("y", estimator="tmle", adjust="age + female"),
        ]
        if weighting.scores is not None:
            results.append(weighting.effect("y", estimator="horvitz_thompson"))
    return [result.function for result in results]


def other_estimators(weighting):
    """Those whose dependence on the weights is worked out in the same way as one above."""
    regressions = [
        weighting.regress("event ~ treat + female", family="binomial", link="log"),
        weighting.regress("visits ~ treat + age", family="poisson", offset="log(time)"),
        weighting.regress("grade ~ treat + age", family="multinomial"),
        weighting.regress("grade ~ treat + age", family="ordinal"),
    ]
    effects = [
        weighting.effect(outcome, estimator=estimator, by=by)
        for outcome, by in (("y", "female"), ("event", None))
        for estimator in ("aipw", "ipwra", "tmle")
    ]
    return [result.function for result in [*regressions, *(r.predict() for r in regressions), *effects]]


def together(functions):
    """One estimator, so that all share each refit. Each quantity is put in units of its own standard error."""
    errors = []

    def estimator(weights):
        estimates = [function(weights) for function in functions]
        values = np.concatenate([estimate.values for estimate in estimates])
        if errors:
            return SimpleNamespace(values=values / errors[0])
        influence = np.concatenate([estimate.influence() for estimate in estimates])
        errors.append(np.linalg.norm(influence, axis=1))
        return SimpleNamespace(influence=lambda: influence / errors[0][:, None])

    return estimator


def check_use(use, data):
    weighting = use.weight(data, sampling_weights="survey_weight")
    functions = estimators(weighting, weighting.analysis.sample.treatment.name)
    assert_influence_matches_nudges(weighting.analysis, together(functions), rows=(0, 2), rtol=1e-4)


@every_use(FITTED)
def test_influence(use, data):
    check_use(use, data)


@every_use([method for method in EVERY if method not in FITTED], kinds=["binary"])
def test_influence_with_given_scores(use, data):
    check_use(use, data)


@pytest.mark.parametrize(
    "options",
    [{"estimand": "ATO"}, {"stabilize": True, "censoring": "lost ~ treat + age"}, {"by": "female", "estimand": "ATT"}],
    ids=str,
)
def test_influence_and_batches_through_other_stages(data, options):
    weighting = eq.weight(data, FORMULA, **options)
    analysis, functions = weighting.analysis, estimators(weighting, "treat") + other_estimators(weighting)
    assert_influence_matches_nudges(analysis, together(functions), rows=(0, 2, int(data["lost"].arg_max())), rtol=1e-4)

    batch = np.random.default_rng(0).exponential(size=(2, len(data)))
    both, alone = analysis.refit(batch), analysis.refit(batch[1])
    for function in [*functions, weighting.effect("y", quantiles=[0.3, 0.5]).function]:
        assert_allclose(function(both, function(analysis.weights)).values[:, 1], function(alone).values, 1e-6, 1e-7)


@cases("outcomes")
def test_reference_case(case):
    check_case(case)
