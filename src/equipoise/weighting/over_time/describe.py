"""A weighting over time in words, and row by row."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from equipoise.data.columns import as_factor
from equipoise.data.treatment import Arms
from equipoise.diagnostics.coefficients import coefficient_table
from equipoise.diagnostics.interpretation import covariate_facts
from equipoise.errors import OptionError, count, listing
from equipoise.numerics.arrays import Array, ratio
from equipoise.weighting.over_time.analysis import OverTimeAnalysis
from equipoise.weighting.over_time.recipe import TREATMENT
from equipoise.weighting.recipe import CENSORING, NUMERATORS


def design_facts(analysis: OverTimeAnalysis) -> Iterator[tuple[str, str]]:
    """What was done, including everything that changed a row or a weight."""
    recipe, sample, panel, kept = analysis.recipe, analysis.sample, analysis.panel, analysis.kept
    n_units, times = int(kept[panel.first_rows].sum()), panel.labels
    size = f"{count(n_units, 'unit')} and {count(int(kept.sum()))}"
    yield "Data", f"{size} in {count(len(times), 'period')}, {panel.time} = {times[0]} to {times[-1]}"
    yield "Target", analysis.population
    how = "pooled over periods" if analysis.options.pooled else "fitted in each period apart"
    until = ", until a unit is first treated" * analysis.options.absorbing
    yield "Method", f"{analysis.method.describe(sample.treatment)}, {how}{until}"
    if fixed := listing((times[period] for period in np.flatnonzero(recipe.fixed)), 5):
        yield "No choice", f"where {panel.time} is {fixed}: all have the same treatment, so that factor is 1"
    yield from covariate_facts(sample)
    if numerators := [recipe.models[name].sample for name in NUMERATORS if name in recipe.models]:
        terms = (str(own.design.formula).rpartition(" ~ ")[2] for own in numerators)
        yield "Stabilised", "by " + listing(f"{own.treatment.name} ~ {next(terms)}" for own in numerators)
    if recipe.lost is not None:
        yield "Lost", f"{count(int((recipe.lost & kept).sum()), 'unit')}, modelled by {analysis.options.censoring}"
    if n_units < panel.n_units:
        causes = ["a missing value in some period"] * (sample.missing == "drop")
        causes += ["a sampling weight of 0"] * (analysis.options.sampling_weights is not None)
        yield "Dropped", f"{count(panel.n_units - n_units, 'unit')}, for {listing(causes, conjunction='or')}"
    if incomplete := sample.design.scope.incomplete:
        yield "Filled in", listing(f"{name} ({count(int(rows.sum()))})" for name, rows in incomplete.items())
    for truncation, stage in zip(recipe.truncations, analysis.fitted.capped, strict=True):
        yield "Truncated", f"{count(int((stage.capped & kept).sum()), 'weight')} {truncation.describe()}"
    fits = analysis.fitted.models[TREATMENT].fits
    if redundant := [name for fit in fits for model in fit.models for name in model.redundant if len(fits) == 1]:
        yield "Redundant", f"{listing(redundant)}: determined by other columns, and left out of the fit"
    for note in list(dict.fromkeys(note for fit in fits for note in fit.notes))[:3]:
        yield "Note", note


def late_starts(analysis: OverTimeAnalysis) -> list[tuple[str, str]]:
    """A note, if some units have no row in the first period."""
    panel = analysis.panel
    if not (n_late := int(((panel.periods.codes > 0) & analysis.kept)[panel.first_rows].sum())):
        return []
    words = (
        f"The first row of {count(n_late, 'unit')} comes after {panel.describe(0)}, where regimes and curves begin. "
        "To follow each unit from its own start, number its periods as the time."
    )
    return [("Note", words)]


def scores_by_row(analysis: OverTimeAnalysis) -> Array | None:
    if (probabilities := analysis.fitted.models[TREATMENT].probabilities) is None:
        return None
    return np.where(analysis.kept, probabilities[1] if len(probabilities) == 2 else probabilities, np.nan).T


def coefficient_columns(analysis: OverTimeAnalysis) -> dict[str, Any]:
    columns: dict[str, list[Any]] = {"factor": [], "period": [], "model": []}
    for name, factor in analysis.fitted.models.items():
        for fit, piece in zip(factor.fits, factor.model.pieces, strict=True):
            for model in fit.models:
                table = coefficient_table([model], piece.sample.clusters)
                n_before, n_new = len(columns["factor"]), len(table["term"])
                labels = {"factor": name, "period": piece.period, "model": model.labels[0]}
                table = {key: [label] * n_new for key, label in labels.items()} | table
                for key in dict.fromkeys([*columns, *table]):
                    columns.setdefault(key, [np.nan] * n_before).extend(table.get(key, [np.nan] * n_new))
    if not columns["factor"]:
        raise OptionError(f"The method {analysis.method.name!r} has no coefficients.", "See balance().")
    return {key: values for key, values in columns.items() if key != "period" or not analysis.options.pooled}


def row_columns(analysis: OverTimeAnalysis) -> dict[str, Any]:
    sample, fitted, panel = analysis.sample, analysis.fitted, analysis.panel
    treatment = sample.design.scope.variables[sample.treatment.name]
    columns: dict[str, Any] = {"id": panel.units.labels(), "period": panel.periods.labels()}
    columns["treatment"] = as_factor(treatment).labels() if isinstance(sample.treatment, Arms) else treatment
    if (scores := scores_by_row(analysis)) is not None:
        names = ["score"] if scores.ndim == 1 else [f"score[{label}]" for label in sample.arms.labels]
        columns |= dict(zip(names, np.atleast_2d(scores.T), strict=True))
    factors = {name: factor.values for name, factor in fitted.factors.items()}
    if analysis.recipe.lost is not None:
        factors[CENSORING] = factors[CENSORING] * ~analysis.recipe.lost
    if fitted.capped:
        factors["truncation"] = ratio(fitted.capped[-1].values, fitted.capped[0].factor.values)
    if analysis.options.sampling_weights is not None:
        factors["sampling"] = sample.case_weights
    columns |= {f"{name}_factor": np.where(analysis.kept, values, np.nan) for name, values in factors.items()}
    return columns | {"weight": np.array(analysis.weights.values)}
