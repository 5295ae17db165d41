"""One look for every figure: plain enough for a journal, and readable without colour vision or in grey."""

from typing import Any

# Okabe and Ito's palette, darkest first. Series also differ in shape or dash, so colour is never the only cue.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C6D31")
SHAPES = ("circle", "triangle-up", "square", "diamond", "triangle-down", "cross", "triangle-right")
DASHES = ((1, 0), (6, 3), (2, 2), (8, 3, 2, 3), (4, 4), (10, 2), (1, 3))
INK = "#222222"
GREY = "#767676"
FAINT = "#E8E8E8"

WIDTH = 400
HEIGHT = 260
ROW_HEIGHT = 16  # A figure with a row for each covariate grows; its text never shrinks.

_TEXT = {"labelFontSize": 11, "titleFontSize": 12, "titleFontWeight": "normal", "labelColor": INK, "titleColor": INK}

THEME: dict[str, Any] = {
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "background": "white",
    "padding": 8,
    "view": {"stroke": None, "continuousWidth": WIDTH, "continuousHeight": HEIGHT},
    "axis": {
        **_TEXT,
        "grid": False,
        "gridColor": FAINT,
        "domainColor": INK,
        "tickColor": INK,
        "tickSize": 4,
        "titlePadding": 8,
        "labelLimit": 360,
        "labelFlush": False,
    },
    "axisQuantitative": {"tickCount": 6},
    "legend": {**_TEXT, "orient": "top", "labelLimit": 260, "titleLimit": 400, "symbolOpacity": 1},
    "header": {**_TEXT, "labelFontSize": 12},
    "title": {"fontSize": 12, "fontWeight": "normal", "anchor": "start", "color": INK},
    "range": {"category": list(COLOURS), "symbol": list(SHAPES)},
    "mark": {"color": COLOURS[0]},
    "point": {"filled": True, "size": 45, "opacity": 1},
    "line": {"strokeWidth": 1.6},
    "rule": {"color": INK},
    "text": {"color": INK, "fontSize": 11},
}
