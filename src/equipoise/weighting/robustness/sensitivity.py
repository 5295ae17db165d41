"""How much unmeasured confounding an effect withstands, under the marginal sensitivity model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from equipoise.data.tables import Columns, Frame, make_frame
from equipoise.diagnostics.strength import LEVELS, covariate_strengths
from equipoise.effects.bounds import Bounds
from equipoise.effects.scales import SCALES, Contrasts
from equipoise.errors import OptionError
from equipoise.inference.intervals import Estimates
from equipoise.inference.percentiles import BootstrapEstimates
from equipoise.lazy import cached_property
from equipoise.methods.given import Weights
from equipoise.numerics.arrays import Array
from equipoise.numerics.threads import serial_blas
from equipoise.report.charts import curve_plot
from equipoise.report.figure import Figure
from equipoise.report.summary import Facts, Grid, Paragraph, Part, Printable, Summary, fixed
from equipoise.weighting.estimation.presenting import ranges, with_labels
from equipoise.weighting.estimation.uncertainty import MEANS_ONLY, Bootstrap, check_poolable, estimate, pool
from equipoise.weighting.robustness.contrast_labels import cells_of, contrast_labels, only

if TYPE_CHECKING:
    from equipoise.weighting.estimation.effect import Effect

LADDER = (1.0, 1.1, 1.25, 1.5, 1.75, 2.0, 2.5, 3.0, 4.0, 5.0, 7.0, 10.0, 15.0, 20.0, 30.0, 50.0, 100.0)
MAX_GAMMA = LADDER[-1]
MAX_GAMMAS = 200
SHOWN_COVARIATES = 5


@dataclass(frozen=True, eq=False, repr=False)
class SensitivityAnalysis(Printable):
    """Bounds on an effect if unmeasured confounders could multiply anyone's odds of treatment by up to Γ either way."""

    effect: "Effect"
    gammas: tuple[float, ...]
    ends: Array  # (4, contrasts, Γs): the interval's lower end, the two bounds, and the interval's upper end.
    tipping_points: Array  # (2, contrasts): for the bounds, and for their interval.
    error: str

    @property
    def gamma_estimate(self) -> float:
        """The Γ at which the bounds first allow no effect; infinite if that is beyond 100."""
        return only(self.tipping_points[0])

    @property
    def gamma_interval(self) -> float:
        """The Γ at which their interval does, which is 1 if the effect's own interval does already."""
        return only(self.tipping_points[1])

    @property
    def table(self) -> Frame:
        """For each contrast and `gamma`: `lower_bound`, `upper_bound`, and an interval from `lower` to `upper`."""
        return self._frame(self.columns)

    @property
    def tipping(self) -> Frame:
        """One row a contrast: `gamma_estimate` and `gamma_interval`."""
        return self._frame(self.tipping_columns)

    @property
    def covariates(self) -> Frame:
        """The Γ that each measured `covariate` would take, were it unmeasured: the `median`, `percentile_95` and
        `largest` over the target population, by a logistic model with and without it. The strongest comes first.
        """
        return self._frame(self.covariate_columns)

    @property
    def columns(self) -> dict[str, Any]:
        """`table` as a plain mapping from each column's name to its values."""
        return with_labels(self._labels, self._numbers)

    @property
    def tipping_columns(self) -> dict[str, Any]:
        """`tipping` as a plain mapping."""
        points = dict(zip(("gamma_estimate", "gamma_interval"), self.tipping_points, strict=True))
        return with_labels(contrast_labels(self.effect.columns), points)

    @cached_property
    def covariate_columns(self) -> dict[str, Any]:
        """`covariates` as a plain mapping."""
        each = [
            covariate_strengths(a.sample.design, a.sample.arms, a.weights.case_weights, a.weights.target)
            for a in (member.analysis for member in self.effect.imputations)
        ]
        means = {name: np.mean([own[name] for own in each if name in own], axis=0) for name in each[0]}
        names = sorted(means, key=lambda name: -means[name][1])
        return {"covariate": names} | {
            key: np.array([means[name][i] for name in names]) for i, key in enumerate(LEVELS)
        }

    @property
    def _labels(self) -> dict[str, list[Any]]:
        return contrast_labels(self.effect.columns, np.repeat(range(self.ends.shape[1]), len(self.gammas)))

    @property
    def _numbers(self) -> dict[str, Any]:
        lower, least, greatest, upper = self.ends.reshape(4, -1)
        gammas = np.tile(self.gammas, self.ends.shape[1])
        return {"gamma": gammas, "lower_bound": least, "upper_bound": greatest, "lower": lower, "upper": upper}

    def _frame(self, columns: Columns) -> Frame:
        return make_frame(columns, self.effect.analysis.sample.table.library)

    def plot(self, *, labels: Mapping[str, str] | None = None) -> Figure:
        """The bounds against Γ, within their interval.

        Args:
            labels: Words for the outcome, in place of its name.
        """
        effect, numbers, layout = self.effect, self._numbers, self.effect.layout
        pairs = zip(effect.contrasts.arms, layout.arm_labels(effect.contrasts.references), strict=True)
        names = [layout.describe(arm, against=reference) for arm, reference in pairs for _ in self.gammas]
        outcome, ratio = (labels or {}).get(effect.outcome, effect.outcome), effect.scale != "difference"
        return curve_plot(
            np.tile(numbers["gamma"], 2),
            np.concatenate([numbers["lower_bound"], numbers["upper_bound"]]),
            lower=np.concatenate([numbers["lower"], numbers["upper_bound"]]),
            upper=np.concatenate([numbers["lower_bound"], numbers["upper"]]),
            series=names * 2 if self.ends.shape[1] > 1 else None,
            lines=[side for side in ("lower", "upper") for _ in names],
            x_title="Strength of unmeasured confounding, Γ",
            y_title=f"{SCALES[effect.scale].capitalize()} in {outcome}",
            caption=f"Bounds on the effect at each Γ. The shading extends them to a {100 * effect.level:g}% interval.",
            reference=float(ratio),
            points=True,
            log_x=True,
            log_y=ratio,
        )

    def summary(self) -> Summary:
        effect, numbers, labels = self.effect, self._numbers, contrast_labels(self.effect.columns)
        several = self.ends.shape[1] > 1
        bounds = {
            "Γ": [f"{gamma:g}" for gamma in numbers["gamma"]],
            f"Bounds on the {SCALES[effect.scale]}": ranges(numbers["lower_bound"], numbers["upper_bound"]),
            f"{100 * effect.level:g}% interval": ranges(numbers["lower"], numbers["upper"]),
        }
        points = [[f"{g:.2f}" if g < np.inf else f"above {MAX_GAMMA:g}" for g in row] for row in self.tipping_points]
        tipping = {"Γ at which the bounds allow no effect": points[0], "At which the interval does": points[1]}
        parts: list[Part] = [
            Grid(with_labels(labels, tipping), len(labels)),
            Grid(with_labels(self._labels, bounds), len(labels) + 1) if several else Grid(bounds),
            *self._covariate_parts(),
            Facts(
                [
                    ("Γ", "the most that unmeasured confounders multiply or divide anyone's odds of treatment by"),
                    ("Error", self.error),
                ]
            ),
        ]
        return Summary(f"Sensitivity of the effect on {effect.outcome} to unmeasured confounding", parts)

    def _covariate_parts(self) -> list[Part]:
        names, *levels = (values[:SHOWN_COVARIATES] for values in self.covariate_columns.values())
        if not names:
            return []
        headings = ("Median Γ", "95th percentile", "Largest")
        shown = {heading: [fixed(g, 2) for g in values] for heading, values in zip(headings, levels, strict=True)}
        words = "For comparison, the Γ that the strongest measured covariates would take, each had it been unmeasured:"
        return [Paragraph(words), Grid({"Covariate": names, **shown})]


