"""What a result prints: one description, shown as text in a terminal and as HTML in a notebook."""

import math
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from numbers import Integral, Real
from typing import Any

WIDTH = 100
MAX_ROWS = 60

# A label from the data must not be able to move the cursor or start a line of its own.
_CONTROLS = dict.fromkeys([*range(32), *range(127, 160)], "\N{REPLACEMENT CHARACTER}")


def number(value: object, digits: int = 4) -> str:
    """A cell's text: `digits` decimals, or that many significant digits where the decimals would hide the value."""
    if isinstance(value, bool) or not isinstance(value, Real):
        return "" if value is None else str(value)
    if isinstance(value, Integral):
        return f"{value:,}"
    size = abs(float(value))
    if math.isnan(size):
        return ""
    return f"{value:,.{digits}f}" if size == 0 or 10 ** (1 - digits) <= size < 1e12 else f"{value:#.{max(digits, 2)}g}"


def fixed(value: float, decimals: int = 3) -> str:
    """For quantities with a natural scale, where a tiny value is simply 0."""
    return "" if math.isnan(value) else f"{value:z,.{decimals}f}"


def p_value(value: float) -> str:
    return "<0.0001" if value < 1e-4 else fixed(value, 4)


class Part(ABC):
    @abstractmethod
    def text(self) -> str: ...

    @abstractmethod
    def html(self) -> str: ...


@dataclass(frozen=True)
class Paragraph(Part):
    words: str

    def text(self) -> str:
        return _wrap(self.words)

    def html(self) -> str:
        return f"<p>{escape(self.words)}</p>"


@dataclass(frozen=True)
class Facts(Part):
    """Short labels, each with a phrase. A label may repeat."""

    items: Sequence[tuple[str, str]]

    def text(self) -> str:
        width = max(len(label) for label, _ in self.items) + 2
        return "\n".join(_wrap(words, _clean(label).ljust(width)) for label, words in self.items)

    def html(self) -> str:
        rows = ("".join((_cell("th", label, "left"), _cell("td", words, "left"))) for label, words in self.items)
        return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"


@dataclass(frozen=True)
class Grid(Part):
    """A table whose first `n_labels` columns are labels and whose others are numbers."""

    columns: Mapping[str, Sequence[Any]]
    n_labels: int = 1

    def _rows(self) -> list[list[str]]:
        cells = [
            [name, *(str(value) if i < self.n_labels else number(value) for value in list(values)[:MAX_ROWS])]
            for i, (name, values) in enumerate(self.columns.items())
        ]
        return [list(row) for row in zip(*cells, strict=True)]

    def _rest(self) -> str:
        hidden = len(next(iter(self.columns.values()))) - MAX_ROWS
        return f"… and {hidden:,} more rows in the full table." if hidden > 0 else ""

    def text(self) -> str:
        rows = self._rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        aligns = ["<" if i < self.n_labels else ">" for i in range(len(widths))]
        lines = ["  ".join(f"{_clean(c):{a}{w}}" for c, a, w in zip(row, aligns, widths, strict=True)) for row in rows]
        return "\n".join(line.rstrip() for line in [*lines, self._rest()] if line)

    def html(self) -> str:
        rows = (
            "".join(
                _cell("td" if r else "th", cell, "left" if i < self.n_labels else "right") for i, cell in enumerate(row)
            )
            for r, row in enumerate(self._rows())
        )
        return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>{self._rest()}"


@dataclass(frozen=True)
class Summary(Part):
    title: str
    parts: Sequence[Part]

    def text(self) -> str:
        title = _clean(self.title)
        return "\n\n".join([f"{title}\n{'-' * min(len(title), WIDTH)}", *(part.text() for part in self.parts)])

    def html(self) -> str:
        body = "".join(part.html() for part in self.parts)
        # The classes keep a notebook from reading dollar signs in labels as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore"><h4>{escape(self.title)}</h4>{body}</div>'


class Printable(ABC):
    """A result that prints its summary."""

    @abstractmethod
    def summary(self) -> Summary:
        """What `print` shows, with `.text()` and `.html()`."""

    def __repr__(self) -> str:
        return self.summary().text()

    def _repr_html_(self) -> str:
        return self.summary().html()


def _clean(text: str) -> str:
    return text.translate(_CONTROLS)


def _wrap(words: str, label: str = "") -> str:
    return textwrap.fill(
        _clean(words), WIDTH, initial_indent=label, subsequent_indent=" " * len(label), break_on_hyphens=False
    )


def _cell(tag: str, words: str, align: str) -> str:
    return f'<{tag} style="text-align:{align}">{escape(words)}</{tag}>'
