"""The balance table that users hold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from equipoise.data.design import build_design, with_higher_terms
from equipoise.data.formula import parse_terms
from equipoise.data.tables import Columns, Frame, Library, make_frame
from equipoise.data.treatment import Dose
from equipoise.diagnostics.balance import CONVENTIONS, STATISTICS, ArmBalance
from equipoise.diagnostics.target_balance import (
    DOSE_STATISTICS,
    DoseBalance,
    TargetBalance,
    dose_balance,
    target_balance,
)
from equipoise.diagnostics.verdict import Verdict, balance_findings
from equipoise.errors import OptionError, check_choice, listing
from equipoise.lazy import cached_property
from equipoise.report.summary import Facts, Grid, Paragraph, Part, Printable, Summary, fixed, number
from equipoise.weighting.analysis import PointAnalysis
from equipoise.weighting.recipe import CENSORING

HEADINGS = {"smd": "SMD", "variance_ratio": "Var. ratio", "ks": "KS", "correlation": "Corr."}


@dataclass(frozen=True, eq=False, repr=False)
class Balance(Printable):
    """Covariate balance before and after weighting."""

    statistics: ArmBalance
    stats: tuple[str, ...]
    library: Library
    notes: tuple[str, ...] = ()

    @cached_property
    def columns(self) -> Columns:
        """`table` as a plain mapping from each column's name to its values."""
        return self.statistics.table(self.stats)

    @property
    def table(self) -> Frame:
        """One row a covariate: means, `sd`, and each statistic between the arms and against the target population."""
        return make_frame(self.columns, self.library)

    @property
    def pairs(self) -> Frame:
        """One row for each covariate and pair of arms."""
        if isinstance(self.statistics, TargetBalance):
            raise OptionError("This table has no pairs of arms.", "Read its .table.")
        return make_frame(self.statistics.pair_table(self.stats), self.library)

    @cached_property
    def verdict(self) -> Verdict:
        """On these covariates and statistics, always by Equipoise's own convention."""
        own = self.statistics.convention == "equipoise"
        return Verdict(
            tuple(
                balance_findings(
                    self.statistics if own else replace(self.statistics, convention="equipoise"), self.stats
                )
            )
        )

    @property
    def worst(self) -> str:
        """The largest imbalance after and before weighting, in words."""
        names = self.statistics.names
        if not names:
            return "no covariates to check"
        stat = "correlation" if isinstance(self.statistics, DoseBalance) else "smd"
        before, after = (np.abs(self.statistics.worst(stat, before=before)[0]) for before in (True, False))
        return (
            f"the largest {'standardised difference' if stat == 'smd' else 'correlation with the dose'} is "
            f"{fixed(after.max())} ({names[after.argmax()]}); "
            f"before weighting it was {fixed(before.max())} ({names[before.argmax()]})"
        )

    def summary(self) -> Summary:
        columns, arms = self.columns, self.statistics.arms
        title, explanation = "Balance", "Means are weighted. SMD is the standardised mean difference."
        if isinstance(self.statistics, DoseBalance):
            means = {"Mean": "mean", "Target": "target_mean"}
            explanation = f"Means are weighted. Corr. is the correlation with {arms.name}."
            if len(self.stats) > 1:
                explanation += " Other statistics compare the weighted sample with the target population."
        elif isinstance(self.statistics, TargetBalance):
            means = {"Stayed, before": "mean_before", "Stayed, after": "mean", "Everyone": "target_mean"}
            title = "Balance of those who stayed, against everyone"
            explanation = "Only the censoring factor is applied here. SMD is the standardised mean difference."
        else:
            means = {arms.describe(arm): f"mean[{label}]" for arm, label in enumerate(arms.labels)}
            means["Target"] = "target_mean"
        shown = {"Covariate": columns["covariate"]}
        shown |= {heading: [number(mean, 3) for mean in columns[name].round(12)] for heading, name in means.items()}
        for stat in self.stats:
            shown[f"{HEADINGS[stat]} before"] = [fixed(value) for value in columns[f"{stat}_before"]]
            shown[f"{HEADINGS[stat]} after"] = [fixed(value) for value in columns[stat]]
        notes = [explanation, *self.notes]
        if len(arms) > 2:
            notes.append("Each statistic is that of the pair of arms furthest apart.")
        if self.statistics.convention == "cobalt" and "smd" in self.stats:
            notes.append("By cobalt's convention, binary covariates show raw differences.")
        return Summary(title, [Grid(shown), Paragraph(" ".join(notes)), verdict_part(self.verdict)])


def verdict_part(verdict: Verdict) -> Part:
    findings = sorted(verdict.findings, key=lambda finding: finding.level != "fail")
    return Facts([("Verdict", str(verdict)), *((f"  {f.level}", str(f)) for f in findings)])


def check_balance(
    analysis: PointAnalysis,
    stats: str | Sequence[str] = ("smd",),
    *,
    of: str = "treatment",
    convention: str = "equipoise",
    covariates: str | Sequence[str] | None = None,
    squares: bool = False,
    interactions: bool = False,
) -> Balance:
    check_choice("of", of, ("treatment", CENSORING))
    check_choice("convention", convention, CONVENTIONS)
    sample, recipe = analysis.sample, analysis.recipe
    treatment, design, censoring = sample.treatment, sample.design, analysis.fitted.last.censoring
    if of == CENSORING:
        if censoring is None:
            raise OptionError("These weights have no model of loss to follow-up.", "Pass censoring= to weight().")
        design = censoring.scores.models[0].design
    stats = read_statistics(stats, dose=of != CENSORING and isinstance(treatment, Dose))
    if covariates is not None or squares or interactions:
        formula = design.formula.plus(() if covariates is None else parse_terms(covariates).terms)
        scope = sample.scope_for(formula.variables, sample.used)
        design = build_design(
            with_higher_terms(formula, scope, 2 if squares else 1, interactions),
            scope,
            wide=True,
            purpose="a balance table",
        )

    weights = analysis.weights
    if of == CENSORING and censoring is not None:
        everyone = weights.case_weights
        stayed = everyone * censoring.member[0]
        statistics: ArmBalance = target_balance(design, of, stayed, stayed * censoring.values, everyone, convention)
        return Balance(statistics, stats, sample.table.library)

    notes = []
    if "numerator" in recipe.factors and (adjusted := recipe.factors["numerator"].variables):
        weights = weights.unstabilised()
        notes.append(f"The numerator is left out here, since the outcome model must adjust for {listing(adjusted)}.")
    compared = weights.case_weights, weights.values, weights.target
    if not isinstance(treatment, Dose):
        statistics = ArmBalance(design, treatment, *compared, recipe.estimand, convention)
    elif recipe.by is None:
        statistics = dose_balance(design, treatment, *compared, convention)
    else:
        statistics = dose_balance(design, treatment, *compared, convention, recipe.by[1].codes)
        notes.append(f"The dose is centred in each level of {recipe.by[0]}, which the outcome model must adjust for.")
    return Balance(statistics, stats, sample.table.library, tuple(notes))


def read_statistics(stats: str | Sequence[str], *, dose: bool) -> tuple[str, ...]:
    """For a dose, the correlation takes the place of the standardised difference."""
    names = [stats] if isinstance(stats, str) else list(stats)
    names = ["correlation" if dose and name == "smd" else name for name in names]
    for name in names:
        check_choice("stats", name, DOSE_STATISTICS if dose else STATISTICS)
    return tuple(dict.fromkeys(names))
