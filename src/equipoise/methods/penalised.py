"""Ridge and lasso scores, with the penalty's strength given or chosen by cross-validation.

The objective is the mean loss plus strength × Σ|b| or strength × Σb²/2, where b are the coefficients of the columns
divided by their SDs. Every level of a factor has a column and every arm an index, so no reference level matters.
"""

from dataclasses import dataclass, replace

import numpy as np

from equipoise.data.design import Design
from equipoise.data.sample import Sample
from equipoise.errors import DataError, count
from equipoise.methods.base import Fit, fit_from_scores
from equipoise.methods.conditions import with_every_column
from equipoise.methods.estimands import Estimand
from equipoise.methods.folds import make_folds
from equipoise.methods.likelihood import finite_scores, likelihood_of
from equipoise.numerics.arrays import Array, ratio
from equipoise.numerics.index_model import IndexModel, MeanLoss
from equipoise.numerics.links import Link
from equipoise.numerics.moments import column_moments
from equipoise.numerics.wide import fit_model

PENALTIES = ("ridge", "lasso")

STEPS = {"lasso": 10**-0.125, "ridge": 10**-0.25}  # Along the path. A ridge's is longer, and its optimum flatter.
_MAX_STEPS = 56
PATIENCE = 4  # The path ends when this many strengths in a row have done no better.
_RIDGE_START = 1e3  # Times the strength at which a lasso's slopes are all 0. No ridge makes them so.


@dataclass(frozen=True, eq=False)
class Penalty:
    kind: str
    sd: Array  # (..., coefficients); 0 for an intercept.

    def added_to(self, likelihood: MeanLoss, strength: Array) -> MeanLoss:
        if self.kind == "ridge":
            return replace(likelihood, ridge=strength[..., None] * np.square(self.sd))
        return replace(likelihood, lasso=strength[..., None] * self.sd)


def fit_penalised(
    sample: Sample,
    estimand: Estimand,
    link: Link,
    kind: str,
    strength: float | None,
    n_folds: int,
    case_weights: Array,
    start: Fit | None,
) -> Fit:
    """A refit keeps the penalty of `start`."""
    notes: tuple[str, ...]
    if start is None:
        design = with_every_column(sample.design)
        likelihood = likelihood_of(design, sample.arms, link, case_weights)
        penalty = Penalty(kind, np.tile(_sd(design, sample, case_weights), likelihood.n_indices))
        chosen = _cross_validate(sample, likelihood, penalty, n_folds) if strength is None else np.array(strength)
        model = fit_model(penalty.added_to(likelihood, chosen))
        notes = () if strength or chosen.ndim else (f"Cross-validation chose a strength of {chosen:.4g}.",)
    else:
        design, previous, notes = start.models[0].design, start.models[0].model, start.notes
        model = fit_model(replace(previous.objective, case_weights=case_weights), previous)
    error_note = "allows for the weights having been estimated, and takes the penalty's strength as given"
    scores = finite_scores(model, design, sample.arms, link)
    return fit_from_scores(scores, sample, estimand, case_weights, notes, error_note)


def _sd(design: Design, sample: Sample, case_weights: Array) -> Array:
    return np.sqrt(column_moments(design.model, sample.arms.codes, 1, [], [case_weights]).variance[..., 0, :])


def _cross_validate(sample: Sample, likelihood: MeanLoss, penalty: Penalty, n_folds: int) -> Array:
    """The strength whose fits predict the held-out rows best. The folds are fitted as one batch, strongest first."""
    case_weights, member = likelihood.case_weights, sample.arms.member
    held_out = make_folds(sample, n_folds) == np.arange(n_folds).reshape(-1, *[1] * case_weights.ndim)
    training = replace(likelihood, case_weights=case_weights * ~held_out)
    testing = replace(likelihood, case_weights=case_weights * held_out)
    for arm in range(member.shape[-2]):
        if not np.vecdot(training.case_weights, member[..., arm, :]).all():
            raise DataError(
                f"The {count(int(np.count_nonzero(case_weights * member[arm])))} with {sample.arms.describe(arm)} "
                "cannot be spread over the folds of a cross-validation.",
                "Give the penalty's strength=.",
            )
    strength = best = _strongest(likelihood, penalty)
    least, since = np.full(best.shape, np.inf), np.zeros(best.shape, int)
    model: IndexModel | None = None
    for _ in range(_MAX_STEPS):
        model = fit_model(penalty.added_to(training, strength), model)
        with np.errstate(invalid="ignore"):
            losses, _ = testing.value_and_gradient(model.solution.coefficients)
        loss = np.where(testing.total_weight > 0, losses * testing.total_weight, 0.0).sum(axis=0)
        better = (loss < least) & model.solution.converged.all(axis=0) & (since < PATIENCE)
        best, least, since = np.where(better, strength, best), np.where(better, loss, least), (since + 1) * ~better
        if (since >= PATIENCE).all():
            break
        strength = np.asarray(strength * STEPS[penalty.kind])
    return best


def _strongest(likelihood: MeanLoss, penalty: Penalty) -> Array:
    """Where the path begins."""
    intercepts = fit_model(replace(likelihood, matrix=likelihood.matrix.select([0]))).coefficients
    flat = likelihood.gather(intercepts * (np.arange(likelihood.matrix.shape[-2]) == 0))
    steepest = ratio(np.abs(likelihood.value_and_gradient(flat)[1]), penalty.sd).max(axis=-1)
    return np.asarray(np.maximum(steepest, 1e-6) * (_RIDGE_START if penalty.kind == "ridge" else 1.0))
