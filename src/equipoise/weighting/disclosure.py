"""What a report may say about the covariates without describing any group of only a few people."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from equipoise.data.columns import Factor
from equipoise.data.design import INTERCEPT, Design, DesignColumn
from equipoise.data.expressions import MISSING_LEVEL
from equipoise.diagnostics.covariates import Covariate, is_two_valued, plain_terms, read_covariates
from equipoise.diagnostics.small_cells import (
    cell_totals,
    crossed,
    determined_by_margins,
    exceptions,
    has_small,
    merge_levels,
    numbered,
    rounded,
)
from equipoise.errors import DataError, listing
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array
from equipoise.numerics.blocks import InMemory
from equipoise.weighting.groups import Groups

OTHER = "other"


@dataclass(frozen=True, eq=False)
class Shown:
    """A covariate as a report shows it."""

    covariate: Covariate
    pooled: tuple[int, ...] = ()  # The original levels that its last level now holds.
    linked: tuple[Factor, ...] = ()  # Finer groups whose counts follow from its own and other covariates'.


@dataclass(frozen=True, eq=False)
class Disclosure:
    """Every cell is taken within an arm. With `least` at 1, nothing is merged or withheld."""

    groups: Groups
    least: int

    def __post_init__(self) -> None:
        sizes = zip(self.groups.names, cell_totals(self.groups.factor), strict=True)
        if few := [name for name, size in sizes if size < self.least]:
            raise DataError(
                f"Fewer than {self.least} rows have {listing(few, conjunction='or')}, so a summary would expose them.",
                "Merge or leave out that arm, or pass participants=True for a report that will not be shared.",
            )

    @property
    def private(self) -> bool:
        return self.least > 1

    @cached_property
    def shown(self) -> dict[str, Shown]:
        """The covariates that can be summarised, by name."""
        originals = {covariate.name: covariate for covariate in self.groups.covariates()}
        if not self.private:
            return {name: Shown(covariate) for name, covariate in originals.items()}
        shown = {name: own for name, covariate in originals.items() if (own := self._merged(covariate))}
        # Each entry is one factor, or several that are nested: their names, and their levels before and after merging.
        families: list[tuple[list[str], Factor, Factor]] = []
        for name in list(shown):
            original, merged = originals[name].values, shown[name].covariate.values
            if not (isinstance(original, Factor) and isinstance(merged, Factor)):
                continue
            joined = [
                ([*names, name], joint, crossed(visible, merged))
                for names, whole, visible in families
                if (joint := determined_by_margins(whole, original))
            ]
            if any(self._has_small_cell(visible) for _, _, visible in joined):
                del shown[name]
                continue
            for names, _, visible in joined:
                shown |= {own: replace(shown[own], linked=(*shown[own].linked, visible)) for own in names}
            families += [([name], original, merged), *sorted(joined, key=lambda family: len(family[0]))[-1:]]
        return shown

    def _merged(self, covariate: Covariate) -> Shown | None:
        values, arms = covariate.values, self.groups.factor
        if not isinstance(values, Factor):
            return None if self.is_sparse(values, arms) else Shown(covariate)
        counts = cell_totals(values, arms)
        if not (pooled := merge_levels(counts, self.least)):
            return Shown(covariate)
        if not (kept := [level for level in range(len(counts)) if level not in pooled]):
            return None
        named = [str(values.levels[level]) for level in pooled if counts[level].sum() >= self.least][:2]
        label = " or ".join(named + [OTHER] * (len(named) < len(pooled)))
        labels = [values.levels[level] for level in kept]
        positions = np.full(len(counts), len(kept))
        positions[kept] = range(len(kept))
        merged = values.recode([*labels, f"{label} (merged)" if label in labels else label], positions)
        return Shown(replace(covariate, values=merged), tuple(pooled))

    def _has_small_cell(self, factor: Factor) -> bool:
        return has_small(cell_totals(factor, self.groups.factor), self.least)

    def is_sparse(self, values: Array, cells: Factor) -> bool:
        """Whether the mean of some cell would be that of only a few people, or tell how a few differ from the rest."""
        if not self.private:
            return False
        if is_two_valued(values):
            return has_small(cell_totals(numbered(values == values[0], 2), cells), self.least)
        return has_small(cell_totals(cells), self.least) or has_small(exceptions(values, cells), self.least)

    @cached_property
    def open_columns(self) -> set[int]:
        """The design's columns whose means and coefficients can be shown as they are."""
        design = self._design
        if not self.private:
            return set(range(len(design.columns)))
        whole = {name for name, own in self.shown.items() if not own.pooled}
        plain, found = plain_terms(design.formula), set[int]()
        by_term: dict[str, list[int]] = {}
        for position, column in enumerate(design.columns[1:], 1):
            by_term.setdefault(column.name if self._is_flag(column) else column.term, []).append(position)
        for term, positions in by_term.items():
            variables = set(design.columns[positions[0]].variables)
            if variables <= whole and (term in plain or self._is_safe(variables, positions)):
                found.update(positions)
        return found

    def _is_flag(self, column: DesignColumn) -> bool:
        return column.name == f"{column.term}[{MISSING_LEVEL}]" and column.term in self._design.scope.flagged()

    def _is_safe(self, variables: set[str], positions: Sequence[int]) -> bool:
        """For a derived term, such as a product or a threshold: is every group that it helps to mark large enough?"""
        design, cells = self._design, self.groups.factor
        for own in (self.shown[name].covariate.values for name in variables):
            cells = crossed(cells, own) if isinstance(own, Factor) else cells
        for position, column in enumerate(design.columns[1:], 1):
            if variables.issuperset(column.variables) and is_two_valued(values := self._column(position)):
                cells = crossed(cells, numbered(values == values[0], 2))
        return not any(self.is_sparse(self._column(position), cells) for position in positions)

    def _column(self, position: int) -> Array:
        return self._design.matrix.column(position)[self.groups.rows]

    @property
    def _design(self) -> Design:
        return self.groups.analysis.sample.design

    def balance_rows(self) -> tuple[list[int], Design | None, list[str]]:
        """The rows of the balance table to show, a design of the merged levels to add, and the terms withheld."""
        design, plain = self._design, plain_terms(self._design.formula)
        rows, merged, withheld = list[int](), {}, []
        columns = [(row, design.columns[position]) for row, position in enumerate(design.reported)]
        for term, own in groupby(columns, lambda pair: pair[1].name if self._is_flag(pair[1]) else pair[1].term):
            own_rows, shown = [row for row, _ in own], self.shown.get(plain.get(term, ""))
            if design.reported[own_rows[0]] in self.open_columns:
                rows += own_rows
            elif shown is not None and isinstance(values := shown.covariate.values, Factor):
                for code, level in enumerate(values.levels):
                    column = DesignColumn(f"{term}[{level}]", term, (shown.covariate.name,), is_level=True)
                    merged[column] = values.codes == code
            else:
                withheld.append(term)
        if not merged:
            return rows, None, withheld
        matrix = np.zeros((len(merged), design.scope.n_rows))
        matrix[:, self.groups.rows] = list(merged.values())
        positions = tuple(range(len(merged)))
        added = Design(
            InMemory(matrix), tuple(merged), 0, positions, np.zeros(len(merged)), design.formula, design.scope
        )
        return rows, added, withheld

    def allows_coefficient(self, name: str) -> bool:
        """Nor the intercept once anything is withheld, since it belongs to the reference levels."""
        if not self.private or name == INTERCEPT:
            return not self.private or len(self.open_columns) == len(self._design.columns) - 1
        return any(self._design.columns[position].name == name for position in self.open_columns)

    def redact(self, text: str) -> str:
        """A finding or a line of the summary, without small counts, rare labels, or any one column's statistic."""
        if not self.private:
            return text
        for label in self._rare_labels:
            text = text.replace(f"[{label}]", "[a rare level]")
        text = re.sub(r" \((?:-?(?:[\d.]+(?:e[-+]\d+)?|inf)|nan)\)", "", text)
        text = re.sub(r"(\d rows?) of [\d,]*\d", r"\1", text)
        few = rf"(?<![\d,.])[1-{self.least - 1}] (row|weight)s?\b"
        text = re.sub(few, rf"fewer than {self.least} \1s", text)
        # The count of missing or separated rows, taken from that of a merged level, could leave a rare level's.
        return re.sub(r"(^In |\()(\d[\d,]*)(?= rows)", self._roughly, text)

    def _roughly(self, match: re.Match[str]) -> str:
        return f"{match[1]}about {int(rounded(np.array(int(match[2].replace(',', ''))), self.least)):,}"

    @cached_property
    def _rare_labels(self) -> list[str]:
        """Of the treatment's model and the censoring model alike. Trimming can leave a level with no rows."""
        design, censoring = self._design, self.groups.analysis.fitted.last.censoring
        formula = design.formula.plus(censoring.scores.models[0].design.formula.terms if censoring else ())
        used = slice(None) if design.scope.used is None else np.flatnonzero(design.scope.used)
        row_sets = [used] if self.groups.analysis.recipe.trims == () else [used, self.groups.rows]
        return [
            label
            for rows in row_sets
            for covariate in read_covariates(formula, design.scope, rows)
            for label in self._rare_levels(covariate)
        ]

    def _rare_levels(self, covariate: Covariate) -> Iterator[str]:
        if isinstance(values := covariate.values, Factor):
            yield from (str(values.levels[level]) for level in np.flatnonzero(cell_totals(values) < self.least))
