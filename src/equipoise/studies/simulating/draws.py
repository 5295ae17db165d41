"""Running a batch of draws through the product's own methods and estimators."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from equipoise.data.design import build_design
from equipoise.data.formula import Formula
from equipoise.data.rows import make_scope
from equipoise.data.sample import Sample
from equipoise.data.tables import PolarsTable, Table
from equipoise.data.treatment import Arms
from equipoise.diagnostics.balance import ArmBalance
from equipoise.effects.scales import Contrasts, check_scale
from equipoise.errors import EquipoiseError, OptionError
from equipoise.inference.bootstrap import failure_cause
from equipoise.inference.intervals import Estimates
from equipoise.lazy import cached_property
from equipoise.methods.base import Method, fit_from_scores
from equipoise.methods.cbps import CBPS
from equipoise.methods.entropy import Entropy
from equipoise.methods.estimands import make_estimand
from equipoise.methods.given import Scores
from equipoise.methods.glm import GLM
from equipoise.methods.ipt import IPT
from equipoise.methods.sbw import SBW
from equipoise.methods.scores import KnownScores
from equipoise.numerics.arrays import Array, Mask, constant, groups_first
from equipoise.numerics.blocks import InMemory
from equipoise.numerics.products import cross
from equipoise.studies.simulating.populations import OUTCOME, TREATED, TRUE_SCORE, Population, read_truth
from equipoise.weighting.analysis import PointAnalysis
from equipoise.weighting.estimation.estimating import DOUBLY_ROBUST, EffectOptions, estimate_effect, make_estimator
from equipoise.weighting.estimation.working import WorkingModels, estimate_means
from equipoise.weighting.options import WeightOptions
from equipoise.weighting.recipe import Recipe, Round
from equipoise.weighting.weighting import fit_weighting

TRUE_WEIGHTS = Scores(TRUE_SCORE)

# These read nothing but the design, so they take a batch of data. Any other method is fitted one draw at a time.
TOGETHER = (TRUE_WEIGHTS, GLM(), GLM(link="probit"), CBPS(), IPT(), Entropy(), SBW())


@dataclass(frozen=True)
class Plan:
    """What to compute on every draw."""

    methods: Mapping[str, Method]
    estimators: tuple[str, ...]
    errors: Mapping[str, Any]  # Each kind's name, and its `se=`.
    estimand: str
    scale: str
    level: float

    @property
    def contrast(self) -> Contrasts:
        return Contrasts((1,), (0,), self.scale)

    @property
    def measures(self) -> list[str]:
        ends = [f"{part}_{kind}" for kind in self.errors for part in ("se", "lower", "upper")]
        return ["estimate", *ends, "smd", "ess"]


@dataclass(frozen=True, eq=False)
class Trials:
    """One pair of weights and estimator, on each of some draws."""

    values: Array  # (measures, draws); NaN for a draw that failed.
    failures: list[str]


@dataclass(frozen=True, eq=False)
class Batch:
    trials: dict[tuple[str, str], Trials]  # A pair that does not exist is absent.
    imbalance: dict[str, Array]  # Σ(A − e)x / n at the true e, for each column and draw.
    target_totals: Array  # Σh, and then Σh times each arm's true mean.


class Draws:
    """Several draws, both as one long table and as one sample with a batch axis."""

    def __init__(self, population: Population, plan: Plan, n_rows: int, n_draws: int, rng: np.random.Generator) -> None:
        self.plan, self.shape = plan, (n_draws, n_rows)
        self.table = table = population.draw(n_rows, n_draws, rng)
        self.formula = population.formula(table)
        treated, outcome, score, means = read_truth(table)
        self.probabilities = np.stack([1 - score.reshape(self.shape), score.reshape(self.shape)], axis=-2)
        arms = Arms(TREATED, treated.view(np.int8).reshape(self.shape), (0, 1))
        self.estimand = make_estimand(plan.estimand, arms)
        tilt = np.broadcast_to(self.estimand.tilt(self.probabilities), self.shape).ravel()
        self.target_totals = np.array([tilt.sum(), *(means @ tilt)])
        groups = [f"{arms.describe(arm)} in the population" for arm in range(2)]
        check_scale(plan.scale, OUTCOME, self.target_totals[1:] / self.target_totals[0], groups)
        self.sample = self._fold(table, self.formula, arms)
        self.models = WorkingModels(self.sample, self.sample.case_weights, OUTCOME, outcome.reshape(self.shape))

    def run(self) -> Batch:
        trials = {
            (label, estimator): own
            for label, method in self.plan.methods.items()
            for estimator, own in self._run_method(method).items()
        }
        return Batch(trials, self._imbalance(), self.target_totals)

    def _fold(self, table: Table, formula: Formula, arms: Arms) -> Sample:
        columns = {name: table.column(name) for name in (TRUE_SCORE, *formula.variables)}
        design = build_design(formula, make_scope(columns, formula.variables, None, "error"))
        assert isinstance(design.matrix, InMemory)
        matrix = InMemory(design.matrix.values.reshape(-1, *self.shape).swapaxes(0, 1))
        return Sample(table, replace(design, matrix=matrix), arms, constant(1.0, self.shape[1]))

    def _imbalance(self) -> dict[str, Array]:
        design, residuals = self.sample.design, self.sample.arms.member[:, 1:] - self.probabilities[:, 1:]
        (sums,) = design.model.sum(lambda block, residuals: (cross(residuals, block)[:, 0],), residuals)
        sums = sums + sums[:, :1] * design.shifts[: design.n_model]
        return dict(zip(design.model_names, sums.T / self.shape[1], strict=True))

    def _run_method(self, method: Method) -> dict[str, Trials]:
        plan = self.plan
        self.table.require(method.columns())
        if method in TOGETHER and "bootstrap" not in plan.errors:
            values = self._together(method)
        else:
            values = {estimator: self._blank() for estimator in plan.estimators}
        trials = {estimator: Trials(own, []) for estimator, own in values.items()}
        pending = {estimator: np.asarray(~np.isfinite(own).all(axis=0)) for estimator, own in values.items()}
        for draw in np.flatnonzero(np.any(list(pending.values()), axis=0)).tolist():
            wanted = [estimator for estimator in trials if pending[estimator][draw]]
            for estimator, result in self._alone(method, draw, wanted).items():
                if result is None:
                    del trials[estimator]
                    continue
                trials[estimator].values[:, draw] = np.nan if isinstance(result, str) else result
                trials[estimator].failures.extend([result] if isinstance(result, str) else [])
        return trials

    def _together(self, method: Method) -> dict[str, Array]:
        """Each estimator's (measures, draws) values, with NaN for a draw that has to be tried alone."""
        plan, sample = self.plan, self.sample
        recipe, case_weights = Recipe(sample, method, self.estimand), sample.case_weights
        if method == TRUE_WEIGHTS:
            known = KnownScores(self.probabilities)
            fit = fit_from_scores(known, sample, self.estimand, case_weights, error_note="takes the scores as known")
        elif method == GLM():  # The working model of the other methods, so it is fitted once for all.
            fit = fit_from_scores(self.models.logistic, sample, self.estimand, case_weights)
        else:
            fit = method.fit(sample, self.estimand, case_weights)
        analysis = PointAnalysis(self._options(method), recipe, recipe.resume((Round(case_weights, fit, {}),)))
        sound = self._ample & (self.probabilities.min(axis=(-2, -1)) > 0) if method == TRUE_WEIGHTS else self._ample
        diagnostics, values = _diagnostics(analysis, self._sd), {}
        for estimator in filter(lambda name: _exists(analysis, name), plan.estimators):
            if estimator == "tmle":  # It scales the outcome by the range in its own draw.
                values[estimator] = self._blank()
                continue
            function, _ = make_estimator(analysis, OUTCOME, self.models.outcome, EffectOptions(estimator=estimator))
            estimates = estimate_means(analysis, function, list(plan.errors), self.models)
            modelled = estimator in DOUBLY_ROBUST or "bias_aware" in plan.errors
            usable = sound & self._predictable if modelled else sound
            values[estimator] = np.where(usable, self._measure(estimates, diagnostics), np.nan)
        return values

    def _blank(self) -> Array:
        return np.full((len(self.plan.measures), self.shape[0]), np.nan)

    @cached_property
    def _sd(self) -> Array:
        return _standard_deviations(self.sample, self.sample.case_weights)

    @cached_property
    def _ample(self) -> Mask:
        """The draws whose arms both have rows to spare. Any other may deserve a refusal, which it gets alone."""
        treated = self.sample.arms.codes.sum(axis=-1)
        return np.asarray(np.minimum(treated, self.shape[1] - treated) > self.sample.design.n_model + 1)

    @property
    def _predictable(self) -> Mask:
        """The draws in which neither arm lacks a level, which its outcome model could then not predict."""
        ranks = self.models.least_squares.ranks
        return np.asarray(ranks.min(axis=-1) == ranks.max())

    def _alone(self, method: Method, draw: int, estimators: list[str]) -> dict[str, Array | str | None]:
        """As a user would analyse this draw: each estimator's measures, why it failed, or None if it does not exist."""
        assert isinstance(self.table, PolarsTable)
        plan, n_rows = self.plan, self.shape[1]
        table = PolarsTable(self.table.data.slice(draw * n_rows, n_rows))
        try:
            analysis = fit_weighting(table, self._options(method)).analysis
        except EquipoiseError as error:
            return dict.fromkeys(estimators, _cause(error))
        results: dict[str, Array | str | None] = dict.fromkeys(estimators)
        for estimator in filter(lambda name: _exists(analysis, name), estimators):
            try:
                estimates = [
                    estimate_effect(analysis, OUTCOME, estimator=estimator, scale=plan.scale, se=se).estimates
                    for se in plan.errors.values()
                ]
                sd = _standard_deviations(analysis.sample, analysis.weights.case_weights)
                values = self._measure(estimates, _diagnostics(analysis, sd))
                results[estimator] = values if np.isfinite(values).all() else "An estimate or its error was not finite."
            except EquipoiseError as error:
                results[estimator] = _cause(error)
        return results

    def _options(self, method: Method) -> WeightOptions:
        return WeightOptions(str(self.formula), estimand=self.plan.estimand, method=method)

    def _measure(self, estimates: list[Estimates], diagnostics: list[Array]) -> Array:
        """In the order of `Plan.measures`."""
        intervals = [own.intervals(self.plan.level, self.plan.contrast) for own in estimates]
        ends = [part[0] for own in intervals for part in (own.se, own.lower, own.upper)]
        return np.array([intervals[0].estimate[0], *ends, *diagnostics])


