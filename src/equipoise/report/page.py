"""One HTML file that needs no network: sections of summaries, and the interactive panels if there are data for them."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from importlib.resources import files
from typing import Any, TypeAlias

import numpy as np

from equipoise.diagnostics.small_cells import SMALLEST_CELL
from equipoise.report.figure import Figure
from equipoise.report.summary import Grid, Part, Printable, Summary, number
from equipoise.version import __version__

_ASSETS = files("equipoise.report") / "assets"
_HALF_PAGE = 72  # Characters.
_ROWS_IN_VIEW = 20


@dataclass(frozen=True)
class Record(Part):
    """Nested settings, such as the versions, seeds and hashes that make an analysis repeatable."""

    values: Mapping[str, Any]

    def text(self) -> str:
        return json.dumps(self.values, indent=2, ensure_ascii=False, default=str)

    def html(self) -> str:
        return f"<details><summary>Show in full</summary><pre>{escape(self.text())}</pre></details>"


@dataclass(frozen=True, eq=False, repr=False)
class Result(Printable):
    """A section, with what a report must know to place it and to decide whether it may be shared."""

    content: Summary
    outcomes: Sequence[str] = ()  # The columns that it describes, besides the design.
    source: Any = None  # The effect, regression or other comparison of the arms that it follows from.
    opens: bool = False  # It belongs beside the verdict, ahead of the diagnostics.

    def summary(self) -> Summary:
        return self.content


Section: TypeAlias = Summary | Printable


def render_page(
    title: str, sections: Sequence[Section], design: Mapping[str, Any] | None = None, *, private: bool = False
) -> str:
    """The page's text. `design` is what the template and the scripts need for a weighting's panels."""
    import jinja2
    from markupsafe import Markup

    def asset(name: str) -> str:
        return (_ASSETS / name).read_text(encoding="utf-8")

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(asset),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.globals["asset"] = lambda name: Markup(asset(name))
    environment.filters["plain"] = _plain
    environment.tests["wide"] = _is_wide
    environment.filters["part"] = lambda part: Markup(_part_html(part))
    summaries = [section if isinstance(section, Summary) else section.summary() for section in sections]
    template = environment.get_template("page.html" if design is None else "design.html")
    return template.render(
        title=title, sections=summaries, private=private, least=SMALLEST_CELL, version=__version__, **(design or {})
    )


def _plain(value: Any) -> Any:
    """Arrays as lists, and numbers as JSON can hold them: to ten digits, and null if they are not finite."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if value.dtype.kind in "biu" else _plain(value.tolist())
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.10g}") if math.isfinite(value) else None
    return value


def _is_wide(summary: Summary) -> bool:
    """Whether it needs more than half the page."""
    grids = (part for part in summary.parts if isinstance(part, Grid))
    widths = (len(line) for grid in grids for line in grid.text().splitlines())
    return any(isinstance(part, Figure) for part in summary.parts) or max(widths, default=0) > _HALF_PAGE


def _part_html(part: Part) -> str:
    if isinstance(part, Summary):
        return f"<h3>{escape(part.title)}</h3>{''.join(map(_part_html, part.parts))}"
    content = _grid_html(part) if isinstance(part, Grid) else part.html()
    block = f'<div class="{type(part).__name__.lower()}">{content}</div>'
    if isinstance(part, Grid) and (n_rows := len(next(iter(part.columns.values())))) > _ROWS_IN_VIEW:
        return f'<div class="long">{block}<p class="note">Scroll the table for all {n_rows:,} rows.</p></div>'
    return block


def _grid_html(grid: Grid) -> str:
    """Every row, where a notebook shows only the first."""

    def row(tag: str, cells: Sequence[Any]) -> str:
        labels = (f'<{tag} class="label">{escape(str(cell))}</{tag}>' for cell in cells[: grid.n_labels])
        numbers = (f"<{tag}>{escape(number(cell))}</{tag}>" for cell in cells[grid.n_labels :])
        return f"<tr>{''.join(labels)}{''.join(numbers)}</tr>"

    body = "".join(row("td", cells) for cells in zip(*grid.columns.values(), strict=True))
    return f"<table><thead>{row('th', list(grid.columns))}</thead><tbody>{body}</tbody></table>"
