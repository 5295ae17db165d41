"""How far each measured covariate moves the odds of treatment, given the others: a yardstick for unmeasured ones."""

from dataclasses import replace

import numpy as np

from equipoise.data.design import Design
from equipoise.data.treatment import Arms
from equipoise.methods.likelihood import fit_likelihood
from equipoise.numerics.arrays import Array
from equipoise.numerics.links import Logit, Multinomial
from equipoise.numerics.moments import weighted_quantiles
from equipoise.progress import progress

LEVELS = {"median": 0.5, "percentile_95": 0.95, "largest": 1.0}


def covariate_strengths(design: Design, arms: Arms, case_weights: Array, target: Array) -> dict[str, Array]:
    """For each variable, `LEVELS` of the Γ that leaving it out of a logistic model would take, over the target's rows.

    A row's Γ is the most that its odds of one arm against another differ between the models with and without.
    """
    link = Logit() if len(arms) == 2 else Multinomial()
    full = fit_likelihood(design, arms, link, case_weights).probabilities
    rows = (full.min(axis=0) > 0) & (target > 0)
    strengths = {}
    with progress(len(design.formula.variables), "Covariates") as advance:
        for name in design.formula.variables if rows.any() else ():
            reduced = fit_likelihood(_without(design, name), arms, link, case_weights).probabilities
            changes = full[:, rows] / reduced[:, rows]
            gammas = changes.max(axis=0) / changes.min(axis=0)
            strengths[name] = weighted_quantiles(gammas, target[rows], np.array(list(LEVELS.values())))
            advance(1)
    return strengths


def _without(design: Design, variable: str) -> Design:
    """The model's columns that do not involve the variable."""
    kept = [j for j in range(design.n_model) if variable not in design.columns[j].variables]
    columns = tuple(design.columns[j] for j in kept)
    matrix, shifts = design.matrix.select(kept), design.shifts[kept]
    return replace(design, matrix=matrix, columns=columns, n_model=len(kept), reported=(), shifts=shifts)
