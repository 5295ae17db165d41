"""Everything that the report's script draws, as plain values."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from equipoise.data.columns import Factor
from equipoise.data.design import Design, DesignColumn
from equipoise.data.treatment import Arms, Dose
from equipoise.diagnostics.balance import ArmBalance
from equipoise.diagnostics.covariates import Covariate
from equipoise.diagnostics.prediction import areas_under_curve, prediction_metrics
from equipoise.diagnostics.small_cells import cell_totals, merge_bins, numbered, rounded
from equipoise.diagnostics.verdict import Verdict
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Codes, ratio
from equipoise.numerics.blocks import InMemory
from equipoise.numerics.moments import effective_sample_size
from equipoise.numerics.ranks import leading
from equipoise.numerics.threads import in_parallel
from equipoise.report.charts import MAX_ROWS, relabel
from equipoise.report.distributions import bin_of, round_edges
from equipoise.report.theme import COLOURS
from equipoise.weighting.analysis import PointAnalysis
from equipoise.weighting.describe import judge
from equipoise.weighting.reporting.disclosure import Disclosure, Shown
from equipoise.weighting.reporting.plane_panels import (
    MAX_LEVELS,
    TAIL,
    Axis,
    clusters,
    densities,
    density,
    untreated_outcome,
)
from equipoise.weighting.reporting.plots import IMBALANCE
from equipoise.weighting.reporting.score_panels import ScoreBins, significant
from equipoise.weighting.views.fit_and_balance import PREDICTION, compare_fit_with_balance
from equipoise.weighting.views.groups import Groups
from equipoise.weighting.views.overlap import N_LARGEST, Overlap

MAX_PARTICIPANTS = 5_000
MAX_PAIRED = 20


@dataclass(frozen=True, eq=False)
class Panels:
    """`analyses` holds the weighting, and then any other of the same rows that the reader can switch to, by name."""

    analyses: Mapping[str, PointAnalysis]
    disclosure: Disclosure
    outcomes: Mapping[str, Array]
    labels: Mapping[str, str]
    verdict: Verdict  # That of the first.

    @property
    def _groups(self) -> Groups:
        return self.disclosure.groups

    def values(self) -> dict[str, Any]:
        groups, shown = self._groups, list(self.disclosure.shown.values())
        views = [view for name, analysis in self.analyses.items() for view in self._views(name, analysis)]
        return {
            "groups": groups.labelled(self.labels),
            "reference": groups.analysis.sample.arms.reference if self._untreated else None,
            "sizes": cell_totals(groups.factor),
            "colours": [COLOURS[group % len(COLOURS)] for group in range(len(groups.names))],
            "least": self.disclosure.least,
            "covariates": list(in_parallel(self._covariate, shown)),
            "views": views,
            "paired": list(self._axes),
            "edges": [axis.edges for axis in self._axes.values()],
            "densities": densities(list(self._axes.values()), self.disclosure) if self.disclosure.private else None,
            "outcomes": [self._label(name) for name in self._untreated],
            "rows": None if self.disclosure.private else self._participants(),
        }

    def _label(self, name: str) -> str:
        return self.labels.get(name, name)

    def _covariate(self, shown: Shown) -> dict[str, Any]:
        """Its name and levels, and for it or each level the SD that differences are divided by."""
        covariate, arms, before = shown.read(), self._groups.factor, self._groups.before
        name, values, totals = covariate.name, covariate.values, cell_totals(arms, weights=before)
        if isinstance(values, Factor):
            shares = cell_totals(values, arms, weights=before) / totals
            levels = [self.labels.get(f"{name}[{level}]", str(level)) for level in values.levels]
            variances = np.maximum(shares * (1 - shares), 0)
        else:
            levels, means = None, cell_totals(arms, weights=before * values) / totals
            variances = cell_totals(arms, weights=before * np.square(values - means[arms.codes]))[None] / totals
        sd = np.sqrt(variances.mean(axis=1))
        return {"name": self._label(name), "levels": levels, "flag": covariate.is_flag, "sd": significant(sd, 5)}

    def _views(self, name: str, analysis: PointAnalysis) -> Iterator[dict[str, Any]]:
        """One for each score, or one in all if there is none."""
        groups = self._groups if analysis is self._groups.analysis else Groups(analysis)
        overlap, private = Overlap(analysis), self.disclosure.private
        largest = [_largest(groups.weights, groups.codes == group) for group in range(len(groups.names))]
        digits = 2 if private else 4  # A score to more digits can be solved for the covariates behind it.
        shared: dict[str, Any] = {
            "name": name,
            "ess": effective_sample_size(groups.weights, groups.codes, len(groups.names)),
            "largest": [significant(groups.weights[rows], digits) for rows in largest],
            "balance": self._balance(groups),
            "weights": None if private else groups.weights[self._sampled],
        }
        if analysis.fit.scores is None or overlap.outside is None:
            yield shared | {"score": None, "spread": self._spread(groups.weights)}
            return
        outside, support, least = overlap.outside[groups.rows], overlap.common_support, self.disclosure.least
        shared |= {
            "prediction": self._prediction(groups, analysis.fit.scores.probabilities[:, groups.rows]),
            "nOutside": None if 0 < outside.sum() < least else rounded(outside.sum(), least),
            "outside": self._clusters(outside) if private else outside[self._sampled] * 1,
        }
        names, by_arm = groups.labelled(self.labels), groups.scores("The report")
        for arm, scores in by_arm.items():
            bins, title = ScoreBins(scores, self.disclosure), groups.score_title(arm, names)
            # The bins of two scores can differ by one person, so only one score's are exact or describe covariates.
            exact = not private or (analysis is self._groups.analysis and arm == min(by_arm))
            own_support = support[analysis.sample.arms.labels[arm]] if isinstance(support, dict) else support
            score = bins.histogram(groups.weights, exact=exact) | {
                "title": title,
                "arm": arm,
                "support": _probabilities(own_support, digits),
                "ranges": [_probabilities(_range(scores[groups.codes == g]), digits) for g in range(len(names))],
                "largest": [_probabilities(scores[rows], digits) for rows in largest],
                "calibration": bins.calibration(arm, 3 if exact else 2),
                "strata": bins.strata() if exact else None,
                "risks": [self._risk(scores, predicted) for predicted in self._untreated.values()],
                "values": None if private else scores[self._sampled],
                "quintiles": None if private else 1 + bins.quintiles[self._sampled],
            }
            yield shared | {"score": score} | ({"name": title} if len(by_arm) > 1 else {})

    def _clusters(self, rows: Array) -> list[Any]:
        axes, groups = list(self._axes.values()), self._groups
        return [clusters(axes, rows & (groups.codes == g), self.disclosure.least) for g in range(len(groups.names))]

    def _balance(self, groups: Groups) -> dict[str, Any]:
        balance, (rows, merged, withheld) = groups.balance, self.disclosure.balance_rows
        (statistic,) = balance.stats

        def read(statistics: ArmBalance) -> list[tuple[str, float, float]]:
            before, after = (np.abs(statistics.worst(statistic, before=stage)[0]) for stage in (True, False))
            return list(zip(statistics.names, before, after, strict=True))

        whole = read(balance.statistics)
        table = [whole[row] for row in rows]
        for term, factor in merged:
            table += read(replace(balance.statistics, design=self._last_level(term, factor)))
        drawn = leading(MAX_ROWS, *(np.array([row[stage] for row in table]) for stage in (2, 1)))
        title, limit = IMBALANCE[statistic]
        return {
            "title": title,
            "limit": limit,
            "rows": [
                [relabel(name, self.labels), round(before, 7), round(after, 7)]
                for name, before, after in sorted((table[row] for row in drawn), key=lambda row: -row[1])
            ],
            "partial": len(drawn) < len(table) or len(self.disclosure.considered) < len(self._design.columns) - 1,
            "withheld": [self._label(term) for term in withheld],
            "merged": [self._label(name) for name, shown in self.disclosure.shown.items() if shown.pooled],
        }

    @property
    def _design(self) -> Design:
        return self._groups.analysis.sample.design

    def _last_level(self, term: str, factor: Factor) -> Design:
        """A design of one column, which marks the rows of a merged level."""
        design, marked = self._design, np.zeros((1, self._design.scope.n_rows))
        marked[0, self._groups.rows] = factor.codes == len(factor.levels) - 1
        column = DesignColumn(f"{term}[{factor.levels[-1]}]", term, (), is_level=True)
        return Design(InMemory(marked), (column,), 0, (0,), np.zeros(1), design.formula, design.scope)

    def _prediction(self, groups: Groups, probabilities: Array) -> dict[str, Any]:
        member = groups.analysis.sample.arms.member[:, groups.rows]
        metrics = prediction_metrics(probabilities, member, groups.before)
        (after,) = areas_under_curve(probabilities, member, [groups.balancing])
        shown = {PREDICTION[name]: value for name, value in metrics.items()} | {"AUC after weighting": after}
        notes = compare_fit_with_balance(metrics, self.verdict if groups is self._groups else judge(groups.analysis))
        return {"metrics": [[name, round(value, 3)] for name, value in shown.items()], "notes": list(notes)}

    def _spread(self, weights: Array) -> list[dict[str, Any]]:
        """For each group, a histogram of the logarithms of its weights. The lowest bin holds all below it."""
        least, positive = self.disclosure.least, weights[weights > 0]
        low, high = significant([np.quantile(positive, TAIL), positive.max()] if len(positive) else [1, 1], 2)
        edges = round_edges(np.log10(low) - 0.02, np.log10(high) + 0.02, 40)
        counts = cell_totals(self._groups.factor, numbered(bin_of(weights, 10**edges), len(edges) - 1))
        runs = [merge_bins(own[:, None], least, np.array([0]))[0] for own in counts]
        return [
            {"edges": edges[np.r_[starts, -1]], "n": rounded(np.add.reduceat(own, starts), least)}
            for own, starts in zip(counts, runs, strict=True)
        ]

    @cached_property
    def _axes(self) -> dict[int, Axis]:
        """The covariates that can be drawn in a plane, by position: the most unbalanced, if there are too many."""
        shown, disclosure = list(self.disclosure.shown.values()), self.disclosure
        chosen = [i for i, own in enumerate(shown) if own.factor is None or len(own.factor.levels) <= MAX_LEVELS]
        # A rare level has no say in the order.
        chosen.sort(key=lambda i: 0 if shown[i].pooled else -disclosure.imbalance[shown[i].name])
        chosen = chosen[: MAX_PAIRED if disclosure.private else None]
        axes = in_parallel(lambda i: Axis.of(shown[i].read().values, disclosure.least), chosen)
        return dict(zip(chosen, axes, strict=True))

    @cached_property
    def _untreated(self) -> dict[str, Array]:
        analysis = self._groups.analysis
        if analysis.fit.scores is None or not isinstance(analysis.sample.treatment, Arms):
            return {}
        predicted = {
            name: untreated_outcome(analysis, values, self.disclosure.considered)
            for name, values in self.outcomes.items()
        }
        return {name: values[self._groups.rows] for name, values in predicted.items() if values is not None}

    def _risk(self, scores: Array, predicted: Array) -> dict[str, Any]:
        moments = np.cov(scores, predicted, aweights=self._groups.before)
        risk = {"correlation": round(float(ratio(moments[0, 1], np.sqrt(moments.diagonal().prod()))), 2)}
        if not self.disclosure.private:
            return risk
        x, y = (Axis.of(values, self.disclosure.least) for values in (scores, predicted))
        return risk | {"x": x.edges, "y": y.edges, "tiles": density(x, y, self.disclosure)}

    @cached_property
    def _sampled(self) -> Codes:
        """The participants that the page lists, as positions among the rows kept."""
        n_rows, rng = len(self._groups.codes), np.random.default_rng(self._groups.analysis.sample.seed)
        return np.sort(rng.choice(n_rows, min(n_rows, MAX_PARTICIPANTS), replace=False))

    def _participants(self) -> dict[str, Any]:
        groups, sampled = self._groups, self._sampled
        analysis, rows = groups.analysis, np.flatnonzero(groups.analysis.kept)[sampled]
        ids: list[Any] = rows.tolist()
        if analysis.options.id is not None:
            keys = analysis.sample.table.keys(analysis.options.id)
            ids = [keys.levels[code] for code in keys.codes[rows]]
        observed = True if analysis.observed is None else analysis.observed[rows]
        covariates = [_sample_of(shown.read(), sampled) for shown in self.disclosure.shown.values()]
        outcomes = [[self._label(name), np.where(observed, y[rows], np.nan)] for name, y in self.outcomes.items()]
        if isinstance(dose := analysis.sample.treatment, Dose):
            outcomes.insert(0, [self._label(dose.name), dose.values[rows]])
        return {
            "ids": [str(own) for own in ids],
            "groups": groups.codes[sampled],
            "values": [values for values, _ in covariates],
            "filled": [filled for _, filled in covariates],
            "others": outcomes,
            "untreated": [significant(predicted[sampled], 4) for predicted in self._untreated.values()],
        }


def _sample_of(covariate: Covariate, sampled: Codes) -> tuple[Array, Codes | list[int]]:
    """Its values or codes in these rows, and which of them were filled in."""
    values, filled = covariate.values, covariate.filled
    values = values.codes if isinstance(values, Factor) else values
    return values[sampled], [] if filled is None else np.flatnonzero(filled[sampled])


def _largest(weights: Array, rows: Array) -> Codes:
    positions = np.flatnonzero(rows)
    top = positions[np.argpartition(-weights[positions], min(N_LARGEST, len(positions)) - 1)[:N_LARGEST]]
    return np.asarray(top[np.argsort(-weights[top])])


def _range(values: Array) -> tuple[float, float]:
    return values.min(), values.max()


def _probabilities(values: Any, digits: int) -> Array:
    """Rounded so that a score near 1 keeps as many digits as one near 0."""
    values = np.asarray(values, float)
    return np.where(values > 0.5, 1 - significant(1 - values, digits), significant(values, digits))
