"""The report on a weighting over time. It names no unit, and leaves out what would describe only a few."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from equipoise.data.columns import as_factor
from equipoise.data.design import Design
from equipoise.diagnostics.covariates import is_two_valued
from equipoise.diagnostics.small_cells import SMALLEST_CELL, has_small
from equipoise.report.figure import Figure
from equipoise.report.page import Result, Section, render_page
from equipoise.report.summary import Facts, Paragraph, Part, Summary
from equipoise.weighting.over_time.analysis import OverTimeAnalysis
from equipoise.weighting.over_time.describe import design_facts
from equipoise.weighting.over_time.periods import Periods
from equipoise.weighting.over_time.plots import PlotsOverTime
from equipoise.weighting.over_time.structural import StructuralModel
from equipoise.weighting.over_time.survival import ModelledSurvival
from equipoise.weighting.reporting.redaction import redact
from equipoise.weighting.survival.result import Survival
from equipoise.weighting.views.balance import verdict_part


def report_over_time(periods: Periods, sections: Sequence[Section] = ()) -> str:
    analysis, plots = periods.analysis, PlotsOverTime(periods, SMALLEST_CELL)
    design = Summary("Design", [Facts(list(design_facts(analysis))), verdict_part(periods.verdict)])
    parts: list[Part] = [periods.grid(SMALLEST_CELL, largest=False)]
    if (periods.columns["at_risk"] >= SMALLEST_CELL).any():
        parts = [plots.weights(), plots.at_risk(), *parts]
    diagnostics = [Summary("Weights by period", parts)]
    if plots.has_balance:
        diagnostics.append(Summary("Balance by period", [plots.balance()]))
    results = [section if isinstance(section, Result) else _as_result(section) for section in sections]
    opening, closing = ([_shared(own, analysis) for own in results if own.opens == opens] for opens in (True, False))
    pages = [_redacted(page, analysis) for page in (design, *opening, *diagnostics, *closing)]
    return render_page(f"Weights for {analysis.sample.treatment.name} over time", pages, private=True)


def _as_result(section: Section) -> Result:
    if isinstance(section, Survival):
        return Result(section.section(), source=section, opens=True)
    if isinstance(section, StructuralModel):
        return Result(section.summary(), source=section, opens=True)
    return Result(section if isinstance(section, Summary) else section.summary())


def _shared(result: Result, analysis: OverTimeAnalysis) -> Summary:
    summary, source = result.content, result.source
    if _exposes(source, analysis):
        words = f"Withheld. It rests on the outcomes of fewer than {SMALLEST_CELL} people, whom it would describe."
        return Summary(summary.title, [Paragraph(words)])
    if isinstance(source, Survival) and any(isinstance(part, Figure) for part in summary.parts):
        summary = source.section()  # The full curve steps at each event.
        return Summary(summary.title, summary.parts[:-1])  # Less the verdict, which the page opens with.
    return summary


def _exposes(source: Any, analysis: OverTimeAnalysis) -> bool:
    """Whether only a few units have one value of a yes-or-no outcome, or of a column of its model."""
    design: Design | None
    if isinstance(source, StructuralModel):
        outcome, design, rows = source.outcome, source.function.design, source.function.rows
    elif isinstance(source, Survival):
        outcome, rows = source.event, analysis.observed
        design = source.design if isinstance(source, ModelledSurvival) else None
    else:
        return False
    columns = [as_factor(analysis.sample.table.column(outcome)).codes[rows]]
    columns += [design.matrix.column(j)[rows] for j in range(1, len(design.columns))] if design else []
    units = analysis.panel.units.codes[rows]
    sides = [own == own[0] for own in columns if is_two_valued(own)]
    sizes = [len(np.unique(units[side])) for side in (np.ones(len(units), bool), *sides, *(~side for side in sides))]
    return has_small(np.array(sizes), SMALLEST_CELL)


def _redacted(summary: Summary, analysis: OverTimeAnalysis) -> Summary:
    def clean(words: str) -> str:
        words = re.sub(rf" \({re.escape(analysis.panel.id)} [^)]*\)", "", words)
        designs = (model.sample.design for model in analysis.recipe.models.values())
        return redact(words, [label for design in designs for label in analysis.rare_labels(words, design)])

    def clean_part(part: Part) -> Part:
        if isinstance(part, Facts):
            return Facts([(label, clean(words)) for label, words in part.items])
        return Paragraph(clean(part.words)) if isinstance(part, Paragraph) else part

    return Summary(summary.title, list(map(clean_part, summary.parts)))
