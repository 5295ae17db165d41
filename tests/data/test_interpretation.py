import numpy as np
import polars as pl
import pytest

import equipoise as eq


def words(weighting):
    return " ".join(repr(weighting).split())


def test_the_summary_says_how_each_covariate_was_read(cohort):
    gaps = cohort.with_columns(income=pl.when(pl.col("id") > 5).then("income"))
    formula = 'treat ~ bs(age, df=4) + income + C(female) + I(region == "west")'
    expected = "age and income as numbers; female (2 levels) and region (4 levels) as factors"
    for data in (gaps, gaps.lazy()):
        assert expected.replace("4", str(cohort["region"].n_unique())) in words(
            eq.weight(data, formula, missing="indicator")
        )


def test_the_summary_names_the_marks_in_a_files_numbers(tmp_path):
    rows = [f"{i % 2};{i % 7},5;{i % 5 + 1}.000,25;{i % 3}" for i in range(40)]
    (tmp_path / "in.csv").write_text("\n".join(["a;dose;pay;visits", *rows]))
    summary = words(eq.weight(tmp_path / "in.csv", "a ~ dose + pay + visits"))
    assert "Read dose with decimal commas; pay with decimal commas and thousands separators Arm" in summary


@pytest.mark.parametrize(
    ("name", "values", "likeness"),
    [
        ("number", np.random.default_rng(0).permutation(600) * 3 + 1000, "a serial number"),
        ("clinic_id", np.arange(600) % 12 + 100, "an id"),
        ("patientId", np.arange(600) * 7919 + 10**6, "an id"),
        ("seen", 20200000 + (np.arange(600) % 12 + 1) * 100 + np.arange(600) % 28 + 1, "a date"),
        ("pay", np.random.default_rng(0).permutation(600) * 997 + 5000, None),
        ("lipid", np.arange(600) % 90 + 100, None),
        ("year", np.arange(600) % 30 + 1990, None),
    ],
)
def test_an_id_or_a_date_in_numbers_is_questioned(cohort, name, values, likeness):
    data = cohort.with_columns(pl.Series(name, values))

    def doubts(term):
        return [f.problem for f in eq.weight(data, f"treat ~ age + {term}").verdict.findings if f.check == "identifier"]

    assert [likeness in problem for problem in doubts(name)] == [True] * (likeness is not None)
    assert doubts(f"I({name})") == []
