"""The figures of a weighting."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from equipoise.data.columns import Factor
from equipoise.data.treatment import Dose
from equipoise.diagnostics.verdict import MAX_CORRELATION, MAX_KS, MAX_SMD
from equipoise.effects.scales import SCALES
from equipoise.errors import DataError, OptionError, check_choice, listing
from equipoise.numerics.moments import effective_sample_size
from equipoise.report import distributions
from equipoise.report.charts import MAX_ROWS, UNWEIGHTED, forest_plot, love_plot
from equipoise.report.figure import Figure
from equipoise.weighting.analysis import PointAnalysis
from equipoise.weighting.estimation.effect import Effect, Effects
from equipoise.weighting.estimation.estimating import estimate_effect
from equipoise.weighting.regression.predictions import Predictions
from equipoise.weighting.regression.regress import regress
from equipoise.weighting.views.balance import check_balance
from equipoise.weighting.views.fit_and_balance import calibration_by_arm
from equipoise.weighting.views.groups import Groups
from equipoise.weighting.views.overlap import Overlap

MAX_LEVELS = 200
_ESTIMATORS = {"hajek": "Hájek", "horvitz_thompson": "Horvitz–Thompson"}  # The others go by their initials.

# Each statistic's title, and the line drawn for it.
IMBALANCE = {
    "smd": ("Absolute standardised difference", MAX_SMD),
    "correlation": ("Absolute correlation with the dose", MAX_CORRELATION),
    "ks": ("Kolmogorov–Smirnov distance", MAX_KS),
}


@dataclass(frozen=True, eq=False, repr=False)
class Plots:
    """Each method gives a `Figure`, which shows in a notebook and has `.save("name.pdf")`.

    `labels` maps a column's name to the words for it, and a name such as `"smoker[1]"` to those for one level or arm.
    """

    analysis: PointAnalysis

    def __repr__(self) -> str:
        return f"Figures: {listing((f'{name}()' for name in vars(Plots) if not name.startswith('_')), limit=20)}"

    def love(
        self,
        others: Mapping[str, Any] | None = None,
        *,
        name: str = "Weighted",
        stat: str = "smd",
        labels: Mapping[str, str] | None = None,
        sort: bool = True,
        top: int = MAX_ROWS,
        **balance: Any,
    ) -> Figure:
        """Each covariate's imbalance before and after weighting.

        Args:
            others: More weightings of the same treatment to draw beside this one, by name.
            name: This weighting's name in the legend.
            stat: `"smd"`, which for a dose is the correlation, or `"ks"`.
            labels: Words for the covariates.
            sort: Put the largest imbalance before weighting first, rather than keep the formula's order.
            top: The most covariates to draw. Of more, it draws those least balanced before or after weighting.
            balance: Passed to `balance()`, such as `squares=True`.
        """
        check_choice("stat", stat, IMBALANCE)
        if not (isinstance(top, int) and 1 <= top <= 1_000):
            raise OptionError(f"top={top!r} is not a whole number from 1 to 1,000.", "About 100 fit on a page.")
        others = {} if others is None else others
        if not (isinstance(others, Mapping) and all(hasattr(other, "analysis") for other in others.values())):
            raise OptionError("others= must map names to weightings.", 'For example, {"entropy": other}.')
        if name in others or UNWEIGHTED in (name, *others):
            raise OptionError("Two series of the Love plot would have the same name.", "Give each its own.")
        treatment = self.analysis.sample.treatment
        analyses = {name: self.analysis} | {label: other.analysis for label, other in others.items()}
        for label, own in analyses.items():
            if (own.sample.treatment.name, own.sample.treatment.kind) != (treatment.name, treatment.kind):
                raise OptionError(f"{label!r} is not a weighting of {treatment.name!r}.", "Plot it apart.")
        balances = {label: check_balance(own, stat, **balance) for label, own in analyses.items()}
        if not any(own.statistics.names for own in balances.values()):
            raise OptionError("There are no covariates to draw.", "Name some in the formula, or in covariates=.")
        (statistic,) = balances[name].stats
        title, threshold = IMBALANCE[statistic]
        return love_plot(
            {label: own.columns for label, own in balances.items()},
            statistic=statistic,
            title=title,
            threshold=threshold,
            labels=self._groups.checked_labels(labels),
            sort=sort,
            top=top,
        )

    def scores(self, *, labels: Mapping[str, str] | None = None) -> Figure:
        """The arms' scores as mirrored histograms, with their common support; for more arms, a panel each.

        Args:
            labels: Words for the treatment or its arms.
        """
        groups, names = self._named(labels)
        scores, support = groups.scores("This figure"), Overlap(self.analysis).common_support
        ranges = dict(zip(scores, support.values() if isinstance(support, dict) else [support or ()], strict=True))
        panels = {groups.score_title(arm, names): (values, ranges[arm]) for arm, values in scores.items()}
        return distributions.score_histogram(panels, groups.codes, names, (groups.before, groups.weights))

    def weights_by_score(self, *, labels: Mapping[str, str] | None = None) -> Figure:
        """Each row's weight against its score; with three or more arms, against the probability of its own.

        Args:
            labels: Words for the treatment or its arms.
        """
        groups, names = self._named(labels)
        scores = groups.scores("This figure")
        if len(names) == 2:
            values, title = scores[1], groups.score_title(1, names)
        else:
            values = np.select([groups.codes == arm for arm in scores], list(scores.values()))
            title = "Probability of the arm received"
        return distributions.weights_against_score(
            values, groups.weights, groups.codes, _with_ess(groups, names), title
        )

    def weights(self, *, labels: Mapping[str, str] | None = None) -> Figure:
        """The distribution of the weights in each arm, or in each third of a dose.

        Args:
            labels: Words for the treatment or its arms.
        """
        groups, names = self._named(labels)
        if not groups.weights.any():
            raise DataError("Every weight is 0, so there is nothing to draw.", "The verdict says why.")
        return distributions.weight_histogram(groups.weights, groups.codes, _with_ess(groups, names))

    def calibration(self, *, labels: Mapping[str, str] | None = None) -> Figure:
        """The share treated against the mean score, in tenths of the score.

        Args:
            labels: Words for the treatment or its arms.
        """
        groups, names = self._named(labels)
        table, arms = calibration_by_arm(groups), self.analysis.sample.arms
        return distributions.calibration_plot(table, [names[arms.labels.index(arm)] for arm in table["arm"]])

    def distribution(self, covariate: str, *, labels: Mapping[str, str] | None = None) -> Figure:
        """One covariate in each arm, or in each third of a dose, before and after weighting.

        Args:
            covariate: Any column, in the model or not.
            labels: Words for the covariate, its levels, the treatment or its arms.
        """
        groups, names = self._named(labels)
        self.analysis.sample.table.require([covariate])
        found, words = groups.covariates([covariate])[covariate], groups.checked_labels(labels)
        values, title = found.values, words.get(covariate, covariate)
        known = slice(None) if found.filled is None else ~found.filled
        shared = title, groups.codes[known], names, (groups.before[known], groups.balancing[known])
        if not isinstance(values, Factor):
            return distributions.number_distribution(values[known], *shared)
        if len(values.levels) > MAX_LEVELS:
            raise OptionError(f"{covariate!r} has more than {MAX_LEVELS} levels to draw.", "Merge some of them.")
        levels = [words.get(f"{covariate}[{level}]", str(level)) for level in values.levels]
        return distributions.level_distribution(values.codes[known], levels, *shared)

    def effects(
        self, *outcomes: str | Effect | Effects, labels: Mapping[str, str] | None = None, **effect: Any
    ) -> Figure:
        """A forest plot, with a row for each outcome, contrast and subgroup.

        Args:
            outcomes: Columns, or effects that have been estimated already. All must be on one scale.
            labels: Words for the outcomes, the arms and the subgroups.
            effect: Passed to `effect()`, such as `scale="ratio"`.
        """
        effects, words = as_effects(self.analysis, outcomes, effect), self._groups.checked_labels(labels)
        kinds = {(own.scale, own.level) for own in effects}
        if len(kinds) != 1:
            raise OptionError("A forest plot needs effects, all on one scale and at one level.", "Draw one for each.")
        ((scale, level),) = kinds
        pairs = {pair for own in effects for pair in zip(own.columns["arm"], own.columns["reference"], strict=True)}
        several = len({own.estimator for own in effects}) > 1
        rows = [
            ", ".join([words.get(own.outcome, own.outcome), *details])
            for own in effects
            for details in _contrast_details(own, words, name_estimator=several, name_arms=len(pairs) > 1)
        ]
        table = {key: np.concatenate([own.columns[key] for own in effects]) for key in ("estimate", "lower", "upper")}
        title, arms = SCALES[scale].capitalize(), self.analysis.sample.arms
        if len(pairs) == 1:
            names = dict(zip(arms.labels, self._groups.labelled(words), strict=True))
            title += f", {' vs '.join(names.get(arm, str(arm)) for arm in pairs.pop())}"
        return forest_plot(rows, table, title=title, ratio=scale != "difference", level=level)

    def dose_response(
        self,
        outcome: str,
        *,
        df: int = 3,
        doses: Sequence[float] | None = None,
        labels: Mapping[str, str] | None = None,
        **regress: Any,
    ) -> Figure:
        """The mean outcome had everyone received each dose, with a band that covers the whole curve at once.

        Args:
            outcome: A column.
            df: The degrees of freedom of the natural spline in the dose; 1 gives a straight line.
            doses: Where to draw it; by default from the 1st to the 99th percentile.
            labels: Words for the outcome and the dose.
            regress: Passed to `regress()`, such as `family="binomial"`.
        """
        return dose_response(self.analysis, outcome, df, doses, **regress).plot(
            labels=self._groups.checked_labels(labels)
        )

    def sensitivity(
        self,
        outcome: str,
        gamma: float | Sequence[float] | None = None,
        *,
        labels: Mapping[str, str] | None = None,
        **effect: Any,
    ) -> Figure:
        """Bounds on an effect, with their intervals, against the strength Γ of unmeasured confounding.

        Args:
            outcome: A column.
            gamma: The strengths to draw; by default from 1 until the bounds allow no effect.
            labels: Words for the outcome.
            effect: Passed to `effect()`, such as `scale="ratio"`.
        """
        words = self._groups.checked_labels(labels)
        return estimate_effect(self.analysis, outcome, **effect).sensitivity(gamma).plot(labels=words)

    @property
    def _groups(self) -> Groups:
        return Groups(self.analysis)

    def _named(self, labels: Mapping[str, str] | None) -> tuple[Groups, list[str]]:
        groups = self._groups
        return groups, groups.labelled(groups.checked_labels(labels))


def _with_ess(groups: Groups, names: Sequence[str]) -> list[str]:
    sizes = effective_sample_size(groups.weights, groups.codes, len(names))
    return [f"{name} (ESS {size:,.0f})" for name, size in zip(names, sizes, strict=True)]


def dose_response(
    analysis: PointAnalysis, outcome: str, df: int = 3, doses: Sequence[float] | None = None, **options: Any
) -> Predictions:
    dose = analysis.sample.treatment
    if not isinstance(dose, Dose):
        raise OptionError(f"{dose.name!r} has arms, not a dose.", "Draw its effects with effects().")
    if not (isinstance(df, int) and df >= 1):
        raise OptionError(f"df={df!r} is not a whole number of 1 or more.", "Pass 1 for a line, or 3 for a curve.")
    analysis.sample.table.require([outcome])
    return regress(analysis, dose_formula(outcome, dose.name, df), **options).curve(doses)


def dose_formula(outcome: str, dose: str, df: int) -> str:
    return f"`{outcome}` ~ " + (f"`{dose}`" if df == 1 else f"cr(`{dose}`, df={df})")


def listed(outcomes: Any) -> list[Any]:
    """One or several outcomes, each a column's name or an effect, as a flat list."""
    single = isinstance(outcomes, str | Effects) or not isinstance(outcomes, Iterable)
    items = [] if outcomes is None else [outcomes] if single else outcomes
    flat = [own for item in items for own in (item.values() if isinstance(item, Effects) else [item])]
    if wrong := [type(own).__name__ for own in flat if not isinstance(own, str | Effect)]:
        raise OptionError(f"An outcome cannot be of type {wrong[0]}.", "Give a column's name, or a result of effect().")
    return flat


