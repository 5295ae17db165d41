import formulaic
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import equipoise as eq
from equipoise.data.columns import Factor

from support import cell


def design_of(table, terms, **options):
    return eq.weight(table, f"treat ~ {terms}", **options).analysis.sample.design


@pytest.mark.parametrize(
    "terms",
    [
        "age * female + region",
        "region * arm",
        "age:region + female",
        "age + region:arm",
        "(age + female + region)**2 - age:female",
        "log(income) + I(age**2 / 100) + I(age > 50) + C(district):female",
        "center(age):female + scale(income)",
        "poly(age, 3) + poly(income, degree=2):female",
        "bs(age, df=5) + bs(income, knots=[20000, 40000], degree=2)",
    ],
)
def test_columns_span_the_same_space_as_formulaics(cohort, terms):
    design = design_of(cohort, terms)
    ours = np.array([design.values(j) for j in range(design.n_model)]).T
    theirs = formulaic.model_matrix(terms, cohort.to_pandas()).to_numpy(float)
    for one, other in ((ours, theirs), (theirs, ours)):
        one, other = one / np.abs(one).max(axis=0), other / np.abs(other).max(axis=0)
        assert_allclose(one @ np.linalg.lstsq(one, other)[0], other, atol=1e-9)


def test_natural_splines_match_the_truncated_power_basis(cohort):
    design, x = design_of(cohort, "cr(age, df=3)"), cohort["age"].to_numpy()
    knots = np.quantile(x, [0, 1 / 3, 2 / 3, 1])
    d = [(np.maximum(x - k, 0) ** 3 - np.maximum(x - knots[-1], 0) ** 3) / (knots[-1] - k) for k in knots[:-1]]
    theirs = np.array([x**0, x, d[0] - d[2], d[1] - d[2]]).T
    ours = np.array([design.values(j) for j in range(design.n_model)]).T
    assert ours.shape == theirs.shape
    assert_allclose(ours @ np.linalg.lstsq(ours, theirs)[0], theirs, atol=1e-7)


def test_names_with_dots_spaces_and_keywords(cohort):
    table = cohort.rename({"age": "age.2002", "income": "net pay (€)", "female": "class"})
    design = design_of(table, "age.2002 + log(`net pay (€)`) + class + I(age.2002^2) + I(region == 'west')")
    assert design.model_names[1:] == ["age.2002", "log(net pay (€))", "class", "I(age.2002**2)", "I(region == 'west')"]


def test_a_chosen_reference_level(cohort):
    ours = eq.weight(cohort, "treat ~ C(region, 'west')").coefficients
    share = cohort.filter(region="west")["treat"].mean()
    assert cell(ours, "odds_ratio", term="Intercept") == pytest.approx(share / (1 - share))


def test_other_values_are_encoded_as_the_first_were(cohort):
    design = design_of(cohort, "poly(age, 2) + region")
    first = {"age": np.full(len(cohort), cohort["age"][0]), "region": Factor(np.zeros(len(cohort), int), ("south",))}
    assert_allclose(design.model_at(first).take(np.array([9])), design.model.take(np.array([0])), atol=1e-12)


def test_dropped_rows_teach_nothing(cohort):
    formula = "treat ~ bs(age, df=5) + bmi"
    dropped, absent = eq.weight(cohort, formula, missing="drop"), eq.weight(cohort.drop_nulls("bmi"), formula)
    assert dropped.effect("y").ci == pytest.approx(absent.effect("y").ci)


def test_a_missing_label_becomes_a_level(cohort):
    table = cohort.with_columns(pl.col("region").replace("west", None))
    assert "region[missing]" in design_of(table, "region", missing="indicator").model_names


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("treat ~ open('x')", "may not call open"),
        ("treat ~ np.log(age)", "may not call np.log"),
        ("treat ~ I([age][0])", "Cannot compute"),
        ("treat ~ I(age:income)", "Cannot compute"),
        ("treat ~ I((age).real)", "Cannot"),
        ("treat ~ age^2", r"Write I\(age\*\*2\)"),
        ("treat ~ age - 1", "intercept"),
        ("treat ~ age / income", "inside I"),
        ("treat ~ age # + income", "Cannot read"),
        ("treat ~ .", "Cannot read"),
        ("treat ~", "Cannot read"),
        ("age + income", "no left-hand side"),
        ("treat ~ age + treat", "both sides"),
        ("treat ~ log(female)", r"log\(female\): it is undefined or infinite in \d+ rows"),
        ("treat ~ log(region)", "region is not numeric"),
        ("treat ~ log(age, 10)", "Cannot compute"),
        ("treat ~ I(region == 'wset')", "Did you mean 'west'"),
        ("treat ~ poly(age, 10**9)", "whole number"),
        ("treat ~ C(id):C(clinic)", "past the limit"),
        pytest.param("treat ~ " + "age + " * 8000 + "age", "past the limit", id="long"),
    ],
)
def test_refusals(cohort, formula, message):
    with pytest.raises(eq.EquipoiseError, match=message):
        eq.weight(cohort, formula)
