"""Charts of scores, weights and covariates. Rows are binned or thinned here, so a figure stays small at any size."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from equipoise.data.tables import Columns
from equipoise.numerics.arrays import Array, Codes, ratio
from equipoise.report.charts import distinct
from equipoise.report.figure import Figure
from equipoise.report.marks import along, by_series, chart_of, in_rows, log_axis, side_by_side
from equipoise.report.theme import COLOURS, FAINT, GREY, HEIGHT, INK, ROW_HEIGHT, WIDTH

STAGES = ("Before weighting", "After weighting")
_PERCENT = {"labelExpr": "format(abs(datum.value), '~%')"}
_SHARE = "Share of the group"


def round_edges(low: float, high: float, n_bins: int) -> Array:
    """About `n_bins` equal bins that cover a range, with edges at round numbers."""
    if not high - low > 1e-9 * abs(high):
        low, high = low - 0.05 * (abs(low) or 1), high + 0.05 * (abs(high) or 1)
    rough = (high - low) / n_bins
    decade = 10.0 ** math.floor(math.log10(rough))
    step = min((decade * multiple for multiple in (1, 2, 5, 10)), key=lambda step: abs(math.log(step / rough)))
    edges = np.arange(math.floor(low / step), math.ceil(high / step) + 1) * step
    return np.array([float(f"{edge:.14g}") for edge in edges])


def bin_of(values: Array, edges: Array) -> Codes:
    """Each bin holds its lower edge, and the last one its upper edge too."""
    return np.searchsorted(edges[1:-1], values, side="right")


def _shares(bins: Codes, n_bins: int, groups: Codes, n_groups: int, weights: Array) -> Array:
    """(groups, bins), summing to 1 in each group."""
    totals = np.bincount(bins * np.intp(n_groups) + groups, weights, n_bins * n_groups).reshape(n_bins, n_groups).T
    return ratio(totals, totals.sum(axis=1, keepdims=True))


def _n_bins(groups: Codes) -> int:
    """As many as the smallest group can fill."""
    sizes = np.bincount(groups)
    return int(np.clip(2.5 * sizes[sizes > 0].min() ** (1 / 3), 10, 50))


def _outlines(edges: Array, shares: Array, names: Sequence[str]) -> Any:
    """The data of a histogram for each group, as steps that start and end at 0."""
    heights = np.pad(shares, ((0, 0), (1, 1)))
    x, order = np.tile(np.r_[edges[0], edges], len(names)), np.tile(np.arange(len(edges) + 1), len(names))
    base = chart_of(x=x, y=heights.ravel(), order=order, series=np.repeat(names, len(edges) + 1))
    return base.mark_line(interpolate="step-after").encode(order="order:Q")


def _outside(edges: Array, support: Sequence[float], x: dict[str, Any]) -> Any:
    spans = np.array([[edges[0], support[0]], [support[1], edges[-1]]] if support else [[edges[0], edges[-1]]])
    return chart_of(x=spans[:, 0], end=spans[:, 1]).mark_rect(color=FAINT, clip=True).encode(x=x, x2="end:Q")


def score_histogram(
    scores: Mapping[str, tuple[Array, Sequence[float]]], groups: Codes, names: Sequence[str], weights: Sequence[Array]
) -> Figure:
    """By its axis title, each score with its common support. Two groups are mirrored, with the second on top."""
    import altair as alt

    charts = []
    for title, (values, support) in scores.items():
        edges = round_edges(values.min(), values.max(), _n_bins(groups) * (3 if len(names) == 2 else 2) // 2).clip(0, 1)
        bins, x = bin_of(values, edges), along("x", title, domain=edges[[0, -1]].tolist(), nice=False)
        before, after = (_shares(bins, len(edges) - 1, groups, len(names), own) for own in weights)
        x["axis"] = {"tickCount": 4} if len(names) > 2 else {}
        y, shade = along("y", _SHARE, _PERCENT, zero=True), _outside(edges, support, x)
        if len(names) > 2:
            lines = _outlines(edges, before, names).encode(x=x, y=y, **by_series(names, "strokeDash"))
            charts.append((shade + lines).properties(width=0.65 * WIDTH, height=0.6 * HEIGHT))
            continue
        sign = np.array([[-1], [1]])
        bars = chart_of(
            x=np.tile(edges[:-1], 2),
            end=np.tile(edges[1:], 2),
            y=(sign * before).ravel(),
            series=np.repeat(names, len(edges) - 1),
        ).mark_rect(opacity=0.65, stroke="white", strokeWidth=0.5)
        colours = by_series(names)
        colours["color"]["legend"] |= {"values": names[::-1], "symbolType": "square"}
        outline = _outlines(edges, sign * after, names).mark_line(interpolate="step-after", color=INK, strokeWidth=1)
        charts.append(
            shade
            + bars.encode(x=x, x2="end:Q", y=y, y2=alt.datum(0), **colours)
            + outline.encode(x=x, y=y, detail="series:N")
        )
    if len(names) > 2:
        return Figure.of(alt.concat(*charts, columns=2), "Scores before weighting. Grey is outside the common support.")
    caption = f"Scores of {names[1]} (above) and {names[0]} (below), before weighting (bars) and after (outline)."
    return Figure.of(charts[0], f"{caption} Grey is outside the common support.")


def weights_against_score(scores: Array, weights: Array, groups: Codes, names: Sequence[str], title: str) -> Figure:
    """One point a row, but for those that would hide behind another."""
    x, y = ((100 * (values - values.min()) / (np.ptp(values) or 1)).astype(np.intp) for values in (scores, weights))
    chosen = np.full(101 * 101 * len(names), -1)
    chosen[(x * 101 + y) * len(names) + groups] = np.arange(len(groups))
    rows = np.union1d(chosen[chosen >= 0], weights.argmax())
    points = chart_of(x=scores[rows], y=weights[rows], series=np.array(names)[groups[rows]])
    chart = points.mark_point(size=34, opacity=0.7).encode(
        x=along("x", title), y=along("y", "Weight", zero=True), **by_series(names, "shape")
    )
    return Figure.of(chart, "Each row's weight against its score. ESS is the effective sample size.")


def weight_histogram(weights: Array, groups: Codes, names: Sequence[str]) -> Figure:
    """A panel a group, with a tick for its largest weights, which no bar would be tall enough to show."""
    import altair as alt

    positive = weights > 0
    weights, groups = weights[positive], groups[positive]
    axis, scale = log_axis(weights)
    edges = np.geomspace(scale["domain"][0], scale["domain"][1], 2 * _n_bins(groups) + 1)
    shares = _shares(bin_of(weights, edges), len(edges) - 1, groups, len(names), np.ones(len(weights)))
    y, height, panels = along("y", "Share of rows", _PERCENT | {"tickCount": 3}, zero=True), 0.35 * HEIGHT, []
    for group, name in enumerate(names):
        x = along("x", "Weight (log scale)" if group == len(names) - 1 else None, axis, **scale)
        bars = chart_of(x=edges[:-1], end=edges[1:], y=shares[group]).mark_rect(
            color=COLOURS[group % len(COLOURS)], opacity=0.65
        )
        ticks = chart_of(x=np.sort(weights[groups == group])[-5:]).mark_rule(y=height - 12, y2=height)
        panel = bars.encode(x=x, x2="end:Q", y=y, y2=alt.datum(0)) + ticks.encode(x=x)
        panels.append(panel.properties(title=name, width=WIDTH, height=height))
    caption = "The weights of each group, with a tick at its five largest. ESS is the effective sample size."
    if not positive.all():
        caption += f" Rows with a weight of 0 ({(~positive).sum():,}) are not drawn."
    return Figure.of(alt.vconcat(*panels), caption)


def calibration_plot(table: Columns, names: Sequence[str]) -> Figure:
    """From the columns `score`, `observed`, `lower` and `upper`, with the name of each row's arm. A panel an arm."""
    import altair as alt

    arms, panels = list(dict.fromkeys(names)), []
    size = HEIGHT + 20 if len(arms) == 1 else 0.7 * HEIGHT
    for arm in arms:
        own = {name: table[name][np.array(names) == arm] for name in ("score", "observed", "lower", "upper")}
        top = min(1.0, 1.05 * float(max(own["upper"].max(), own["score"].max())))
        x, y = (
            along(field, title, {"tickCount": 5 if len(arms) == 1 else 3}, domain=[0, top])
            for field, title in (("score", "Mean score"), ("observed", "Share in the arm"))
        )
        base = chart_of(**own)
        diagonal = chart_of(score=[0, top], observed=[0, top]).mark_line(color=GREY, strokeDash=[4, 3], strokeWidth=1)
        panel = (
            diagonal.encode(x=x, y=y)
            + base.mark_rule(color=COLOURS[0]).encode(x=x, y=y | {"field": "lower"}, y2="upper:Q")
            + base.mark_point().encode(x=x, y=y)
        )
        panels.append(panel.properties(title=arm, width=size, height=size))
    caption = "The share in the arm in each tenth of its score, with 95% intervals. On the dashed line they agree."
    return Figure.of(panels[0] if len(arms) == 1 else alt.concat(*panels, columns=2), caption)


