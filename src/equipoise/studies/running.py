"""Running a study: the design, then its checks, and only then the outcomes."""

from dataclasses import replace
from typing import Any

import numpy as np

from equipoise.data.columns import is_missing
from equipoise.data.formula import parse_formula
from equipoise.data.rows import as_numbers
from equipoise.data.tables import Table, open_table
from equipoise.errors import FitError, OptionError
from equipoise.methods.learning.candidates import about
from equipoise.numerics.arrays import Mask
from equipoise.studies.answers import answer
from equipoise.studies.comparing.compare import EFFECT_OPTIONS, compare_weightings, fit_alternatives, read_alternative
from equipoise.studies.comparing.comparison import MethodComparison
from equipoise.studies.results import Results
from equipoise.studies.study import Study
from equipoise.weighting.imputed.weighting import weight_imputed
from equipoise.weighting.options import WeightOptions
from equipoise.weighting.over_time.options import OverTimeOptions
from equipoise.weighting.over_time.weighting import fit_over_time
from equipoise.weighting.weighting import fit_weighting


def run_study(study: Study) -> Results:
    tables = [open_table(data, study.options.names()) for data in study.data]
    outcomes = [name for question in study.questions for name in question.outcomes]
    for table in tables:
        table.require(outcomes)

    def fit(table: Table, options: WeightOptions) -> Any:
        if isinstance(options, OverTimeOptions):
            return fit_over_time(table, options)
        return fit_weighting(table, options, _complete_rows(study, table, options))

    whole = fit(tables[0], study.options) if len(tables) == 1 else weight_imputed(tables, study.options, fit)
    weighting = whole if study.trim is None else whole.trim(**vars(study.trim))
    if study.truncation is not None:
        weighting = weighting.truncate(**vars(study.truncation))
    checks = study.checks.apply(list(getattr(weighting, "weightings", [weighting])))
    passed = all(check.passed for check in checks)
    answers = tuple(found for question in study.questions if passed for found in answer(question, weighting))
    return Results(study, weighting, checks, answers, _comparisons(study, weighting, passed))


def _complete_rows(study: Study, table: Table, options: WeightOptions) -> Mask | None:
    """Under `missing="drop"`, the rows that have all that the questions read. One that was lost needs no outcome."""
    if options.missing != "drop":
        return None
    outcomes = {name for question in study.questions for name in question.outcomes}
    stayed: Mask | bool = True
    if options.censoring is not None:
        lost = str(parse_formula(options.censoring).response)
        stayed = as_numbers(lost, table.column(lost), "the column") != 1
    lacking = np.zeros(table.n_rows, bool)
    for name in {name for question in study.questions for name in question.columns if name in table.names}:
        lacking |= is_missing(table.column(name)) & (stayed if name in outcomes else True)
    return ~lacking if lacking.any() else None


def _comparisons(study: Study, primary: Any, passed: bool) -> tuple[MethodComparison, ...]:
    """The alternatives share all that they do not set, and are compared on the design and on each plain effect."""
    wanted = study.alternatives
    if wanted is None:
        return ()
    if wanted.primary in wanted.methods:
        raise OptionError(f"The label {wanted.primary!r} is the primary weighting's.", "Give the alternative another.")
    alternatives = {}
    for label, entry in wanted.methods.items():
        with about(label):
            alternative = read_alternative(entry, study.options)
        alternatives[label] = replace(alternative, trim=alternative.trim or study.trim)
    sample = primary.analysis.sample
    fitted = {wanted.primary: primary}
    for label, weighting in fit_alternatives(sample.table, alternatives, sample.used).items():
        if study.truncation is not None and not isinstance(weighting, FitError):
            weighting = weighting.truncate(**vars(study.truncation))
        fitted[label] = weighting
    effects = [
        {**question.arguments, "outcome": outcome}
        for question in study.questions
        if passed and question.kind == "effects" and question.arguments.keys() <= {"outcome", *EFFECT_OPTIONS}
        for outcome in question.outcomes
    ]
    return tuple(compare_weightings(fitted, truncate=wanted.truncate, **effect) for effect in effects or [{}])
