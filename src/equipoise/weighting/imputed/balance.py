"""Balance and the verdict across imputed tables. A mean can hide a table that fails, so each is judged."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from equipoise.data.tables import Frame, make_frame
from equipoise.diagnostics.balance import imbalance
from equipoise.diagnostics.verdict import Finding, Verdict
from equipoise.lazy import cached_property
from equipoise.report.summary import Grid, Paragraph, Printable, Summary, fixed
from equipoise.weighting.views.balance import HEADINGS, Balance, verdict_part


@dataclass(frozen=True, eq=False, repr=False)
class PooledBalance(Printable):
    """Covariate balance within each imputed table, summarised across them."""

    balances: tuple[Balance, ...]

    @property
    def table(self) -> Frame:
        """The mean over the tables of each number in a `Balance`'s table, and for each statistic its worst value in
        any table, as `smd_worst` and so on.
        """
        return make_frame(self.columns, self.balances[0].library)

    @cached_property
    def columns(self) -> dict[str, Any]:
        """`table` as a plain mapping from each column's name to its values."""
        tables = [balance.columns for balance in self.balances]
        # A rare level may have been imputed in only some of the tables.
        places: dict[str, list[tuple[int, int]]] = {}
        for table, columns in enumerate(tables):
            for row, covariate in enumerate(columns["covariate"]):
                places.setdefault(covariate, []).append((table, row))
        pooled: dict[str, Any] = {"covariate": list(places)}
        for name, first in tables[0].items():
            if isinstance(first, np.ndarray):
                each = [np.array([tables[table][name][row] for table, row in own]) for own in places.values()]
                pooled[name] = np.array([values.mean() for values in each])
                if name in self.balances[0].stats:
                    pooled[f"{name}_worst"] = np.array([values[imbalance(name, values).argmax()] for values in each])
        return pooled

    @cached_property
    def verdict(self) -> Verdict:
        return pool_verdicts([balance.verdict for balance in self.balances])

    @property
    def worst(self) -> str:
        """The largest imbalance in any table, in words."""
        table = worst_table(self.balances)
        return f"in the worst table (number {table + 1}), {self.balances[table].worst}"

    def summary(self) -> Summary:
        columns, first = self.columns, self.balances[0]
        shown = {"Covariate": columns["covariate"]}
        for stat in first.stats:
            for heading, suffix in (("before", "_before"), ("after", ""), ("worst", "_worst")):
                shown[f"{HEADINGS[stat]} {heading}"] = [fixed(value) for value in columns[stat + suffix]]
        words = "Before and after are means over the tables; the worst is after weighting, in any one table."
        parts = [Grid(shown), Paragraph(" ".join([words, *first.notes])), verdict_part(self.verdict)]
        return Summary(f"Balance in {len(self.balances)} imputed tables", parts)


def worst_table(balances: Sequence[Balance]) -> int:
    """The position of the one with the largest imbalance, by the first of their statistics."""
    stat = balances[0].stats[0]
    return int(np.argmax([imbalance(stat, own.columns[stat]).max(initial=0) for own in balances]))


def pool_verdicts(verdicts: Sequence[Verdict]) -> Verdict:
    """Each kind of finding once, as the first table that has it puts it."""
    by_check: dict[tuple[str, str], dict[int, Finding]] = {}
    for number, verdict in enumerate(verdicts, 1):
        for finding in verdict.findings:
            by_check.setdefault((finding.level, finding.check), {}).setdefault(number, finding)
    findings = []
    for tables in by_check.values():
        number, finding = next(iter(tables.items()))
        where = f"In {len(tables)} of the {len(verdicts)} tables, such as" if len(tables) > 1 else "Only in"
        findings.append(replace(finding, problem=f"{where} table {number}: {finding.problem}"))
    return Verdict(tuple(findings))
