"""The default report's promise: no id, no row's values, and no cell of one to four people, even by subtraction."""

import json
import re

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import equipoise as eq
from equipoise.cli.main import main
from equipoise.diagnostics.small_cells import merge_bins, tiles
from equipoise.weighting.reporting.report import report_html

N = 600
ROW = pl.int_range(pl.len())


def embedded(page):
    return json.loads(re.search(r'id="data">(.*?)</script>', page, re.S)[1])


def assert_no_small(counts):
    counts = np.asarray(counts)
    np.testing.assert_allclose(counts, counts.round(), atol=1e-4)
    assert not ((counts > 0.5) & (counts < 4.5)).any()


def drawn(data):
    return [name for name, _, _ in data["views"][0]["balance"]["rows"]]


def level_counts(data, name):
    """(levels, runs, arms), as a reader would work them out."""
    position = [covariate["name"] for covariate in data["covariates"]].index(name)
    strata = data["views"][0]["score"]["strata"][position]
    return np.array(strata["means"]) * strata["n"], strata["starts"]


@pytest.fixture(scope="module")
def patients():
    rng = np.random.default_rng(0)
    age = rng.uniform(20, 90, N)
    score = 1 / (1 + np.exp(-(age - 60) / 20))
    treated = np.r_[[0, 1] * 10, rng.random(N - 20) < score[20:]]
    site = np.r_[["Svalbard"] * 3, ["Tristan"], rng.choice(["north", "south", "west"], N - 4, p=[0.5, 0.4, 0.1])]
    return pl.DataFrame(
        {
            "id": [f"patient-{i}" for i in range(N)],
            "treat": treated,
            "age": age,
            "site": site,
            "female": rng.random(N) < 0.5,
            "leprosy": np.arange(N) < 3,
            "debt": np.r_[98765.4321, 12345.678, np.zeros(N - 2)],
            "spent": rng.exponential(1000, N) * (rng.random(N) < 0.2),
            "y": rng.normal(1000, 100, N),
            "score": score,
        }
    )


def test_no_id_value_or_rare_label_is_in_the_file(patients):
    w = eq.weight(patients, "treat ~ age + site + female + leprosy + debt + spent", id="id", estimand="ATO")
    private, full = report_html(w, "y"), report_html(w, "y", participants=True)
    numbers = {f"{float(text):.8g}" for text in re.findall(r"\d+\.\d+", private)}
    for name in ("age", "spent", "debt", "y"):
        assert not numbers & {f"{value:.8g}" for value in patients[name] if value}
    for secret in ("patient-", "Svalbard", "Tristan", "98765.4", "holds individual participants"):
        assert secret not in private
        assert secret in full


@pytest.mark.parametrize("n_rows", [60, 200, N])
@pytest.mark.parametrize("treatment", ["treat", "arm"])
def test_no_count_or_difference_of_counts_is_small(patients, n_rows, treatment):
    patients = patients.with_columns(arm=pl.format("arm {}", ROW % 3)).head(n_rows)
    w = eq.weight(patients, f"{treatment} ~ age + site + female + spent", estimand="ATO")
    data = embedded(report_html(w, "y"))
    score = data["views"][0]["score"]
    bins = np.array(score["n"])
    assert_no_small(bins)
    assert bins.sum(axis=0).tolist() == data["sizes"]
    assert bins.sum() == n_rows
    for covariate, strata in zip(data["covariates"], score["strata"], strict=True):
        np.testing.assert_array_equal(np.add.reduceat(bins, strata["starts"]), strata["n"])
        if covariate["levels"]:
            counts, _ = level_counts(data, covariate["name"])
            assert_no_small(counts)
            np.testing.assert_allclose(counts.sum(axis=0), strata["n"], atol=1e-4)  # Nobody is left over.
        elif covariate["name"] == "spent":
            arms, scores = patients[treatment].rank("dense") - 1, w.scores if w.scores.ndim == 1 else w.scores[:, 0]
            runs = np.searchsorted(np.array(score["edges"])[strata["starts"]], scores, side="right") - 1
            assert_no_small(np.bincount(runs * 3 + arms.to_numpy().astype(int), patients["spent"] > 0))
    crossing = [flat[4::5] for pair in [*data["densities"], score["risks"][0]["tiles"]] for flat in pair]
    crossing += [np.ravel(view["score"]["n"]) for view in data["views"][1:]]
    assert not (np.concatenate(crossing) % 5).any()
    assert all(view["score"]["strata"] is None for view in data["views"][1:])


