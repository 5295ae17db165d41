"""`weight`, and the weighting that it returns."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, overload

import numpy as np

from equipoise.data.tables import Frame, Table, open_table
from equipoise.diagnostics.coefficients import coefficient_table
from equipoise.diagnostics.overidentification import j_test_table
from equipoise.diagnostics.verdict import Verdict
from equipoise.errors import OptionError
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Mask, read_only
from equipoise.report.summary import Printable, Summary
from equipoise.weighting.analysis import PointAnalysis
from equipoise.weighting.describe import describe_weighting, judge
from equipoise.weighting.estimation.effect import Effect, Effects
from equipoise.weighting.estimation.estimating import estimate_effects
from equipoise.weighting.estimation.learnt_adjustment import read_learner
from equipoise.weighting.imputed.weighting import PooledWeighting, weight_imputed
from equipoise.weighting.options import WeightOptions
from equipoise.weighting.prepare import prepare
from equipoise.weighting.recipe import Recipe
from equipoise.weighting.regression.regress import regress
from equipoise.weighting.regression.result import Regression
from equipoise.weighting.reporting.paragraph import methods_paragraph
from equipoise.weighting.reporting.plots import Plots
from equipoise.weighting.reporting.report import write_report
from equipoise.weighting.survival.point import survival
from equipoise.weighting.survival.result import Survival
from equipoise.weighting.trimming import Trim, Truncation
from equipoise.weighting.views.balance import Balance, check_balance
from equipoise.weighting.views.by_score import BalanceByScore, balance_by_score
from equipoise.weighting.views.candidates import Candidates
from equipoise.weighting.views.fit_and_balance import FitAndBalance, fit_and_balance
from equipoise.weighting.views.overlap import Overlap
from equipoise.weighting.views.row_table import row_columns, scores_by_row
from equipoise.weighting.views.table_one import TableOne, table_one


@overload
def weight(data: list[Any] | tuple[Any, ...], formula: str | None = None, **options: Any) -> PooledWeighting: ...
@overload
def weight(data: Any, formula: str | None = None, **options: Any) -> "Weighting": ...
def weight(  # type: ignore[misc]  # The overloads leave the options to this signature.
    data: Any,
    formula: str | None = None,
    *,
    treatment: str | None = None,
    covariates: Sequence[str] | None = None,
    estimand: str = "ATE",
    method: Any = "glm",
    treated: Any = None,
    reference: Any = None,
    treatment_type: str | None = None,
    stabilize: bool | str | float = False,
    sampling_weights: str | None = None,
    cluster: str | None = None,
    strata: str | None = None,
    by: str | None = None,
    id: str | None = None,
    missing: str = "error",
    censoring: str | None = None,
    seed: int = 0,
) -> "Weighting | PooledWeighting":
    """Fit weights that make the arms of a treatment resemble one target population. No outcome is read.

    Args:
        data: A pandas, Polars or Arrow table, or the path of a file; or a list of them, multiply imputed. A Polars
            LazyFrame, large Parquet and a Dask DataFrame are read a part at a time.
        formula: The treatment and its confounders, as `"treat ~ age + I(age**2) + C(region)"`.
        treatment: With `covariates`, plain column names in place of a formula.
        covariates: Plain column names, for `treatment` or to add to a formula's terms.
        estimand: The target population: everyone (`"ATE"`), the treated (`"ATT"`), the untreated (`"ATC"`), or those
            who could have been in either arm (`"ATO"`, `"ATM"`, `"ATEN"`).
        method: A method's name, or an object that holds its options, such as `GLM(link="probit")` or `Scores("e")`.
        treated: The treated level, unless it is 1, true or yes. With three or more arms, the target of the ATT.
        reference: The arm that the others are compared with; by default the first.
        treatment_type: `"categorical"` or `"continuous"`, which a column of three to ten whole numbers needs.
        stabilize: Multiply by a numerator: `True` for each arm's share, the terms of a model, or a fixed P(treated).
        sampling_weights: The column of survey weights, used at every stage. Their scale does not matter.
        cluster: The column of sampling units, within which rows may be dependent.
        strata: The column of the survey's strata.
        by: A column within whose levels the weights are fitted apart.
        id: The column that identifies rows in the output.
        missing: For missing covariates: `"error"`, `"drop"` the rows, or fill in the median with an `"indicator"`.
        censoring: A model of loss to follow-up, as `"lost ~ treat + age"`, where 1 means lost.
        seed: For methods that draw random numbers.

    Raises:
        EquipoiseError: For any problem with the data or the options. Its message names the cause and a remedy.
    """
    options = WeightOptions(**{name: value for name, value in locals().items() if name != "data"})
    if isinstance(data, list | tuple):
        return weight_imputed(data, options, fit_weighting)
    return fit_weighting(open_table(data, options.names()), options)


def fit_weighting(table: Table, options: WeightOptions, eligible: Mask | None = None) -> "Weighting":
    recipe = prepare(table, options, eligible)
    return Weighting(PointAnalysis(options, recipe, recipe.fit(recipe.sample.case_weights)))


@dataclass(frozen=True, eq=False, repr=False)
class Weighting(Printable):
    """Fitted weights. Print it, check `balance()` and `overlap()`, and only then ask for an `effect()`."""

    analysis: PointAnalysis

    @cached_property
    def weights(self) -> Array:
        """The final weight of every input row, sampling and censoring factors included; 0 if it was left out."""
        return read_only(np.ascontiguousarray(self.analysis.weights.values))

    @cached_property
    def scores(self) -> Array | None:
        """P(treated) for every input row, or (rows, arms) probabilities for three or more arms.

        NaN for a row that was left out, and None if the method has no scores.
        """
        scores = scores_by_row(self.analysis)
        return None if scores is None else read_only(scores)

    @property
    def ess(self) -> dict[Any, float]:
        """The effective sample size of each arm."""
        return self.overlap().ess

    @property
    def estimand(self) -> str:
        """Its name, such as `"ATE"`."""
        return self.analysis.recipe.estimand.name

    @property
    def target_population(self) -> str:
        """Whom an effect describes, in words."""
        return self.analysis.population

    @property
    def n_dropped(self) -> int:
        """Rows left out for a missing value or a sampling weight of 0."""
        return self.analysis.n_dropped

    @property
    def n_trimmed(self) -> int:
        """Rows left out by `trim`."""
        return int((~self.analysis.kept).sum()) - self.n_dropped

    @property
    def n_capped(self) -> int:
        """Rows whose weight was changed by `truncate`."""
        capped = np.logical_or.reduce([stage.capped for stage in self.analysis.fitted.capped])
        return int((capped & self.analysis.kept).sum())

    @cached_property
    def verdict(self) -> Verdict:
        """Its `status` is `"pass"`, `"caution"` or `"fail"`, and its `findings` say why."""
        return judge(self.analysis)

    @property
    def coefficients(self) -> Frame:
        """The treatment model's table, with Wald tests if it is an unpenalised likelihood that converged."""
        analysis = self.analysis
        if not analysis.fit.models:
            raise OptionError(f"The method {analysis.recipe.method.name!r} has no coefficients.", "See balance().")
        return analysis.sample.table.frame(coefficient_table(analysis.fit.models, analysis.clusters))

    def to_frame(self) -> Frame:
        """For each input row: its id, treatment, score and score quintile, its `weight`, and each factor of that."""
        return self.analysis.sample.table.row_frame(row_columns(self.analysis))

    def balance(
        self,
        stats: str | Sequence[str] = ("smd",),
        *,
        of: str = "treatment",
        convention: str = "equipoise",
        covariates: str | Sequence[str] | None = None,
        squares: bool = False,
        interactions: bool = False,
    ) -> Balance:
        """Compare the arms with each other and with the target population, before and after weighting.

        Args:
            stats: Any of `"smd"`, `"variance_ratio"` and `"ks"`. For a dose, `"correlation"` replaces the first.
            of: `"censoring"` compares those who stayed with everyone, on the terms of the censoring model.
            convention: `"cobalt"` reproduces that package's standardisation.
            covariates: More to check than the model has: column names, or the right-hand side of a formula.
            squares: Also check the square of each numeric covariate.
            interactions: Also check the product of each pair of covariates.
        """
        return check_balance(
            self.analysis,
            stats,
            of=of,
            convention=convention,
            covariates=covariates,
            squares=squares,
            interactions=interactions,
        )

    def overlap(self) -> Overlap:
        """Common support, effective sample sizes, and the largest weights."""
        return Overlap(self.analysis)

    def trim(
        self, scores: tuple[float, float] | None = None, *, rule: str | None = None, quantile: float | None = None
    ) -> "Weighting":
        """Leave out rows with extreme scores and refit on the rest. This changes the target population.

        Args:
            scores: Keep scores from the first to the second, ends included; with more arms, every arm's score.
            rule: `"common_support"`; `"separation"`, for rows that could not be in some arm; `"crump"`, the bounds
                that minimise the variance of the ATE; or `"sturmer"`, which cuts each arm's probability at a low
                quantile of those who were in that arm.
            quantile: That quantile; by default 0.05.
        """
        trim, recipe = Trim(scores, rule, quantile), self.analysis.recipe
        if self.analysis.fit.scores is None:
            raise OptionError(f"Trimming needs scores, and {recipe.method.name!r} has none here.", "Use truncate().")
        return self._continued(replace(recipe, trims=(*recipe.trims, trim)))

    def truncate(self, cap: float | None = None, *, quantiles: tuple[float, float] | None = None) -> "Weighting":
        """Limit extreme weights, before the sampling weight multiplies them. Every row stays.

        Args:
            cap: The largest weight allowed.
            quantiles: Hold the positive weights between these quantiles of theirs, such as `(0.01, 0.99)`.
        """
        recipe = self.analysis.recipe
        return self._continued(replace(recipe, truncations=(*recipe.truncations, Truncation(cap, quantiles))))

    def _continued(self, recipe: Recipe) -> "Weighting":
        return Weighting(replace(self.analysis, recipe=recipe, fitted=recipe.resume(self.analysis.fitted.rounds)))

    @overload
    def effect(self, outcome: str, **options: Any) -> Effect: ...
    @overload
    def effect(self, outcome: Sequence[str], **options: Any) -> Effects: ...
    def effect(  # type: ignore[misc]  # The overloads leave the options to this signature.
        self,
        outcome: str | Sequence[str],
        *,
        scale: str = "difference",
        estimator: str = "hajek",
        adjust: Any = None,
        by: str | None = None,
        quantiles: float | Sequence[float] | None = None,
        reference: Any = None,
        pairs: bool = False,
        se: Any = "sandwich",
        level: float = 0.95,
    ) -> Effect | Effects:
        """Estimate what the treatment did to an outcome in the target population.

        Args:
            outcome: A column of numbers, or of yes and no. A list of them gives a mapping from each to its effect.
            scale: `"difference"`, `"ratio"` or `"odds_ratio"`.
            estimator: `"hajek"` normalises the weights in each arm, and `"horvitz_thompson"` does not. `"aipw"`,
                `"ipwra"` and `"tmle"` add a model of the outcome, and are consistent if either model is right.
            adjust: That model's terms, as `"age + sex"` or a list of columns; by default the treatment model's.
            by: A column of subgroups, each of which gets its own effect from these same weights.
            quantiles: Compare these quantiles of the outcome, such as `0.5`, in place of its mean.
            reference: The arm that the others are compared with; by default the weighting's.
            pairs: Compare every pair of arms.
            se: `"sandwich"` allows for the weights having been estimated, and `"fixed"` takes them as known.
                `"bootstrap"`, or a `Bootstrap` with its options, repeats every step. `"averaged"` and `"bias_aware"`
                allow for rare large weights that happened not to be drawn, which matters under thin overlap.
            level: The interval's coverage.
        """
        options = {name: value for name, value in locals().items() if name not in ("self", "outcome")}
        if read_learner(self.analysis, adjust)[0] is not None:
            self.analysis.sample.table.require_memory("A learner in adjust=")
        return estimate_effects(self.analysis, outcome, **options)

    def regress(
        self,
        formula: str,
        *,
        family: str = "gaussian",
        link: str | None = None,
        offset: str | None = None,
        levels: Sequence[Any] | None = None,
        se: Any = "sandwich",
        level: float = 0.95,
    ) -> Regression:
        """Fit a marginal structural model: a weighted regression whose errors allow for the weights' fit.

        Args:
            formula: The outcome, the treatment and any effect modifiers, as `"y ~ treat * female"`.
            family: `"gaussian"`, `"binomial"`, `"poisson"`, `"multinomial"` or `"ordinal"`.
            link: `"log"` gives the binomial family risk ratios in place of odds ratios.
            offset: A term whose coefficient is fixed at 1, such as `"log(years)"`.
            levels: For categories, their order: the lowest first if ordinal, and the base first if multinomial.
            se: As for `effect`.
            level: The intervals' coverage.
        """
        self.analysis.sample.table.require_memory("regress()")
        return regress(
            self.analysis, formula, family=family, link=link, offset=offset, levels=levels, se=se, level=level
        )

    @property
    def plot(self) -> Plots:
        """Figures, such as `plot.love()` and `plot.scores()`."""
        return Plots(self.analysis)

    def fit_and_balance(self) -> FitAndBalance:
        """How well the scores predict the treatment, beside balance on means, moments, products and distributions."""
        return fit_and_balance(self.analysis)

    def balance_by_score(
        self, band: tuple[float, float] | None = None, *, groups: int | None = None, arm: Any = None
    ) -> BalanceByScore:
        """Compare the arms, without their weights, within each quintile of the score or within one band of it.

        Args:
            band: The lowest and the highest score, ends included.
            groups: How many groups of equal size, in place of five.
            arm: With three or more arms, the one whose probability is the score.
        """
        return balance_by_score(self.analysis, band, groups=groups, arm=arm)

    def table_one(
        self, covariates: str | Sequence[str] | None = None, *, labels: Mapping[str, str] | None = None
    ) -> TableOne:
        """A paper's baseline table, before and after weighting, as HTML, Markdown, LaTeX or CSV.

        Args:
            covariates: The columns to describe; by default the model's.
            labels: Words for a column, `{"bmi": "Body mass index"}`, or for a level or arm, `{"smoker[1]": "Smokers"}`.
        """
        return table_one(self.analysis, covariates, labels=labels)

    def methods_paragraph(self, effects: Effect | Sequence[Effect] = ()) -> str:
        """A draft of a paper's paragraph on methods, written from what was done.

        Args:
            effects: Effects from this weighting, whose estimation it should describe too.
        """
        return methods_paragraph(self.analysis, effects)

    def j_test(self) -> Frame:
        """For `CBPS(over_identified=True)`, the test that balance and likelihood agree: one row a fitted model."""
        return self.analysis.sample.table.frame(j_test_table(self.analysis.fit.models, self.analysis.clusters))

    def survival(
        self,
        *,
        time: str,
        event: str,
        cause: Any = None,
        entry: str | None = None,
        censoring: str | None = None,
        se: Any = "sandwich",
        level: float = 0.95,
    ) -> Survival:
        """Each arm's weighted survival curve, from which risks, restricted means and hazard ratios are compared.

        Args:
            time: The column of times from the start of treatment to the event or to censoring.
            event: The column that is 0 for a censored row and 1 for an event, or that has a code for each cause.
            cause: The event of interest, when others compete with it.
            entry: The column of times after which rows come under observation.
            censoring: Baseline covariates on which censoring depends, as `"treat + age"`, for a Cox model of it. With
                a left side, as `"dropout ~ treat + age"`, only the censored rows marked 1 there are modelled.
            se: `"sandwich"`, `"fixed"`, `"bootstrap"` or a `Bootstrap`.
            level: The intervals' coverage.
        """
        self.analysis.sample.table.require_memory("survival()")
        return survival(
            self.analysis, time=time, event=event, cause=cause, entry=entry, censoring=censoring, se=se, level=level
        )

    def report(
        self,
        path: str | os.PathLike[str],
        outcomes: str | Effect | Effects | Sequence[str | Effect] = (),
        *,
        participants: bool = False,
        true_scores: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> Path:
        """Write an interactive report as one HTML file that works offline, and by default lists nobody.

        Args:
            path: The file, ending in `.html`.
            outcomes: Columns, or effects from this weighting. With none, the report is of the design alone.
            participants: Add each row's id, covariates and outcomes. The file is then as sensitive as the data.
            true_scores: A column of known scores, which the reader can switch to.
            labels: Words for columns, levels and arms, as in `table_one`.
        """
        return write_report(self, path, outcomes, participants=participants, true_scores=true_scores, labels=labels)

    def candidates(self) -> Candidates:
        """The table behind the choice of `method="auto"`, or behind an ensemble's coefficients."""
        return Candidates(self.analysis)

    def summary(self) -> Summary:
        return describe_weighting(self.analysis)
