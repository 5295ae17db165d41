"""Balance beyond the means: powers, products, and the overlap of whole distributions."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from equipoise.data.design import Design
from equipoise.diagnostics.balance import ArmBalance
from equipoise.diagnostics.covariates import is_two_valued
from equipoise.numerics.arrays import Array, Codes, indicators, ratio
from equipoise.numerics.moments import distribution_functions
from equipoise.numerics.products import cross, gram
from equipoise.numerics.threads import in_parallel

OVERLAP_BINS = 10


@dataclass(frozen=True, eq=False)
class Differences:
    """A measure of balance between the pair of arms furthest apart, one for each name."""

    names: list[str]
    before: Array
    after: Array


def main_columns(design: Design) -> list[int]:
    """Among the reported columns, those of each variable's first term, and its flag for missing values.

    Of a factor with two levels, the second says all.
    """
    columns = [design.columns[position] for position in design.reported]
    first: dict[str, str] = {}
    by_variable: dict[str, list[int]] = {}
    for i, column in enumerate(columns):
        if len(column.variables) == 1 and first.setdefault(column.variables[0], column.term) == column.term:
            by_variable.setdefault(column.variables[0], []).append(i)
    return sorted(i for own in by_variable.values() for i in own[len(own) == 2 and columns[own[0]].is_level :])


def higher_order(balance: ArmBalance) -> tuple[Differences, Differences]:
    """Balance on squares and cubes, and on two-way products.

    Columns are centred first. The raw square of a variable far from 0 is almost a line in it, and would look balanced
    whenever the mean was.
    """
    design, n_arms, main = balance.design, len(balance.arms), main_columns(balance.design)
    if not main:
        nothing = Differences([], np.zeros(0), np.zeros(0))
        return nothing, nothing
    moments = balance.moments[:n_arms]
    centre = ((moments.total * moments.mean).sum(axis=0) / moments.total.sum())[main, None]
    unit = np.sqrt(moments.variance.mean(axis=0))[main, None]
    unit[unit == 0] = 1

    def sums(block: Array, codes: Codes, before: Array, after: Array) -> tuple[Array, ...]:
        member, z = indicators(codes, n_arms), (block - centre) / unit
        weights, squares = np.concatenate([before * member, after * member]), z * z
        cubes = squares * z
        return (
            np.array([gram(own, z) for own in weights]),
            np.array([gram(own, squares) for own in weights[:n_arms]]),
            cross(weights, cubes),
            cross(weights[:n_arms], cubes * cubes),
        )

    matrix = design.matrix.select([design.reported[i] for i in main])
    products, products_squared, cubes, cubes_squared = matrix.sum(
        sums, balance.arms.codes, balance.before, balance.after
    )

    def differences(names: list[str], first: Array, second: Array) -> Differences:
        totals = balance.moments.total[: 2 * n_arms]
        means, mean_squares = ratio(first, totals), ratio(second, totals[:n_arms])
        variance = (mean_squares - np.square(means[:n_arms])).mean(axis=0)
        sd = np.sqrt(np.where(variance > 1e-12 * mean_squares.mean(axis=0), variance, 0))
        return Differences(names, *(ratio(np.ptp(part, axis=0), sd) for part in np.split(means, 2)))

    columns = [design.columns[design.reported[i]] for i in main]
    many = [j for j, i in enumerate(main) if not balance.is_binary(i)]
    pairs = [(j, k) for j, k in combinations(range(len(main)), 2) if columns[j].variables != columns[k].variables]
    left, right = [j for j, _ in pairs], [k for _, k in pairs]
    return (
        differences(
            [f"{columns[j].name}{power}" for power in "²³" for j in many],
            np.hstack([products[:, many, many], cubes[:, many]]),
            np.hstack([products_squared[:, many, many], cubes_squared[:, many]]),
        ),
        differences(
            [f"{columns[j].name} × {columns[k].name}" for j, k in pairs],
            products[:, left, right],
            products_squared[:, left, right],
        ),
    )


def compare_distributions(balance: ArmBalance) -> tuple[Differences, Differences]:
    """The KS distance on every reported column, and the overlap coefficient on the main ones, from one sort of each."""
    design, n_arms, main = balance.design, len(balance.arms), main_columns(balance.design)
    weights = np.concatenate([own * balance.arms.member for own in (balance.before, balance.after)])
    sizes, means = weights[:n_arms].sum(axis=1), balance.moments.mean[: 2 * n_arms]
    pairs = [(a + stage, b + stage) for stage in (0, n_arms) for a, b in balance.pairs]

    def measures(i: int) -> tuple[list[float], list[float]]:
        values = design.matrix.column(design.reported[i])
        if is_two_valued(values) and (low := values.min()) < (high := values.max()):  # Its mean says all.
            curves = np.column_stack([(high - means[:, i]) / (high - low), np.ones(2 * n_arms)])
        else:
            curves = distribution_functions(values, weights)
        shares = np.diff(curves[:, _decile_ends(sizes @ curves[:n_arms] / sizes.sum())], prepend=0)
        distances = [np.abs(curves[a] - curves[b]).max() for a, b in pairs]
        return distances, [np.minimum(shares[a], shares[b]).sum() for a, b in pairs]

    found = np.reshape(list(in_parallel(measures, range(len(design.reported)))), (-1, 2, 2, len(balance.pairs)))
    names = balance.names
    return (
        Differences(names, *found[:, 0].max(axis=-1).T),
        Differences([names[i] for i in main], *found[main, 1].min(axis=-1).T),
    )


def _decile_ends(pooled: Array) -> Codes:
    """Where each bin ends, among the distinct values of a distribution function.

    A value that fills a whole decile gets a bin to itself, or a rare 0 beside a common 1 would share its bin.
    """
    ends = np.searchsorted(pooled, np.arange(1, OVERLAP_BINS) / OVERLAP_BINS * (1 - 1e-12))
    before = ends[ends > 0] - 1
    return np.unique(np.r_[ends, before[pooled[before + 1] - pooled[before] >= 1 / OVERLAP_BINS], len(pooled) - 1])
