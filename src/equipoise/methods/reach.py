"""Saying why balance is out of reach: which covariates are in the way, and what could be asked for instead."""

import math
from dataclasses import dataclass

import numpy as np

from equipoise.data.design import Design
from equipoise.data.treatment import Arms
from equipoise.errors import FitError, count, listing
from equipoise.lazy import cached_property
from equipoise.methods.conditions import VERIFIED, Conditions
from equipoise.methods.estimands import Estimand
from equipoise.methods.likelihood import fit_likelihood
from equipoise.numerics.arrays import Array, Mask, ratio
from equipoise.numerics.hull import Nearest, nearest_mean
from equipoise.numerics.index_model import IndexModel
from equipoise.numerics.links import logistic_link
from equipoise.numerics.moments import column_moments, column_values
from equipoise.numerics.wide import MAX_HESSIAN

_NAMED = 5
_OTHERWISE = 'merge rare levels, leave terms out, or use estimand="ATO" with method="glm", for those who overlap.'


@dataclass(frozen=True, eq=False)
class _Reach:
    """The means that one arm can be given, as stored in the design. `fixed` is the share of its total weight that is
    tied up in giving every row the least weight, and `base` what that adds to each mean.
    """

    design: Design
    rows: Mask
    target: Array
    sd: Array
    fixed: float
    base: Array

    @cached_property
    def limits(self) -> Array:
        """The least and the greatest mean of each column taken alone."""
        return np.asarray(self.base + (1 - self.fixed) * _ranges(self.design, self.rows))

    @cached_property
    def excess(self) -> Array:
        """How far outside those limits the target is, in SDs."""
        outside = np.maximum(self.limits[0] - self.target, self.target - self.limits[1])
        return np.where(self.sd > 0, ratio(outside, self.sd), np.where(outside > 1e-8, np.inf, 0.0))

    @cached_property
    def nearest(self) -> Nearest | None:
        """The best that can be done for all columns at once."""
        movable, unit = 1 - self.fixed, np.where(self.sd > 0, self.sd, np.inf)
        found = nearest_mean(self.design.matrix, self.rows, (self.target - self.base) / movable, unit)
        return found and Nearest(self.base + movable * found.mean, movable * found.distance, found.binding)

    def state(self, j: int, jointly: Array | None = None) -> str:
        shift = self.design.shifts[j]
        low, high = self.limits[:, j] + shift
        also = "" if jointly is None else f" alone, {jointly[j] + shift:.4g} with the others"
        return (
            f"{self.design.columns[j].name} (target {self.target[j] + shift:.4g}, reachable {_span(low, high)}{also})"
        )


def out_of_reach(
    failed: IndexModel, conditions: Conditions, least: float, arms: Arms, arm: int, estimand: Estimand
) -> FitError:
    """The error for an arm that no weights of `least` or more could bring to the target's means."""
    design, share, case_weights = conditions.design, float(conditions.share), failed.objective.case_weights
    moments = column_moments(design.matrix, arms.codes, len(arms), [case_weights], [case_weights])
    sd, target = np.sqrt(moments.variance[:-1].mean(axis=0)), -1 if estimand.focal is None else estimand.focal
    fixed = least * moments.total[:, 0] / moments.total[target, 0]
    reaches = {
        k: _Reach(design, member & (case_weights > 0), moments.mean[target], sd, fixed[k], fixed[k] * moments.mean[k])
        for k, member in enumerate(arms.member)
        if k != estimand.focal
    }
    reach, allowed = reaches[arm], share * conditions.tolerance + VERIFIED / 10
    problem = f"The rows with {arms.describe(arm)} cannot be weighted to the means of the {estimand.name}'s target in "
    if (alone := np.flatnonzero(reach.excess > allowed)).size:
        problem += f"{listing(map(reach.state, alone[np.argsort(-reach.excess[alone])]), _NAMED)}."
    elif (nearest := reach.nearest) and nearest.distance > allowed:
        problem += (
            f"these covariates at once: {listing((reach.state(j, nearest.mean) for j in nearest.binding), _NAMED)}."
        )
    else:
        # The failed fit ran off in a direction in which all these rows fall short of the target.
        pull = np.nan_to_num(np.abs(failed.solution.coefficients) * conditions.sd)
        blamed = [j for j in np.argsort(-pull)[:_NAMED] if j and pull[j] >= 0.1 * pull.max()]
        problem = (
            f"No weights were found that give the {count(int(reach.rows.sum()))} with {arms.describe(arm)} all "
            f"{design.n_model - 1:,} of the target's means. Most in the way: {listing(map(reach.state, blamed))}."
        )
    distances = [other.nearest.distance if other.nearest else math.inf for other in reaches.values()]
    if allowed < max(distances) < math.inf and np.isfinite(reach.excess).all():
        return FitError(problem, f"Allow a tolerance above {_round_up(max(distances) / share):g}, {_OTHERWISE}")
    return FitError(problem, _hint(conditions))


def arms_apart(conditions: Conditions, arms: Arms, case_weights: Array, *, could_tolerate: bool) -> FitError:
    """The error for arms that no scores could bring to equal means, which separation is the usual cause of."""
    design = conditions.design
    link = logistic_link(len(arms))
    few = design.n_model <= MAX_HESSIAN  # Otherwise only columns that separate the arms alone are looked for.
    separating = fit_likelihood(design, arms, link, case_weights).named.separating if few else range(design.n_model)
    terms = {design.columns[j].term for j in separating if j}
    hint = _hint(conditions) if could_tolerate else _OTHERWISE[0].upper() + _OTHERWISE[1:]
    ranges = np.array([_ranges(design, member & (case_weights > 0)) for member in arms.member]) + design.shifts
    involved = [j for j, column in enumerate(design.columns) if column.term in terms]
    low, high = ranges[:, 0], ranges[:, 1]
    alone = [j for j in involved if high[:, j].min() <= low[:, j].max() and low[:, j].min() < high[:, j].max()]
    if not (involved if few else alone):
        return FitError(f"No scores were found that balance the arms of {arms.name!r}, which barely overlap.", hint)

    def state(j: int) -> str:
        spans = (f"{_span(low[a, j], high[a, j])} where {arms.describe(a)}" for a in range(len(arms)))
        return f"{design.columns[j].name} ({listing(spans, 4)})"

    return FitError(
        f"The arms cannot be weighted to equal means, because they are separated by "
        f"{'' if alone else 'a combination of '}{listing(map(state, alone or involved), _NAMED)}.",
        hint,
    )


def _hint(conditions: Conditions) -> str:
    return f"Allow a {'larger ' * bool(conditions.tolerance)}tolerance, {_OTHERWISE}"


def _span(low: float, high: float) -> str:
    return f"only {low:.4g}" if low == high else f"{low:.4g} to {high:.4g}"


def _ranges(design: Design, rows: Mask) -> Array:
    """The least and the greatest value of each stored column in these rows, as (2, columns)."""
    columns = map(column_values(design.matrix, rows), range(len(design.columns)))
    return np.array([(values.min(), values.max()) for values in columns]).T


def _round_up(value: float) -> float:
    """To two significant figures."""
    scale = 10.0 ** (math.floor(math.log10(value)) - 1)
    return math.ceil(value / scale - 1e-6) * scale
