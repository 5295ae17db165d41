"""Scores for arms that have an order, from a proportional-odds model."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from equipoise.data.columns import Factor
from equipoise.data.design import Design
from equipoise.data.treatment import Arms
from equipoise.errors import OptionError, SeparationError, listing
from equipoise.methods.likelihood import all_possible, not_converged
from equipoise.methods.scores import IndexScores, NamedModel
from equipoise.numerics.arrays import Array
from equipoise.numerics.index_model import IndexModel, fit_index_model
from equipoise.numerics.ordinal import Ordinal, SharedSlopes


def arm_order(arms: Arms, given: bool | Sequence[Any]) -> tuple[int, ...]:
    """The arms from the lowest to the highest. The order of the alphabet is never taken for one."""
    labels = arms.labels
    if isinstance(given, bool):
        if all(isinstance(label, Real) for label in labels):
            return tuple(np.argsort(labels).tolist())
        if list(labels) != sorted(labels, key=str):  # Only declared categories come in another order.
            return tuple(range(len(labels)))
    else:
        order = [arm for label in given if (arm := Factor(arms.codes, labels).position(label)) is not None]
        if len(order) == len(given) and sorted(order) == list(range(len(labels))):
            return tuple(order)
    raise OptionError(
        f"ordinal={given!r} does not put the arms of {arms.name!r} in order.",
        f"List each of {listing(map(repr, labels), 12)} once in ordinal=[...], from the lowest to the highest.",
    )


def fit_ordered(
    design: Design, arms: Arms, order: tuple[int, ...], case_weights: Array, start: IndexModel | None
) -> IndexScores:
    link = Ordinal(order)
    model = fit_index_model(SharedSlopes(design.model, link, (arms.member,), case_weights, len(arms) - 1), start)
    if not model.solution.converged.ndim and not model.solution.converged:
        raise _separated(model, design, arms) if model.solution.levelled else not_converged(arms)
    labels = tuple(f"{arms.name} above {arms.labels[arm]}" for arm in order[:-1])
    return IndexScores(NamedModel(model, design, labels, odds=True, likelihood=True), link, all_possible(arms))


def _separated(model: IndexModel, design: Design, arms: Arms) -> SeparationError:
    """The covariates to blame are those whose slopes the next step would still move."""
    objective = model.objective
    step = objective.by_index(model.inverse_hessian @ objective.value_and_gradient(model.solution.coefficients)[1])
    squares = objective.by_index(objective.hessian(objective.origin).diagonal())
    movement = np.abs(step[0, 1:]) * np.sqrt(squares[0, 1:])
    terms = dict.fromkeys(design.columns[j + 1].term for j in np.flatnonzero(movement > 1e-3 * movement.max()))
    return SeparationError(
        f"The ordinal model for {arms.name!r} has no finite fit, because {listing(terms)} rules some arms out.",
        "Leave out ordinal=: the multinomial model gives those rows a score of 0, and says which they are.",
    )
