"""The E-value of an effect."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from equipoise.data.tables import Columns, Frame, Library, make_frame
from equipoise.effects.e_values import LOG_RISK_RATIO_PER_SD, e_values, risk_ratio_of_hazards
from equipoise.effects.regression import offset_values
from equipoise.effects.responses import Numeric
from equipoise.effects.scales import Contrasts, check_scale
from equipoise.errors import DataError, OptionError
from equipoise.inference.intervals import Estimates
from equipoise.numerics.arrays import Array
from equipoise.report.summary import Facts, Grid, Printable, Summary, fixed
from equipoise.weighting.estimation.outcomes import read_outcome
from equipoise.weighting.estimation.presenting import ranges, with_labels
from equipoise.weighting.robustness.contrast_labels import cells_of, contrast_labels, only

if TYPE_CHECKING:
    from equipoise.weighting.estimation.effect import Effect
    from equipoise.weighting.regression.predictions import Comparison, Predictions

_APPROXIMATED = f"approximated by exp({LOG_RISK_RATIO_PER_SD} d), where d is the difference in SDs {{}}"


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
    outcome: str | None = None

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
        title = "E-value" if self.outcome is None else f"E-value of the effect on {self.outcome}"
        return Summary(title, [Grid(with_labels(self.labels, shown), len(self.labels)), facts])


def effect_e_value(effect: "Effect") -> EValue:
    if effect.layout.quantiles:
        raise OptionError("An E-value is defined for means and risks, not for quantiles.", "Leave out quantiles=.")
    outcomes = [read_outcome(member.analysis, effect.outcome) for member in effect.imputations]
    if noun := _ratio_of(outcomes, effect.scale):
        groups = [effect.layout.describe(position) for position in range(len(effect.layout))]
        for member in effect.imputations:
            check_scale("ratio", effect.outcome, member.estimates.values, groups)
    sd = None if noun else _pooled_sd(effect.imputations, outcomes)
    ratios = _risk_ratios(effect.estimates, effect.contrasts, effect.level, sd)
    basis = f"the ratio of the arms' {noun}" if noun else _APPROXIMATED.format("within the arms")
    library = effect.analysis.sample.table.library
    return EValue(contrast_labels(effect.columns), ratios, basis, effect.level, library, effect.outcome)


def comparison_e_value(comparison: "Comparison") -> EValue:
    whole = comparison.predictions
    members = whole.members or (whole,)
    responses = [member.function.regression.response for member in members]
    outcomes = [response.values for response in responses if isinstance(response, Numeric)]
    if noun := _ratio_of(outcomes, comparison.contrasts.scale):
        for member in members:
            member.compare(comparison.pairs, "ratio")  # It refuses a mean that is not positive.
    sd = None if noun else np.sqrt(np.mean(list(map(_residual_variance, members, outcomes))))
    if sd is not None and not sd > 1e-10 * np.abs(outcomes).max():
        raise DataError(f"The model fits {whole.outcome!r} exactly.", "It has no standardised difference.")
    ratios = _risk_ratios(whole.estimates, comparison.contrasts, whole.level, sd)
    basis = f"the ratio of the predicted {noun}" if noun else _APPROXIMATED.format("of the model's residuals")
    return EValue(contrast_labels(comparison.columns), ratios, basis, whole.level, whole.library, whole.outcome)


def _ratio_of(outcomes: Sequence[Array], scale: str) -> str | None:
    """What the risk ratio is a ratio of, or None if it must be approximated from a difference."""
    if all(((values == 0) | (values == 1)).all() for values in outcomes):
        return "risks"
    return "means" if scale != "difference" and np.min(outcomes) >= 0 else None


@np.errstate(over="ignore")
def _risk_ratios(
    estimates: Estimates, contrasts: Contrasts, level: float, sd: Array | None
) -> tuple[Array, Array, Array]:
    """With their intervals' ends. Given a standard deviation, they are approximated from differences."""
    logs = estimates.intervals(level, replace(contrasts, scale="ratio" if sd is None else "difference"))
    scale = 1.0 if sd is None else LOG_RISK_RATIO_PER_SD / sd
    return np.exp(scale * logs.estimate), np.exp(scale * logs.lower), np.exp(scale * logs.upper)


def _residual_variance(predictions: "Predictions", outcome: Array) -> float:
    regression = predictions.function.regression
    model, _ = regression.fit(predictions.analysis.weights, None)
    offset, weights = offset_values(regression.offset, len(outcome)), model.objective.case_weights
    (fitted,) = regression.design.model.map(partial(regression.response.predict, model), offset)
    return float(np.average(np.square(np.where(weights > 0, outcome - fitted, 0.0)), weights=weights))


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