def test_the_file_is_the_same_whatever_the_rare_people_have(patients):
    """With the scores held still, nothing in it can then tell one version of the data from the other."""
    changed = patients.with_columns(
        site=pl.when(ROW == 2).then(pl.lit("Tristan")).otherwise("site"), leprosy=ROW < 2, debt=(ROW == 7) * 5.0
    )
    formula = "treat ~ age * site + female * leprosy + debt"
    pages = [report_html(eq.weight(own, formula, method=eq.Scores("score"))) for own in (patients, changed)]
    assert embedded(pages[0]) == embedded(pages[1])
    assert sorted(drawn(embedded(pages[0]))) == ["age", "female", "site: north", "site: south", "site: west or other"]


def test_a_merged_level_is_balanced_as_one(patients):
    w = eq.weight(patients, "treat ~ age + site", estimand="ATO").truncate(cap=0.6)
    rows = embedded(report_html(w))["views"][0]["balance"]["rows"]
    pooled, treated = ~patients["site"].is_in(["north", "south"]).to_numpy(), patients["treat"].to_numpy() == 1
    means = [np.average(pooled[arm], weights=w.weights[arm]) for arm in (treated, ~treated)]
    smd = abs(means[0] - means[1]) / np.sqrt((pooled[treated].var() + pooled[~treated].var()) / 2)
    assert {name: after for name, _, after in rows}["site: west or other"] == pytest.approx(smd, abs=1e-4)


@pytest.mark.parametrize(
    ("terms", "hidden"),
    [
        ("ever + current", ["current"]),  # Two former smokers.
        ("left + right", ["right"]),  # Two people in neither.
        ("female * odd", ["female:odd"]),
        ("I(rank > 300) + I(rank > 302)", ["I(rank > 300)", "I(rank > 302)"]),
        ("gappy", ["gappy[missing]"]),
    ],
)
def test_a_column_whose_difference_from_another_is_small_is_withheld(patients, terms, hidden):
    patients = patients.with_columns(
        ever=ROW < 300,
        current=ROW < 298,
        left=ROW < 300,
        right=ROW > 301,
        odd=(~pl.col("female") & (ROW % 2 == 1)) | (pl.col("female") & (pl.col("female").cum_sum() < 3)),
        rank=ROW,
        gappy=pl.when(ROW > 1).then("age"),
    )
    page = report_html(eq.weight(patients, f"treat ~ {terms}", missing="indicator", estimand="ATO"))
    assert embedded(page)["views"][0]["balance"]["withheld"] == hidden
    for name in [*hidden, "Intercept"]:
        assert f'<td class="label">{name.replace(">", "&gt;")}</td>' not in page
    assert "2 rows" not in page


def test_nested_flags_share_their_bins(patients):
    patients = patients.with_columns(ever=ROW < 330, current=ROW < 290)
    data = embedded(report_html(eq.weight(patients, "treat ~ age + ever + current")))
    (ever, starts), (current, same_starts) = level_counts(data, "ever"), level_counts(data, "current")
    assert starts == same_starts
    assert_no_small(ever[1] - current[1])


def test_the_verdict_keeps_its_failure_without_the_rare_level(patients):
    w = eq.weight(patients.with_columns(age=pl.when(ROW != 9).then("age")), "treat ~ age + site", missing="drop")
    assert "site[Tristan]" in str(w)
    page = report_html(w)
    assert "In fewer than 5 rows of the target population" in page
    assert "site[a rare level]" in page
    assert "fewer than 5 rows, for a missing value" in page


def test_an_effect_on_a_handful_of_events_is_withheld(patients):
    w = eq.weight(patients.with_columns(died=(ROW < 8) * 1), "treat ~ age")
    mean = f"{w.effect('died').means['estimate'][1]:.4f}"
    assert mean in report_html(w, "died", participants=True)
    assert mean not in report_html(w, "died")
    assert "Withheld" in report_html(w, "died")


def test_the_extreme_doses_are_left_out(patients):
    w = eq.weight(patients, "y ~ age + female")
    highest = f"{patients['y'].max():,.4g}"
    assert highest in report_html(w, participants=True)
    assert highest not in report_html(w, "spent")


def written(patients, folder, *flags, copies=1):
    """The report of `equipoise run --out`."""
    paths = [folder / f"table{i}.parquet" for i in range(copies)]
    for i, path in enumerate(paths):
        patients.with_columns(age=pl.col("age") + i * (ROW % 7 == 0)).write_parquet(path)
    assert main(["run", *map(str, paths), *flags, "--out", str(folder / "out")]) == 0
    return (folder / "out" / "report.html").read_text("utf-8")


