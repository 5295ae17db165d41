"""The score models of `GLM` besides plain maximum likelihood."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from statsmodels.miscmodels.ordinal_model import OrderedModel

import equipoise as eq
from equipoise.methods.folds import make_folds

from support import FORMULA, TERMS, cell
from support.contract import Contract, every_use

ORDER = ["usual", "low", "high"]


@every_use([eq.GLM(link="cloglog"), eq.GLM(firth=True)], estimands=["ATO"])
class TestOtherLikelihoods(Contract):
    pass


@every_use([eq.GLM(penalty="ridge", strength=0.05), eq.GLM(penalty="lasso", strength=0.02)], estimands=["ATE"])
class TestPenalised(Contract):
    keeps_settings = True


@every_use([eq.GLM(ordinal=ORDER)], estimands=["ATT", "ATO"])
class TestOrdinal(Contract):
    def test_relabelled_arms(self, use, data):
        reversed_order = replace(use, method=eq.GLM(ordinal=["high", "zero", "usual"]))
        relabelled = data.with_columns(pl.col("arm").replace({"low": "zero"}))
        assert_allclose(reversed_order.result(relabelled), use.result(data), self.rtol)


def standardised(table):
    x = np.column_stack([table["age"], table["income"], table["female"], table["region"].to_dummies()])
    return (x - x.mean(axis=0)) / x.std(axis=0)


def test_complementary_log_log_matches_statsmodels(cohort):
    x = sm.add_constant(cohort.select("age", "female").to_numpy())
    family = sm.families.Binomial(sm.families.links.CLogLog())
    theirs = sm.GLM(cohort["treat"].to_numpy(), x, family).fit(method="newton", tol=1e-12)
    ours = eq.weight(cohort, "treat ~ age + female", method=eq.GLM(link="cloglog"))
    assert_allclose(ours.scores, theirs.predict(), 1e-7)
    assert_allclose(ours.coefficients["se"], theirs.bse, 1e-6)
    assert "odds_ratio" not in ours.coefficients.columns


@pytest.mark.parametrize("arms", [[0, 0, 0, 1, 1, 1, 1, 1], list("abccaaab")])
def test_firth_adds_half_a_row_to_each_cell_of_a_saturated_and_separated_table(arms):
    table = pl.DataFrame({"x": [0] * 4 + [1] * 4, "a": arms, "y": range(8)})
    weighting = eq.weight(table, "a ~ x", method=eq.GLM(firth=True))
    alike = table.select(pl.len().over("x", "a")).to_series().to_numpy()
    assert_allclose(1 / weighting.weights, (alike + 0.5) / (4 + len(set(arms)) / 2), 1e-7)
    assert np.isfinite(weighting.effect("y").columns["se"]).all()


@pytest.mark.parametrize("treatment", ["treat", "arm"])
def test_firth_maximises_the_likelihood_with_jeffreys_prior(cohort, treatment):
    table = cohort.head(60)
    x, member = sm.add_constant(standardised(table)[:, :2]), table[treatment].to_dummies().to_numpy()

    def log_scores(beta):
        return log_softmax(np.c_[np.zeros(len(x)), x @ beta.reshape(3, -1)], axis=1)

    def objective(beta):
        p = np.exp(log_scores(beta))[:, 1:]
        variances = p[:, :, None] * (np.eye(p.shape[1]) - p[:, None, :])
        information = np.einsum("nab,ni,nj->aibj", variances, x, x).reshape(len(beta), -1)
        return -(log_scores(beta) * member).sum() - np.linalg.slogdet(information)[1] / 2

    theirs = minimize(objective, np.zeros(3 * member.shape[1] - 3), jac="3-point", tol=1e-9).x
    ours = eq.weight(table, f"{treatment} ~ age + income", method=eq.GLM(firth=True))
    assert_allclose(ours.weights, np.exp(-(log_scores(theirs) * member).sum(axis=1)), 1e-6)


def test_firth_refits_a_resample_that_lost_a_level(cohort):
    others = (cohort["region"] != "south").to_numpy()
    analysis = eq.weight(cohort, FORMULA, method=eq.GLM(firth=True)).analysis
    batch = analysis.refit(np.array([others * 1.0, np.ones(len(cohort))])).values
    assert_allclose(batch, [analysis.refit(others * 1.0).values, analysis.weights.values], 1e-5)


def their_model(penalty, strength, n_rows):
    model = LogisticRegression(C=1 / (strength * n_rows), tol=1e-11, max_iter=10_000, random_state=0)
    if penalty == "ridge":
        return model.set_params(solver="newton-cholesky")
    # scikit-learn 1.8 stopped reading `penalty`, and earlier versions do not read `l1_ratio` without it.
    return model.set_params(solver="saga", l1_ratio=1, **({"penalty": "elasticnet"} if model.penalty == "l2" else {}))


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
@pytest.mark.parametrize("treatment", ["treat", "arm"])
def test_penalised_scores_match_scikit_learn(cohort, penalty, treatment):
    x = standardised(cohort)
    theirs = their_model(penalty, 0.02, len(x)).fit(x, cohort[treatment]).predict_proba(x)
    ours = eq.weight(cohort, f"{treatment} ~ {TERMS}", method=eq.GLM(penalty=penalty, strength=0.02))
    assert_allclose(ours.scores, theirs[:, 1] if treatment == "treat" else theirs, 1e-6)
    assert "se" not in ours.coefficients.columns
    assert (0 in ours.coefficients["estimate"].to_list()) == (penalty == "lasso")


@pytest.mark.parametrize(("penalty", "step"), [("ridge", 10**0.25), ("lasso", 10**0.125)])
def test_cross_validation_chooses_the_strength_that_predicts_best(cohort, penalty, step):
    table = cohort.head(200)
    weighting = eq.weight(table, FORMULA, method=eq.GLM(penalty=penalty, folds=3))
    (note,) = weighting.analysis.fit.notes
    chosen, folds = float(note.split()[-1][:-1]), make_folds(weighting.analysis.sample, 3)
    x, a = standardised(table), table["treat"].to_numpy()

    def held_out_loss(strength):
        fits = {k: their_model(penalty, strength, sum(folds != k)).fit(x[folds != k], a[folds != k]) for k in range(3)}
        return sum(log_loss(a[folds == k], fits[k].predict_proba(x[folds == k]), normalize=False) for k in fits)

    assert np.argmin([held_out_loss(chosen * factor) for factor in (1, step, 1 / step)]) == 0
    assert_allclose(weighting.scores, their_model(penalty, chosen, len(x)).fit(x, a).predict_proba(x)[:, 1], 1e-3)


def test_a_lasso_takes_more_columns_than_rows():
    x = np.random.default_rng(0).normal(size=(60, 100))
    table = pl.DataFrame(x).with_columns(a=x[:, 0] > 0)
    weighting = eq.weight(
        table, treatment="a", covariates=table.columns[:-1], method=eq.GLM(penalty="lasso", strength=0.03)
    )
    slopes = (table["a"].to_numpy() - weighting.scores) @ x / x.std(axis=0) / len(x)
    signs = np.sign(weighting.coefficients["estimate"].to_numpy()[1:])
    assert_allclose(slopes[signs != 0], 0.03 * signs[signs != 0], 1e-6)
    assert np.abs(slopes[signs == 0]).max() < 0.03


def test_ordinal_scores_match_statsmodels(cohort):
    rank = cohort["arm"].replace_strict(ORDER, [0, 1, 2]).to_numpy()
    theirs = OrderedModel(rank, cohort.select("age", "female").to_numpy(), distr="logit").fit(method="newton", disp=0)
    ours = eq.weight(cohort, "arm ~ age + female", method=eq.GLM(ordinal=ORDER))
    assert_allclose(1 / ours.weights, theirs.predict()[np.arange(len(rank)), rank], 1e-6)
    table = ours.coefficients
    assert cell(table, "estimate", model="arm above usual") == pytest.approx(-theirs.params[2], rel=1e-5)
    assert cell(table, "estimate", term="age") == pytest.approx(theirs.params[0], rel=1e-5)
    assert cell(table, "se", term="age") == pytest.approx(theirs.bse[0], rel=1e-4)
    for column in (pl.col("arm").cast(pl.Enum(ORDER)), pl.Series("arm", rank)):
        options = {"method": eq.GLM(ordinal=True), "treatment_type": "categorical"}
        assert_allclose(eq.weight(cohort.with_columns(column), "arm ~ age + female", **options).weights, ours.weights)


@pytest.mark.parametrize("ordinal", [True, ["usual", "high"], ["usual", "low", "low"], [*ORDER, "none"]])
def test_an_order_is_never_guessed(cohort, ordinal):
    with pytest.raises(eq.OptionError, match="lowest to the highest"):
        eq.weight(cohort, "arm ~ age", method=eq.GLM(ordinal=ordinal))


def test_a_separated_ordinal_model_names_the_covariate(cohort):
    table = cohort.with_columns(referred=(pl.col("arm") == "high") & (pl.col("id") % 5 == 0))
    with pytest.raises(eq.SeparationError, match="because referred rules"):
        eq.weight(table, "arm ~ age + referred", method=eq.GLM(ordinal=ORDER))


@pytest.mark.parametrize(
    "options",
    [
        {"strength": 0.1},
        {"strength": 0, "penalty": "ridge"},
        {"penalty": "l1"},
        {"folds": 3},
        {"folds": 3, "penalty": "lasso", "strength": 0.1},
        {"firth": True, "penalty": "ridge"},
        {"firth": True, "ordinal": True},
        {"link": "probit", "firth": True},
        {"ordinal": "low"},
    ],
    ids=str,
)
def test_options_that_would_do_nothing_or_conflict_are_refused(options):
    with pytest.raises(eq.OptionError, match=next(iter(options))):
        eq.GLM(**options)


@pytest.mark.parametrize(
    ("treatment", "options"),
    [("treat", {"ordinal": True}), ("treat", {"density": "kernel"}), ("dose", {"firth": True})],
)
def test_options_for_another_type_of_treatment_are_refused(cohort, treatment, options):
    with pytest.raises(eq.OptionError, match=f"Leave out {next(iter(options))}="):
        eq.weight(cohort, f"{treatment} ~ age", method=eq.GLM(**options))
