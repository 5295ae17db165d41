"""The checks between a finished design and any outcome."""

from collections.abc import Collection

import numpy as np

from equipoise.data.rows import read_numbers
from equipoise.data.tables import Table
from equipoise.errors import DataError, OptionError, SeparationError, listing
from equipoise.inference.variance import sums_by
from equipoise.numerics.arrays import Array, Codes, Mask
from equipoise.numerics.moments import group_sums
from equipoise.weighting.analysis import PointAnalysis

MISSING_OUTCOME = "Drop those rows before weighting or, if they were lost to follow-up, model that with censoring=."


def target_fact(analysis: PointAnalysis) -> tuple[str, str]:
    """The line of a summary that says whom an estimate describes."""
    return "Target", f"{analysis.recipe.estimand.name}: {analysis.population}"


def check_outcome(analysis: PointAnalysis, name: str) -> None:
    sample = analysis.sample
    sample.table.require([name])
    if name == sample.treatment.name:
        raise OptionError(f"{name!r} is the treatment, so it cannot be the outcome.", "Name another column.")
    if name in analysis.covariates:
        raise OptionError(
            f"{name!r} was used to fit the weights, so it cannot be the outcome.",
            "Weights must rest on what came before treatment: fit them again without it.",
        )


def read_numeric_outcome(table: Table, name: str, rows: Mask | None) -> Array:
    return read_numbers(table, name, rows, "the outcome", MISSING_OUTCOME)


def read_outcome(analysis: PointAnalysis, name: str) -> Array:
    """The outcome, with 0 in rows that do not need one."""
    check_outcome(analysis, name)
    return read_numeric_outcome(analysis.sample.table, name, analysis.observed)


def refuse_separation(analysis: PointAnalysis) -> None:
    if (finding := analysis.separation) is not None:
        raise SeparationError(finding.problem, finding.advice)


def refuse_unadjusted_numerator(analysis: PointAnalysis, adjusted: Collection[str | None] = ()) -> None:
    """A numerator with covariates leaves them confounding, so the outcome's model has to condition on them."""
    if unadjusted := [name for name in analysis.recipe.numerator_variables if name not in adjusted]:
        raise OptionError(
            f"The stabilising numerator leaves {listing(map(repr, unadjusted))} unbalanced, and this estimate does "
            "not adjust for that.",
            "Include it in the outcome model, or pass stabilize=True.",
        )


def refuse_lone_units(analysis: PointAnalysis, codes: Codes, groups: list[str]) -> None:
    """A mean that rests on one row or cluster has residuals that cancel, so its variance would silently be 0."""
    weighted, clusters = analysis.weights.values > 0, analysis.clusters
    if clusters is None:
        sizes = group_sums(weighted, codes, len(groups))
    else:
        rows = (weighted & (codes == group) for group in range(len(groups)))
        sizes = np.array([np.count_nonzero(sums_by(r, clusters.of_row + 1, clusters.n_clusters + 1)) for r in rows])
    for size, group in zip(sizes, groups, strict=True):
        if size < 2:
            unit = "row" if clusters is None else "cluster"
            raise DataError(
                f"{'Only one' if size else 'No'} {unit} with {group} has any weight.",
                "An effect and its standard error need at least two in each arm.",
            )
