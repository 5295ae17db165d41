"""What the results that are computed from an effect share: one row for each of its contrasts."""

from collections.abc import Iterable
from itertools import takewhile
from typing import Any

import numpy as np

from equipoise.data.tables import Columns
from equipoise.effects.layout import Layout
from equipoise.errors import OptionError
from equipoise.numerics.arrays import Array, Codes


def contrast_labels(columns: Columns, rows: Iterable[int] | None = None) -> dict[str, list[Any]]:
    """The columns of an effect's table that say what each contrast is, for these of its rows or for all."""
    rows = range(len(columns["estimate"])) if rows is None else list(rows)
    return {name: [columns[name][row] for row in rows] for name in takewhile(lambda name: name != "estimate", columns)}


def cells_of(layout: Layout) -> Codes:
    """The position of the mean that each row's outcome counts towards; negative if none."""
    arms = layout.arms
    return (
        arms.codes
        if layout.subgroups is None
        else layout.subgroups.groups.codes.astype(np.intp) * len(arms) + arms.codes
    )


def only(values: Array) -> float:
    if len(values) > 1:
        raise OptionError(f"This effect has {len(values)} contrasts, not one.", "Read them from the table.")
    return float(values[0])
