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


def is_simple_sample(case_weights: Array, clusters: Clusters | None) -> bool:
    """Whether the rows are independent and weigh the same, so that a model's own variance holds."""
    return clusters is None and bool(((case_weights == 0) | (case_weights == case_weights.max())).all())


def _one_model(named: NamedModel, clusters: Clusters | None) -> dict[str, Array]:
    model, objective, names = named.model, named.model.objective, np.array(named.design.model_names)
    # Indices may share a coefficient, as an ordinal model's do their slopes. Each is shown once.
    layout = objective.by_index(np.arange(len(model.free)))
    _, shown, sharers = np.unique(layout, return_index=True, return_counts=True)
    index, column = np.divmod(shown, len(names))
    own = model.coefficients.copy()
    own[:, 0] -= own @ named.design.shifts[: len(names)]
    estimate = np.where(model.free | (column == 0), own[index, column], np.nan)
    labels = np.where(sharers > 1, "every threshold", np.array(named.labels)[index])
    table = {"model": labels, "term": names[column], "estimate": estimate}
    if named.odds:
        with np.errstate(over="ignore"):
            table["odds_ratio"] = np.exp(estimate)
    if not named.likelihood:
        return table
    in_own_units = np.eye(len(layout))[index, :, None] * named.design.unshift[column, None, :]
    unshift, weights = objective.gather(in_own_units), objective.case_weights
    if is_simple_sample(weights, clusters):
        variance = unshift @ model.inverse_hessian @ unshift.T / np.count_nonzero(weights)
    else:  # The inverse information holds only for a simple random sample.
        variance = covariance(model.pull_back_coefficients(in_own_units), clusters)
    se = np.where(model.free, np.sqrt(variance.diagonal()), np.nan)
    return table | wald_intervals(estimate, se, degrees_of_freedom(clusters), 0.95).columns()
