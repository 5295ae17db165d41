import pickle

import numpy as np
import polars as pl
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit, logit
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score
from statsmodels.stats.proportion import proportion_confint

import equipoise as eq
from equipoise.weighting.views import fit_and_balance

from support import FORMULA, cell


def after(view, measure):
    return cell(view.table, "after", measure=measure)


def standardised_difference(values, treated, weights):
    means = [np.average(values[rows], weights=weights[rows]) for rows in (treated, ~treated)]
    return abs(means[0] - means[1]) / np.sqrt((values[treated].var() + values[~treated].var()) / 2)


def test_prediction_matches_scikit_learn_with_ties_and_sampling_weights(cohort):
    cohort = cohort.with_columns(c=1.0 + pl.int_range(pl.len()) % 3)
    w = eq.weight(cohort, "treat ~ female + region", sampling_weights="c")
    view, treated, scores, c = w.fit_and_balance(), cohort["treat"], w.scores.round(10), cohort["c"]
    for name, metric in {"auc": roc_auc_score, "log_loss": log_loss, "brier": brier_score_loss}.items():
        assert view.prediction[name] == pytest.approx(metric(treated, scores, sample_weight=c))
    assert after(view, "auc") == pytest.approx(roc_auc_score(treated, scores, sample_weight=w.weights))


def test_prediction_for_three_arms(cohort):
    w = eq.weight(cohort, "region ~ age + income")
    view, arms = pickle.loads(pickle.dumps(w.fit_and_balance())), cohort["region"].to_numpy()
    assert view.prediction["auc"] == pytest.approx(roc_auc_score(arms, w.scores, multi_class="ovr"))
    assert view.prediction["log_loss"] == pytest.approx(log_loss(arms, w.scores))


