from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import equipoise as eq
from equipoise.effects.means import Hajek
from equipoise.methods.folds import make_folds
from equipoise.methods.learning.mismatch import Mismatch

from support import FORMULA, TERMS, assert_influence_matches_nudges, cell, load
from support.contract import Contract, every_use

SPLINES = eq.Splines(folds=2)
CANDIDATES = {"logit": "glm", "trees": eq.Boosting(trees=6, folds=2), "splines": SPLINES}
AUTO = eq.Auto(["glm", "entropy", SPLINES])


@pytest.fixture
def data():
    return load("cohort.csv")


@every_use([eq.Ensemble(["glm", SPLINES])], ("binary", "categorical"), ("ATE",))
class TestEnsemble(Contract):
    rtol = 1e-5  # The coefficients come from a numerical search.


@every_use([AUTO], estimands=("ATE",))
class TestAuto(Contract):
    rtol = 1e-6


@pytest.mark.parametrize("coefficients", ["loss", "balance", "equal", [0.2, 0.3, 0.5]])
def test_scores_are_a_convex_combination(data, coefficients):
    weighting = eq.weight(data, FORMULA, method=eq.Ensemble(CANDIDATES, coefficients))
    own = np.array([eq.weight(data, FORMULA, method=method).scores for method in CANDIDATES.values()])
    shares = np.array(weighting.candidates().columns["coefficient"])
    assert shares.min() >= 0
    assert shares.sum() == pytest.approx(1)
    assert ((own.min(axis=0) <= weighting.scores) & (weighting.scores <= own.max(axis=0))).all()
    assert_allclose(weighting.scores, shares @ own)
    assert_allclose(weighting.weights, 1 / np.where(data["treat"], shares @ own, 1 - shares @ own))


def test_learnt_coefficients_match_a_search_of_the_held_out_loss(data):
    weighting = eq.weight(data, "treat ~ age + income", method=eq.Ensemble({"logit": "glm", "splines": SPLINES}))
    folds, treated = make_folds(weighting.analysis.sample, 5), data["treat"].to_numpy()
    x, held_out = np.c_[np.ones(len(data)), data["age", "income"].to_numpy()], np.zeros(len(data))
    for k in range(5):
        beta = eq.weight(data.filter(folds != k), "treat ~ age + income").coefficients["estimate"].to_numpy()
        held_out[folds == k] = 1 / (1 + np.exp(-x[folds == k] @ beta))
    grid = np.linspace(0, 1, 1001)[:, None]
    mixed = grid * held_out + (1 - grid) * eq.weight(data, "treat ~ age + income", method=SPLINES).scores
    losses = -np.log(np.where(treated, mixed, 1 - mixed)).mean(axis=1)
    table = weighting.candidates().table
    assert cell(table, "coefficient", candidate="logit") == pytest.approx(grid[losses.argmin(), 0], abs=1e-3)
    assert cell(table, "held_out_loss", candidate="logit") == pytest.approx(losses[-1])


def test_balance_picks_the_candidate_that_balances_exactly(data):
    weighting = eq.weight(data, FORMULA, estimand="ATT", method=eq.Ensemble([SPLINES, "cbps"], "balance"))
    assert weighting.candidates().columns["coefficient"] == pytest.approx([0, 1], abs=1e-6)


@pytest.mark.parametrize("estimand", ["ATE", "ATO"])
def test_given_coefficients_allow_for_the_candidates_fits(data, estimand):
    method = eq.Ensemble({"logit": "glm", "probit": eq.GLM(link="probit")}, {"probit": 0.7, "logit": 0.3})
    analysis = eq.weight(data, FORMULA, method=method, estimand=estimand).analysis
    assert_influence_matches_nudges(analysis, Hajek(data["y"].to_numpy(), analysis.sample.arms.codes, 2))


