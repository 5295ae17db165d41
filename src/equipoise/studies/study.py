"""A whole analysis as one description, and running it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from equipoise.data.columns import is_missing
from equipoise.data.formula import parse_formula
from equipoise.data.rows import as_numbers
from equipoise.data.tables import Table, open_table
from equipoise.numerics.arrays import Mask
from equipoise.studies.results import Results
from equipoise.weighting.options import WeightOptions
from equipoise.weighting.weighting import fit_weighting


@dataclass(frozen=True)
class Study:
    """`trim`, `truncate` and `effect` hold the arguments of the weighting's methods of those names."""

    data: Any
    options: WeightOptions
    outcomes: tuple[str, ...] = ()
    trim: Mapping[str, Any] = field(default_factory=dict)
    truncate: Mapping[str, Any] = field(default_factory=dict)
    effect: Mapping[str, Any] = field(default_factory=dict)


def run_study(study: Study) -> Results:
    table = open_table(study.data, study.options.names())
    table.require(study.outcomes)
    weighting = fit_weighting(table, study.options, _with_outcomes(table, study))
    if study.trim:
        weighting = weighting.trim(**study.trim)
    if study.truncate:
        weighting = weighting.truncate(**study.truncate)
    effects = tuple(weighting.effect(outcome, **study.effect) for outcome in study.outcomes)
    return Results(weighting, effects, (Path(study.data),) if isinstance(study.data, str | os.PathLike) else ())


def _with_outcomes(table: Table, study: Study) -> Mask | None:
    """Under `missing="drop"`, the rows that have every outcome, or that the censoring model accounts for."""
    if study.options.missing != "drop" or not study.outcomes:
        return None
    lacking = np.logical_or.reduce([is_missing(table.column(outcome)) for outcome in study.outcomes])
    if study.options.censoring is not None:
        lost = str(parse_formula(study.options.censoring).response)
        lacking &= as_numbers(lost, table.column(lost), "the column") != 1
    return np.asarray(~lacking) if lacking.any() else None