@serial_blas
def analyse_sensitivity(effect: "Effect", gamma: float | Iterable[float] | None, se: Any) -> SensitivityAnalysis:
    _check(effect)
    if len(effect.imputations) > 1:
        check_poolable(se)
    asked = None if gamma is None else _read_gammas(gamma)
    curve = _Curve(effect, _inherited(effect.imputations[0].estimates) if se is None else se)
    of_estimate = curve.tipping_points(curve.bounds, [np.inf] * len(effect.contrasts.arms))
    ladder = LADDER[: np.searchsorted(LADDER, max(*of_estimate, 2.0)) + 1]
    gammas = asked or ladder

    if isinstance(curve.se, Bootstrap) or curve.se == "bootstrap":
        # Every Γ shares one set of replicates, and interpolation errs by less than they do.
        grid = sorted({*ladder, *gammas})
        everywhere, error = curve.ends(grid)
        ends = everywhere[..., np.searchsorted(grid, gammas)]

        def interval(gamma: float) -> Array:
            return np.apply_along_axis(partial(np.interp, np.log(gamma), np.log(grid)), -1, everywhere[[0, 3]])
    else:
        each = [curve.ends([gamma]) for gamma in gammas]  # One at a time, since each needs several values a row.
        ends, error = np.concatenate([own for own, _ in each], axis=-1), each[0][1]

        def interval(gamma: float) -> Array:
            return curve.ends([gamma])[0][[0, 3], :, 0]

    points = np.array([of_estimate, curve.tipping_points(interval, of_estimate)])
    with np.errstate(over="ignore"):
        ends = ends if effect.scale == "difference" else np.exp(ends)
    return SensitivityAnalysis(effect, gammas, ends, points, error)


