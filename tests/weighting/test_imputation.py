import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import equipoise as eq

from support import FORMULA, load

M = 4


@pytest.fixture(scope="module")
def tables():
    """A third of the ages and outcomes differ between tables, as imputed ones would."""
    data, rng = load("cohort.csv"), np.random.default_rng(0)

    def imputed(name, sd):
        return data[name] + rng.normal(0, sd, len(data)) * (np.arange(len(data)) % 3 == 0)

    return [data.with_columns(age=imputed("age", 8), y=imputed("y", 2)) for _ in range(M)]


def rubin(estimates, errors, complete=np.inf):
    """Estimate, standard error, interval, p-value and degrees of freedom, as Barnard and Rubin (1999) define them."""
    mean, within, between = np.mean(estimates, 0), np.mean(np.square(errors), 0), np.var(estimates, 0, ddof=1)
    total = within + (1 + 1 / M) * between
    df = (M - 1) * (1 + within / ((1 + 1 / M) * between)) ** 2
    if complete < np.inf:
        observed = (complete + 1) / (complete + 3) * complete * within / total
        df = df * observed / (df + observed)
    se = np.sqrt(total)
    return np.array([mean, se, *stats.t.interval(0.95, df, mean, se), 2 * stats.t.sf(np.abs(mean / se), df), df]).T


def assert_pooled(pooled, each, complete=np.inf):
    expected = rubin([own["estimate"] for own in each], [own["se"] for own in each], complete)
    assert_allclose(pooled.select("estimate", "se", "lower", "upper"), expected[:, :4], 1e-7)
    assert_allclose(pooled["df"], expected[:, 5], 1e-7)


@pytest.mark.parametrize("options", [{}, {"estimator": "aipw", "by": "female"}, {"se": eq.Bootstrap(30)}])
@pytest.mark.parametrize("cluster", [None, "clinic"])
def test_effects_follow_rubins_rules(tables, cluster, options):
    def effect(data):
        return eq.weight(data, FORMULA, cluster=cluster).trim((0.1, 0.9)).truncate(cap=5).effect("y", **options)

    pooled, each = effect(tables), [effect(table) for table in tables]
    complete = tables[0]["clinic"].n_unique() - 1 if cluster else np.inf
    assert_pooled(pooled.table, [own.table for own in each], complete)
    assert_pooled(pooled.means, [own.means for own in each], complete)


def test_a_ratio_is_pooled_as_its_log(tables):
    each = [eq.weight(table, FORMULA).effect("y", scale="ratio") for table in tables]
    log, se, lower, upper, p, df = rubin([np.log(own.estimate) for own in each], [own.se for own in each])
    pooled = eq.weight(tables, FORMULA).effect(["y", "died"], scale="ratio")["y"]
    assert_allclose([pooled.estimate, *pooled.ci, pooled.se, pooled.p_value], [*np.exp([log, lower, upper]), se, p])
    assert pooled.errors["se_sandwich"][0] == pytest.approx(se)
    increase = se**2 / np.mean([own.se**2 for own in each]) - 1
    assert pooled.table["missing_information"][0] == pytest.approx((increase + 2 / (df + 3)) / (increase + 1))


def test_identical_tables_give_the_result_of_one(tables):
    pooled, alone = (eq.weight(data, FORMULA).effect("y", by="region") for data in ([tables[0]] * 3, tables[0]))
    assert_allclose(pooled.table.select("lower", "p_value"), alone.table.select("lower", "p_value"), 1e-7)
    assert pooled.heterogeneity.p_value == pytest.approx(alone.heterogeneity.p_value)


def test_regressions_and_their_predictions(tables):
    def regress(data):
        return eq.weight(data, FORMULA).regress("died ~ treat * region + age", family="binomial")

    pooled, each = regress(tables), [regress(table) for table in tables]
    for result in (lambda r: r, lambda r: r.predict({"region": "south"}), lambda r: r.contrast()):
        assert_pooled(result(pooled).table, [result(own).table for own in each])
    assert "Rubin" in repr(pooled.contrast())


def test_a_dose_response_curve(tables):
    def curve(data):
        return eq.weight(data, "dose ~ age + female").regress("y ~ dose + I(dose**2)").curve([3, 5, 7]).table

    pooled = curve(tables)
    assert_pooled(pooled, [curve(table) for table in tables])
    assert (pooled["band_lower"] < pooled["lower"]).all()


