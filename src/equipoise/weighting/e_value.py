"""The E-value of an effect."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from equipoise.data.tables import Columns, Frame, Library, make_frame
from equipoise.effects.e_values import LOG_RISK_RATIO_PER_SD, e_values, risk_ratio_of_hazards
from equipoise.effects.scales import check_scale
from equipoise.errors import DataError, OptionError
from equipoise.numerics.arrays import Array
from equipoise.report.summary import Facts, Grid, Printable, Summary, fixed
from equipoise.weighting.contrast_labels import cells_of, contrast_labels, only
from equipoise.weighting.outcomes import read_outcome
from equipoise.weighting.presenting import ranges, with_labels

if TYPE_CHECKING:
    from equipoise.weighting.effect import Effect


@dataclass(frozen=True, eq=False, repr=False)
class EValue(Printable):
    """The least risk ratio that an unmeasured confounder would need, with both treatment and outcome, to explain an
    effect away.
    """

    labels: Columns
    ratios: tuple[Array, Array, Array]  # The risk ratios, and the ends of their intervals.
    basis: str
    level: float
    library: Library

    @classmethod
    def of_ratios(cls, columns: Columns, level: float, library: Library, *, hazards: bool = False) -> "EValue":
        """From a table of risk ratios or hazard ratios whose labels come before its `estimate`."""
        ratios = np.array([columns[name] for name in ("estimate", "lower", "upper")], float)
        estimate, lower, upper = risk_ratio_of_hazards(ratios) if hazards else ratios
        basis = "approximated from the hazard ratio, as for a common outcome" if hazards else "as estimated"
        return cls(contrast_labels(columns), (estimate, lower, upper), basis, level, library)

    @property
    def estimate(self) -> float:
        """The E-value of the estimate."""
        return only(self._numbers["e_value"])

    @property
    def interval(self) -> float:
        """That of the interval's nearer end, which is 1 if the interval holds no effect already."""
        return only(self._numbers["e_value_interval"])

    @property
    def table(self) -> Frame:
        """One row a contrast: `risk_ratio`, its `lower` and `upper` ends, `e_value` and `e_value_interval`."""
        return make_frame(self.columns, self.library)

    @property
    def columns(self) -> dict[str, Any]:
        """`table` as a plain mapping from each column's name to its values."""
        return with_labels(self.labels, self._numbers)

    @property
    def _numbers(self) -> dict[str, Array]:
        names = ("risk_ratio", "lower", "upper", "e_value", "e_value_interval")
        return dict(zip(names, (*self.ratios, *e_values(*self.ratios)), strict=True))

    def summary(self) -> Summary:
        numbers = self._numbers
        shown = {
            "Risk ratio": numbers["risk_ratio"],
            f"{100 * self.level:g}% interval": ranges(numbers["lower"].tolist(), numbers["upper"].tolist()),
            "E-value": [fixed(value, 2) for value in numbers["e_value"]],
            "For the interval": [fixed(value, 2) for value in numbers["e_value_interval"]],
        }
        meaning = (
            "A confounder whose risk ratios with treatment and with outcome, given the measured covariates, are both "
            "below the E-value cannot explain the effect away."
        )
        facts = Facts([("Risk ratio", self.basis), ("Meaning", meaning)])
        return Summary("E-value", [Grid(with_labels(self.labels, shown), len(self.labels)), facts])


def effect_e_value(effect: "Effect") -> EValue:
    if effect.layout.quantiles:
        raise OptionError("An E-value is defined for means and risks, not for quantiles.", "Leave out quantiles=.")
    outcomes = [read_outcome(member.analysis, effect.outcome) for member in effect.imputations]
    binary = all(((values == 0) | (values == 1)).all() for values in outcomes)
    if binary or (effect.scale != "difference" and np.min(outcomes) >= 0):
        groups = [effect.layout.describe(position) for position in range(len(effect.layout))]
        for member in effect.imputations:
            check_scale("ratio", effect.outcome, member.estimates.values, groups)
        logs = effect.estimates.intervals(effect.level, replace(effect.contrasts, scale="ratio"))
        scale: Array | float = 1.0
        basis = f"the ratio of the arms' {'risks' if binary else 'means'}"
    else:
        logs = effect.estimates.intervals(effect.level, replace(effect.contrasts, scale="difference"))
        scale = LOG_RISK_RATIO_PER_SD / _pooled_sd(effect.imputations, outcomes)
        basis = f"approximated by exp({LOG_RISK_RATIO_PER_SD} d), where d is the difference in SDs within the arms"
    estimate, lower, upper = (np.exp(scale * values) for values in (logs.estimate, logs.lower, logs.upper))
    library = effect.analysis.sample.table.library
    return EValue(contrast_labels(effect.columns), (estimate, lower, upper), basis, effect.level, library)


def _pooled_sd(effects: Sequence["Effect"], outcomes: Sequence[Array]) -> Array:
    """For each contrast, the root of the mean of the outcome's weighted variance in its two arms."""
    variances = np.zeros(len(effects[0].layout))
    for effect, values in zip(effects, outcomes, strict=True):
        cells, weights = cells_of(effect.layout), effect.analysis.weights.values
        for cell in range(len(variances)):
            rows = (cells == cell) & (weights > 0)
            variances[cell] += np.cov(values[rows] - values[rows][0], aweights=weights[rows], ddof=0) / len(effects)
    contrasts = effects[0].contrasts
    sd = np.sqrt((variances[list(contrasts.arms)] + variances[list(contrasts.references)]) / 2)
    if not sd.all():
        raise DataError(f"{effects[0].outcome!r} does not vary within the arms.", "It has no standardised difference.")
    return np.asarray(sd)
