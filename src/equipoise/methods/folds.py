"""Folds for cross-fitting and cross-validation: seeded, stratified by the treatment, and never splitting a cluster."""

import numpy as np

from equipoise.data.sample import Sample
from equipoise.data.treatment import Arms
from equipoise.errors import DataError, count
from equipoise.methods.numbers import check_number
from equipoise.numerics.arrays import Array, Codes

MAX_FOLDS = 100
DOSE_STRATA = 10


def check_folds(n_folds: object, least: int = 2) -> None:
    check_number("folds", n_folds, least, MAX_FOLDS, "5 is usual.", whole=True)


def make_folds(sample: Sample, n_folds: int) -> Codes:
    """Each row's fold, from 0. A row outside the analysis is in fold 0, where its case weight of 0 keeps it idle.

    Folds depend on the sample alone, so trimming leaves them as they are, and a row that a bootstrap draws twice is
    never on both sides of a split.
    """
    rows = np.flatnonzero(sample.case_weights > 0)
    units = np.arange(len(rows))
    if sample.clusters is not None:
        _, units = np.unique(sample.clusters.of_row[rows], return_inverse=True)
    sizes = np.bincount(units)
    if len(sizes) < n_folds:
        raise DataError(
            f"{count(len(sizes), 'row' if sample.clusters is None else 'cluster')} cannot fill {n_folds} folds.",
            "Ask for fewer folds, or use a method that needs none.",
        )
    treatment = sample.treatment
    if isinstance(treatment, Arms):
        strata = _rarest_arm(treatment.codes[rows], units)
    else:
        strata = _dose_band(np.bincount(units, treatment.values[rows]) / sizes)
    # Dealing the units out in turn, like with like, evens out both the treatment and the number of rows.
    order = np.lexsort((np.random.default_rng(sample.seed).random(len(sizes)), np.log2(sizes).astype(int), strata))
    folds = np.zeros(sample.n_rows, np.intp)
    folds[rows] = (order.argsort() % n_folds)[units]
    return folds


def _rarest_arm(codes: Codes, units: Codes) -> Codes:
    """For each unit, the rank by size of the smallest arm that it has a row in. Labels play no part."""
    _, first, arms, sizes = np.unique(codes, return_index=True, return_inverse=True, return_counts=True)
    rarest = np.full(units.max() + 1, len(sizes))
    np.minimum.at(rarest, units, np.lexsort((first, sizes)).argsort()[arms])
    return rarest


def _dose_band(doses: Array) -> Codes:
    return np.searchsorted(np.quantile(doses, np.arange(1, DOSE_STRATA) / DOSE_STRATA), doses)