@dataclass(frozen=True, eq=False)
class _Curve:
    """An effect's bounds at any Γ, on the log scale for a ratio."""

    effect: "Effect"
    se: Any

    @np.errstate(all="ignore")
    def bounds(self, gamma: float) -> Array:
        """(2, contrasts)."""
        members = self.effect.imputations
        each = [self._contrasts(1)(_estimator(member, [gamma])(member.analysis.weights).values) for member in members]
        return _widen(np.mean(each, axis=0).reshape(2, -1))

    @np.errstate(all="ignore")
    def ends(self, gammas: Sequence[float]) -> tuple[Array, str]:
        """As in `SensitivityAnalysis`, with the description of the standard error."""
        effect = self.effect
        estimates = pool([estimate(own.analysis, _estimator(own, gammas), self.se) for own in effect.imputations])
        intervals = estimates.intervals(effect.level, self._contrasts(len(gammas)))
        lower, bounds, upper = (
            _widen(values.reshape(2, -1, len(gammas)))
            for values in (intervals.lower, intervals.estimate, intervals.upper)
        )
        return np.array([lower[0], *bounds, upper[1]]), estimates.description

    def tipping_points(self, range_at: Callable[[float], Array], limits: Sequence[float]) -> list[float]:
        """The Γ at which each of (2, contrasts) ranges first reaches no effect, which is at most its limit."""
        from scipy.optimize import brentq

        above = np.asarray(self.effect.columns["estimate"]) > (self.effect.scale != "difference")

        @cache
        def margins(log_gamma: float) -> Array:
            lower, upper = range_at(np.exp(log_gamma))
            return np.asarray(np.nan_to_num(np.where(above, lower, -upper), nan=-1e3, neginf=-1e3))

        def root(contrast: int, limit: float) -> float:
            furthest = np.log(min(limit, MAX_GAMMA))
            if margins(0.0)[contrast] <= 0:
                return 1.0
            if margins(furthest)[contrast] > 0:
                return limit
            return float(np.exp(brentq(lambda log: margins(log)[contrast], 0.0, furthest, xtol=1e-8)))

        return [root(contrast, limit) for contrast, limit in enumerate(limits)]

    def _contrasts(self, n_gammas: int) -> Contrasts:
        """An arm's least mean against its reference's greatest, for each contrast and Γ; and then the reverse."""
        contrasts, width = self.effect.contrasts, len(self.effect.layout)

        def positions(means: tuple[int, ...], sides: tuple[int, int]) -> tuple[int, ...]:
            return tuple((2 * g + side) * width + mean for side in sides for mean in means for g in range(n_gammas))

        return replace(
            contrasts, arms=positions(contrasts.arms, (0, 1)), references=positions(contrasts.references, (1, 0))
        )


def _estimator(effect: "Effect", gammas: Sequence[float]) -> Bounds:
    return Bounds(effect.function, cells_of(effect.layout), tuple(gammas))


def _widen(pairs: Array) -> Array:
    """An augmented mean's bound can pass 0, where a ratio has no log and so no bound."""
    return np.array([np.where(np.isnan(pairs[0]), -np.inf, pairs[0]), np.where(np.isnan(pairs[1]), np.inf, pairs[1])])


def _inherited(estimates: Estimates) -> Any:
    """The `se=` that made these estimates, or the nearest that bounds have."""
    if isinstance(estimates, BootstrapEstimates):
        return estimates.options
    return "sandwich" if estimates.kind in MEANS_ONLY else estimates.kind


def _check(effect: "Effect") -> None:
    if effect.layout.quantiles:
        raise OptionError("Sensitivity bounds are for means, not quantiles.", "Leave out quantiles=.")
    if effect.estimator not in ("hajek", "aipw"):
        raise OptionError(
            f"There are no sensitivity bounds for estimator={effect.estimator!r}.", 'Use "hajek" or "aipw".'
        )
    if effect.chosen is not None:
        raise OptionError(
            "Sensitivity bounds would train the outcome's learner again for every Γ tried.",
            "Give the terms of a regression in adjust=.",
        )
    if isinstance(effect.analysis.recipe.method, Weights):
        raise OptionError(
            "Sensitivity bounds vary the odds of treatment, which given weights of unknown scale do not reveal.",
            "Pass the scores instead, with method=Scores(column).",
        )


def _read_gammas(gamma: float | Iterable[float]) -> tuple[float, ...]:
    given = list(gamma) if isinstance(gamma, Iterable) else [gamma]
    if not (0 < len(given) <= MAX_GAMMAS and all(isinstance(g, Real) and 1 <= float(g) <= MAX_GAMMA for g in given)):
        raise OptionError(
            f"gamma= must be up to {MAX_GAMMAS} numbers from 1 to {MAX_GAMMA:g}.",
            "Γ = 1 means no unmeasured confounding, and 2 that the odds of treatment may be doubled or halved.",
        )
    return tuple(sorted(set(map(float, given))))
