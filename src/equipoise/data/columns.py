"""The two kinds of column: numbers, with NaN for missing, and factors."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias
from unicodedata import normalize

import numpy as np

from equipoise.errors import DataError, listing
from equipoise.numerics.arrays import Array, Codes, Mask

_TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


@dataclass(frozen=True, eq=False)
class Factor:
    """Each row's position in `levels`, or −1 where it is missing."""

    codes: Codes
    levels: tuple[Any, ...]
    declared: bool = False  # The user made it a factor, so labels that look like numbers are no mistake.
    zero_one: bool = False  # Its two levels are the labels of 0 and 1, as a Stata or SPSS file gives them.

    @property
    def truths(self) -> list[bool | None]:
        """Whether each level means yes, no, or neither."""
        meanings = [truth(level) for level in self.levels]
        return [False, True] if self.zero_one and None in meanings else meanings

    def recode(self, levels: Sequence[Any], positions: Sequence[int] | Codes) -> "Factor":
        """The factor in which old level i becomes `levels[positions[i]]`, or missing if that position is −1."""
        lookup = np.array([*positions, -1], dtype=np.min_scalar_type(-len(levels) - 1))
        return Factor(lookup.take(self.codes), tuple(levels), self.declared)

    def restrict(self, rows: Mask | None = None) -> "Factor":
        """Without the levels that none of these rows has."""
        present = np.zeros(len(self.levels) + 1, bool)
        present[self.codes if rows is None else self.codes[rows]] = True
        present = present[:-1]
        if present.all():
            return self
        kept = [level for level, occurs in zip(self.levels, present, strict=True) if occurs]
        return self.recode(kept, np.where(present, present.cumsum() - 1, -1))

    def position(self, label: object) -> int | None:
        """Where a level is. Its text also matches, since the command line has only text."""
        matches = (i for i, level in enumerate(self.levels) if level == label or str(level) == str(label))
        return next(matches, None)

    def labels(self) -> list[Any]:
        """Each row's level, with None for missing."""
        return list(np.array([*self.levels, None], dtype=object)[self.codes])


Column: TypeAlias = Array | Factor


def is_missing(column: Column) -> Mask:
    return np.asarray(column.codes < 0 if isinstance(column, Factor) else np.isnan(column))


def as_factor(column: Column) -> Factor:
    """A column's distinct values as levels, in ascending order, and as `int` where they are whole."""
    if isinstance(column, Factor):
        return column
    if column.dtype == bool:
        return Factor(column.astype(np.int8), (False, True), declared=True).restrict()
    low, high = column.min().item(), column.max().item()
    if high - low < 127 and abs(low) < 2**52:  # The usual small codes need no sort.
        codes = (column - low).astype(np.int8)
        if column.dtype.kind != "f" or (low.is_integer() and (codes == column - low).all()):
            return Factor(codes, tuple(range(int(low), int(high) + 1)), declared=True).restrict()
    values, codes = np.unique(column, return_inverse=True)
    known = values[~np.isnan(values)]
    if known.dtype.kind == "f" and (np.abs(known) < 2**53).all() and (known == known.round()).all():
        known = known.astype(np.int64)
    return Factor(np.where(codes < len(known), codes, -1), tuple(known.tolist()), declared=True)


def truth(label: object) -> bool | None:
    """True for 1, true and yes in any letter case, False for their opposites, and None for anything else."""
    return _TRUTH.get(_folded(label))


def tidy_labels(name: str, factor: Factor) -> Factor:
    """Merge the spellings of yes and no, and of an accent. Refuse other labels that differ only in case or spaces."""
    spellings: dict[str, list[Any]] = {}
    for level in factor.levels:
        spellings.setdefault(_folded(level), []).append(level)
    if len(spellings) == len(factor.levels) or factor.declared:
        return factor
    for folded, levels in spellings.items():
        if len({normalize("NFC", str(level)) for level in levels}) > 1 and truth(folded) is None:
            raise DataError(
                f"Column {name!r} has labels that differ only in letter case or spaces: {listing(map(repr, levels))}.",
                "Give them one spelling or, if they do differ, make the column categorical.",
            )
    order = sorted(spellings)
    positions = [order.index(_folded(level)) for level in factor.levels]
    return factor.recode([spellings[folded][0] for folded in order], positions)


def refuse_disguised_numbers(name: str, factor: Factor, remedy: str) -> None:
    """A number column with a stray word in it arrives as text, and must not pass for a factor."""
    if factor.declared:
        return
    words = [level for level in factor.levels if not _is_number(level)]
    n_numbers = len(factor.levels) - len(words)
    if n_numbers >= max(2, len(words)) and not all(truth(level) is not None for level in factor.levels):
        cause = (
            f"also has {listing(map(repr, words), limit=3)}"
            if words
            else f"they are written as text, such as {factor.levels[0]!r}"
        )
        raise DataError(
            f"Column {name!r} holds numbers, but {cause}.",
            f"Make it numeric, leaving missing values empty; or, if they are labels, {remedy}.",
        )


def _folded(label: object) -> str:
    return normalize("NFC", str(label)).strip().casefold()


def _is_number(label: object) -> bool:
    try:
        float(re.sub(r"[,%$€£¥'\s]", "", str(label)).replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return False
    return True
