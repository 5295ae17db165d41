"""From a table and options to a recipe. Every check of the input happens here, before anything is fitted."""

from typing import Any

import numpy as np

from equipoise.data.columns import Column, Factor, as_factor
from equipoise.data.design import build_design
from equipoise.data.expressions import Scope
from equipoise.data.formula import Formula, parse_formula, parse_terms
from equipoise.data.rows import as_numbers, make_scope, read_event, refuse_negative
from equipoise.data.sample import Sample
from equipoise.data.sampling import make_clusters
from equipoise.data.tables import Table
from equipoise.data.treatment import Arms, Treatment, code_treatment
from equipoise.errors import DataError, OptionError, count, listing
from equipoise.methods.base import Method
from equipoise.methods.estimands import make_estimand
from equipoise.methods.registry import STREAMED, resolve_method
from equipoise.numerics.arrays import Array, Mask, constant
from equipoise.weighting.factors import DoseNumerator, FactorModel, FixedNumerator, OwnProbability
from equipoise.weighting.options import WeightOptions
from equipoise.weighting.recipe import CENSORING, Recipe


def prepare(table: Table, options: WeightOptions, eligible: Mask | None = None) -> Recipe:
    """Rows that are not `eligible` are left out, like those with a sampling weight of 0."""
    method, formula = resolve_method(options.method), options.model()
    numerator = parse_terms(options.stabilize) if isinstance(options.stabilize, str) else Formula(())
    censoring = None if options.censoring is None else parse_formula(options.censoring)
    formulas = [formula, numerator] if censoring is None else [formula, numerator, censoring]
    if not isinstance(method, STREAMED):
        table.require_memory(f"The method {method.name!r}")
    scope, case_weights = read_columns(table, options, formulas, method.columns(), eligible)

    name = str(formula.response)
    treatment = read_treatment(name, scope, options)
    if not isinstance(treatment, Arms):
        table.require_memory("A continuous treatment")
    method.check(treatment, options.estimand)
    estimand = make_estimand(options.estimand, treatment)
    cluster, strata = (None if key is None else table.keys(key) for key in (options.cluster, options.strata))
    if options.id is not None and cluster is None:
        _refuse_repeated_ids(options.id, table.keys(options.id), scope.used)
    clusters = make_clusters(cluster, strata)
    design = build_design(formula, scope, wide=method.takes_wide(treatment), purpose=method.describe(treatment))
    sample = Sample(table, design, treatment, case_weights, clusters, options.missing, options.seed)

    factors: dict[str, FactorModel] = {}
    if options.stabilize is not False:
        factors |= _numerator(options, method, numerator, treatment, scope)
    lost = None
    if censoring is not None:
        response = str(censoring.response)
        lost = read_event(response, scope.variables[response], scope.used, "lost to follow-up")
        stayed = Arms(response, lost.astype(np.int8), (0, 1))
        factors[CENSORING] = OwnProbability(build_design(censoring, scope), stayed, -1)
        if options.stabilize is not False:
            terms = censoring.involving_only([name]).plus(numerator.terms)
            factors["censoring_numerator"] = OwnProbability(build_design(terms, scope), stayed, 1)
    by = None if options.by is None else (options.by, read_groups(options.by, scope.variables[options.by], scope.used))
    return Recipe(sample, method, estimand, factors, lost, by)


def read_treatment(name: str, scope: Scope, options: WeightOptions) -> Treatment:
    choices = {"treated": options.treated, "reference": options.reference, "treatment_type": options.treatment_type}
    return code_treatment(name, scope.variables[name], scope.used, **choices)


def read_columns(
    table: Table, options: WeightOptions, formulas: list[Formula], others: tuple[str, ...], eligible: Mask | None
) -> tuple[Scope, Array]:
    """The columns that these formulas and options name, with the rule for missing values applied; and case weights."""
    responses = [formula.response for formula in formulas if formula.response is not None]
    essential = [*responses, *others, *([] if options.by is None else [options.by])]
    keys = [name for name in (options.cluster, options.strata, options.id) if name is not None]
    covariates = [name for formula in formulas for name in formula.variables]
    sparse = table.sparse(name for name in covariates if name not in (*essential, *keys, options.sampling_weights))
    columns: Any = table.columns(name for name in dict.fromkeys([*essential, *covariates]) if name not in sparse)
    columns |= {name: table.keys(name) for name in keys if name not in columns}

    case_weights = constant(1.0, table.n_rows)
    if (name := options.sampling_weights) is not None:
        case_weights = as_numbers(name, table.column(name), "the sampling weight").copy()
        columns |= {name: case_weights}
        refuse_negative(name, case_weights, "the sampling weight")
        essential.append(name)
        if not case_weights.all():
            eligible = (case_weights != 0) & (True if eligible is None else eligible)
    if eligible is not None and not eligible.any():
        raise DataError("No row is left to analyse.", "Check the sampling weights and the missing values.")
    scope = make_scope(columns, set(covariates).difference(essential, keys), eligible, options.missing)
    return scope.with_sparse(sparse), case_weights if scope.used is None else np.where(scope.used, case_weights, 0.0)


MAX_GROUPS = 200


def read_groups(name: str, column: Column, used: Mask | None) -> Factor:
    """The subgroups that `by=` names."""
    groups = as_factor(column).restrict(used)
    if len(groups.levels) > MAX_GROUPS:
        raise OptionError(
            f"by={name!r} makes {len(groups.levels):,} subgroups, past the limit of {MAX_GROUPS}.",
            "Cut it into a few categories first.",
        )
    return groups


def _numerator(
    options: WeightOptions, method: Method, terms: Formula, treatment: Treatment, scope: Scope
) -> dict[str, FactorModel]:
    if treatment.name in terms.variables:
        raise OptionError(f"The numerator's terms include the treatment {treatment.name!r}.", "Remove it from them.")
    if not isinstance(treatment, Arms):
        if not isinstance(options.stabilize, bool | str):
            raise OptionError(
                f"A fixed numerator is P(treated), and {treatment.name!r} is continuous.",
                "Leave stabilize= out: weights for a dose already have its marginal density as their numerator.",
            )
        kind = getattr(method, "density", None) or "normal"
        return {"numerator": DoseNumerator(build_design(terms, scope), treatment, kind)} if terms.terms else {}
    if isinstance(options.stabilize, bool | str):
        if terms.variables and options.estimand != "ATE":
            raise OptionError(
                f"Covariates in the numerator would change the target of the {options.estimand}.",
                "Pass stabilize=True.",
            )
        return {"numerator": OwnProbability(build_design(terms, scope), treatment, 1)}
    if len(treatment) > 2:
        raise OptionError("A fixed numerator is P(treated), so it needs two arms.", "Pass stabilize=True.")
    return {"numerator": FixedNumerator(float(options.stabilize), treatment)}


def _refuse_repeated_ids(name: str, ids: Factor, used: Mask | None) -> None:
    times = np.bincount(ids.codes if used is None else ids.codes[used])
    if repeated := [ids.levels[i] for i in np.flatnonzero(times > 1)]:
        raise DataError(
            f"{name!r} has {count(len(repeated), 'id')} on more than one row: {listing(repeated, 4)}.",
            f"Rows of one person are not independent: pass cluster={name!r}, or remove the repeats.",
        )