def as_effects(analysis: PointAnalysis, outcomes: Any, options: Mapping[str, Any]) -> list[Effect]:
    """Effects from one or several outcomes, each a column's name or an effect already."""
    outcomes = listed(outcomes)
    if options and all(isinstance(outcome, Effect) for outcome in outcomes):
        raise OptionError(f"{listing(f'{name}=' for name in options)} would have no effect.", "Name an outcome.")
    return [own if isinstance(own, Effect) else estimate_effect(analysis, own, **options) for own in outcomes]


def require_own(analysis: PointAnalysis, effect: Effect) -> None:
    """For a document that says that these weights gave the effect."""
    if effect.analysis is not analysis and not np.array_equal(effect.analysis.weights.values, analysis.weights.values):
        raise OptionError(
            f"The effect on {effect.outcome!r} comes from other weights than these.",
            "Estimate it from this weighting, after any trim() or truncate().",
        )


def _contrast_details(
    effect: Effect, labels: Mapping[str, str], *, name_estimator: bool, name_arms: bool
) -> list[list[str]]:
    """For each row of an effect's table, what sets it apart from the others."""
    columns, treatment = effect.columns, effect.layout.arms.name
    names = [name for name in list(columns)[: list(columns).index("estimate")] if name not in ("arm", "reference")]
    estimator = _ESTIMATORS.get(effect.estimator, effect.estimator.upper())
    details = [[estimator] * name_estimator for _ in columns["estimate"]]
    for i, own in enumerate(details):
        for name, level in ((name, columns[name][i]) for name in names):
            own.append(labels.get(f"{name}[{level}]", f"{labels.get(name, name)} = {level}"))
        if name_arms:
            pair = columns["arm"][i], columns["reference"][i]
            own.append(" vs ".join(labels.get(f"{treatment}[{arm}]", str(arm)) for arm in pair))
    return details
