"""Stata, SPSS and SAS files, whose numbers may stand for labels."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from equipoise.data.columns import Column, Factor, as_factor
from equipoise.data.tables import PolarsTable, read_series
from equipoise.errors import DataError, listing

READERS = {".dta": "read_dta", ".sav": "read_sav", ".zsav": "read_sav", ".por": "read_por"}
READERS |= {".sas7bdat": "read_sas7bdat", ".xpt": "read_xport"}


@dataclass(frozen=True, eq=False)
class LabelledTable(PolarsTable):
    """A column whose values all have labels is a factor of those labels, in the order of their codes."""

    value_labels: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)

    def how_read(self, name: str) -> str | None:
        return "value labels" if name in self.value_labels and isinstance(self._read(name), Factor) else None

    def _read(self, name: str) -> Column:
        series = self.data.get_column(name)
        if series.dtype == pl.String:  # These programs have no missing text but the empty one.
            return read_series(series.str.strip_chars().replace("", None))
        column = read_series(series)
        if name not in self.value_labels:
            return column
        labels, factor = self.value_labels[name], as_factor(column)
        labelled = {code: labels[code] for code in factor.levels if code in labels}
        if not labelled:
            return column
        if len(labelled) < len(factor.levels) or len(set(labelled.values())) < len(labelled):
            raise DataError(
                f"Column {name!r} is neither plain numbers nor one label for each: it has "
                f"{listing((f'{code} = {label!r}' for code, label in labelled.items()), 4)}.",
                "If those mean missing, name them in --missing-values; to use the numbers, pass --no-value-labels. "
                "In Python, eq.read(path, missing_values=..., value_labels=False).",
            )
        return Factor(factor.codes, tuple(labelled.values()), declared=True, zero_one=factor.levels == (0, 1))


def read_labelled(path: Path) -> tuple[pl.DataFrame, Mapping[str, Mapping[Any, str]]]:
    """The table, with the program's own and the user-defined missing codes as missing, and its value labels."""
    import pyreadstat

    try:
        table, about = getattr(pyreadstat, READERS[path.suffix.lower()])(str(path), output_format="polars")
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise ValueError(error) from error
    return table, about.variable_value_labels
