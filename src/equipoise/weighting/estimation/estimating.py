"""From `effect`'s arguments to the estimator, and from its estimates to the result."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from equipoise.data.columns import Factor
from equipoise.effects.layout import Layout
from equipoise.effects.means import Hajek, HorvitzThompson
from equipoise.effects.quantiles import Quantiles
from equipoise.effects.scales import SCALES, check_scale
from equipoise.effects.subgroups import WithinSubgroups
from equipoise.errors import DataError, OptionError, check_choice, listing, suggestion
from equipoise.inference.estimator import Estimator
from equipoise.inference.intervals import check_level
from equipoise.numerics.arrays import Array
from equipoise.numerics.threads import serial_blas
from equipoise.weighting.analysis import PointAnalysis
from equipoise.weighting.estimation.adjustment import doubly_robust, learnt_settings, robustness_notes
from equipoise.weighting.estimation.effect import Effect, Effects
from equipoise.weighting.estimation.learnt_adjustment import with_learnt_outcome
from equipoise.weighting.estimation.outcomes import (
    read_outcome,
    refuse_lone_units,
    refuse_separation,
    refuse_unadjusted_numerator,
)
from equipoise.weighting.estimation.subgroups import read_subgroups
from equipoise.weighting.estimation.uncertainty import MEANS_ONLY
from equipoise.weighting.estimation.working import WorkingModels, estimate_means
from equipoise.weighting.robustness.contrast_labels import cells_of

DOUBLY_ROBUST = {
    "aipw": "augmented inverse-probability weighting",
    "ipwra": "inverse-probability-weighted regression adjustment",
    "tmle": "targeted maximum likelihood",
}
ESTIMATORS = {"hajek": "Hájek (weighted mean in each arm)", "horvitz_thompson": "Horvitz–Thompson", **DOUBLY_ROBUST}
MAX_ESTIMATES = 2_000
_GLANCE = 10_000  # Rows enough to see that most outcomes vary.


@dataclass(frozen=True)
class EffectOptions:
    """The arguments of `Weighting.effect`, which documents them, checked as far as they can be without the data."""

    scale: str = "difference"
    estimator: str = "hajek"
    adjust: Any = None
    by: str | None = None
    quantiles: float | Sequence[float] | None = None
    reference: Any = None
    pairs: bool = False
    se: Any = "sandwich"
    level: float = 0.95

    def __post_init__(self) -> None:
        check_choice("scale", self.scale, SCALES)
        check_choice("estimator", self.estimator, ESTIMATORS)
        check_level(self.level)
        if self.adjust is not None and self.estimator not in DOUBLY_ROBUST:
            raise OptionError(
                f"adjust= is for an estimator with an outcome model, and {self.estimator!r} has none.",
                f"Pass estimator={listing(map(repr, DOUBLY_ROBUST), conjunction='or')}.",
            )
        if not isinstance(self.by, str | None):
            raise OptionError("by= must be one column's name.", "To cross several, combine them in a new column.")
        if not isinstance(self.pairs, bool):
            raise OptionError(f"pairs={self.pairs!r} is not True or False.", "Pass pairs=True for every pair of arms.")
        if self.levels and (self.estimator != "hajek" or self.scale == "odds_ratio"):
            clash = f"scale={self.scale!r}" if self.estimator == "hajek" else f"estimator={self.estimator!r}"
            raise OptionError(f"{clash} is not defined for quantiles.", "Leave one of them out.")

    @property
    def levels(self) -> tuple[float, ...]:
        """Those of the quantiles."""
        if self.quantiles is None:
            return ()
        levels = list(self.quantiles) if isinstance(self.quantiles, Iterable) else [self.quantiles]
        if not levels or not all(isinstance(level, Real) and 0 < float(level) < 1 for level in levels):
            raise OptionError(
                f"quantiles={self.quantiles!r} are not all between 0 and 1.", "For the median, pass quantiles=0.5."
            )
        return tuple(dict.fromkeys(map(float, levels)))


def estimate_effects(analysis: PointAnalysis, outcomes: str | Sequence[str], **options: Any) -> Effect | Effects:
    """One effect for one name, and a mapping of effects for a list. `options` are the fields of `EffectOptions`."""
    if isinstance(outcomes, str) or not isinstance(outcomes, Iterable):
        return estimate_effect(analysis, outcomes, **options)
    names = list(outcomes)
    if not names:
        raise OptionError("The list of outcomes is empty.", "Name at least one column.")
    analysis.sample.table.require(names)
    return Effects(tuple(estimate_effect(analysis, name, **options) for name in dict.fromkeys(names)))


@serial_blas
def estimate_effect(analysis: PointAnalysis, outcome: str, **arguments: Any) -> Effect:
    options = EffectOptions(**arguments)
    arms, values = analysis.sample.arms, read_outcome(analysis, outcome)
    subgroups = None if options.by is None else read_subgroups(analysis, options.by, outcome)
    layout = Layout(arms, subgroups, options.levels)
    contrasts = layout.contrasts(_reference(layout, options), options.scale, pairs=options.pairs)
    if len(layout) > MAX_ESTIMATES:
        raise OptionError(
            f"That is {len(layout):,} estimates, past the limit of {MAX_ESTIMATES:,}.",
            "Ask for fewer subgroups or quantiles.",
        )
    refuse_separation(analysis)
    _check_cells(analysis, Layout(arms, subgroups), outcome, values, options)

    function, description = make_estimator(analysis, outcome, values, options)
    if subgroups is not None:
        function = WithinSubgroups(function, subgroups)
    point = function(analysis.weights)
    groups = [layout.describe(position) for position in range(len(layout))]
    check_scale(options.scale, outcome, point.values, groups, "quantile" if layout.quantiles else "mean")
    (estimates,) = estimate_means(analysis, function, [options.se], WorkingModels.of(analysis, outcome, values), point)
    notes = [*(robustness_notes(analysis) if options.estimator in DOUBLY_ROBUST else ()), *point.notes]
    if not layout.quantiles and (constants := _constants(analysis, layout, values, point.values)):
        # Left as they are, two such means would differ by rounding, and by many times their standard error.
        known = np.array([constants.get(cell, np.nan) for cell in range(len(layout))])
        if estimates.kind not in MEANS_ONLY and options.estimator != "horvitz_thompson":
            estimates = estimates.known_to_be(~np.isnan(known), known)
        notes += [
            f"Where {groups[cell]}, {outcome} is always {value:g}, so that mean shows no sampling error."
            for cell, value in constants.items()
        ]
    facts = (("Estimator", description), *(("Note", note) for note in notes))
    chosen = learnt_settings(point, subgroups) if options.estimator in DOUBLY_ROBUST else None
    if chosen is not None:
        estimates = with_learnt_outcome(estimates, analysis)
    return Effect(
        analysis, outcome, options.estimator, options.level, contrasts, function, estimates, layout, facts, chosen
    )


def _constants(analysis: PointAnalysis, cells: Layout, values: Array, means: Array) -> dict[int, float]:
    """The outcome in each cell where it does not vary, and where the estimated mean is therefore that value."""
    codes, weights, constants = cells_of(cells), analysis.weights.values, {}
    first = slice(_GLANCE)
    for cell, mean in enumerate(means):
        glance = values[first][(codes[first] == cell) & (weights[first] > 0)]
        if (glance == glance[:1]).all():
            own = values[(codes == cell) & (weights > 0)]
            if own.min() == own.max() and np.isclose(mean, own[0], rtol=1e-7, atol=1e-7 * np.abs(values).max()):
                constants[cell] = float(own[0])
    return constants


def _reference(layout: Layout, options: EffectOptions) -> int:
    arms = layout.arms
    if options.reference is None:
        return arms.reference
    if (position := Factor(arms.codes, arms.labels).position(options.reference)) is None:
        raise OptionError(
            f"reference={options.reference!r} is not a level of {arms.name!r}.",
            suggestion(options.reference, arms.labels),
        )
    return position


def _check_cells(analysis: PointAnalysis, cells: Layout, outcome: str, values: Array, options: EffectOptions) -> None:
    """Refuse what the rows of some arm, in some subgroup, cannot show."""
    codes, groups = cells_of(cells), [cells.describe(cell) for cell in range(len(cells))]
    refuse_lone_units(analysis, codes, groups)
    if options.scale == "odds_ratio" and (values.min() < 0 or values.max() > 1):
        raise DataError(f"An odds ratio needs an outcome from 0 to 1, and {outcome!r} is not.", "Code it as 0 and 1.")
    if options.scale != "difference" and options.estimator in DOUBLY_ROBUST:
        # An arm with no event gets a mean that is 0 only to rounding, whose log would pass for a number.
        check_scale(options.scale, outcome, Hajek(values, codes, len(cells))(analysis.weights).values, groups)


def make_estimator(
    analysis: PointAnalysis, outcome: str, values: Array, options: EffectOptions
) -> tuple[Estimator, str]:
    """The estimator for the whole sample, and its description."""
    arms, description = analysis.sample.arms, ESTIMATORS[options.estimator]
    if options.estimator in DOUBLY_ROBUST:
        robust = doubly_robust(analysis, options.estimator, outcome, values, options.adjust, options.by)
        return robust, f"{description}, with {robust.model.description}"
    if options.estimator == "horvitz_thompson":
        if analysis.fit.scores is None:
            raise OptionError("The Horvitz–Thompson estimator needs scores, and this method has none.", 'Use "hajek".')
        return HorvitzThompson(values, arms.codes, len(arms)), description
    refuse_unadjusted_numerator(analysis, [options.by])
    if options.levels:
        return Quantiles(outcome, values, arms, np.array(options.levels)), "weighted quantiles in each arm"
    return Hajek(values, arms.codes, len(arms)), description
