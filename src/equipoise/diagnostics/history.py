"""Balance within one period, among units with the same treatment history."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from equipoise.numerics.arrays import Array, Codes, ratio
from equipoise.numerics.blocks import InMemory, Matrix, gram
from equipoise.numerics.linear import REDUNDANT, independent_columns, invert
from equipoise.numerics.moments import column_moments, effective_sample_size


@dataclass(frozen=True, eq=False)
class Cell:
    """One comparison, with a value for each column: a standardised difference or, for a dose, a correlation."""

    history: str
    n: int
    before: Array
    after: Array
    noise: float  # Roughly the standard deviation of `after` had treatment been randomised.
    information: float  # The cell's weight in its period's average, which depends on its counts alone.


def compare_arms(
    matrix: Matrix, histories: dict[str, Codes], codes: Codes, n_arms: int, before: Array, after: Array
) -> list[Cell]:
    """A cell for each history's rows in which two arms have weight. With more arms, the two furthest apart count.

    Differences are over the SD of the whole period, since a rare history has too few rows for its own.
    """
    moments = [
        column_moments(InMemory(matrix.take(rows)), codes[rows], n_arms, [before[rows], after[rows]], [])
        for rows in histories.values()
    ]
    totals = np.array([own.total[:n_arms] for own in moments])
    means, variances = (
        np.nan_to_num([getattr(own, name)[:n_arms] for own in moments]) for name in ("mean", "variance")
    )
    shares = ratio(totals, totals.sum(axis=0))
    by_arm = (shares * (variances + np.square(means - (shares * means).sum(axis=0)))).sum(axis=0)
    sd = np.sqrt(by_arm[totals.sum(axis=(0, 2)) > 0].mean(axis=0))

    cells = []
    for (history, rows), own in zip(histories.items(), moments, strict=True):
        arms = np.flatnonzero(own.total[n_arms:, 0] > 0)
        if len(arms) > 1:
            sizes = np.sort(effective_sample_size(after[rows], codes[rows], n_arms)[arms])
            information = 1 / (1 / np.bincount(codes[rows])[arms]).sum()
            smds = (_standardised(own.mean[arms + offset], sd, signed=n_arms == 2) for offset in (0, n_arms))
            cells.append(Cell(history, len(rows), next(smds), next(smds), (1 / sizes[:2]).sum() ** 0.5, information))
    return cells


def _standardised(means: Array, sd: Array, *, signed: bool) -> Array:
    difference = means[1] - means[0] if signed else np.ptp(means, axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(np.abs(difference) <= 1e-13 * np.abs(means[0]), 0.0, difference / sd)


def correlate_dose(block: Array, given: Array, dose: Array, before: Array, after: Array) -> list[Cell]:
    """Each column's partial correlation with the dose, given the columns that stand for history and an intercept."""
    if np.count_nonzero(after) < 3 or np.ptp(dose) == 0:
        return []
    k, stacked = len(given), np.vstack([given, dose - dose[0], block])

    def correlations(weights: Array) -> Array:
        products = gram(weights, stacked)
        inverse = invert(products[:k, :k], independent_columns(products[:k, :k]))
        left = products[k:, k:] - products[k:, :k] @ inverse @ products[:k, k:]
        squares = np.where(left.diagonal() > REDUNDANT * products.diagonal()[k:], left.diagonal(), 0.0)
        return ratio(left[0, 1:], np.sqrt(squares[0] * squares[1:]))

    noise = np.linalg.norm(after) / after.sum()
    return [Cell("any", len(dose), correlations(before), correlations(after), float(noise), len(dose))]


def average(cells: Sequence[Cell], *, signed: bool) -> Cell:
    """Over a period's histories. Noise averages out only among values that have a sign."""
    information = np.array([cell.information for cell in cells])
    shares = information / information.sum()
    noise = shares * [cell.noise for cell in cells]
    with np.errstate(invalid="ignore"):
        before, after = shares @ [cell.before for cell in cells], shares @ [cell.after for cell in cells]
    size = sum(cell.n for cell in cells)
    return Cell("any", size, before, after, float(np.linalg.norm(noise) if signed else noise.sum()), information.sum())