def test_ensembles_nest_and_come_from_plain_values(data):
    inner = {"name": "ensemble", "candidates": ["glm", "cbps"], "coefficients": "equal"}
    nested = {
        "name": "ensemble",
        "candidates": {"two": inner, "one": {"name": "splines", "folds": 2}},
        "coefficients": [0.5, 0.5],
    }
    flat = eq.Ensemble(["glm", "cbps", SPLINES], [0.25, 0.25, 0.5])
    assert_allclose(*(eq.weight(data, FORMULA, method=own).scores for own in (nested, flat)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: eq.Ensemble(["glm", "cbps"], [0.5, 0.6]), "add up to 1"),
        (lambda d: eq.Ensemble(["glm", "cbps"], [-0.5, 1.5]), "0 or more"),
        (lambda d: eq.Ensemble(["glm", "cbps"], {"glm": 0.5, "other": 0.5}), "one coefficient for each"),
        (lambda d: eq.Ensemble(["glm", "glm"]), "More than one"),
        (lambda d: eq.Ensemble([]), "from 1 to"),
        (lambda d: eq.Ensemble(folds=3), "candidates"),
        (lambda d: eq.weight(d, FORMULA, method=eq.Ensemble(["glm", "energy"])), "'energy'.*no scores"),
        (lambda d: eq.weight(d, "dose ~ age", method=eq.Ensemble(["glm", SPLINES])), "not a learner"),
        (lambda d: eq.weight(d, FORMULA, method="auto", estimand="ATO"), "no ATO"),
        (lambda d: eq.weight(d, FORMULA).candidates(), "no candidates"),
    ],
)
def test_refusals(data, call, message):
    with pytest.raises(eq.EquipoiseError, match=message):
        call(data)


def test_mismatch_follows_its_definition(data):
    weighting = eq.weight(data, "treat ~ age + income", sampling_weights="survey_weight")
    analysis, treated, c = weighting.analysis, data["treat"].to_numpy() == 1, data["survey_weight"].to_numpy()
    found = Mismatch.of(analysis.sample.design, analysis.sample.arms, c, weighting.weights, c)
    x, z = (values - np.average(values, weights=c) for values in data["age", "income"].to_numpy().T)
    differences = [
        np.subtract(*(np.average(term[rows], weights=weighting.weights[rows]) for rows in (treated, ~treated)))
        / np.sqrt(np.cov(term, aweights=c, bias=True))
        for term in (x * x, x * z, z * z)
    ]
    assert found.largest_second == pytest.approx(np.abs(differences).max())
    assert found.largest == pytest.approx(np.abs(weighting.balance().columns["smd"]).max())
    assert list(found.ess) == pytest.approx(list(weighting.ess.values()))


def test_auto_sees_imbalance_on_terms_that_were_not_fitted():
    rng = np.random.default_rng(0)
    x, z = rng.uniform(-2, 2, size=(2, 800))
    data = pl.DataFrame({"x": x, "z": z, "a": rng.random(800) < 1 / (1 + np.exp(-0.7 * x * z))})
    weighting = eq.weight(data, "a ~ x + z", method="auto")
    table = weighting.candidates().table
    (chosen,) = table.filter("chosen")["candidate"]
    assert cell(table, "imbalance", candidate="entropy") < 1e-6
    assert cell(table, "imbalance_second_order", candidate="entropy") > 0.5
    assert cell(table, "imbalance_second_order", candidate=chosen) < 0.1
    assert cell(table, "expected_error", candidate=chosen) == table["expected_error"].min()
    assert_allclose(weighting.weights, eq.weight(data, "a ~ x + z", method=chosen).weights)
    assert "Expected error" in repr(weighting)


def test_auto_keeps_the_error_of_its_choice_and_lists_what_failed(data):
    method = eq.Auto({"entropy": "entropy", "ordered": eq.GLM(ordinal=True)})
    weighting = eq.weight(data, FORMULA, method=method)
    assert weighting.effect("y").se == pytest.approx(eq.weight(data, FORMULA, method="entropy").effect("y").se)
    assert "categorical" in cell(weighting.candidates().table, "problem", candidate="ordered")


def test_auto_chooses_in_each_subgroup(data):
    weighting = eq.weight(data, "treat ~ age + income", method=AUTO, by="female")
    assert weighting.candidates().table.filter("chosen")["subgroup"].to_list() == [0, 1]


def test_an_ensemble_for_a_dose_averages_predictions(data):
    alone = eq.weight(data, f"dose ~ {TERMS}", method=SPLINES)
    mixed = eq.weight(
        data, f"dose ~ {TERMS}", method=eq.Ensemble({"a": SPLINES, "b": replace(SPLINES, knots=3)}, [1, 0])
    )
    assert_allclose(mixed.weights, alone.weights)
