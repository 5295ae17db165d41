"""Taking out of a sentence whatever would describe only a few people."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from equipoise.data.columns import Factor
from equipoise.data.design import Design
from equipoise.diagnostics.small_cells import SMALLEST_CELL, rounded
from equipoise.numerics.arrays import Codes, Mask


def rare_labels(text: str, design: Design, rows: Codes | Mask | slice) -> Iterator[str]:
    """The levels that only a few of these rows have, or none, of each factor that the text names."""
    for part in dict.fromkeys(part for term in design.formula.terms for part in term):
        if f"{part.label}[" in text and isinstance(factor := design.scope.evaluate(part), Factor):
            yield from rare_levels(factor, rows)


def rare_levels(factor: Factor, rows: Codes | Mask | slice) -> list[str]:
    counts = np.bincount(factor.codes[rows].astype(np.intp) + 1, minlength=len(factor.levels) + 1)[1:]
    return [str(factor.levels[level]) for level in np.flatnonzero(counts < SMALLEST_CELL)]


def redact(text: str, rare: Iterable[str] = ()) -> str:
    """A finding or a line of a summary, without small counts, these rare labels, or any one column's statistic."""
    for label in rare:
        text = text.replace(f"[{label}]", "[a rare level]")
    text = re.sub(r" \((?:-?(?:[\d.]+(?:e[-+]\d+)?|inf)|nan)\)", "", text)
    text = re.sub(r"(\d rows?) of [\d,]*\d", r"\1", text)
    few = rf"(?<![\d,.])[1-{SMALLEST_CELL - 1}] (row|weight|unit|event)s?\b"
    text = re.sub(few, rf"fewer than {SMALLEST_CELL} \1s", text)
    # The count of missing or separated rows, taken from that of a merged level, could leave a rare level's.
    return re.sub(r"(^In |: In |\()(\d[\d,]*)(?= rows)", _roughly, text)


def _roughly(match: re.Match[str]) -> str:
    return f"{match[1]}about {int(rounded(np.array(int(match[2].replace(',', ''))), SMALLEST_CELL)):,}"