def test_calibration_by_tenths(cohort):
    w = eq.weight(cohort, FORMULA)
    lowest = np.argsort(w.scores)[: len(cohort) // 10]
    row, treated = w.fit_and_balance().calibration.row(0, named=True), cohort["treat"].to_numpy()[lowest]
    assert [row["score"], row["observed"]] == pytest.approx([w.scores[lowest].mean(), treated.mean()])
    interval = proportion_confint(treated.sum(), len(treated), method="wilson")
    assert (row["lower"], row["upper"]) == pytest.approx(interval)


def test_balance_measures_follow_their_definitions(cohort):
    w = eq.weight(cohort, "treat ~ age + income")
    view, treated, weights = w.fit_and_balance(), cohort["treat"].to_numpy() == 1, w.weights
    x = cohort.select("age", "income").to_numpy()
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    powers = [standardised_difference(own**k, treated, weights) for own in z.T for k in (2, 3)]
    assert after(view, "higher_moments") == pytest.approx(max(powers))
    assert after(view, "interactions") == pytest.approx(standardised_difference(z.prod(axis=1), treated, weights))

    u, v = (weights * rows / weights[rows].sum() for rows in (treated, ~treated))
    assert after(view, "energy_distance") == pytest.approx(-(u - v) @ cdist(z, z) @ (u - v))
    bins = [np.searchsorted(np.quantile(own, np.arange(1, 10) / 10, method="inverted_cdf"), own) for own in x.T]
    shared = [np.minimum(np.bincount(own, u), np.bincount(own, v)).sum() for own in bins]
    assert after(view, "overlap_coefficient") == pytest.approx(min(shared))


def test_ks_is_that_of_the_balance_table_and_each_stage_names_its_own_worst(cohort):
    w = eq.weight(cohort, FORMULA)
    table, columns = w.fit_and_balance().table, w.balance(["smd", "ks"]).columns
    for measure, statistic in (("ks", "ks"), ("means", "smd")):
        for stage, where, suffix in (("before", "where_before", "_before"), ("after", "where", "")):
            values = np.abs(columns[statistic + suffix])
            assert cell(table, stage, measure=measure) == pytest.approx(values.max())
            assert cell(table, where, measure=measure) == columns["covariate"][values.argmax()]


def test_of_very_many_columns_the_least_balanced_are_looked_at_further(cohort, monkeypatch):
    w = eq.weight(cohort, FORMULA)
    whole = w.fit_and_balance()
    monkeypatch.setattr("equipoise.weighting.views.fit_and_balance.MAX_COLUMNS", 2)
    view = w.fit_and_balance()
    assert after(view, "means") == after(whole, "means")
    assert "only the 2 least balanced" in view.notes[-1]


def test_overlap_coefficient_of_a_flag_with_few_zeros():
    data = pl.DataFrame({"a": [0] * 100 + [1] * 100, "flag": [0] * 2 + [1] * 98 + [0] * 8 + [1] * 92})
    table = eq.weight(data, "a ~ flag").fit_and_balance().table
    assert cell(table, "before", measure="overlap_coefficient") == pytest.approx(0.02 + 0.92)


def test_a_monotone_change_keeps_the_auc_and_breaks_balance():
    rng = np.random.default_rng(0)
    x = rng.normal(size=4000)
    data = pl.DataFrame({"x": x, "a": rng.random(4000) < expit(0.8 * x)})
    scores = eq.weight(data, "a ~ x").scores
    data = data.with_columns(right=scores, flat=expit(logit(scores) / 3))
    right, flat = (eq.weight(data, "a ~ x", method=eq.Scores(name)).fit_and_balance() for name in ("right", "flat"))
    assert flat.prediction["auc"] == pytest.approx(right.prediction["auc"], abs=1e-12)
    assert (right.verdict.status, flat.verdict.status) == ("pass", "fail")
    assert "disagree" in str(flat)
    assert "disagree" not in str(right)


@pytest.mark.parametrize("missed", ["higher_moments", "interactions"])
def test_equal_means_can_hide_a_tail_or_an_interaction(missed):
    rng = np.random.default_rng(1)
    x, z = rng.normal(size=(2, 3000))
    index = 0.5 * (x**2 - 1) if missed == "higher_moments" else x * z
    data = pl.DataFrame({"x": x, "z": z, "a": rng.random(3000) < expit(index)})
    view = eq.weight(data, "a ~ x + z", estimand="ATO").fit_and_balance()
    assert after(view, "means") < 1e-8
    assert after(view, missed) > 0.4
    assert missed in {finding.check for finding in view.verdict.findings}


def test_prediction_never_decides_the_verdict():
    rng = np.random.default_rng(2)
    x = rng.normal(size=4000)
    data = pl.DataFrame({"x": x, "strong": rng.random(4000) < expit(2.5 * x), "none": rng.random(4000) < 0.5})
    strong, none = (eq.weight(data, f"{a} ~ x", estimand="ATO").fit_and_balance() for a in ("strong", "none"))
    assert "overlap is poor" in " ".join(strong.notes)
    assert "predicts little" in " ".join(none.notes)
    assert (strong.verdict.status, none.verdict.status) == ("pass", "pass")


def test_a_large_energy_distance_is_from_a_seeded_subsample(cohort, monkeypatch):
    whole = eq.weight(cohort, FORMULA).fit_and_balance()
    monkeypatch.setattr(fit_and_balance, "ENERGY_ROWS", 400)
    views = [eq.weight(cohort, FORMULA, seed=seed).fit_and_balance() for seed in (0, 0, 1)]
    first, again, other = (cell(view.table, "before", measure="energy_distance") for view in views)
    assert first == again != other
    assert first == pytest.approx(cell(whole.table, "before", measure="energy_distance"), rel=0.4)
    assert "subsample" in str(views[0])
    assert "subsample" not in str(whole)


def test_weights_without_scores_get_the_balance_half(cohort):
    view = eq.weight(cohort, FORMULA, method="entropy").fit_and_balance()
    assert view.prediction == {}
    assert after(view, "means") < 1e-6


def test_balance_in_quintiles_and_in_a_band(cohort):
    w = eq.weight(cohort, FORMULA).trim(scores=(0.15, 0.85))
    treated, age, kept = cohort["treat"].to_numpy() == 1, cohort["age"].to_numpy(), w.weights > 0
    sd = np.sqrt((age[treated & kept].var() + age[~treated & kept].var()) / 2)
    cases = [
        (w.balance_by_score(), 4, w.to_frame()["quintile"].to_numpy() == 4),
        (w.balance_by_score((0.3, 0.5)), 1, (w.scores >= 0.3) & (w.scores <= 0.5)),
    ]
    for result, group, rows in cases:
        expected = (age[rows & treated].mean() - age[rows & ~treated].mean()) / sd
        assert cell(result.table, "smd", group=group, covariate="age") == pytest.approx(expected)
        assert cell(result.table, "n[1]", group=group, covariate="age") == (rows & treated).sum()
        assert "SMD in" in str(result)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (FORMULA, {"band": (0.5, 0.2)}, "not a range"),
        (FORMULA, {"band": (0.9999, 1)}, "No row"),
        (FORMULA, {"band": (0.2, 0.5), "groups": 3}, "not both"),
        (FORMULA, {"groups": 1}, "from 2"),
        ("region ~ age", {}, "does not name an arm"),
    ],
)
def test_balance_by_score_refuses(cohort, formula, options, message):
    with pytest.raises(eq.EquipoiseError, match=message):
        eq.weight(cohort, formula).balance_by_score(**options)
