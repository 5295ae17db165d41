"""Saying, in the user's terms, who could not have been in some arm."""

from collections.abc import Sequence

import numpy as np

from equipoise.errors import listing
from equipoise.methods.scores import NamedModel
from equipoise.numerics.arrays import Mask
from equipoise.numerics.moments import column_moments


def separating_covariates(models: Sequence[NamedModel], separated: Mask, present: Mask) -> str:
    """The levels that only `separated` rows have, and any other covariates that take part in the separation."""
    names: list[str] = []
    for named in models:
        design = named.design
        terms = dict.fromkeys(design.columns[position].term for position in named.separating if position)
        if not terms:
            continue
        totals = column_moments(design.matrix, separated.astype(np.int8), 2, [present.astype(float)], [])
        elsewhere, among = np.nan_to_num(totals.mean)
        for term in terms:
            columns = [(i, design.columns[i]) for i in design.reported if design.columns[i].term == term]
            levels = [column.name for i, column in columns if column.is_level and among[i] > 0 and elsewhere[i] == 0]
            names += levels or [term]
    return listing(dict.fromkeys(names))
