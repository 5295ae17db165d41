"""Effects on an outcome: the results that users hold."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from equipoise.data.tables import Frame
from equipoise.diagnostics.verdict import Verdict
from equipoise.effects.layout import Layout
from equipoise.effects.scales import SCALES, Contrasts
from equipoise.errors import DataError, OptionError
from equipoise.inference.estimator import Estimator
from equipoise.inference.intervals import Estimates
from equipoise.inference.joint import wald_test
from equipoise.lazy import cached_property
from equipoise.report.summary import Facts, Grid, Part, Printable, Summary
from equipoise.weighting.analysis import PointAnalysis
from equipoise.weighting.describe import judge
from equipoise.weighting.estimation.errors_compared import compare_errors, error_facts
from equipoise.weighting.estimation.outcomes import target_fact
from equipoise.weighting.estimation.presenting import ContrastTable, JointTest, interval_cells, with_labels
from equipoise.weighting.estimation.subgroups import subgroup_balances, subgroup_findings, subgroup_grid
from equipoise.weighting.estimation.uncertainty import MEANS_ONLY
from equipoise.weighting.robustness.e_value import EValue, effect_e_value
from equipoise.weighting.robustness.influence import Influence, influential_rows
from equipoise.weighting.robustness.sensitivity import SensitivityAnalysis, analyse_sensitivity
from equipoise.weighting.views.balance import Balance, verdict_part


@dataclass(frozen=True, eq=False, repr=False)
class Effect(ContrastTable):
    """Each arm's mean outcome (or quantiles of it) in the target population, and the contrasts between them.

    On a ratio scale, `estimate` and the interval are for the ratio, and `se` is that of its log.
    """

    analysis: PointAnalysis
    outcome: str
    estimator: str
    level: float
    contrasts: Contrasts
    function: Estimator
    estimates: Estimates
    layout: Layout
    facts: tuple[tuple[str, str], ...]  # The lines of the summary that say how it was estimated.
    chosen: dict[str, Any] | None  # The settings that an outcome learner chose, if there was one.

    @property
    def scale(self) -> str:
        """`"difference"`, `"ratio"` or `"odds_ratio"`."""
        return self.contrasts.scale

    @property
    def notes(self) -> list[str]:
        """Whatever the reader must know to interpret the numbers."""
        return [words for label, words in self.facts if label == "Note"]

    @property
    def table(self) -> Frame:
        """One row a contrast: `arm`, `reference`, `estimate`, `se`, `lower`, `upper` and `p_value`.

        The subgroup comes first, under its column's name, and then the `quantile`, if there are such.
        """
        return self.analysis.sample.table.frame(self.columns)

    @property
    def means(self) -> Frame:
        """One row an arm, in each subgroup and at each quantile: `arm`, `estimate`, `se`, `lower` and `upper`."""
        return self.analysis.sample.table.frame(self.mean_columns)

    @cached_property
    def columns(self) -> dict[str, Any]:
        """`table` as a plain mapping from each column's name to its values."""
        return self._by_contrast(self.contrasts.intervals(self.estimates, self.level).columns())

    @cached_property
    def mean_columns(self) -> dict[str, Any]:
        """`means` as a plain mapping."""
        columns, everything = self.estimates.intervals(self.level).columns(), range(len(self.layout))
        del columns["p_value"]
        return with_labels(self.layout.labels(everything), {"arm": self.layout.arm_labels(everything), **columns})

    @property
    def errors(self) -> Frame:
        """One row a contrast: `se_fixed`, `se_sandwich`, the `variance_removed` by fitting, and `se_averaged`."""
        return self.analysis.sample.table.frame(self.error_columns)

    @cached_property
    def error_columns(self) -> dict[str, Any]:
        """`errors` as a plain mapping. It costs several passes over the data, so it waits until it is asked for."""
        return self._by_contrast(compare_errors(self.analysis, self.outcome, self.function, self.contrasts))

    def _by_contrast(self, numbers: dict[str, Any]) -> dict[str, Any]:
        layout, contrasts = self.layout, self.contrasts
        arms = {"arm": layout.arm_labels(contrasts.arms), "reference": layout.arm_labels(contrasts.references)}
        return with_labels(layout.labels(contrasts.arms), arms | numbers)

    def test(self) -> JointTest:
        """Test that no arm differs from another, in any subgroup or at any quantile."""
        if self.estimates.kind in MEANS_ONLY:
            raise OptionError(f'se="{self.estimates.kind}" has no joint test.', 'Use se="sandwich" or se="bootstrap".')
        contrasts = self.layout.contrasts(self.layout.arms.reference, self.scale)
        return JointTest("no arm differs from another", wald_test(self.estimates, contrasts))

    @cached_property
    def heterogeneity(self) -> JointTest:
        """The test that the effect, on its scale, is the same in every subgroup."""
        subgroups = self.layout.subgroups
        if subgroups is None:
            raise OptionError("This effect has no subgroups to compare.", "Name their column in by=.")
        contrasts = self.layout.contrasts(self.layout.arms.reference, self.scale)
        width = len(contrasts.arms) // len(subgroups)
        wald = wald_test(self.estimates, lambda values: contrasts(values)[width:] - contrasts(values)[:-width])
        return JointTest(f"the {SCALES[self.scale]} is the same at every level of {subgroups.name}", wald)

    @cached_property
    def subgroup_balance(self) -> dict[Any, Balance]:
        """The balance table of each subgroup. Weights that balance the whole need not balance its parts."""
        if self.layout.subgroups is None:
            raise OptionError("This effect has no subgroups.", "Name their column in by=, or see the balance().")
        return subgroup_balances(self.analysis, self.layout.subgroups)

    @cached_property
    def verdict(self) -> Verdict:
        """That of the weights."""
        return judge(self.analysis)

    @property
    def imputations(self) -> tuple["Effect", ...]:
        """The effect in each imputed table; with a single table, this one alone."""
        return (self,)

    def e_value(self) -> EValue:
        """How strong an unmeasured confounder would have to be, as a risk ratio, to explain the effect away."""
        return effect_e_value(self)

    def sensitivity(self, gamma: float | Iterable[float] | None = None, *, se: Any = None) -> SensitivityAnalysis:
        """Bound the effect under unmeasured confounding, and find the strength at which the conclusion changes.

        Args:
            gamma: The most that confounders may multiply or divide anyone's odds of treatment by. By default, round
                values from 1 until the bounds allow no effect.
            se: As for `effect`; by default this effect's.
        """
        return analyse_sensitivity(self, gamma, se)

    def influence(self, rows: int = 10) -> Influence:
        """The rows whose removal changes the estimate most, and by how much.

        Args:
            rows: How many to list for each contrast.
        """
        return influential_rows(self, rows)

    def summary(self) -> Summary:
        return self.describe([target_fact(self.analysis)], self.verdict)

    def describe(self, context: list[tuple[str, str]], verdict: Verdict | None) -> Summary:
        """The summary, with as much about the design as the reader has not already been told."""
        layout, contrasts, arms = self.layout, self.contrasts, self.layout.arms
        pairs = zip(self.columns["arm"], self.columns["reference"], strict=True)
        differences = {"Contrast": [f"{arms.name} = {arm} vs {reference}" for arm, reference in pairs]}
        differences |= interval_cells(
            self.columns, SCALES[self.scale].capitalize(), self.level, logged=self.scale != "difference"
        )
        by_arm = {"Had all received": [f"{arms.name} = {arm}" for arm in self.mean_columns["arm"]]}
        by_arm |= interval_cells(self.mean_columns, "Value" if layout.quantiles else "Mean", self.level)
        labels = layout.labels(contrasts.arms)
        parts: list[Part] = [
            Grid(with_labels(labels, differences), len(labels) + 1),
            Grid(with_labels(layout.labels(range(len(layout))), by_arm), len(labels) + 1),
        ]
        facts = [*context, self.facts[0], ("Error", self.estimates.description), *self._error_facts(), *self.facts[1:]]
        if layout.subgroups is not None:
            parts.append(subgroup_grid(layout.subgroups, self.subgroup_balance))
            if findings := subgroup_findings(layout.subgroups, self.subgroup_balance):
                verdict = Verdict((verdict or self.verdict).findings + findings)
            facts.insert(0, ("Test", self._heterogeneity_in_words()))
        parts += [Facts(facts), *([verdict_part(verdict)] if verdict else [])]
        return Summary(f"Effect of {arms.name} on {self.outcome}", parts)

    def _error_facts(self) -> list[tuple[str, str]]:
        """Printing must not run a learner again, nor ask for a sandwich that a quantile may not have."""
        if self.chosen is not None or self.layout.quantiles:
            return []
        return error_facts(self.analysis, self.error_columns)

    def _heterogeneity_in_words(self) -> str:
        try:
            return str(self.heterogeneity)
        except DataError as error:
            return error.problem