def test_a_very_small_arm_leaves_a_page_that_says_what_it_lacks(patients, tmp_path):
    w = eq.weight(patients, "leprosy ~ age")
    page = written(patients, tmp_path, "--formula", "leprosy ~ age", "--outcome", "y", "--sensitivity")
    assert "Fewer than 5 people have leprosy = True" in page
    assert str(w.verdict) in page
    assert page.count("Withheld.") == 2
    for secret in ('id="data"', f"{w.effect('y').estimate:.4f}", f"size of {w.ess[True]:.1f}", "Coefficient"):
        assert secret not in page


def test_what_follows_from_a_withheld_effect_is_withheld(patients, tmp_path):
    patients, flags = patients.with_columns(died=(ROW < 8) * 1), ["--outcome", "died", "--sensitivity", "--e-value"]
    estimate = f"{eq.weight(patients, 'treat ~ age').effect('died').estimate:.4f}"
    page = written(patients, tmp_path, "--formula", "treat ~ age", *flags)
    assert page.count("Withheld.") == 3
    assert estimate not in page
    assert estimate in written(patients, tmp_path, "--formula", "treat ~ age", *flags, "--participants")


@pytest.mark.parametrize(("terms", "safe"), [("female + age", True), ("site", False), ("debt", False)])
def test_a_regression_on_a_handful_of_people_is_withheld(patients, tmp_path, terms, safe):
    page = written(patients, tmp_path, "--formula", "treat ~ age", "--regress", f"y ~ treat + {terms}")
    assert ("Withheld." not in page) == safe
    assert "Tristan" not in page
    assert "Design only" not in page


def test_a_survival_curve_does_not_step_at_each_event(patients, tmp_path):
    patients = patients.with_columns(days=pl.col("y") - 600, died=(ROW % 3 > 0) * 1)
    flags = ["--formula", "treat ~ age", "--duration", "days", "--event", "died"]

    def most_corners(*more):
        page = written(patients, tmp_path, *flags, *more)
        return max(path.count("L") for path in re.findall(r'"line mark" d="([^"]*)"', page))

    assert 1 < most_corners() <= patients.filter(treat=0)["died"].sum() / 5 < most_corners("--participants")


def test_imputed_tables_get_the_same_protection_and_the_pooled_effect(patients, tmp_path):
    flags = ["--formula", "treat ~ age + site", "--estimand", "ATO", "--outcome", "y", "--outcome", "leprosy"]
    page = written(patients, tmp_path, *flags, copies=2)
    pooled = eq.weight([tmp_path / f"table{i}.parquet" for i in range(2)], "treat ~ age + site", estimand="ATO")
    assert f"{pooled.effect('y').estimate:.4f}" in page
    assert page.count("Withheld.") == 1
    assert "all 2 imputed tables" in page
    assert "site: west or other" in drawn(embedded(page))
    assert "Tristan" not in page
    assert "Svalbard" not in page


def test_a_rare_level_is_not_named_by_another_model(patients):
    patients = patients.with_columns(lost=((ROW == 3) | (ROW % 9 == 8)) * 1)
    w = eq.weight(patients, "treat ~ age", censoring="lost ~ site")
    assert "site[Tristan]" in str(w)
    assert "Tristan" not in report_html(w)


def test_a_level_that_trimming_emptied_is_not_named(patients):
    w = eq.weight(patients.filter(pl.col("site") != "Svalbard"), "treat ~ age + site").trim(rule="separation")
    assert "Tristan" not in report_html(w)


def test_of_many_covariates_the_worst_before_and_after_are_reported(patients, monkeypatch):
    monkeypatch.setattr("equipoise.weighting.reporting.disclosure.MAX_COVARIATES", 2)
    w = eq.weight(patients, "treat ~ female + spent + y + age", method=eq.Scores("score"))
    page, columns = report_html(w), w.balance().columns
    worst = {columns["covariate"][np.abs(columns[name]).argmax()] for name in ("smd", "smd_before")}
    assert set(drawn(embedded(page))) == worst
    assert "Of 4 covariates" in page


def test_refusals(patients):
    with pytest.raises(eq.OptionError, match="neither True nor False"):
        report_html(eq.weight(patients, "treat ~ age"), participants="no")


@settings(max_examples=60, deadline=None, derandomize=True)
@given(arrays(int, (9, 3), elements=st.integers(0, 7)))
def test_merging_loses_nobody_and_leaves_no_small_cell(counts):
    counts[4] += 5
    starts, blocks = merge_bins(counts, 5, np.array([0, 3, 7]))
    assert_no_small(np.add.reduceat(counts, starts))
    assert starts[0] == 0
    assert set(blocks) <= set(starts)
    covered = np.zeros_like(counts)
    for left, right, bottom, top, n in tiles(counts, 5):
        assert n == counts[left:right, bottom:top].sum() >= 5
        covered[left:right, bottom:top] += 1
    assert (covered == 1).all()
