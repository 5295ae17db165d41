"""A weighting row by row."""

from typing import Any

import numpy as np

from equipoise.data.columns import as_factor
from equipoise.data.treatment import Arms
from equipoise.methods.density import DensityRatio
from equipoise.methods.stratify import StratumWeights
from equipoise.numerics.arrays import Array, ratio
from equipoise.numerics.ranks import quantile_groups
from equipoise.weighting.analysis import PointAnalysis


def scores_by_row(analysis: PointAnalysis) -> Array | None:
    if analysis.fit.scores is None:
        return None
    probabilities = analysis.fit.scores.probabilities
    return np.where(analysis.kept, probabilities[1] if len(probabilities) == 2 else probabilities, np.nan).T


def row_columns(analysis: PointAnalysis) -> dict[str, Any]:
    sample, fitted, kept = analysis.sample, analysis.fitted, analysis.kept
    treatment, name = sample.treatment, analysis.options.id
    columns: dict[str, Any] = {"id": np.arange(sample.n_rows) if name is None else sample.table.keys(name).labels()}
    original = sample.design.scope.variables[treatment.name]
    columns["treatment"] = as_factor(original).labels() if isinstance(treatment, Arms) else original
    if (scores := scores_by_row(analysis)) is not None:
        if scores.ndim == 1:
            columns["score"] = scores
            columns["quintile"] = np.where(kept, 1 + quantile_groups(scores, fitted.last.case_weights), 0)
        else:
            columns |= {f"score[{label}]": own for label, own in zip(sample.arms.labels, scores.T, strict=True)}
    parts = analysis.subgroup_fits
    if stratified := [part.weights for part in parts if isinstance(part.weights, StratumWeights)]:
        strata = [1 + (weights.strata * weights.member).sum(axis=0) for weights in stratified]
        columns["stratum"] = np.select([weights.case_weights > 0 for weights in stratified], strata, 0)
    if densities := [part.weights.denominator for part in parts if isinstance(part.weights, DensityRatio)]:
        rows = [density.case_weights > 0 for density in densities]
        columns["predicted_dose"] = np.select(rows, [density.mean for density in densities], np.nan)
        columns["density"] = np.select(rows, [density.values for density in densities], np.nan)

    factors = {"treatment": analysis.fit.weights.values}
    factors |= {name: factor.values for name, factor in fitted.last.factors.items()}
    if analysis.recipe.lost is not None:
        factors["censoring"] = factors["censoring"] * ~analysis.recipe.lost
    if fitted.capped:
        factors["truncation"] = ratio(fitted.capped[-1].values, fitted.capped[0].factor.values)
    if analysis.options.sampling_weights is not None:
        factors["sampling"] = sample.case_weights
    columns |= {f"{name}_factor": np.where(kept, values, np.nan) for name, values in factors.items()}
    return columns | {"weight": np.array(analysis.weights.values)}
