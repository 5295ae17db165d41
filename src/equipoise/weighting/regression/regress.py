"""From `regress`'s arguments to the estimator."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from equipoise.data.columns import Factor, as_factor
from equipoise.data.design import Design, build_design
from equipoise.data.expressions import Scope
from equipoise.data.formula import Formula, parse_formula, parse_terms
from equipoise.data.rows import find_missing, missing_error
from equipoise.data.tables import Table
from equipoise.data.treatment import Arms, Treatment
from equipoise.effects.families import Binomial, Family, Gaussian, LogBinomial, Poisson
from equipoise.effects.regression import Coefficients, offset_values
from equipoise.effects.responses import Numeric, Ordered, Response, Unordered
from equipoise.errors import DataError, FormulaError, OptionError, check_choice, count, listing
from equipoise.numerics.arrays import Mask, indicators
from equipoise.weighting.analysis import PointAnalysis
from equipoise.weighting.describe import judge
from equipoise.weighting.estimation.outcomes import (
    MISSING_OUTCOME,
    check_outcome,
    read_numeric_outcome,
    refuse_lone_units,
    refuse_separation,
    refuse_unadjusted_numerator,
    target_fact,
)
from equipoise.weighting.regression.result import Context, Regression, fit_regression

MAX_LEVELS = 50

# Each family's links, with its default first.
NUMERIC_FAMILIES: dict[str, dict[str, Family]] = {
    "gaussian": {"identity": Gaussian()},
    "binomial": {"logit": Binomial(), "log": LogBinomial()},
    "poisson": {"log": Poisson()},
}
FAMILIES = (*NUMERIC_FAMILIES, "multinomial", "ordinal")


def regress(
    analysis: PointAnalysis,
    formula: str,
    *,
    family: str = "gaussian",
    link: str | None = None,
    offset: str | None = None,
    levels: Sequence[Any] | None = None,
    se: Any = "sandwich",
    level: float = 0.95,
    like: Design | None = None,
) -> Regression:
    """`like` is the design of another imputed table, whose knots and centres give each coefficient one meaning."""
    sample, model = analysis.sample, parse_formula(formula)
    check_outcome(analysis, str(model.response))
    refuse_separation(analysis)
    refuse_unadjusted_numerator(analysis, model.variables)
    if isinstance(arms := sample.treatment, Arms):
        refuse_lone_units(analysis, arms.codes, [arms.describe(arm) for arm in range(len(arms))])
    offsets = None if offset is None else sample.design_for(parse_terms(offset), sample.used)
    scope = arms_as_factor(sample.scope_for(model.variables, sample.used), arms, model)
    if like is not None:
        # Levels and medians stay each table's own. What a function learnt is itself a function.
        scope = replace(scope, learnt={key: own for key, own in like.scope.learnt.items() if callable(own)})
    design = build_design(model, scope)
    function = make_coefficients(sample.table, design, analysis.observed, family, link, offsets, levels)
    context = Context(sample.table.library, sample.treatment, None, (target_fact(analysis),), partial(judge, analysis))
    return fit_regression(analysis, function, context, se, level)


def arms_as_factor(scope: Scope, arms: Treatment, formula: Formula) -> Scope:
    """Arms enter as a factor whose first level is the reference, unless they are 0 and 1 and mean what they say."""
    if not (isinstance(arms, Arms) and arms.name in formula.variables):
        return scope
    as_written = (part.label for term in formula.terms for part in term)
    if not isinstance(scope.variables[arms.name], Factor) and (arms.labels == (0, 1) or arms.name not in as_written):
        return scope
    order = sorted(range(len(arms)), key=lambda arm: arm != arms.reference)
    factor = Factor(arms.codes, arms.labels, True).recode([arms.labels[i] for i in order], np.argsort(order))
    return replace(scope, variables={**scope.variables, arms.name: factor})


def make_coefficients(
    table: Table,
    design: Design,
    rows: Mask | None,
    family: str,
    link: str | None,
    offset: Design | None,
    levels: Sequence[Any] | None = None,
) -> Coefficients:
    """The regression of the design's response, read from the table in these `rows` (None for all)."""
    check_choice("family", family, FAMILIES)
    name = str(design.formula.response)
    if offset is not None and (offset.n_model != 2 or offset.columns[1].is_level or name in offset.formula.variables):
        raise FormulaError(
            f"The offset {str(offset.formula)!r} is not one complete number a row, apart from the outcome.",
            'Give one term, on the scale of the link, as in offset="log(years)".',
        )
    links = NUMERIC_FAMILIES.get(family, {"logit": None})
    if link is not None and link not in tuple(links):
        raise OptionError(
            f"The {family} family has no link {link!r}.", f"Choose {listing(map(repr, links), conjunction='or')}."
        )
    response: Response
    if (likelihood := links[link or next(iter(links))]) is not None:
        if levels is not None:
            raise OptionError(f"The {family} family takes no levels.", "Leave them out.")
        response = _numeric(table, name, rows, likelihood, offset)
    elif offset is not None:
        raise OptionError(f"The {family} family takes no offset.", "Leave it out.")
    else:
        outcome = _in_order(name, _categories(table, name, rows), levels, ordinal=family == "ordinal")
        kind = Ordered if family == "ordinal" else Unordered
        response = kind(name, indicators(np.maximum(outcome.codes, 0), len(outcome.levels)), outcome.levels)
    return Coefficients(design, response, rows, offset)


def _numeric(table: Table, name: str, rows: Mask | None, family: Family, offset: Design | None) -> Numeric:
    values, (low, high) = read_numeric_outcome(table, name, rows), family.bounds
    if n_outside := int(((values < low) | (values > high)).sum()):
        needed = "of 0 or more" if np.isinf(high) else "from 0 to 1"
        raise DataError(
            f"A {family.name} model needs an outcome {needed}, and {name!r} is not in {count(n_outside)}.",
            "Recode it, or choose another family.",
        )
    among = slice(None) if rows is None else rows
    return Numeric(name, values, family.suited_to(values[among], offset_values(offset, len(values))[among]))


def _categories(table: Table, name: str, rows: Mask | None) -> Factor:
    column = table.column(name)
    if missing := find_missing({name: column}, rows):
        raise missing_error(missing, MISSING_OUTCOME)
    outcome = as_factor(column).restrict(rows)
    if not 2 <= len(outcome.levels) <= MAX_LEVELS:
        raise DataError(
            f"{name!r} has {count(len(outcome.levels), 'level')}, and this family takes 2 to {MAX_LEVELS}.",
            "Merge levels, or choose another family.",
        )
    return outcome


def _in_order(name: str, outcome: Factor, levels: Sequence[Any] | None, *, ordinal: bool) -> Factor:
    known = outcome.levels
    if levels is None:
        # Text, and categories that were given no order, arrive sorted: high, low, medium.
        if ordinal and all(isinstance(level, str) for level in known) and list(known) == sorted(known):
            raise OptionError(
                f"The levels of {name!r} are in alphabetical order ({listing(known)}), which may not be theirs.",
                "List them from the lowest in levels=.",
            )
        return outcome
    found = [outcome.position(level) for level in levels] if isinstance(levels, Iterable) else []
    order = [position for position in found if position is not None]
    if len(order) < len(found) or sorted(order) != list(range(len(known))):
        raise OptionError(
            f"levels={levels!r} are not those that {name!r} has.",
            f"List {listing(map(repr, known), MAX_LEVELS)} once each.",
        )
    return outcome.recode([known[position] for position in order], np.argsort(order))
