"""Weighted regression: its coefficients, and its predictions averaged over a population."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from equipoise.data.columns import Column, Factor
from equipoise.data.design import Design
from equipoise.data.expressions import take_rows
from equipoise.effects.failures import divergence, lone_rows, not_converged, unseen_rows
from equipoise.effects.responses import Response, Terms
from equipoise.errors import FitError, count
from equipoise.inference.estimator import Estimate
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Mask, constant, groups_first, multiply
from equipoise.numerics.blocks import InMemory, Matrix
from equipoise.numerics.index_model import IndexModel
from equipoise.numerics.linear import independent_columns
from equipoise.numerics.products import gram
from equipoise.numerics.weights import AnalysisWeights, Sensitivity

_MAX_KEPT = 2**24  # Matrices at changed values are kept for refits if together they have no more entries than this.


def offset_values(offset: Design | None, n_rows: int, changed: Mapping[str, Column] | None = None) -> Array:
    """An offset is held as a design of one column besides the intercept, so that it can be computed at other values."""
    if offset is None:
        return constant(0.0, n_rows)
    matrix = offset.model if changed is None else offset.model_at(changed)
    return np.asarray(matrix.column(1) + offset.shifts[1])


def _model_at(design: Design, changed: Mapping[str, Column]) -> Matrix:
    """`Design.model_at`. When every variable is set to a constant, as for a dose's curve, one row stands for all."""
    scope, columns = design.scope, [changed.get(name) for name in design.formula.variables]
    values = (column.codes if isinstance(column, Factor) else column for column in columns)
    if scope.panel is not None or scope.incomplete or not all(v is not None and v.strides == (0,) for v in values):
        return design.model_at(changed)
    first = {name: take_rows(changed[name], np.zeros(1, int)) for name in design.formula.variables}
    row = design.model_on(replace(scope, variables=first, n_rows=1, used=None)).take(np.zeros(1, int))
    return InMemory(np.broadcast_to(row, design.model.shape))


@dataclass(frozen=True, eq=False)
class Coefficients:
    """The coefficients of a regression that is fitted with the analysis weights of these `rows` (None for all).

    They are in the columns' own units, and a redundant column's is 0.
    """

    design: Design
    response: Response
    rows: Mask | None = None
    offset: Design | None = None

    @cached_property
    def terms(self) -> Terms:
        return self.response.terms(self.design)

    def __call__(self, weights: AnalysisWeights, start: Estimate | None = None) -> Estimate:
        model, sound = self.fit(weights, start)
        values = np.tensordot(model.coefficients, self.terms.slopes, ([-2, -1], [1, 2])) + self.terms.constant
        values = np.where(sound[..., None], values, np.nan)
        notes = self._notes(model) if start is None and sound.ndim == 0 else ()
        # Modelled survival curves keep this estimate, and a local function in it could not be pickled.
        return Estimate(np.moveaxis(values, -1, 0), weights, partial(self._sensitivity, model), (model,), notes)

    def _sensitivity(self, model: IndexModel) -> Sensitivity:
        batch_axes = tuple(range(1, model.coefficients.ndim - 1))
        return Sensitivity(weight=model.pull_back_coefficients(np.expand_dims(self.terms.slopes, batch_axes)))

    def _notes(self, model: IndexModel) -> tuple[str, ...]:
        n_rows, columns = lone_rows(self.design, model.objective.case_weights > 0)
        note = (
            f"The model fits {count(n_rows)} exactly, since no others determine {columns}. The standard errors of "
            "whatever rests on those terms are too small."
        )
        return (note,) if n_rows else ()

    def fit(self, weights: AnalysisWeights, start: Estimate | None) -> tuple[IndexModel, Mask]:
        """The model, and which members of the batch can be trusted. Alone, a fit that cannot be raises."""
        fitted = weights.values if self.rows is None else weights.values * self.rows
        offset = offset_values(self.offset, fitted.shape[-1])
        earlier: IndexModel | None = start.models[0] if start else None
        model = self.response.fit(self.design.model, fitted, offset, earlier)
        if earlier is None and fitted.ndim == 1 and not model.free.all():
            self._refuse_swamped(fitted)
        valid, same_rank = self._is_valid(model, fitted, offset), self._keeps_rank(fitted, earlier)
        sound = model.solution.converged & valid & same_rank
        if sound.ndim == 0 and not sound:
            raise self._failure(model, fitted, bool(valid), bool(same_rank))
        return model, np.asarray(sound)

    def _refuse_swamped(self, fitted: Array) -> None:
        """Beside a vast weight the other rows are lost in rounding, and columns only seem to be redundant."""
        if self._rank(fitted / fitted.max()) < self._rank((fitted > 0) * 1.0):
            raise FitError(
                f"The weights are too uneven to fit a model of {self.response.name!r}: the largest is "
                f"{fitted.max():.3g}, and the median {np.median(fitted[fitted > 0]):.3g}.",
                "Look at overlap() for rows with wild covariate values, or truncate() the weights.",
            )

    def _is_valid(self, model: IndexModel, fitted: Array, offset: Array) -> Mask:
        if not self.response.needs_ceiling:
            return np.array(True)

        def at_ceiling(block: Array, offset: Array, fitted: Array) -> tuple[Array]:
            return (((self.response.predict(model, block, offset)[..., 0, :] > 1 - 1e-9) & (fitted > 0)).sum(axis=-1),)

        # Rows with the event add no curvature, so a column that only they have passes for redundant.
        hidden = False if model.free.all() else (self._rank(fitted) > model.free.sum(axis=-1))
        return np.asarray((self.design.model.sum(at_ceiling, offset, fitted)[0] == 0) & np.logical_not(hidden))

    def _keeps_rank(self, fitted: Array, earlier: IndexModel | None) -> Mask:
        """A resample that loses every row of a level would leave that level's coefficient where it started."""
        if earlier is None or not ((fitted == 0) & (earlier.objective.case_weights > 0)).any():
            return np.array(True)
        return np.asarray(self._rank(fitted) >= self._rank(earlier.objective.case_weights))

    def _rank(self, fitted: Array) -> Array:
        (squares,) = self.design.model.sum(lambda block, weights: (gram(weights, block),), fitted)
        return np.asarray(independent_columns(squares).sum(axis=-1))

    def _failure(self, model: IndexModel, fitted: Array, valid: bool, same_rank: bool) -> FitError:
        name = f"{self.response.model} model of {self.response.name!r}"
        if not same_rank:
            return FitError(f"No row is left to estimate a term of the {name}.", "Merge rare levels.")
        if not valid:
            return FitError(
                f"The {name} has no fit in which every risk is below 1.",
                'Use family="poisson", whose coefficients are log risk ratios too and whose standard errors stay '
                'valid, or fit a logistic model and take its contrast(scale="ratio").',
            )
        rows, columns = divergence(model, self.design) if model.solution.levelled else (np.array(False), "")
        if not rows.any():
            return not_converged(name)
        return FitError(
            f"The {name} has an infinite coefficient: in {count(int(rows.sum()))} the outcome is predicted perfectly, "
            f"because of {columns} (separation).",
            "Merge rare levels or leave those terms out.",
        )