@dataclass(frozen=True, eq=False, repr=False)
class Effects(Printable, Mapping[str, Effect]):
    """The `Effect` on each of several outcomes, by its name. No p-value is adjusted for their number."""

    effects: tuple[Effect, ...]

    def __getitem__(self, outcome: str) -> Effect:
        return {effect.outcome: effect for effect in self.effects}[outcome]

    def __iter__(self) -> Iterator[str]:
        return (effect.outcome for effect in self.effects)

    def __len__(self) -> int:
        return len(self.effects)

    @property
    def table(self) -> Frame:
        """Every effect's table, one under another, after a column `outcome`."""
        return self.effects[0].analysis.sample.table.frame(self.columns)

    @property
    def means(self) -> Frame:
        """Likewise for every effect's means."""
        return self.effects[0].analysis.sample.table.frame(self._stack([e.mean_columns for e in self.effects]))

    @cached_property
    def columns(self) -> dict[str, Any]:
        """`table` as a plain mapping from each column's name to its values."""
        return self._stack([effect.columns for effect in self.effects])

    def _stack(self, tables: list[dict[str, Any]]) -> dict[str, Any]:
        stacked = {name: [value for table in tables for value in table[name]] for name in tables[0]}
        outcomes = [outcome for outcome, table in zip(self, tables, strict=True) for _ in table["arm"]]
        return with_labels({"outcome": outcomes}, stacked)

    def summary(self) -> Summary:
        analysis = self.effects[0].analysis
        parts: list[Part] = [effect.describe([], None) for effect in self.effects]
        title = f"Effects of {analysis.sample.treatment.name} on {len(self)} outcomes"
        return Summary(title, [Facts([target_fact(analysis)]), verdict_part(self.effects[0].verdict), *parts])
