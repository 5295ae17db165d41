"""What a study produced, as summaries, as `results.json`, and as a folder of files."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from equipoise.lazy import cached_property
from equipoise.report.output import csv_pieces, write_files
from equipoise.report.page import Record, Result, Section
from equipoise.report.summary import Summary
from equipoise.studies.answers import Answer
from equipoise.studies.checks import CheckResult, checks_summary
from equipoise.studies.comparing.comparison import MethodComparison
from equipoise.studies.designs import AnyWeighting, design_page, design_record, design_tables
from equipoise.studies.provenance import provenance
from equipoise.studies.records import table_rows, to_json
from equipoise.studies.study import Study

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Results:
    study: Study
    weighting: AnyWeighting
    checks: tuple[CheckResult, ...]
    answers: tuple[Answer, ...]
    comparisons: tuple[MethodComparison, ...]
    extras: tuple[Summary, ...] = ()  # More to print and to report.

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def summaries(self) -> list[Summary]:
        answers = (answer.summary for answer in self.answers if answer.summary is not None)
        comparisons = (comparison.summary() for comparison in self.comparisons)
        return [self.weighting.summary(), *self._check_summaries, *answers, *comparisons, *self.extras]

    @cached_property
    def json(self) -> str:
        """The text of `results.json`."""
        record: dict[str, Any] = {"format_version": FORMAT_VERSION, "effects": []}
        for answer in self.answers:
            record.setdefault(answer.section, []).extend(answer.rows)
        record |= {"withheld": not self.passed, "checks": self.checks, "estimand": self.study.options.estimand}
        record |= design_record(self.weighting)
        if self.comparisons:
            record["comparisons"] = [comparison_record(comparison) for comparison in self.comparisons]
        return to_json(record | self._provenance)

    def write(self, folder: Path) -> None:
        contents: dict[str, Any] = {
            name: csv_pieces(columns) for name, columns in design_tables(self.weighting).items()
        }
        contents |= {"results.json": self.json, "report.html": self._page()}
        write_files({folder / name: text for name, text in contents.items()}, self.study.inputs)

    def _page(self) -> str:
        answers = (answer.illustrated() for answer in self.answers)
        sections: list[Section] = [Result(own, opens=True) for own in (*self._check_summaries, *self.extras)]
        sections += [*filter(None, answers), *map(illustrated, self.comparisons)]
        chosen = {"chosen": json.loads(self.json).get("chosen", {})}
        sections.append(Summary("How to repeat this analysis", [Record(self._provenance | chosen)]))
        effects = [answer.effect for answer in self.answers if answer.effect is not None]
        return design_page(self.weighting, effects, sections, self.study.report)

    @property
    def _check_summaries(self) -> list[Summary]:
        return [checks_summary(self.checks)] if self.checks else []

    @cached_property
    def _provenance(self) -> dict[str, Any]:
        return dict(provenance(self.study))


def comparison_record(comparison: MethodComparison) -> dict[str, Any]:
    return {"outcome": comparison.outcome, "methods": table_rows(comparison.columns), "flags": comparison.flags}


def illustrated(comparison: MethodComparison) -> Result:
    summary = comparison.summary()
    outcomes = [] if comparison.outcome is None else [comparison.outcome]
    return Result(replace(summary, parts=[comparison.plot(), *summary.parts]), outcomes, comparison)
