"""The pieces that charts share. Data go in fields with fixed names, so that users' text is only ever a value."""

import math
from collections.abc import Iterable, Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np

from equipoise.report.theme import COLOURS, DASHES, GREY, SHAPES


def chart_of(**fields: Any) -> Any:
    """An Altair chart of these columns. A single value is repeated, and a number that is not finite is missing."""
    import altair as alt

    length = max((len(values) for values in fields.values() if np.ndim(values)), default=1)
    columns = [list(values) if np.ndim(values) else [values] * length for values in fields.values()]
    rows = [dict(zip(fields, map(_plain, row), strict=True)) for row in zip(*columns, strict=True)]
    return alt.Chart({"values": rows})


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else str(value)


def by_series(
    labels: Iterable[str], *cues: str, title: str | None = None, colours: Sequence[str] = COLOURS
) -> dict[str, Any]:
    """Encodings of the field `series`: colour, and `"shape"` or `"strokeDash"` if asked. One series has no legend."""
    domain = list(dict.fromkeys(labels))
    columns = min(4, max(1, 76 // (7 + max(map(len, domain), default=0))))  # As many as fit above the chart.
    legend = {"title": title, "columns": columns} | (
        {"symbolSize": 500, "symbolType": "stroke"} if "strokeDash" in cues else {}
    )
    ranges: dict[str, Sequence[Any]] = {"color": colours, "shape": SHAPES, "strokeDash": [list(d) for d in DASHES]}
    return {
        channel: {
            "field": "series",
            "type": "nominal",
            "scale": {"domain": domain, "range": list(islice(cycle(ranges[channel]), len(domain)))},
            "legend": legend if len(domain) > 1 else None,
        }
        for channel in ("color", *cues)
    }


def side_by_side(labels: Iterable[str]) -> dict[str, Any]:
    """The encoding that gives each series its own height within a row."""
    scale = {"domain": list(dict.fromkeys(labels)), "paddingOuter": 0.5}
    return {"yOffset": {"field": "series", "type": "nominal", "scale": scale}}


def along(field: str, title: str | None, axis: dict[str, Any] | None = None, **scale: Any) -> dict[str, Any]:
    """The encoding of a numeric position. It need not include 0 unless `zero=True`."""
    return {
        "field": field,
        "type": "quantitative",
        "title": title,
        "scale": {"zero": False, **scale},
        "axis": axis or {},
    }


def in_rows(field: str, order: Iterable[str], *, grid: bool = True) -> dict[str, Any]:
    """The encoding of labels down the side, in this order."""
    return {
        "field": field,
        "type": "nominal",
        "title": None,
        "scale": {"domain": list(dict.fromkeys(order))},
        "axis": {"grid": grid, "ticks": False, "domain": False, "labelPadding": 9},
    }


def guide(channel: str, *values: float) -> Any:
    """Dashed lines of reference at these values of `"x"` or `"y"`."""
    position = {channel: {"field": "at", "type": "quantitative"}}
    return chart_of(at=values).mark_rule(color=GREY, strokeDash=[4, 3]).encode(**position)


def log_axis(values: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The axis and the scale for positive values on a log scale, with ticks at round numbers."""
    values = np.asarray(values, float)
    values = values[np.isfinite(values) & (values > 0)]
    low, high = (values.min() / 1.1, values.max() * 1.1) if len(values) else (0.5, 2.0)
    decades = 10.0 ** np.arange(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for steps in ((1, 1.1, 1.25, 1.5, 2, 3, 4, 5, 6, 7, 8, 9), (1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1,)):
        ticks = [float(f"{tick:.3g}") for tick in np.outer(decades, steps).ravel() if low <= tick <= high]
        if len(ticks) <= 8:
            break
    axis = {"values": ticks[:: len(ticks) // 9 + 1], "format": ",~r" if low > 1e-5 and high < 1e7 else "~e"}
    return axis, {"type": "log", "domain": [float(low), float(high)], "nice": False}
