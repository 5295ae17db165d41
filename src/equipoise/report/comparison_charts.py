"""Figures that set several weightings side by side."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from equipoise.numerics.arrays import Array
from equipoise.report.figure import Figure
from equipoise.report.marks import along, chart_of, guide, in_rows, log_axis
from equipoise.report.theme import COLOURS, GREY, ROW_HEIGHT

WIDTH = 600
PANELS_ACROSS = 3
GAP = 24
SQUARE = 170
MOST_POINTS = 2_000
CELLS = 20
SMALLEST_GROUP = 5


class Panel(NamedTuple):
    title: str
    values: Sequence[float]
    reference: float | None = None
    ends: tuple[Sequence[float], Sequence[float]] | None = None  # Of a line in each row.
    log: bool = False
    from_zero: bool = True


def panel_plot(labels: Sequence[str], panels: Sequence[Panel], caption: str) -> Figure:
    """A row for each label, in the order given, and a panel for each statistic."""
    import altair as alt

    bands = [panels[first : first + PANELS_ACROSS] for first in range(0, len(panels), PANELS_ACROSS)]
    charts = []
    for band in bands:
        size = {"width": (WIDTH + GAP) // len(band) - GAP, "height": 1.5 * ROW_HEIGHT * len(labels)}
        drawn = (_panel(labels, panel, labelled=i == 0).properties(**size) for i, panel in enumerate(band))
        charts.append(alt.hconcat(*drawn, spacing=GAP))
    return Figure.of(alt.vconcat(*charts, spacing=GAP), caption)


def _panel(labels: Sequence[str], panel: Panel, *, labelled: bool) -> Any:
    lower, upper = panel.ends or (panel.values, panel.values)
    shown = np.r_[panel.values, lower, upper, panel.reference or np.nan]
    axis, scale = log_axis(shown) if panel.log else ({"tickCount": 4}, {"zero": panel.from_zero})
    rows = in_rows("row", labels)
    rows["axis"] |= {"labels": labelled}
    base = chart_of(row=labels, value=panel.values, lower=lower, upper=upper).encode(y=rows)
    chart = base.mark_point(size=50).encode(x=along("value", panel.title, axis, **scale))
    if panel.ends is not None:
        line = base.mark_rule(color=COLOURS[0], strokeWidth=1.6)
        chart = line.encode(x=along("lower", panel.title, axis, **scale), x2="upper:Q") + chart
    return chart if panel.reference is None else guide("x", panel.reference) + chart


def score_plot(scores: Mapping[str, Array], *, binned: bool) -> Figure:
    """Each method's scores against the first's."""
    import altair as alt

    (first, base), *others = scores.items()
    charts = []
    for label, own in others:
        both = np.isfinite(base + own)
        position = {
            "x": along("x", first, {"tickCount": 5}, domain=[0, 1]),
            "y": along("y", label, {"tickCount": 5}, domain=[0, 1]),
        }
        diagonal = chart_of(x=[0, 1], y=[0, 1]).mark_line(color=GREY, strokeDash=[4, 3], strokeWidth=1)
        marks = (_cells if binned else _points)(base[both], own[both])
        charts.append((marks.encode(**position) + diagonal.encode(**position)).properties(width=SQUARE, height=SQUARE))
    detail = (
        f"Darker cells hold more rows, and those with fewer than {SMALLEST_GROUP} are left out."
        if binned
        else f"Of more than {MOST_POINTS:,} points, the most discordant are drawn with an even sample of the rest."
    )
    return Figure.of(alt.concat(*charts, columns=3), f"Propensity scores against those of {first}. {detail}")


def _points(x: Array, y: Array) -> Any:
    if len(x) > MOST_POINTS:
        furthest = np.argsort(-np.abs(x - y))[: MOST_POINTS // 20]
        kept = np.union1d(furthest, np.linspace(0, len(x) - 1, MOST_POINTS - len(furthest)).astype(int))
        x, y = x[kept], y[kept]
    return chart_of(x=x.round(4), y=y.round(4)).mark_circle(size=10, opacity=0.4, color=COLOURS[0])


def _cells(x: Array, y: Array) -> Any:
    counts, edges, _ = np.histogram2d(x, y, CELLS, [[0, 1], [0, 1]])
    i, j = np.nonzero(counts >= SMALLEST_GROUP)
    cells = chart_of(x=edges[i], x2=edges[i + 1], y=edges[j], y2=edges[j + 1], n=counts[i, j])
    shade = {"field": "n", "type": "quantitative", "scale": {"type": "sqrt", "range": [0.15, 1]}, "legend": None}
    return cells.mark_rect(color=COLOURS[0]).encode(x2="x2:Q", y2="y2:Q", opacity=shade)
