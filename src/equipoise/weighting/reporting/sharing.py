"""Which results on an outcome a private report may hold, and in what form."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from equipoise.data.columns import Column, Factor, is_missing
from equipoise.data.design import Design
from equipoise.diagnostics.covariates import is_two_valued
from equipoise.diagnostics.small_cells import SMALLEST_CELL, crossed, numbered
from equipoise.numerics.arrays import Codes
from equipoise.report.figure import Figure
from equipoise.report.page import Result, Section
from equipoise.report.summary import Facts, Grid, Paragraph, Part, Summary
from equipoise.weighting.estimation.effect import Effect
from equipoise.weighting.regression.result import Regression
from equipoise.weighting.reporting.disclosure import Disclosure
from equipoise.weighting.survival.result import Survival


def shared(section: Section, disclosure: Disclosure) -> Summary:
    """The section as this report may show it."""
    summary = section if isinstance(section, Summary) else section.summary()
    if not disclosure.private:
        return summary
    result = section if isinstance(section, Result) else Result(summary)
    if result.source is not None and exposes(result.outcomes, result.source, disclosure):
        return withheld(summary.title, disclosure)
    if isinstance(result.source, Survival) and any(isinstance(part, Figure) for part in summary.parts):
        summary = result.source.section()  # The full curve steps at each person's event.
        summary = Summary(summary.title, summary.parts[:-1])  # Less the verdict, which the page opens with.
    return Summary(summary.title, list(_redacted(summary.parts, disclosure)))


def withheld(title: str, disclosure: Disclosure) -> Summary:
    few = f"fewer than {SMALLEST_CELL} people"
    cause = f"An arm has {few}" if disclosure.small_groups else f"It rests on the outcomes of {few}"
    words = f"Withheld. {cause}, whom it would describe. A report made with participants shows it."
    return Summary(title, [Paragraph(words)])


def exposes(outcomes: Sequence[str], source: Any, disclosure: Disclosure) -> bool:
    """Whether some mean of these columns, in an arm or as `source` divides it, would tell of only a few people."""
    if not disclosure.private or disclosure.small_groups:
        return disclosure.private
    groups, cells = disclosure.groups, disclosure.groups.factor
    if isinstance(source, Effect) and (subgroups := source.layout.subgroups) is not None:
        cells = crossed(cells, Factor(subgroups.groups.codes[groups.rows], subgroups.groups.levels))
    rows = np.flatnonzero(groups.analysis.kept)
    seen = np.ones(len(rows), bool) if groups.analysis.observed is None else groups.analysis.observed[rows]
    for column in map(groups.analysis.sample.table.column, outcomes):
        known = seen & ~is_missing(column)[rows]
        own = rows[known]
        values = Factor(column.codes[own], column.levels) if isinstance(column, Factor) else column[own]
        if disclosure.is_sparse(values, Factor(cells.codes[known], cells.levels)):
            return True
        if isinstance(source, Regression) and _singles_out(source.function.design, own, values, disclosure):
            return True
    return False


def _singles_out(design: Design, rows: Codes, outcome: Column, disclosure: Disclosure) -> bool:
    """Whether some coefficient rests on the outcomes of a few rows, such as those at a rare level."""
    everyone = numbered(np.zeros(len(rows), np.int8), 1)
    for position in range(1, len(design.columns)):
        values = design.matrix.column(position)[rows]
        if disclosure.is_sparse(values, everyone):
            return True
        if is_two_valued(values) and disclosure.is_sparse(outcome, numbered(values == values[0], 2)):
            return True
    return False


def _redacted(parts: Sequence[Part], disclosure: Disclosure) -> Iterator[Part]:
    for part in parts:
        if isinstance(part, Facts):
            yield Facts([(label, disclosure.redact(words)) for label, words in part.items])
        elif isinstance(part, Paragraph):
            yield Paragraph(disclosure.redact(part.words))
        elif isinstance(part, Grid):
            yield _redacted_grid(part, disclosure)
        else:
            yield part


def _redacted_grid(grid: Grid, disclosure: Disclosure) -> Grid:
    """Without the statistics of rare covariates, or of the person with the most extreme value of one."""
    columns = {heading: cells for heading, cells in grid.columns.items() if heading != "Largest |SMD|"}
    if "Covariate" in columns:
        whole = {name for name, own in disclosure.shown.items() if not own.pooled}
        rows = [row for row, name in enumerate(columns["Covariate"]) if name in whole]
        columns = {heading: [cells[row] for row in rows] for heading, cells in columns.items() if heading != "Largest"}
    return Grid(columns, grid.n_labels)
