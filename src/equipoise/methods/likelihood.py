"""Maximum-likelihood scores for any link, taken to their limit when the data are separated."""

from dataclasses import replace

import numpy as np

from equipoise.data.design import Design
from equipoise.data.treatment import Arms
from equipoise.errors import FitError
from equipoise.methods.scores import IndexScores, NamedModel
from equipoise.numerics.arrays import Array, Mask
from equipoise.numerics.index_model import IndexModel, MeanLoss, fit_index_model
from equipoise.numerics.links import Link
from equipoise.numerics.separation import find_separation


def fit_likelihood(
    design: Design, arms: Arms, link: Link, case_weights: Array, start: NamedModel | None = None
) -> IndexScores:
    """P(arm | design). Rows for which an arm is impossible get exactly 0 for it, and the rest are fitted as such.

    A batch keeps the separation of `start`. A member that is separated further fails, and can be fitted alone.
    """
    labels = index_labels(arms, link)

    def fit(possible: Mask, separating: tuple[int, ...], start: IndexModel | None) -> IndexScores:
        informative = case_weights * (possible.sum(axis=0) > 1) if separating else case_weights
        objective = MeanLoss(design.model, link, (arms.member, possible), informative, len(labels))
        if informative.any():
            model = fit_index_model(objective, start)
        else:  # Complete separation: every score is 0 or 1, and nothing is left to fit.
            model = IndexModel.without_coefficients(replace(objective, case_weights=case_weights))
        named = NamedModel(model, design, labels, link.odds, not separating, separating)
        return IndexScores(named, link, possible)

    anything = all_possible(arms)
    if case_weights.ndim > 1 or arms.codes.ndim > 1:
        if start is None:
            return fit(anything, (), None)
        return fit(start.model.objective.responses[1], start.separating, start.model)

    scores = fit(anything, (), start.model if start and not start.separating else None)
    while not scores.named.model.solution.converged:
        model = scores.named.model
        separation = find_separation(model, scores.probabilities, arms.member, scores.possible)
        if separation is None:
            if model.solution.levelled:
                break
            raise not_converged(arms)
        separating = {*scores.named.separating, *np.flatnonzero(separation.columns).tolist()}
        scores = fit(separation.possible, tuple(sorted(separating)), None)
    return scores


def likelihood_of(design: Design, arms: Arms, link: Link, case_weights: Array) -> MeanLoss:
    """The mean negative log likelihood, with no arm ruled out for any row."""
    return MeanLoss(design.model, link, (arms.member, all_possible(arms)), case_weights, link.n_indices(len(arms)))


def finite_scores(model: IndexModel, design: Design, arms: Arms, link: Link) -> IndexScores:
    """The scores of a fit that is not by maximum likelihood, and that separation cannot send to infinity."""
    if not model.solution.converged.ndim and not model.solution.converged:
        raise not_converged(arms)
    return IndexScores(NamedModel(model, design, index_labels(arms, link), link.odds), link, all_possible(arms))


def index_labels(arms: Arms, link: Link) -> tuple[str, ...]:
    return tuple(map(arms.describe, range(len(arms))))[-link.n_indices(len(arms)) :]


def all_possible(arms: Arms) -> Mask:
    return np.broadcast_to(True, arms.member.shape[-2:])


def not_converged(arms: Arms) -> FitError:
    return FitError(
        f"The model for {arms.name!r} did not converge.",
        "Look for covariates with wild values or that nearly repeat one another, and simplify the formula.",
    )
