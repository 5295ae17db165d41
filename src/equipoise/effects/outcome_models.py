"""The working models of doubly robust estimators: each arm's mean outcome, given the covariates."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from equipoise.data.design import Design
from equipoise.data.formula import Formula
from equipoise.data.treatment import Arms
from equipoise.effects.failures import divergence, not_converged, unseen_rows
from equipoise.effects.families import Family, Gaussian
from equipoise.errors import FitError, count
from equipoise.lazy import cached_property
from equipoise.numerics.arm_model import ArmLoss, fit_arm_model
from equipoise.numerics.arrays import Array, Mask, constant
from equipoise.numerics.blocks import map_rows
from equipoise.numerics.index_model import IndexModel
from equipoise.numerics.products import cross, linear_index

# An estimate's slope in these models' coefficients shrinks as 1/√n, so from this many rows the last passes buy nothing.
_LARGE = 100_000
_SIMPLIFY = "Name fewer terms in adjust=, or merge rare levels."


class ArmPredictions(Protocol):
    """A fitted outcome model."""

    @property
    def values(self) -> Array:
        """Every row's mean outcome had it been in each arm, (..., arms, n). NaN for a member of a batch that failed."""

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences for the summary."""

    def pull_back(self, sensitivity: Array) -> Array | None:
        """Given the derivative of each arm's estimate in that arm's predictions, (..., arms, n), what the fit adds to
        the estimate's derivative in the log of the weights that it was fitted with. None if that is not allowed for.
        """


class OutcomeModel(Protocol):
    """A frozen dataclass that holds the outcome, the arms and the covariates."""

    @property
    def description(self) -> str:
        """A phrase for the summary."""

    def fit(self, weights: Array, target: Array, start: Any) -> ArmPredictions:
        """Fit with (..., n) weights, which are 0 where the outcome is unknown.

        Predictions must be finite in every row, and right where `target` is positive. `start` is this model's fit with
        other weights, or None. With one vector of weights a failure raises.
        """


@dataclass(frozen=True, eq=False)
class ArmRegressions:
    """A linear or logistic regression in each arm."""

    name: str
    outcome: Array
    arms: Arms
    design: Design
    family: Family
    target_arm: int | None = None  # An arm that is the target as it stands. Its model cancels from the estimate.

    @property
    def _relied_on(self) -> list[int]:
        return [arm for arm in range(len(self.arms)) if arm != self.target_arm]

    @property
    def description(self) -> str:
        return f"a {self.family.name} regression in each arm, on {Formula(self.design.formula.terms)}"

    def fit(self, weights: Array, target: Array, start: Any) -> "_FittedRegressions":
        responses = (self.outcome[..., None, :], constant(0.0, weights.shape[-1])[None])
        loss = ArmLoss(self.family, quadratic=isinstance(self.family, Gaussian))
        model = fit_arm_model(
            self.design.model,
            loss,
            self.arms.member,
            responses,
            weights,
            start and start.model,
            early=weights.shape[-1] >= _LARGE,
        )
        # Separation leaves the predictions a limit. The first fit examines it, and its refits inherit the judgement.
        sound = model.solution.converged | (model.solution.levelled & (start is not None))
        if sound.ndim == 0 and not (sound or model.solution.levelled):
            raise not_converged(f"{self.family.name} model of {self.name!r}")
        if sound.ndim or start is not None:
            return _FittedRegressions(model, self.family, sound)
        self._refuse_too_few(model, weights, target)
        notes = () if sound else self._judge_separation(model, weights)
        return _FittedRegressions(model, self.family, np.array(True), notes)

    def _refuse_too_few(self, model: IndexModel, weights: Array, target: Array) -> None:
        arms = self.arms
        for arm in self._relied_on:
            size, free = np.count_nonzero(arms.member[arm] & (weights > 0)), model.free.reshape(len(arms), -1)[arm]
            if size <= free.sum():
                raise FitError(
                    f"The model of {self.name!r} has {count(len(free), 'coefficient')}, and only {count(int(size))} "
                    f"with {arms.describe(arm)} to fit them to.",
                    _SIMPLIFY,
                )
            if not free.all():
                rows, columns = unseen_rows(self.design, weights * arms.member[arm], self.design.model, target > 0)
                if rows.any():
                    raise FitError(
                        f"The model of {self.name!r} cannot predict {count(int(rows.sum()))} of the target population "
                        f"under {arms.describe(arm)}: no row of that arm has such values of {columns}.",
                        _SIMPLIFY,
                    )

    def _judge_separation(self, model: IndexModel, weights: Array) -> tuple[str, ...]:
        notes = []
        for arm in self._relied_on:
            fitted = self.arms.member[arm] & (weights > 0)
            rows, columns = divergence(model, self.design, [arm])
            if not (n_rows := int((rows & fitted).sum())):
                continue
            where, outcomes = f"Where {self.arms.describe(arm)}", self.outcome[fitted]
            if outcomes.min() == outcomes.max():
                continue  # Every estimator's result says so.
            if n_rows == len(outcomes):
                raise FitError(
                    f"{where}, the model predicts {self.name!r} perfectly in all {count(n_rows)} (separation), which "
                    "leaves no residual to correct it or to measure its error.",
                    _SIMPLIFY,
                )
            notes.append(
                f"{where}, the model predicts {self.name} perfectly in {count(n_rows)}, because of {columns} "
                "(separation). Rows like those are predicted at the limit, 0 or 1."
            )
        return tuple(notes)


@dataclass(frozen=True, eq=False)
class _FittedRegressions:
    model: IndexModel
    family: Family
    sound: Mask
    notes: tuple[str, ...] = ()

    @cached_property
    def values(self) -> Array:
        beta, family = np.where(self.sound[..., None, None], self.model.coefficients, np.nan), self.family
        return self.model.objective.matrix.map(lambda block: family.mean(linear_index(beta, block)))

    def pull_back(self, sensitivity: Array) -> Array:
        objective, family = self.model.objective, self.family

        def sums(block: Array, sensitivity: Array, means: Array) -> tuple[Array]:
            return (cross(sensitivity * family.slope(means), block),)

        # A row moves its own arm's model alone, so one pull-back serves every arm.
        terms = self.model.pull_back_coefficients(*objective.matrix.sum(sums, sensitivity, self.values))
        return map_rows(np.multiply, terms[..., None, :], objective.responses[0])