def _standard_deviations(sample: Sample, case_weights: Array) -> Array:
    """Those that standardise the differences. They are from before weighting, so every method shares them."""
    return ArmBalance(sample.design, sample.arms, case_weights, case_weights, case_weights).sd


def _diagnostics(analysis: PointAnalysis, sd: Array) -> list[Array]:
    """The root mean square of the covariates' standardised differences, and the sum of the arms' effective sizes."""
    design, arms, weights = analysis.sample.design, analysis.sample.arms, analysis.weights.values

    def sums(block: Array, weights: Array, member: Mask) -> tuple[Array, Array, Array]:
        by_arm = weights[..., None, :] * member
        return cross(by_arm, block), by_arm.sum(axis=-1), np.vecdot(by_arm, by_arm)

    columns, totals, squares = design.matrix.sum(sums, weights, arms.member)
    untreated, treated = groups_first(columns[..., list(design.reported)] / totals[..., None])
    with np.errstate(all="ignore"):
        differences = np.where(np.isclose(treated, untreated, 1e-13, 0), 0.0, (treated - untreated) / sd)
    smd = np.sqrt(np.square(differences).sum(axis=-1) / max(differences.shape[-1], 1))
    return [smd, (np.square(totals) / squares).sum(axis=-1)]


def _exists(analysis: PointAnalysis, estimator: str) -> bool:
    return estimator != "horvitz_thompson" or analysis.fit.scores is not None


def _cause(error: EquipoiseError) -> str:
    """A wrong option is wrong in every draw, so it is raised and not counted."""
    if isinstance(error, OptionError):
        raise error
    return failure_cause(error)
