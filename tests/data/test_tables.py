import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import equipoise as eq

from support import FORMULA, REFERENCE


def test_every_source_gives_the_same_answer_in_its_own_library(cohort, tmp_path):
    cohort.write_parquet(tmp_path / "cohort.parquet")
    pandas = cohort.to_pandas()
    sources = [
        (pandas, pd.DataFrame),
        (pandas.convert_dtypes(), pd.DataFrame),
        (pandas.convert_dtypes(dtype_backend="pyarrow"), pd.DataFrame),
        (pandas.astype({"region": "category", "age": object, "female": bool, "income": "float32"}), pd.DataFrame),
        (cohort.with_columns(pl.col("region").cast(pl.Categorical), pl.col("treat").cast(pl.UInt8)), pl.DataFrame),
        (cohort.to_arrow(), pa.Table),
        (str(REFERENCE / "cohort.csv"), pl.DataFrame),
        (tmp_path / "cohort.parquet", pl.DataFrame),
    ]
    expected = eq.weight(cohort, f"{FORMULA} + bmi", missing="indicator").effect("y").ci
    for source, library in sources:
        weighting = eq.weight(source, f"{FORMULA} + bmi", missing="indicator")
        assert weighting.effect("y").ci == pytest.approx(expected, rel=1e-9)
        tables = [weighting.to_frame(), weighting.coefficients, weighting.balance().table, weighting.effect("y").means]
        assert all(isinstance(table, library) for table in [*tables, weighting.overlap().largest])


def test_rows_keep_their_place_and_their_index(cohort):
    table = cohort.to_pandas().set_index("id").iloc[::-1]
    frame = eq.weight(table, "treat ~ age + bmi", missing="drop").to_frame()
    assert frame.index.equals(table.index)
    assert (frame["weight"] == 0).equals(table["bmi"].isna())
    assert frame["score"].isna().equals(table["bmi"].isna())


def test_the_table_and_the_result_cannot_change_each_other(cohort):
    table = cohort.to_pandas()
    original = table.copy()
    weighting = eq.weight(table, FORMULA, sampling_weights="survey_weight")
    before = weighting.effect("y").ci
    assert table.equals(original)
    table.loc[:50, ["y", "age", "survey_weight", "treat"]] = 1
    assert weighting.effect("y").ci == before
    with pytest.raises(ValueError, match="read-only"):
        weighting.weights[0] = 0


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"treat": pl.lit(1)}, {}, "Every row has treat = 1"),
        ({"treat": pl.col("treat") + 1}, {}, "which of 1 and 2"),
        ({"age": pl.col("age").replace(49, np.inf)}, {}, "'age' is infinite"),
        ({"age": pl.col("age").cast(str).replace("49.0", "unknown")}, {}, "holds numbers, but also has 'unknown'"),
        ({"age": pl.col("id").cast(pl.Date)}, {}, "holds dates"),
        ({"age": "p" + pl.col("id").cast(str)}, {}, "like an id"),
        ({"region": pl.col("region").replace("west", "South")}, {}, "differ only in letter case"),
        ({"treat": pl.col("treat").replace(1, None)}, {"missing": "indicator"}, "only covariates"),
        ({}, {"id": "clinic"}, "cluster='clinic'"),
        ({}, {"strata": "id"}, "Only one row was sampled in stratum"),
        ({}, {"estimand": "ATX"}, "estimand='ATX'"),
        ({}, {"treated": "drug"}, "not a level of 'treat'"),
        ({}, {"stabilize": 1.5}, "stabilize=1.5"),
        ({}, {"treatment": "treat"}, "a formula, or else"),
    ],
)
def test_bad_input_is_refused_by_name(cohort, change, options, message):
    with pytest.raises(eq.EquipoiseError, match=message):
        eq.weight(cohort.with_columns(**change), FORMULA, **options)


def test_missing_values_are_counted_by_column(cohort):
    counts = cohort.null_count()
    with pytest.raises(
        eq.DataError, match=rf"'bmi' \({counts['bmi'][0]} rows\) and 'y_followup' \({counts['y_followup'][0]}"
    ):
        eq.weight(cohort, "treat ~ bmi + y_followup")
