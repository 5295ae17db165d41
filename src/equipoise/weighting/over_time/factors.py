"""The factors of a weight over time, each fitted to all periods at once or to each apart, and their running product."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from equipoise.data.panel import Panel
from equipoise.data.sample import Sample
from equipoise.data.treatment import Arms, Treatment
from equipoise.errors import EquipoiseError
from equipoise.lazy import cached_property
from equipoise.methods.base import Fit, Method
from equipoise.methods.estimands import ATE
from equipoise.methods.scores import NamedModel
from equipoise.numerics.arrays import Array, Codes, Mask
from equipoise.numerics.stages import Stage, add
from equipoise.weighting.over_time.tables import SomeRows


@dataclass(frozen=True, eq=False)
class Piece:
    """The rows that one model is fitted to, as a sample of their own, so that T periods cost one pass and not T."""

    sample: Sample
    rows: Codes | slice
    period: str | None = None


@dataclass(frozen=True, eq=False)
class PeriodModel:
    """One over the probability of what happened in each period: a treatment, or staying in the study."""

    method: Method
    sample: Sample
    pieces: tuple[Piece, ...]

    def fit(self, case_weights: Array, start: "PeriodFactor | None" = None) -> "PeriodFactor":
        fits = []
        for i, piece in enumerate(self.pieces):
            try:
                own = case_weights[..., piece.rows]
                fits.append(self.method.fit(piece.sample, ATE, own, start.fits[i] if start else None))
            except EquipoiseError as error:
                if piece.period is None:
                    raise
                raise type(error)(f"Where {piece.period}: {error.problem}", error.hint) from None
        return PeriodFactor(self, tuple(fits))


@dataclass(frozen=True, eq=False)
class PeriodFactor:
    """A fitted `PeriodModel`, as a stage. In a row that no model covers there was no choice, so the factor is 1."""

    model: PeriodModel
    fits: tuple[Fit, ...]

    @cached_property
    def values(self) -> Array:
        return self._join([fit.weights.values for fit in self.fits], 1.0)

    def pull_back(self, sensitivity: Array) -> Array | None:
        pairs = zip(self.fits, self.model.pieces, strict=True)
        terms = [fit.weights.pull_back(sensitivity[..., piece.rows]) for fit, piece in pairs]
        return None if all(term is None for term in terms) else self._join(terms, 0.0)

    @cached_property
    def probabilities(self) -> Array | None:
        """(arms, n), or None for a dose."""
        arms = self.model.sample.treatment
        if not isinstance(arms, Arms):
            return None
        probabilities = arms.member.astype(float)
        for fit, piece in zip(self.fits, self.model.pieces, strict=True):
            assert fit.scores is not None, "methods without scores are refused"
            for label, values in zip(piece.sample.arms.labels, fit.scores.probabilities, strict=True):
                probabilities[arms.labels.index(label), piece.rows] = values
        return probabilities

    @property
    def models(self) -> list[NamedModel]:
        return [model for fit in self.fits for model in fit.models]

    def _join(self, parts: Sequence[Array | None], elsewhere: float) -> Array:
        present = [(part, piece.rows) for part, piece in zip(parts, self.model.pieces, strict=True) if part is not None]
        if present and isinstance(present[0][1], slice):
            return present[0][0]
        batch = np.broadcast_shapes(*(part.shape[:-1] for part, _ in present))
        joined = np.full((*batch, self.model.sample.n_rows), elsewhere)
        for part, rows in present:
            joined[..., rows] = part
        return joined


@dataclass(frozen=True, eq=False)
class RunningProduct:
    """The product of some factors over a unit's rows up to and including each one. It is formed in logs."""

    factors: tuple[Stage, ...]
    panel: Panel

    @cached_property
    def values(self) -> Array:
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            logs = add(np.log(factor.values) for factor in self.factors)
            return np.asarray(np.exp(self.panel.accumulate(np.asarray(logs))))

    def pull_back(self, sensitivity: Array) -> Array | None:
        onwards = self.panel.accumulate(sensitivity, backwards=True)
        return add(factor.pull_back(onwards) for factor in self.factors)


def make_model(method: Method, sample: Sample, panel: Panel, rows: Mask | None, *, pooled: bool) -> PeriodModel:
    """The model of these rows, or of all for None."""
    if sample.used is not None:
        chosen: Mask | None = sample.used if rows is None else rows & sample.used
    else:
        chosen = rows
    pieces: list[Piece | None]
    if pooled and rows is None:
        pieces = [Piece(sample, slice(None))]
    elif pooled:
        pieces = [_piece(sample, np.flatnonzero(np.asarray(chosen)), None)]
    else:
        by_period = (own if chosen is None else own[chosen[own]] for own in panel.rows_by_period)
        pieces = [_piece(sample, own, panel.describe(period)) for period, own in enumerate(by_period)]
    return PeriodModel(method, sample, tuple(piece for piece in pieces if piece is not None))


def _piece(sample: Sample, rows: Codes, period: str | None) -> Piece | None:
    """None if these rows all had the same treatment, which leaves nothing to fit."""
    treatment = take_treatment(sample.treatment, rows)
    if treatment is None:
        return None
    clusters = sample.clusters
    own = replace(
        sample,
        table=SomeRows(sample.table, rows),
        design=sample.design.take(rows),
        treatment=treatment,
        case_weights=sample.case_weights[rows],
        clusters=None if clusters is None else replace(clusters, of_row=clusters.of_row[rows]),
    )
    return Piece(own, rows, period)


def take_treatment(treatment: Treatment, rows: Codes) -> Treatment | None:
    """The treatment in these rows, with only the arms that occur there, or None if it does not vary."""
    if not isinstance(treatment, Arms):
        values = treatment.values[rows]
        return replace(treatment, values=values) if (values != values[:1]).any() else None
    codes = treatment.codes[rows]
    occurs = np.bincount(codes, minlength=len(treatment)) > 0
    if occurs.all():
        return replace(treatment, codes=codes)
    labels = tuple(label for label, present in zip(treatment.labels, occurs, strict=True) if present)
    return Arms(treatment.name, (occurs.cumsum() - 1).astype(np.int8)[codes], labels) if len(labels) > 1 else None
