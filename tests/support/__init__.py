"""Data and checks that many tests share."""

from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

REFERENCE = Path(__file__).parents[1] / "reference"
TERMS = "age + income + female + region"
FORMULA = f"treat ~ {TERMS}"


@cache
def load(name):
    return pl.read_csv(REFERENCE / name, infer_schema_length=None)


def cell(table, column, **where):
    """The value in `column` of the one row that matches `where`."""
    (row,) = (row for row in table.to_dicts() if all(str(row[key]) == str(value) for key, value in where.items()))
    return row[column]


def assert_influence_matches_nudges(analysis, estimator, rows=(0, 2, 5, 11), step=1e-3, rtol=1e-5):
    """A row's influence is ∂θ/∂log c: change its case weight, refit everything, and compare."""
    influence = estimator(analysis.weights).influence()
    for row in rows:
        nudge = np.exp(step * (np.arange(len(analysis.case_weights)) == row))
        up, down = (estimator(analysis.refit(analysis.case_weights * factor)).values for factor in (nudge, 1 / nudge))
        np.testing.assert_allclose(
            influence[:, row], (up - down) / (2 * step), rtol=rtol, atol=rtol * influence.std(), err_msg=f"row {row}"
        )
