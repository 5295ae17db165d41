"""A table for a manuscript, in four formats. In each of them a label stays text, whatever it holds."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from itertools import groupby

from equipoise.report.output import csv_text
from equipoise.report.summary import Grid, Paragraph, Part

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "≤": r"$\leq$", "≥": r"$\geq$"}
)


@dataclass(frozen=True)
class Row:
    label: str
    cells: Sequence[str]
    parent: str | None = None  # The variable that this row is a level of.


@dataclass(frozen=True)
class TextTable(Part):
    corner: str
    headings: Sequence[tuple[str, str]]  # Each column's group, and its own heading.
    rows: Sequence[Row]
    note: str

    def text(self) -> str:
        labels = [f"  {row.label}" if row.parent else row.label for row in self.rows]
        blocks = []
        for group, positions in self._groups():
            columns = {self.headings[i][1]: [row.cells[i] for row in self.rows] for i in positions}
            blocks.append(Grid({group: labels} | columns).text())
        return "\n\n".join([*blocks, Paragraph(self.note).text()])

    def html(self) -> str:
        def cells(tag: str, texts: Sequence[str]) -> str:
            return "".join(f'<{tag} style="text-align:right">{escape(text)}</{tag}>' for text in texts)

        spans = (f'<th colspan="{len(own)}" style="text-align:center">{escape(g)}</th>' for g, own in self._groups())
        head = (
            f'<tr><th></th>{"".join(spans)}</tr>\n<tr><th style="text-align:left">{escape(self.corner)}</th>'
            f"{cells('th', [heading for _, heading in self.headings])}</tr>"
        )
        body = "\n".join(
            f'<tr><td style="text-align:left{";padding-left:1.5em" if row.parent else ""}">{escape(row.label)}</td>'
            f"{cells('td', row.cells)}</tr>"
            for row in self.rows
        )
        return f"<table>\n<thead>\n{head}\n</thead>\n<tbody>\n{body}\n</tbody>\n</table>\n<p>{escape(self.note)}</p>\n"

    def markdown(self) -> str:
        def literal(text: str) -> str:
            return re.sub(r"[\\`*_\[\]<>|&$~#@^]", r"\\\g<0>", " ".join(text.split()))

        lines = [[*map(literal, [self.corner, *self._flat_headings()])], [":--", *["--:"] * len(self.headings)]]
        lines += [["&emsp;" * bool(row.parent) + literal(row.label), *row.cells] for row in self.rows]
        return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{literal(self.note)}\n"

    def latex(self) -> str:
        def literal(text: str) -> str:
            return " ".join(text.split()).translate(_LATEX)

        def line(*cells: str) -> str:
            return " & ".join(cells) + r" \\"

        groups = self._groups()
        lines = [
            rf"\begin{{tabular}}{{l{'r' * len(self.headings)}}}",
            r"\toprule",
            line("", *(rf"\multicolumn{{{len(own)}}}{{c}}{{{literal(group)}}}" for group, own in groups)),
            " ".join(rf"\cmidrule(lr){{{own[0] + 2}-{own[-1] + 2}}}" for _, own in groups),
            line(literal(self.corner), *(literal(heading) for _, heading in self.headings)),
            r"\midrule",
            *(
                line(r"\quad " * bool(row.parent) + literal(row.label), *(c.replace("-", "$-$") for c in row.cells))
                for row in self.rows
            ),
            r"\bottomrule",
            r"\end{tabular}",
            rf"\par\smallskip{{\footnotesize {literal(self.note)}\par}}",
        ]
        return "\n".join(lines) + "\n"

    def csv(self) -> str:
        columns = {
            self.corner: [row.parent or row.label for row in self.rows],
            "Level": [row.label if row.parent else None for row in self.rows],
        }
        for i, heading in enumerate(self._flat_headings()):
            columns[heading] = [row.cells[i] or None for row in self.rows]
        return csv_text(columns)

    def _groups(self) -> list[tuple[str, list[int]]]:
        runs = groupby(range(len(self.headings)), lambda i: self.headings[i][0])
        return [(group, list(positions)) for group, positions in runs]

    def _flat_headings(self) -> list[str]:
        return [f"{group}: {heading}" for group, heading in self.headings]
