"""What each covariate was taken to be, and whether one that was taken for a quantity is an id or a date."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from equipoise.data.columns import Factor
from equipoise.data.design import Design
from equipoise.data.sample import Sample
from equipoise.diagnostics.verdict import Finding
from equipoise.errors import count, listing
from equipoise.numerics.arrays import Array

_ID_NAME = re.compile(r"(?i:(^|[_. ])id|^seqn)$|[a-z]I[dD]$")
_LISTED = 12


def covariate_kinds(design: Design) -> dict[str, str]:
    """For each column that the terms read: `numbers`, `3 levels` and so on."""
    own = [column for column in design.columns if len(column.variables) == 1 and column.term == column.variables[0]]
    numbers = {column.term for column in own if not column.is_level}
    levels = Counter(column.term for column in own if column.is_level)

    def kind(name: str) -> str:
        if name in numbers or name in levels:
            return "numbers" if name in numbers else count(levels[name], "level")
        column = design.scope.glimpse(name)
        return count(len(column.levels), "level") if isinstance(column, Factor) else "numbers"

    return {name: kind(name) for name in design.formula.variables}


def covariate_facts(sample: Sample) -> Iterator[tuple[str, str]]:
    """The lines of a summary that say how the columns were read."""
    kinds = covariate_kinds(sample.design)
    numbers = [name for name, kind in kinds.items() if kind == "numbers"]
    factors = [f"{name} ({kind})" for name, kind in kinds.items() if kind != "numbers"]
    phrases = [
        f"{listing(names, _LISTED)} as {many if len(names) > 1 else one}"
        for names, one, many in ((numbers, "a number", "numbers"), (factors, "a factor", "factors"))
        if names
    ]
    yield "Covariates", "; ".join(phrases) or "none"
    alike: dict[str, list[str]] = {}
    for name in (sample.treatment.name, *kinds):
        if how := sample.table.how_read(name):
            alike.setdefault(how, []).append(name)
    if alike:
        yield "Read", "; ".join(f"{listing(names, _LISTED)} with {how}" for how, names in alike.items())


def identifier_findings(design: Design) -> Iterator[Finding]:
    """Ids and dates written as text are refused. Written as numbers, they can only be suspected."""
    for column, typical in zip(design.columns, design.shifts.tolist(), strict=True):
        name = column.name
        if column.variables != (name,) or abs(typical) < 2 or not typical.is_integer():
            continue
        values = np.asarray(design.scope.glimpse(name))
        if _all_whole(values[:64]) and (likeness := _likeness(name, values)):
            yield Finding(
                "caution",
                "identifier",
                f"{name} is used as a quantity, but it looks like {likeness}.",
                f"Leave it out, or recode it. If it is a quantity, write it as I({name}).",
            )


def _likeness(name: str, values: Array) -> str | None:
    if _ID_NAME.search(name):
        return "an id" if _all_whole(values) else None
    first = _known(values[:64])
    dated = len(first) and _are_dates(first)
    if not dated and len(set(first.tolist())) < len(first):
        return None
    values = _known(values)
    if dated:
        return "a date, written as 20200131 is" if _are_dates(values) else None
    # Among r whole numbers, n drawn at random all differ with a chance of about exp(−n² / 2r).
    dense = len(values) > 1 and np.ptp(values) < len(values) ** 2 / 20
    return "a serial number" if dense and _all_whole(values) and len(np.unique(values)) == len(values) else None


def _known(values: Array) -> Array:
    return np.asarray(values[np.isfinite(values)], float)


def _all_whole(values: Array) -> bool:
    return not (_known(values) % 1).any()


def _are_dates(values: Array) -> bool:
    parts = ((values // 10_000, 1900, 2100), (values // 100 % 100, 1, 12), (values % 100, 1, 31))
    return all(low <= part.min() and part.max() <= high for part, low, high in parts)
