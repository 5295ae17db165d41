"""The table of a fitted model's coefficients, in the covariates' own units."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from equipoise.data.sampling import Clusters
from equipoise.inference.intervals import wald_intervals
from equipoise.inference.variance import covariance, degrees_of_freedom
from equipoise.methods.scores import NamedModel
from equipoise.numerics.arrays import Array


def coefficient_table(models: Sequence[NamedModel], clusters: Clusters | None) -> dict[str, Any]:
    """One row a coefficient. A redundant column's entries are missing, and so are Wald tests that would not hold."""
    tables = [_one_model(named, clusters) for named in models]
    names = dict.fromkeys(name for table in tables for name in table)
    joined: dict[str, Any] = {
        name: np.concatenate([table.get(name, np.full(len(table["term"]), np.nan)) for table in tables])
        for name in names
    }
    joined["model"], joined["term"] = joined["model"].tolist(), joined["term"].tolist()
    if len(set(joined["model"])) == 1:
        del joined["model"]
    return joined


def _one_model(named: NamedModel, clusters: Clusters | None) -> dict[str, Array]:
    model, names = named.model, named.design.model_names
    unshift = np.kron(np.eye(len(named.labels)), named.design.unshift)
    estimate = np.where(model.free, unshift @ model.solution.coefficients, np.nan)
    table = {"model": np.repeat(named.labels, len(names)), "term": np.tile(names, len(named.labels))}
    table["estimate"] = estimate
    if named.odds:
        with np.errstate(over="ignore"):
            table["odds_ratio"] = np.exp(estimate)
    if not named.likelihood:
        return table
    weights = model.objective.case_weights
    if clusters is None and ((weights == 0) | (weights == weights.max())).all():
        variance = unshift @ model.inverse_hessian @ unshift.T / np.count_nonzero(weights)
    else:  # The inverse information holds only for a simple random sample.
        variance = covariance(model.pull_back_coefficients(model.objective.by_index(unshift)), clusters)
    se = np.where(model.free, np.sqrt(variance.diagonal()), np.nan)
    return table | wald_intervals(estimate, se, degrees_of_freedom(clusters), 0.95).columns()
