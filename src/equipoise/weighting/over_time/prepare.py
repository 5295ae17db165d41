"""From a long table and options to a recipe. Every check of the input happens here, before anything is fitted."""

from dataclasses import replace

import numpy as np

from equipoise.data.design import build_design
from equipoise.data.expressions import Scope
from equipoise.data.formula import Formula, parse_formula, parse_terms
from equipoise.data.panel import Panel, make_panel
from equipoise.data.rows import read_event
from equipoise.data.sample import Sample
from equipoise.data.sampling import make_clusters
from equipoise.data.tables import Table
from equipoise.data.treatment import Arms, Treatment
from equipoise.errors import DataError, OptionError
from equipoise.methods.base import Method
from equipoise.methods.estimands import make_estimand
from equipoise.methods.given import Scores
from equipoise.methods.glm import GLM
from equipoise.methods.registry import resolve_method
from equipoise.numerics.arrays import Array, Mask
from equipoise.weighting.over_time.choice import fixed_periods, not_yet_treated
from equipoise.weighting.over_time.factors import PeriodModel, make_model
from equipoise.weighting.over_time.options import OverTimeOptions
from equipoise.weighting.over_time.recipe import TREATMENT, OverTimeRecipe
from equipoise.weighting.over_time.tables import as_read_by
from equipoise.weighting.prepare import read_columns, read_treatment
from equipoise.weighting.recipe import CENSORING

# Their weights are not probabilities of treatment given the past, so a product of them means nothing.
WITHOUT_SCORES = ("entropy", "sbw", "energy", "kernel", "stratification", "weights")
MAX_SEPARATE_PERIODS = 1_000


def prepare_over_time(table: Table, options: OverTimeOptions, eligible: Mask | None = None) -> OverTimeRecipe:
    """Units with a row that is not `eligible` are left out."""
    table.require_memory("Weighting over time")
    method, formula = resolve_method(options.method), options.model()
    if method.name in WITHOUT_SCORES:
        raise OptionError(
            f"Weights over time multiply each period's scores, and the method {method.name!r} has none.",
            'Use "glm", "cbps", a learner, or Scores().',
        )
    name = str(formula.response)
    history = (name, str(options.time))
    given = parse_terms(options.stabilize) if isinstance(options.stabilize, str) else Formula(())
    if name in given.unlagged:
        raise OptionError(f"The numerator's terms include the treatment {name!r}.", f"Use its past: lag({name}).")
    censoring = None if options.censoring is None else parse_formula(options.censoring)
    formulas = [formula, given] if censoring is None else [formula, given, censoring]
    panel, scope, case_weights = _read_panel(table, options, formulas, method, eligible)

    treatment = read_treatment(name, scope, options)
    method.check(treatment, options.estimand)
    make_estimand(options.estimand, treatment)
    choosing = not_yet_treated(treatment, panel) if options.absorbing else None
    among = (case_weights > 0) & (True if choosing is None else choosing)
    # Scores that the user brings are taken as they are.
    fixed = np.zeros(panel.n_periods, bool) if isinstance(method, Scores) else fixed_periods(treatment, panel, among)
    if fixed.any():
        choosing = among & ~fixed[panel.periods.codes]
    cluster, strata = (None if key is None else table.keys(key) for key in (options.cluster, options.strata))
    clusters = make_clusters(cluster or panel.units, strata)
    sample = Sample(
        table, build_design(formula, scope), treatment, case_weights, clusters, options.missing, options.seed
    )

    def parametric(terms: Formula, response: Treatment, rows: Mask | None) -> PeriodModel:
        # A dose's weights carry its marginal density, which cancels in the ratio only if both models are of a kind.
        kind = method if isinstance(method, GLM) and not isinstance(response, Arms) else GLM()
        own = replace(sample, design=build_design(terms, scope), treatment=response)
        return make_model(kind, own, panel, rows, pooled=options.pooled)

    pooled = options.pooled or isinstance(method, Scores)
    models = {TREATMENT: make_model(method, sample, panel, choosing, pooled=pooled)}
    if options.stabilize is not False:
        terms = given if isinstance(options.stabilize, str) else formula.involving_only(history)
        models["numerator"] = parametric(terms, treatment, choosing)
    lost = None
    if censoring is not None:
        response = str(censoring.response)
        lost = read_event(response, scope.variables[response], scope.used, "lost to follow-up")
        panel.refuse(lost & ~panel.is_last, f"There are rows after {response} = 1", "End each unit with its loss.")
        stayed = Arms(response, lost.astype(np.int8), (0, 1))
        models[CENSORING] = parametric(censoring, stayed, None)
        if options.stabilize is not False:
            terms = censoring.involving_only(history).plus(given.terms)
            models["censoring_numerator"] = parametric(terms, stayed, None)
    return OverTimeRecipe(sample, panel, models, fixed, choosing, lost)


def _read_panel(
    table: Table, options: OverTimeOptions, formulas: list[Formula], method: Method, eligible: Mask | None
) -> tuple[Panel, Scope, Array]:
    """A unit is kept or dropped whole, since a product with a factor missing would be wrong in every later row."""
    id, time = str(options.id), str(options.time)
    given = () if options.absorbing else method.columns()  # Rows already treated need no score.
    panel = make_panel(id, time, table.keys(id), table.column(time))
    scope, case_weights = read_columns(as_read_by(formulas, table, panel), options, formulas, (time, *given), eligible)
    if not options.pooled and panel.n_periods > MAX_SEPARATE_PERIODS:
        raise OptionError(
            f"{time!r} has {panel.n_periods:,} periods, past the limit of {MAX_SEPARATE_PERIODS:,} for pooled=False.",
            "Fit one pooled model, or use longer periods.",
        )
    for name in (options.sampling_weights, options.cluster, options.strata):
        if name is not None:
            hint = "Sampling weights, clusters and strata belong to whole units: give each unit one value."
            panel.refuse(panel.varying(scope.variables[name]), f"{name!r} changes from period to period", hint)
    if scope.used is None:
        return panel, replace(scope, panel=panel), case_weights
    used = (np.bincount(panel.units.codes, ~scope.used) == 0)[panel.units.codes]
    if not used.any():
        raise DataError("Every unit has a missing value in some period.", 'Pass missing="indicator", or fill them in.')
    return panel, replace(scope, used=used, panel=panel), np.where(used, case_weights, 0.0)
