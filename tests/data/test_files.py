"""A file as people save it gives the result of its clean twin or, if it is ambiguous, a message that says why."""

import gzip
import re
from datetime import date

import numpy as np
import polars as pl
import pyreadstat
import pytest
import xlsxwriter

import equipoise as eq
from equipoise.data.tables import open_table

from support import FORMULA, load

CLEAN = load("cohort.csv").select("id", "treat", "age", "income", "female", "region", "bmi", "y").head(150)
CLEAN = CLEAN.with_columns(pl.col("region").replace({"south": "Côte", "west": "None"}))
TEXT = CLEAN.write_csv()


def result(data):
    weighting = eq.weight(data, f"{FORMULA} + bmi", missing="indicator")
    return (*weighting.effect("y").ci, *sorted(weighting.balance().table["covariate"].str.normalize("NFC")))


def with_cells(**columns):
    return CLEAN.with_columns(**columns).write_csv().encode()


SPELLINGS = pl.col("treat") * 3 + pl.col("id") % 3
SAVED = {
    "semicolons and decimal commas": CLEAN.write_csv(separator=";", decimal_comma=True).encode(),
    "semicolons and decimal points": CLEAN.write_csv(separator=";").encode(),
    "quoted decimal commas": CLEAN.write_csv(decimal_comma=True, quote_style="always").encode(),
    "tabs": CLEAN.write_csv(separator="\t").encode(),
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "UTF-16": TEXT.encode("utf-16"),
    "Windows-1252": TEXT.encode("cp1252"),
    "CRLF": TEXT.replace("\n", "\r\n").encode(),
    "CR": TEXT.replace("\n", "\r").encode(),
    "title": f"Cohort, by age; 2024\n\nage\n{TEXT}".encode(),
    "padded title": f"Cohort,,,,,,,\n,,,,,,,\n{TEXT}".encode(),
    "blank rows": (TEXT.replace("\n7,", "\n\n,,,,,,,\n7,") + "\n , ,,,,,,\n\n").encode(),
    "spaces": TEXT.replace(",", " , ").encode(),
    "trailing separators": TEXT.replace("\n", ",,\n").encode(),
    "NA": CLEAN.write_csv(null_value="NA").encode(),
    "a point for missing": CLEAN.write_csv(null_value=".").encode(),
    "yes and no": with_cells(treat=SPELLINGS.replace_strict(range(6), ["no", "No", "NO", "yes", "Yes", "YES"])),
    "thousands": with_cells(income=pl.Series([f"{income:,.0f}" for income in CLEAN["income"]])),
    "an accent as two characters": "Co\N{COMBINING CIRCUMFLEX ACCENT}te".join(TEXT.rsplit("Côte", 1)).encode(),
    "typographic minus": TEXT.replace("-", "\N{MINUS SIGN}").encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_text_as_people_save_it(form, tmp_path):
    (tmp_path / "data.csv").write_bytes(SAVED[form])
    assert result(tmp_path / "data.csv") == pytest.approx(result(CLEAN))


def write_workbook(path, sheets=("Data",)):
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet("Notes").write(0, 0, "Collected in 2024")
        for name in sheets:
            sheet = book.add_worksheet(name)
            sheet.write(0, 1, "Cohort")
            for i, row in enumerate([CLEAN.columns, *CLEAN.rows()]):
                sheet.write_row(i + 2, 1, ["NA" if value is None else value for value in row])


WRITERS = {
    "data.tsv.gz": lambda path: path.write_bytes(gzip.compress(SAVED["tabs"])),
    "data.parquet": CLEAN.write_parquet,
    "data.feather": CLEAN.write_ipc,
    "data.xlsx": write_workbook,
    "data.dta": lambda path: CLEAN.to_pandas().to_stata(path, write_index=False, version=118),
    "data.sav": lambda path: pyreadstat.write_sav(CLEAN.to_pandas(), path),
    "data.xpt": lambda path: pyreadstat.write_xport(CLEAN.to_pandas(), path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format(name, tmp_path):
    WRITERS[name](tmp_path / name)
    assert result(tmp_path / name) == pytest.approx(result(CLEAN))


@pytest.mark.parametrize("content", [b"", b"\x00\xff\x81\x8d" * 50])
@pytest.mark.parametrize("name", [*WRITERS, "data.csv", "data.sas7bdat"])
def test_a_broken_file_is_an_error_of_ours(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(eq.DataError, match="Cannot read"):
        result(tmp_path / name)


def test_two_likely_sheets_need_a_name(tmp_path):
    write_workbook(tmp_path / "data.xlsx", ["Before", "After"])
    with pytest.raises(eq.DataError, match=r"'Before' or 'After'.*--sheet"):
        result(tmp_path / "data.xlsx")
    assert result(eq.read(tmp_path / "data.xlsx", sheet="After")) == result(CLEAN)


def test_value_labels_and_missing_codes(tmp_path):
    codes = {"Côte": 1, "None": 2, "north": 3, "east": 4}
    table = CLEAN.with_columns(pl.col("region").replace_strict(codes), pl.col("bmi").fill_null(-9)).to_pandas()
    labels = {"region": {code: label for label, code in codes.items()}, "treat": {0: "usual", 1: "drug"}}
    labels["bmi"] = {-9: "refused"}
    pyreadstat.write_sav(table, tmp_path / "a.sav", variable_value_labels=labels, missing_ranges={"bmi": [-9]})
    assert result(tmp_path / "a.sav") == pytest.approx(result(CLEAN))
    assert list(eq.weight(tmp_path / "a.sav", "treat ~ age").ess) == ["usual", "drug"]

    pyreadstat.write_sav(table, tmp_path / "b.sav", variable_value_labels=labels)
    with pytest.raises(eq.DataError, match=r"'bmi'.*refused.*--missing-values"):
        result(tmp_path / "b.sav")
    assert result(eq.read(tmp_path / "b.sav", missing_values=[-9])) == pytest.approx(result(CLEAN))


@pytest.fixture
def column_of(tmp_path):
    def read(cells, separator=",", **options):
        pl.DataFrame({"k": range(len(cells)), "x": cells}).write_csv(tmp_path / "x.csv", separator=separator)
        return open_table(eq.read(tmp_path / "x.csv", **options), ["k", "x"]).column("x")

    return read


def test_a_late_decimal_counts(column_of):
    assert column_of(["1"] * 30_000 + ["2.5"])[-1] == 2.5


@pytest.mark.parametrize("ids", [["007", "07", "7"], ["12345678901234567891", "12345678901234567892"]])
def test_ids_stay_apart(column_of, ids):
    assert column_of(ids).labels() == ids


@pytest.mark.parametrize(("cell", "separator"), [("1,234", ","), ("1,234", ";"), ("1.234", ";")])
def test_a_doubtful_mark_needs_the_option(column_of, cell, separator):
    with pytest.raises(eq.DataError, match=rf"'x'.*{re.escape(cell)}.*--decimal"):
        column_of([cell, "12"], separator)
    other = {",": ".", ".": ","}[cell[1]]
    assert np.array_equal(column_of([cell, "12"], separator, decimal=cell[1]), [1.234, 12])
    assert np.array_equal(column_of([cell, "12"], separator, decimal=other), [1234, 12])


@pytest.mark.parametrize(
    "layout", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%Y-%m-%d %H:%M:%S"]
)
def test_dates_in_any_spelling(column_of, layout):
    days = [date(2020, 4, 3), date(2019, 12, 25), date(2020, 4, 3)]
    assert column_of([day.strftime(layout) for day in days]).labels() == days


def test_a_doubtful_date_needs_the_option(column_of):
    with pytest.raises(eq.DataError, match=r"'x'.*03/04/2020.*--date-format"):
        column_of(["01/01/2020", "03/04/2020"])
    assert column_of(["03/04/2020"], date_format="%d/%m/%Y").labels() == [date(2020, 4, 3)]


@pytest.mark.parametrize("stray", ["unknown", "12%", "<5", "\N{FULLWIDTH DIGIT FOUR}9.0"])
def test_a_stray_word_does_not_make_a_factor(stray, tmp_path):
    (tmp_path / "data.csv").write_bytes(with_cells(age=pl.col("age").cast(str).replace("49.0", stray)))
    with pytest.raises(eq.DataError, match="'age' holds numbers"):
        result(tmp_path / "data.csv")
