"""How far each measured covariate moves the odds of treatment, given the others: a yardstick for unmeasured ones."""

import numpy as np

from equipoise.data.design import Design
from equipoise.data.treatment import Arms
from equipoise.methods.likelihood import fit_likelihood
from equipoise.numerics.arrays import Array, Mask
from equipoise.numerics.index_model import IndexModel
from equipoise.numerics.linear import independent_columns, invert, restrict
from equipoise.numerics.links import Logit, Multinomial
from equipoise.numerics.moments import weighted_quantiles
from equipoise.numerics.newton import Smooth, descend
from equipoise.progress import progress

LEVELS = {"median": 0.5, "percentile_95": 0.95, "largest": 1.0}


def covariate_strengths(design: Design, arms: Arms, case_weights: Array, target: Array) -> dict[str, Array]:
    """For each variable, `LEVELS` of the Γ that leaving it out of a logistic model would take, over the target's rows.

    A row's Γ is the most that its odds of one arm against another differ between the models with and without.
    """
    link = Logit() if len(arms) == 2 else Multinomial()
    scores = fit_likelihood(design, arms, link, case_weights)
    rows = np.flatnonzero((scores.probabilities.min(axis=0) > 0) & (target > 0))
    full, levels, strengths = scores.probabilities[:, rows], np.array(list(LEVELS.values())), {}
    with progress(len(design.formula.variables), "Covariates") as advance:
        for name in design.formula.variables if len(rows) else ():
            kept = [name not in column.variables for column in design.columns[: design.n_model]]
            reduced = _refit(scores.named.model, np.tile(kept, link.n_indices(len(arms))))
            changes = full / link.probabilities(reduced.index(), scores.possible).take(rows, axis=-1)
            strengths[name] = weighted_quantiles(changes.max(axis=0) / changes.min(axis=0), target[rows], levels)
            advance(1)
    return strengths


def _refit(model: IndexModel, kept: Mask) -> IndexModel:
    """With only the `kept` coefficients, from where the model's own quadratic approximation puts them."""
    free = independent_columns(restrict(model.hessian, kept))
    inverse = invert(model.hessian, free)
    start = inverse @ model.hessian @ model.solution.coefficients
    return IndexModel(model.objective, descend(model.objective, start, Smooth(inverse, free)), free)