def number_distribution(
    values: Array, title: str, groups: Codes, names: Sequence[str], weights: Sequence[Array]
) -> Figure:
    """Histograms of a covariate, before and after weighting."""
    edges = round_edges(values.min(), values.max(), min(_n_bins(groups) * 2 // 3, 25))
    if (values == values.round()).all():  # Bins must hold equal numbers of whole values, or they look like a comb.
        step = math.ceil(edges[1] - edges[0])
        edges = np.arange(values.min(), values.max() + step + 1, step) - 0.5
    bins = bin_of(values, edges)
    x, y = along("x", title, {"tickCount": 4}, nice=False, padding=4), along("y", _SHARE, _PERCENT, zero=True)
    panels = [
        _outlines(edges, _shares(bins, len(edges) - 1, groups, len(names), own), names)
        .encode(x=x, y=y, **by_series(names, "strokeDash"))
        .properties(height=0.75 * HEIGHT)
        for own in weights
    ]
    return _before_and_after(panels, title, "y")


def level_distribution(
    codes: Codes, levels: Sequence[str], title: str, groups: Codes, names: Sequence[str], weights: Sequence[Array]
) -> Figure:
    """The share at each level of a factor, before and after weighting."""
    levels = distinct(levels)
    panels = [
        chart_of(
            x=_shares(codes, len(levels), groups, len(names), own).ravel(),
            row=np.tile(levels, len(names)),
            series=np.repeat(names, len(levels)),
        )
        .mark_point(size=60, opacity=0.85)
        .encode(
            x=along("x", _SHARE, _PERCENT | {"tickCount": 4}, zero=True),
            y=in_rows("row", levels) | ({"title": title} if stage == 0 else {}),
            **by_series(names, "shape"),
            **side_by_side(names),
        )
        .properties(height=(0.8 + 0.5 * len(names)) * ROW_HEIGHT * len(levels))
        for stage, own in enumerate(weights)
    ]
    return _before_and_after(panels, title, "x")


def _before_and_after(panels: Sequence[Any], title: str, shared: str) -> Figure:
    left, right = (panel.properties(title=t, width=0.65 * WIDTH) for panel, t in zip(panels, STAGES, strict=True))
    chart = (left | right).resolve_scale(**{shared: "shared"})
    return Figure.of(chart, f"The distribution of {title}, before and after weighting.")
