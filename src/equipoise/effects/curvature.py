"""Curvature of the outcome along the score's log odds.

That is the direction in which an arm runs out of rows, so it is where a straight line is trusted too far.
"""

from dataclasses import replace

import numpy as np

from equipoise.data.design import Design, DesignColumn
from equipoise.data.treatment import Arms
from equipoise.effects.averaged import WorkingOutcome, fit_working_outcome
from equipoise.numerics.arrays import Array
from equipoise.numerics.extended import Extended
from equipoise.numerics.moments import effective_sample_size

CURVATURE = "the square of the score's log odds"
P_VALUE = 0.01  # The square joins the model when chance alone would improve the fit as much this rarely.


def add_curvature(
    design: Design, index: Array, straight: WorkingOutcome, outcome: Array, arms: Arms, case_weights: Array
) -> Design:
    """The design with the square of each index if that clearly fits better than `straight`, the fit without it.

    For a member of a batch that needs no such column, the column is 0.
    """
    from scipy.special import chdtri

    # Each arm's index against the mean of them all, so that it does not matter which arm comes first.
    mean = index.sum(axis=-2, keepdims=True) / len(arms)
    squares = np.square(mean if len(arms) == 2 else np.concatenate([mean, index - mean], axis=-2))
    curved = fit_working_outcome(Extended(design.model, squares), outcome, arms.member, case_weights)
    sizes = effective_sample_size(case_weights, arms.codes, len(arms))
    with np.errstate(all="ignore"):
        statistic = ((sizes - curved.ranks) * np.log(straight.variances / curved.variances)).sum(axis=-1)
    gained = curved.ranks - straight.ranks
    in_every_arm = (gained.min(axis=-1) == gained.max(axis=-1)) & (gained.min(axis=-1) > 0)
    curves = in_every_arm & np.isfinite(statistic) & (statistic > chdtri(gained.sum(axis=-1), P_VALUE))
    if not curves.any():
        return design
    added = (DesignColumn(CURVATURE, CURVATURE, ()),) * squares.shape[-2]
    return replace(
        design,
        matrix=Extended(design.model, squares * curves[..., None, None]),
        columns=design.columns[: design.n_model] + added,
        n_model=design.n_model + len(added),
        reported=(),
        shifts=np.pad(design.shifts[: design.n_model], (0, len(added))),
    )