def test_joint_tests(tables):
    pooled = eq.weight(tables, FORMULA).regress("y ~ treat + age + income")
    assert pooled.test("age").p_value == pytest.approx(pooled.table["p_value"][2])
    values = np.array([own.estimates.values[2:] for own in pooled.members])
    precision = np.linalg.inv(np.mean([own.estimates.covariance[2:, 2:] for own in pooled.members], axis=0))
    r, t = (1 + 1 / M) * np.trace(np.cov(values.T) @ precision) / 2, 2 * (M - 1)
    d1 = values.mean(0) @ precision @ values.mean(0) / (2 * (1 + r))
    test = pooled.test("age", "income")
    assert_allclose([test.statistic, test.p_value], [d1, stats.f.sf(d1, 2, 4 + (t - 4) * (1 + (1 - 2 / t) / r) ** 2)])


def test_balance_has_the_mean_and_the_worst(tables):
    each = np.array([eq.weight(table, FORMULA).balance().table["smd"] for table in tables])
    table = eq.weight(tables, FORMULA).balance(["smd", "variance_ratio"]).table
    assert_allclose(table["smd"], each.mean(axis=0))
    assert_allclose(table["smd_worst"].abs(), np.abs(each).max(axis=0))


def test_one_failing_table_fails_the_verdict(tables):
    skewed = tables[2].with_columns(age=pl.col("age") + 25 * pl.col("treat"))
    pooled = eq.weight([*tables[:2], skewed], FORMULA)
    assert pooled.weightings[0].verdict.status != "fail" == pooled.verdict.status
    for result in (pooled, pooled.balance(), pooled.effect("y"), pooled.effect(["y"]), pooled.regress("y ~ treat")):
        assert "Only in table 3" in " ".join(repr(result).split())
        assert repr(pickle.loads(pickle.dumps(result))) == repr(result)


def test_sensitivity_and_influence_use_every_table(tables):
    pooled = eq.weight(tables, FORMULA).effect("y")
    table = pooled.sensitivity([1, 2]).table
    assert table.select("lower", "upper").row(0) == pytest.approx(pooled.ci)
    assert table["upper_bound"][1] == pytest.approx(
        np.mean([e.sensitivity(2).table["upper_bound"] for e in pooled.imputations])
    )
    row, without = pooled.influence(1).table.select("row", "estimate_without").row(0)
    rest = [own.filter(pl.int_range(pl.len()) != row) for own in tables]
    assert without == pytest.approx(eq.weight(rest, FORMULA).effect("y").estimate)


def test_weights_of_every_table(tables):
    pooled = eq.weight([table.to_pandas() for table in tables], FORMULA)
    assert_allclose(pooled.weights[:, 1], eq.weight(tables[1], FORMULA).weights)
    assert_allclose(pooled.to_frame().query("imputation == 2")["weight"], pooled.weights[:, 1])


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (lambda a, b: eq.weight([a], FORMULA), "at least two"),
        (lambda a, b: eq.weight([a, b.head(500)], FORMULA), "number of rows"),
        (lambda a, b: eq.weight([a, b.drop("age")], FORMULA), "In table 2.*age"),
        (lambda a, b: eq.weight([a, b.with_columns(pl.col("arm").replace("low", "none"))], "arm ~ age"), "arms"),
        (
            lambda a, b: eq.weight(
                [a, b.with_columns(pl.col("region").replace("south", "far"))], "treat ~ age"
            ).regress("y ~ treat + region"),
            "coefficients",
        ),
        (
            lambda a, b: eq.weight([a, b.with_columns(pl.col("region").replace("south", "far"))], "treat ~ age").effect(
                "y", by="region"
            ),
            "subgroups",
        ),
        (lambda a, b: eq.weight([a, b], FORMULA).effect("y", se=eq.Bootstrap(interval="bca")), "BCa"),
    ],
)
def test_refusals(tables, ask, words):
    with pytest.raises(eq.EquipoiseError, match=words):
        ask(*tables[:2])


def test_a_basis_has_the_same_knots_and_centre_in_every_table(cohort):
    """With the first table's centre in both, an outcome that is one line in each gives that line's intercept."""
    tables = [cohort.with_columns(z=pl.col("age") + shift, y=2 * (pl.col("age") + shift)) for shift in (0, 10)]
    table = eq.weight(tables, "treat ~ age").regress("y ~ treat + center(z)").table
    assert table["estimate"][0] == pytest.approx(2 * cohort["age"].mean())
    assert table["se"][0] < 1e-6


def test_rows_in_another_order_are_refused(cohort):
    with pytest.raises(eq.DataError, match="Tables 1 and 2 have a different 'id'"):
        eq.weight([cohort, cohort.reverse()], "treat ~ age", id="id")


def test_the_report(cohort, tmp_path):
    path = eq.weight([cohort, cohort], "treat ~ age").report(tmp_path / "report.html", "y")
    assert "imputed tables" in path.read_text()
