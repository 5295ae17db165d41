"""The Love plot, the forest plot and curves, each from plain tables."""

import re
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np

from equipoise.data.tables import Columns
from equipoise.diagnostics.verdict import MAX_SMD
from equipoise.numerics.ranks import leading
from equipoise.report.figure import Figure
from equipoise.report.marks import along, by_series, chart_of, guide, in_rows, log_axis, side_by_side
from equipoise.report.summary import fixed
from equipoise.report.theme import COLOURS, GREY, ROW_HEIGHT, WIDTH

UNWEIGHTED = "Unweighted"
MAX_ROWS = 150
_ONE_COLUMN = 60


def love_plot(
    balances: Mapping[str, Columns],
    *,
    statistic: str = "smd",
    title: str = "Absolute standardised difference",
    threshold: float = MAX_SMD,
    labels: Mapping[str, str] | None = None,
    sort: bool = True,
    top: int = MAX_ROWS,
) -> Figure:
    """Each covariate's imbalance, from tables with the columns `covariate` and `statistic`, by the name of a weighting.

    The unweighted values come from `{statistic}_before`, in the first table that has the covariate.
    """
    series: dict[str, dict[str, float]] = {UNWEIGHTED: {}}
    for name, table in balances.items():
        for covariate, value in zip(table["covariate"], np.abs(table.get(f"{statistic}_before", ())), strict=False):
            series[UNWEIGHTED].setdefault(covariate, value)
        series[str(name)] = dict(zip(table["covariate"], np.abs(table[statistic]), strict=True))
    every = list(dict.fromkeys(covariate for values in series.values() for covariate in values))
    sizes = [np.array([values.get(covariate, 0.0) for covariate in every]) for values in reversed(series.values())]
    order = [every[i] for i in leading(top, *sizes)]
    if sort:
        order.sort(key=lambda covariate: -np.nan_to_num(series[UNWEIGHTED].get(covariate, 0.0)))
    shown = dict(zip(order, distinct([relabel(covariate, labels or {}) for covariate in order]), strict=True))
    series = {name: own for name, own in series.items() if own}
    # A covariate that gives the treatment away has an infinite difference, which is drawn at the edge.
    edge = 1.05 * max(1.5 * threshold, *(own[np.isfinite(own)].max(initial=0) for own in sizes))
    colours = (GREY, *COLOURS) if UNWEIGHTED in series else COLOURS
    apart = len(series) > 2  # Methods that balance exactly would hide each other.
    row_height = max(ROW_HEIGHT, 7 * len(series)) if apart else ROW_HEIGHT

    def column(covariates: Sequence[str], width: float) -> Any:
        cells = [(name, shown[c], min(own[c], edge)) for name, own in series.items() for c in covariates if c in own]
        names, rows, values = zip(*cells, strict=True)
        points = chart_of(series=names, row=rows, value=values).mark_point(opacity=0.9)
        points = points.encode(
            x=along("value", title, domain=[0, edge], nice=False),
            y=in_rows("row", (shown[covariate] for covariate in covariates)),
            **by_series(series, "shape", colours=colours),
            **(side_by_side(series) if apart else {}),
        )
        return (guide("x", threshold) + points).properties(width=width, height=row_height * max(len(covariates), 2))

    half = (len(order) + 1) // 2
    if len(order) > _ONE_COLUMN:  # So that a hundred covariates fit on a page.
        chart = column(order[:half], WIDTH / 2) | column(order[half:], WIDTH / 2)
    else:
        chart = column(order, WIDTH)
    which = f"the {len(order)} least balanced of {len(every):,}" if len(order) < len(every) else "each of the"
    return Figure.of(chart, f"{title}, for {which} covariates. The dashed line is at {threshold:g}.")


def relabel(name: str, labels: Mapping[str, str]) -> str:
    """The user's label for a column of a balance table. A factor's label serves all its levels."""
    if name in labels:
        return str(labels[name])
    term, bracket, level = name.partition("[")
    term = term[2:-1] if term.startswith("C(") and term.endswith(")") else term
    if power := re.fullmatch(r"I\((\w+) ?\*\* ?([23])\)", name):
        word, exponent = labels.get(power[1], power[1]), "²³"[int(power[2]) - 2]
        return f"{word}{exponent}" if word.isidentifier() else f"({word}){exponent}"
    if not bracket or "]:" in level or ":" in term:
        return name
    return f"{labels.get(term, term)}: {level.removesuffix(']')}"


