"""Balance within one period, among units with the same treatment history."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from equipoise.data.treatment import Arms
from equipoise.numerics.arrays import Array, Codes, ratio
from equipoise.numerics.blocks import InMemory, Matrix
from equipoise.numerics.linear import REDUNDANT, independent_columns, invert
from equipoise.numerics.moments import Moments, column_moments, effective_sample_size
from equipoise.numerics.products import gram


@dataclass(frozen=True, eq=False)
class Cell:
    """One comparison, with a value for each column: a standardised difference or, for a dose, a correlation."""

    history: str
    n: int
    before: Array
    after: Array
    noise: Array  # Roughly the standard deviation of `after` had treatment been randomised.
    information: float  # The cell's weight in its period's average, which depends on its counts alone.


def compare_arms(
    matrix: Matrix, histories: dict[str, Codes], arms: Arms, probabilities: Array, before: Array, after: Array
) -> list[Cell]:
    """A cell for each history's rows in which two arms have weight. With more arms, the two furthest apart count.

    Differences are over the SD of the whole period, since a rare history has too few rows for its own.
    """
    k = len(arms)

    def describe(rows: Codes) -> Moments:
        codes, chances = arms.codes[rows], probabilities[:, rows]
        arriving = after[rows] * chances[codes, np.arange(len(rows))]  # The weight before this period's treatment.
        spread = np.square(arriving) * ratio(np.ones(()), chances).sum(axis=0)
        return column_moments(InMemory(matrix.take(rows)), codes, k, [before[rows], after[rows]], [arriving, spread])

    moments = [describe(rows) for rows in histories.values()]
    sd, cells = _pooled_sd([own[:k] for own in moments]), []
    for (history, rows), own in zip(histories.items(), moments, strict=True):
        present = np.flatnonzero(own.total[k : 2 * k, 0] > 0)
        if len(present) > 1:
            # The scores say how much the difference would vary, rare large weights included, whether or not they were
            # drawn. An arm of a few rows has longer tails than that, which its effective size stands for.
            squares = own.total[-1] * (own.variance[-1] + np.square(own.mean[-1] - own.mean[-2]))
            sizes = np.sort(effective_sample_size(after[rows], arms.codes[rows], k)[present])
            noise = np.maximum(ratio(np.sqrt(squares) / own.total[-2], sd), np.sqrt((1 / sizes[:2]).sum()))
            information = 1 / (1 / np.bincount(arms.codes[rows])[present]).sum()
            unweighted, weighted = (_standardised(own.mean[present + start], sd, signed=k == 2) for start in (0, k))
            cells.append(Cell(history, len(rows), unweighted, weighted, noise, information))
    return cells


def _pooled_sd(by_history: list[Moments]) -> Array:
    """The root of the arms' mean variance, from each history's moments by arm."""
    totals = np.array([own.total for own in by_history])
    means, variances = np.nan_to_num([[own.mean for own in by_history], [own.variance for own in by_history]])
    shares = ratio(totals, totals.sum(axis=0))
    by_arm = (shares * (variances + np.square(means - (shares * means).sum(axis=0)))).sum(axis=0)
    return np.asarray(np.sqrt(by_arm[totals.sum(axis=(0, 2)) > 0].mean(axis=0)))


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

    shares = after / after.sum()
    centred = stacked[k:] - (stacked[k:] @ shares)[:, None]
    scaled = ratio(centred, np.sqrt(np.square(centred) @ shares)[:, None])
    noise = np.maximum(np.linalg.norm(shares * scaled[0] * scaled[1:], axis=-1), np.linalg.norm(shares))
    return [Cell("any", len(dose), correlations(before), correlations(after), noise, len(dose))]


def average(cells: Sequence[Cell], *, signed: bool) -> Cell:
    """Over a period's histories. Noise averages out only among values that have a sign."""
    information = np.array([cell.information for cell in cells])
    shares = information / information.sum()
    noise = shares[:, None] * [cell.noise for cell in cells]
    with np.errstate(invalid="ignore"):
        before, after = shares @ [cell.before for cell in cells], shares @ [cell.after for cell in cells]
    size = sum(cell.n for cell in cells)
    return Cell("any", size, before, after, np.linalg.norm(noise, 2 if signed else 1, axis=0), information.sum())