@dataclass(frozen=True, eq=False)
class AveragePredictions:
    """A regression's mean prediction at each of several settings of its variables, and for each level it predicts.

    A row counts by its weight in the target population, times `over` if that is given. The variables that a setting
    leaves alone keep each row's own values, and the sampling error of that average is part of the influence.
    """

    regression: Coefficients
    settings: tuple[Mapping[str, Column], ...]
    over: Array | None = None

    @cached_property
    def _kept(self) -> tuple[tuple[Matrix, Array], ...] | None:
        size = len(self.settings) * np.prod(self.regression.design.model.shape)
        return tuple(map(self._build, self.settings)) if size <= _MAX_KEPT else None

    def _build(self, changed: Mapping[str, Column]) -> tuple[Matrix, Array]:
        matrix = _model_at(self.regression.design, changed)
        return matrix, offset_values(self.regression.offset, matrix.shape[-1], changed)

    def _at(self, setting: int) -> tuple[Matrix, Array]:
        return self._kept[setting] if self._kept else self._build(self.settings[setting])

    def __call__(self, weights: AnalysisWeights, start: Estimate | None = None) -> Estimate:
        model, sound = self.regression.fit(weights, start)
        target = weights.target if self.over is None else multiply(weights.target, self.over)
        shares = target / target.sum(axis=-1, keepdims=True)
        notes = self._check(model, shares > 0) if start is None and sound.ndim == 0 else ()
        response, settings = self.regression.response, range(len(self.settings))

        def weighted(block: Array, offset: Array, shares: Array) -> Array:
            # A row outside the population may have no finite prediction.
            return np.where(
                shares[..., None, :] == 0, 0.0, response.predict(model, block, offset) * shares[..., None, :]
            )

        def mean(matrix: Matrix, offset: Array) -> Array:
            return matrix.sum(lambda *pieces: (weighted(*pieces).sum(axis=-1),), offset, shares)[0]

        means = np.moveaxis(np.concatenate([mean(*self._at(i)) for i in settings], axis=-1), -1, 0)

        def sensitivity() -> Sensitivity:
            target, width = np.empty((*means.shape, shares.shape[-1])), len(means) // len(settings)
            slopes: list[Array] = []
            for i, (matrix, offset) in enumerate(map(self._at, settings)):
                own = slice(i * width, (i + 1) * width)
                target[own] = groups_first(matrix.map(weighted, offset, shares)) - means[own, ..., None] * shares
                slopes += matrix.sum(lambda *pieces: (response.gradient(model, *pieces),), offset, shares)
            return Sensitivity(weight=model.pull_back_coefficients(np.concatenate(slopes)), target=target)

        return Estimate(np.where(sound, means, np.nan), weights, sensitivity, (model,), notes)

    def _check(self, model: IndexModel, needed: Mask) -> tuple[str, ...]:
        """Refuse predictions that the fit does not determine, and point out impossible ones."""
        regression, impossible = self.regression, np.zeros(len(needed), bool)
        if model.free.all() and not regression.response.needs_ceiling:
            return ()
        for matrix, offset in map(self._at, range(len(self.settings))):
            rows, columns = unseen_rows(regression.design, model.objective.case_weights, matrix, needed)
            if rows.any():
                raise FitError(
                    f"The model cannot predict {count(int(rows.sum()))} at these values: no row that it was fitted to "
                    f"has that combination of {columns}.",
                    "Merge rare levels or leave those terms out.",
                )
            if regression.response.needs_ceiling:
                impossible |= matrix.map(partial(regression.response.predict, model), offset)[0] > 1
        n_rows = int((impossible & needed).sum())
        return (f"The model predicts a risk above 1 for {count(n_rows)}; a logistic one cannot.",) if n_rows else ()