def distinct(labels: Sequence[str]) -> list[str]:
    """Equal labels would share a row of a chart, so later ones get a space of no width."""
    repeats = {label: count() for label in labels}
    return [label + "\N{ZERO WIDTH SPACE}" * next(repeats[label]) for label in labels]


def forest_plot(
    labels: Sequence[str], table: Columns, *, title: str, ratio: bool = False, level: float = 0.95
) -> Figure:
    """A row for each label, from the columns `estimate`, `lower` and `upper`. A `ratio` gets a log scale."""
    rows = distinct([str(label) for label in labels])
    estimate, lower, upper = (np.asarray(table[name], float) for name in ("estimate", "lower", "upper"))
    widths = (upper - lower)[np.isfinite(upper - lower) & (upper > lower)]
    decimals = int(np.clip(1 - np.floor(np.log10(widths.min())), 0, 8)) if len(widths) else 2
    decimals = max(decimals, 2) if ratio else decimals
    words = [
        "{} ({} to {})".format(*(fixed(value, decimals).replace("-", "−") for value in row))
        for row in zip(estimate, lower, upper, strict=True)
    ]
    axis, scale = log_axis(np.r_[estimate, lower, upper, 1]) if ratio else ({}, {"zero": True, "padding": 10})
    base = chart_of(row=rows, estimate=estimate, lower=lower, upper=upper, words=words).encode(
        y=in_rows("row", rows, grid=False)
    )
    width = 0.75 * WIDTH
    chart = (
        guide("x", float(ratio))
        + base.mark_rule(color=COLOURS[0], strokeWidth=1.6).encode(x=along("lower", title, axis, **scale), x2="upper:Q")
        + base.mark_point(shape="square", size=60).encode(x=along("estimate", title, axis, **scale))
        + base.mark_text(align="left", x=width + 14).encode(text="words:N")
    ).properties(width=width, height=1.5 * ROW_HEIGHT * len(rows))
    return Figure.of(chart, f"{title}, with {100 * level:g}% confidence intervals.")


def curve_plot(
    x: Any,
    y: Any,
    *,
    x_title: str,
    y_title: str,
    caption: str,
    lower: Any = None,
    upper: Any = None,
    series: Sequence[Any] | None = None,
    series_title: str | None = None,
    lines: Sequence[Any] | None = None,
    reference: float | None = None,
    steps: bool = False,
    points: bool = False,
    log_x: bool = False,
    log_y: bool = False,
) -> Figure:
    """Curves from long columns, one for each value of `series`, with a band from `lower` to `upper`.

    `reference` draws a level line, `steps` holds each value until the next, and `points` marks each one. A series
    may have several curves, which `lines` tells apart.
    """
    names = [""] * len(x) if series is None else [str(name) for name in series]
    band = {} if lower is None else {"lower": lower, "upper": upper}
    base = chart_of(x=x, y=y, series=names, line=0 if lines is None else lines, **band)
    x_axis, x_scale = log_axis(x) if log_x else (_whole_ticks(x), {"nice": False, "padding": 10 if points else 0})
    heights = np.concatenate([np.asarray(v, float) for v in (y, *band.values(), [reference or np.nan])])
    y_axis, y_scale = log_axis(heights) if log_y else ({}, {})
    base = base.encode(x=along("x", x_title, x_axis, **x_scale), detail="line:N")
    height = along("y", y_title, y_axis, **y_scale)
    interpolate = "step-after" if steps else "linear"
    strokes = by_series(names, "strokeDash", title=series_title)
    chart = base.mark_line(interpolate=interpolate).encode(y=height, **strokes)
    colour = {"color": strokes["color"]}
    if band:
        area = base.mark_area(opacity=0.18, interpolate=interpolate)
        chart = area.encode(y=height | {"field": "lower"}, y2="upper:Q", **colour) + chart
    if points:
        chart += base.mark_point(size=30).encode(y=height, **colour)
    if reference is not None:
        chart += guide("y", reference)
    return Figure.of(chart, caption)


def _whole_ticks(values: Any) -> dict[str, Any]:
    """Periods and years are marked without halves or a comma."""
    values = np.asarray(values, float)
    return {"tickMinStep": 1, "format": "d"} if (values == values.round()).all() and values.max() < 1e4 else {}
