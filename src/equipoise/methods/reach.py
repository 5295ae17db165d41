"""Saying why balance is out of reach: which covariates are in the way, and what could be asked for instead."""

import math

import numpy as np

from equipoise.data.design import Design
from equipoise.data.treatment import Arms
from equipoise.errors import FitError, listing
from equipoise.methods.conditions import VERIFIED, Conditions
from equipoise.methods.estimands import Estimand
from equipoise.methods.likelihood import fit_likelihood
from equipoise.numerics.arrays import Array, Mask
from equipoise.numerics.hull import nearest_mean
from equipoise.numerics.links import logistic_link
from equipoise.numerics.moments import column_moments

_NAMED = 5
_OVERLAP = 'estimand="ATO" with method="glm", which needs no overlap'


def out_of_reach(
    conditions: Conditions, least: float, arms: Arms, arm: int, estimand: Estimand, case_weights: Array
) -> FitError:
    """The error for an arm that no weights of `least` or more could bring to the target's means."""
    design, rows = conditions.design, arms.member[arm] & (case_weights > 0)
    moments = column_moments(design.matrix, arms.codes, len(arms), [case_weights], [case_weights])
    target_group = -1 if estimand.focal is None else estimand.focal
    target = moments.mean[target_group]
    sd = np.sqrt(moments.variance[:-1].mean(axis=0))
    # The least weight takes up this share of the total, and only the rest can be moved.
    fixed = least * float(moments.total[arm, 0] / moments.total[target_group, 0])
    base = fixed * moments.mean[arm]
    low, high = base + (1 - fixed) * _ranges(design, rows)
    unit = np.where(sd > 0, sd, np.inf)
    outside = np.maximum(low - target, target - high)
    excess = np.where(sd > 0, outside / unit, np.where(outside > 1e-8, np.inf, 0.0))
    allowed = float(conditions.share) * conditions.tolerance + VERIFIED / 10

    def state(j: int, nearest: str = "") -> str:
        goal, lowest, highest = (f"{value[j] + design.shifts[j]:.4g}" for value in (target, low, high))
        reach = f"only {lowest}" if lowest == highest else f"{lowest} to {highest}"
        return f"{design.columns[j].name} (target {goal}, reachable {reach}{nearest})"

    nearest = nearest_mean(design.matrix, rows, (target - base) / (1 - fixed), unit)
    distance = None if nearest is None else nearest.distance * (1 - fixed)
    opening = f"The rows with {arms.describe(arm)} cannot be weighted to the means of the {estimand.name}'s target"
    if (alone := np.flatnonzero(excess > allowed)).size:
        problem = f"{opening} in {listing(map(state, alone[np.argsort(-excess[alone])]), _NAMED)}."
    elif nearest is not None and nearest.distance * (1 - fixed) > allowed:
        closest = base + (1 - fixed) * nearest.mean + design.shifts
        named = (state(j, f" alone, {closest[j]:.4g} with the others") for j in nearest.binding)
        problem = f"{opening} in these covariates at once: {listing(named, _NAMED)}."
    else:
        return FitError(
            f"No weights were found that balance the rows with {arms.describe(arm)}: {rows.sum():,} of them must "
            f"match {design.n_model - 1:,} means, and the target is at or past the edge of what they can reach.",
            f"Allow a {'larger ' * bool(conditions.tolerance)}tolerance, balance fewer terms, or use {_OVERLAP}.",
        )
    if distance is None or not np.isfinite(excess).all():
        advice = "Allow a tolerance"
    else:
        advice = f"The least tolerance that this arm can meet is {_round_up(distance / float(conditions.share)):g}. "
        advice += "Allow more than that"
    return FitError(problem, f"{advice}, merge rare levels or leave terms out, or use {_OVERLAP}.")


def arms_apart(conditions: Conditions, arms: Arms, case_weights: Array) -> FitError:
    """The error for arms that no scores could bring to equal means, which separation is the usual cause of."""
    design = conditions.design
    link = logistic_link(len(arms))
    terms = {design.columns[j].term for j in fit_likelihood(design, arms, link, case_weights).named.separating if j}
    hint = f"Allow a {'larger ' * bool(conditions.tolerance)}tolerance, merge rare levels or leave terms out, "
    hint += f"or use {_OVERLAP}."
    if not terms:
        return FitError(f"No scores were found that balance the arms of {arms.name!r}, which barely overlap.", hint)
    ranges = np.array([_ranges(design, member & (case_weights > 0)) for member in arms.member]) + design.shifts
    involved = [j for j, column in enumerate(design.columns) if column.term in terms]
    low, high = ranges[:, 0], ranges[:, 1]
    alone = [j for j in involved if high[:, j].min() <= low[:, j].max() and low[:, j].min() < high[:, j].max()]

    def state(j: int) -> str:
        spans = (f"{low[a, j]:.4g} to {high[a, j]:.4g} where {arms.describe(a)}" for a in range(len(arms)))
        return f"{design.columns[j].name} ({listing(spans, 4)})"

    return FitError(
        f"The arms cannot be weighted to equal means, because they are separated by "
        f"{'' if alone else 'a combination of '}{listing(map(state, alone or involved), _NAMED)}.",
        hint,
    )


def _ranges(design: Design, rows: Mask) -> Array:
    """The least and the greatest value of each stored column in these rows, as (2, columns)."""
    columns = (design.matrix.column(j)[rows] for j in range(len(design.columns)))
    return np.array([(values.min(), values.max()) for values in columns]).T


def _round_up(value: float) -> float:
    """To two significant figures."""
    scale = 10.0 ** (math.floor(math.log10(value)) - 1)
    return math.ceil(value / scale - 1e-6) * scale
