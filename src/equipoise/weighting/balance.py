"""The balance table that users hold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from equipoise.data.design import build_design, with_higher_terms
from equipoise.data.formula import parse_terms
from equipoise.data.tables import Columns, Frame, Library, make_frame
from equipoise.diagnostics.balance import CONVENTIONS, STATISTICS, ArmBalance
from equipoise.diagnostics.verdict import Verdict, balance_findings
from equipoise.errors import check_choice, listing
from equipoise.report.summary import Facts, Grid, Paragraph, Part, Printable, Summary, fixed, number
from equipoise.weighting.analysis import PointAnalysis

_HEADINGS = {"smd": "SMD", "variance_ratio": "Var. ratio", "ks": "KS"}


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

    def summary(self) -> Summary:
        columns, arms = self.columns, self.statistics.arms
        shown = {"Covariate": columns["covariate"]}
        for arm, label in enumerate(arms.labels):
            shown[arms.describe(arm)] = [number(mean, 3) for mean in columns[f"mean[{label}]"].round(12)]
        shown["Target"] = [number(mean, 3) for mean in columns["target_mean"].round(12)]
        for stat in self.stats:
            shown[f"{_HEADINGS[stat]} before"] = [fixed(value) for value in columns[f"{stat}_before"]]
            shown[f"{_HEADINGS[stat]} after"] = [fixed(value) for value in columns[stat]]
        notes = ["Means are weighted. SMD is the standardised mean difference.", *self.notes]
        if len(arms) > 2:
            notes.append("Each statistic is that of the pair of arms furthest apart.")
        if self.statistics.convention == "cobalt":
            notes.append("By cobalt's convention, binary covariates show raw differences.")
        return Summary("Balance", [Grid(shown), Paragraph(" ".join(notes)), verdict_part(self.verdict)])


def verdict_part(verdict: Verdict) -> Part:
    findings = sorted(verdict.findings, key=lambda finding: finding.level != "fail")
    return Facts([("Verdict", str(verdict)), *((f"  {f.level}", str(f)) for f in findings)])


def check_balance(
    analysis: PointAnalysis,
    stats: str | Sequence[str] = ("smd",),
    *,
    convention: str = "equipoise",
    covariates: str | Sequence[str] | None = None,
    squares: bool = False,
    interactions: bool = False,
) -> Balance:
    stats = (stats,) if isinstance(stats, str) else tuple(dict.fromkeys(stats))
    for stat in stats:
        check_choice("stats", stat, STATISTICS)
    check_choice("convention", convention, CONVENTIONS)
    sample, weights = analysis.sample, analysis.weights
    design = sample.design
    if covariates is not None or squares or interactions:
        formula = design.formula.plus(() if covariates is None else parse_terms(covariates).terms)
        scope = sample.scope_for(formula.variables, sample.used)
        design = build_design(with_higher_terms(formula, scope, 2 if squares else 1, interactions), scope)
    notes: tuple[str, ...] = ()
    if adjusted := analysis.recipe.numerator_variables:
        weights = weights.unstabilised()
        notes = (f"The numerator is left out here, since the outcome model must adjust for {listing(adjusted)}.",)
    statistics = ArmBalance(
        design, sample.arms, weights.case_weights, weights.values, weights.target, analysis.recipe.estimand, convention
    )
    return Balance(statistics, stats, sample.table.library, notes)
