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
    labels = tuple(arms.describe(arm) for arm in range(1, len(arms)))

    def fit(possible: Mask, separating: tuple[int, ...], start: IndexModel | None) -> IndexScores:
        informative = case_weights * (possible.sum(axis=0) > 1) if separating else case_weights
        objective = MeanLoss(design.model, link, (arms.member, possible), informative, len(labels))
        if informative.any():
            model = fit_index_model(objective, start)
        else:  # Complete separation: every score is 0 or 1, and nothing is left to fit.
            model = IndexModel.without_coefficients(replace(objective, case_weights=case_weights))
        named = NamedModel(model, design, labels, link.odds, not separating, separating)
        return IndexScores(named, link, possible)

    anything = np.broadcast_to(True, arms.member.shape[-2:])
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
            raise FitError(
                f"The model for {arms.name!r} did not converge.",
                "Look for covariates with wild values or that nearly repeat one another, and simplify the formula.",
            )
        separating = {*scores.named.separating, *np.flatnonzero(separation.columns).tolist()}
        scores = fit(separation.possible, tuple(sorted(separating)), None)
    return scores
