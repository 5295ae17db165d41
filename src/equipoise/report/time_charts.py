"""Survival curves, and diagnostics by period, each from plain tables."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from equipoise.data.tables import Columns
from equipoise.diagnostics.verdict import MAX_SMD
from equipoise.numerics.arrays import Array
from equipoise.report.figure import Figure
from equipoise.report.marks import along, by_series, chart_of, guide, in_rows, log_axis
from equipoise.report.theme import COLOURS, ROW_HEIGHT, WIDTH

_MOST_LABELS = 12


def round_times(end: float) -> Array:
    """From 0 up to `end`, in at most six round steps."""
    if end <= 0:
        return np.zeros(1)
    steps = 10.0 ** np.floor(np.log10(end / 6)) * np.array([1, 2, 5, 10])
    step = steps[steps * 6 >= end][0]
    return np.array([float(f"{step * i:.12g}") for i in range(int(end / step + 1e-9) + 1)]).clip(0, end)


def survival_plot(
    series: Sequence[str],
    times: Array,
    heights: Sequence[Array],
    at_risk: Mapping[str, Sequence[str]],
    ticks: Mapping[float, str],
    *,
    origin: float,
    steps: bool,
    x_title: str,
    y_title: str,
    level: float,
) -> Figure:
    """Curves that begin at `origin`, from each point's estimate, lower and upper `heights`, over counts at `ticks`."""
    import altair as alt

    names = list(at_risk)
    y, lower, upper = (np.r_[np.full(len(names), origin), values] for values in heights)
    base = chart_of(series=[*names, *series], x=np.r_[np.zeros(len(names)), times], y=y, lower=lower, upper=upper)
    scale: dict[str, Any] = {"domain": [0, max(float(times.max()), *ticks)], "nice": False}
    labels = f"{json.dumps(list(ticks.values()))}[indexof({json.dumps(list(ticks))}, datum.value)]"
    base = base.encode(x=along("x", x_title, {"values": list(ticks), "labelExpr": labels}, **scale))
    lines, interpolate = by_series(names, "strokeDash"), "step-after" if steps else "linear"
    band = base.mark_area(opacity=0.18, interpolate=interpolate)
    curves = band.encode(y=along("lower", y_title, zero=True), y2="upper:Q", color=lines["color"])
    curves += base.mark_line(interpolate=interpolate).encode(y=along("y", y_title, zero=True), **lines)
    counts = chart_of(
        row=[name for name in names for _ in ticks],
        x=list(ticks) * len(names),
        words=[n for own in at_risk.values() for n in own],
    )
    rows = in_rows("row", names, grid=False)
    rows["axis"]["labelPadding"] = 8 + 4 * max(len(own[0]) for own in at_risk.values())
    counts = counts.mark_text().encode(x=along("x", None, **scale) | {"axis": None}, y=rows, text="words:N")
    title = {"text": "At risk", "anchor": "start", "fontWeight": "normal"}
    chart = alt.vconcat(
        curves.properties(width=WIDTH), counts.properties(width=WIDTH, height=ROW_HEIGHT * len(names), title=title)
    )
    return Figure.of(
        chart, f"{y_title}, with pointwise {100 * level:g}% confidence bands and unweighted numbers at risk."
    )


def weights_plot(periods: Columns, time: str) -> Figure:
    """From the columns `period`, `mean`, `q01`, `q25`, `q75` and `q99`."""
    base = chart_of(
        x=_names(periods["period"]), **{name: periods[name] for name in ("mean", "q01", "q25", "q75", "q99")}
    )
    base = base.encode(x=_across(periods["period"], time))
    axis, scale = log_axis([*periods["q01"], *periods["q99"], *periods["mean"], 1])
    bar = min(10.0, 0.6 * WIDTH / len(periods["period"]))
    chart = base.mark_rule(color=COLOURS[0]).encode(y=along("q01", "Weight", axis, **scale), y2="q99:Q")
    chart += base.mark_rule(color=COLOURS[0], strokeWidth=bar).encode(y="q25:Q", y2="q75:Q")
    chart += guide("y", 1) + base.mark_point(color=COLOURS[1], size=30, opacity=1).encode(y="mean:Q")
    caption = "The weights in each period. A bar holds the middle half and a line the middle 98%; a dot is the mean."
    return Figure.of(chart.properties(width=WIDTH), caption)


def counts_plot(periods: Columns, time: str) -> Figure:
    """From the columns `period`, `at_risk` and `ess`."""
    names = [name for name in ("At risk", "Effective sample size") for _ in periods["period"]]
    chart = chart_of(x=_names(periods["period"]) * 2, y=[*periods["at_risk"], *periods["ess"]], series=names).mark_line(
        point=True
    )
    chart = chart.encode(
        x=_across(periods["period"], time), y=along("y", "Units", zero=True), **by_series(names, "strokeDash")
    )
    return Figure.of(
        chart.properties(width=WIDTH), "The units at risk in each period, and what their weights are worth."
    )


def balance_map(balance: Columns, statistic: str, periods: Sequence[Any], time: str) -> Figure:
    """From the columns `period`, `covariate`, `statistic` and `{statistic}_before`. Other `periods` stay blank."""
    import altair as alt

    title = "Absolute standardised difference" if statistic == "smd" else "Absolute correlation with the dose"
    edges = MAX_SMD * np.array([0.5, 1, 2.5, 5])
    bins = np.array([*(f"up to {edge:g}" for edge in edges), f"over {edges[-1]:g}"])
    scale = {"domain": bins.tolist(), "range": ["#eef2f5", "#c9d6e0", "#f0c27a", "#d9812a", "#8a3b00"]}
    colour = {"field": "bin", "type": "nominal", "title": title, "scale": scale, "legend": {"titleLimit": 300}}
    height = ROW_HEIGHT * len(set(balance["covariate"]))
    panels = [
        chart_of(
            x=_names(balance["period"]), row=balance["covariate"], bin=bins[edges.searchsorted(np.abs(balance[column]))]
        )
        .mark_rect(stroke="white", strokeWidth=0.5)
        .encode(x=_across(periods, time), y=in_rows("row", balance["covariate"], grid=False), color=colour)
        .properties(width=WIDTH, height=height, title={"text": name, "anchor": "start", "fontWeight": "normal"})
        for name, column in (("Unweighted", f"{statistic}_before"), ("Weighted", statistic))
    ]
    caption = f"{title} of each covariate in each period, given treatment history. Warm colours are above {MAX_SMD:g}."
    return Figure.of(alt.vconcat(*panels), caption)


def _names(periods: Sequence[Any]) -> list[str]:
    return [str(period).removesuffix(" 00:00:00") for period in periods]


def _across(periods: Sequence[Any], title: str) -> dict[str, Any]:
    """Periods are evenly spaced, whatever their times."""
    names = _names(periods)
    shown = names[:: -(-len(names) // _MOST_LABELS)]
    axis = {"values": shown, "labelAngle": 0 if max(map(len, shown)) < 6 else -45}
    return {"field": "x", "type": "ordinal", "title": title, "scale": {"domain": names}, "axis": axis}
