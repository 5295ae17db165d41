"""What a report may say about the covariates without describing any group of only a few people."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import numpy as np

from equipoise.data.columns import Column, Factor, as_factor
from equipoise.data.design import INTERCEPT, Design, DesignColumn
from equipoise.data.expressions import MISSING_LEVEL
from equipoise.diagnostics.covariates import Covariate, Covariates, is_two_valued, plain_terms
from equipoise.diagnostics.small_cells import (
    cell_totals,
    crossed,
    determined_by_margins,
    exceptions,
    has_small,
    merge_levels,
    numbered,
)
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array
from equipoise.numerics.ranks import leading
from equipoise.numerics.threads import in_parallel
from equipoise.weighting.analysis import PointAnalysis
from equipoise.weighting.reporting.redaction import rare_labels, rare_levels, redact
from equipoise.weighting.views.groups import Groups

OTHER = "other"
MAX_COVARIATES = 120


@dataclass(frozen=True, eq=False)
class Shown:
    """A covariate as a report shows it. A factor keeps its codes, a byte a row; numbers are read again when needed."""

    name: str
    source: Covariate | Callable[[], Covariate]
    pooled: tuple[int, ...] = ()  # The original levels that its last level now holds.
    linked: tuple[Factor, ...] = ()  # Finer groups whose counts follow from its own and other covariates'.

    def read(self) -> Covariate:
        return self.source if isinstance(self.source, Covariate) else self.source()

    @property
    def factor(self) -> Factor | None:
        values = self.source.values if isinstance(self.source, Covariate) else None
        return values if isinstance(values, Factor) else None


@dataclass(frozen=True, eq=False)
class Disclosure:
    """Every cell is taken within an arm. With `least` at 1, nothing is merged or withheld."""

    groups: Groups
    least: int
    imputations: tuple[PointAnalysis, ...] = ()  # Whose findings the report also prints.

    @property
    def private(self) -> bool:
        return self.least > 1

    @cached_property
    def small_groups(self) -> list[str]:
        """The arms so small that any comparison with them would describe their people."""
        everyone = [self.groups, *map(Groups, self.imputations)]
        sizes = (pair for groups in everyone for pair in zip(groups.names, cell_totals(groups.factor), strict=True))
        return list(dict.fromkeys(name for name, size in sizes if size < self.least))

    @cached_property
    def imbalance(self) -> dict[str, float]:
        """The covariates to report, each with its largest imbalance before weighting: of very many, the worst."""
        design, balance = self._design, self.groups.balance
        position = {name: i for i, name in enumerate(design.formula.variables)}
        sizes = np.abs([balance.statistics.worst(balance.stats[0], before=before)[0] for before in (False, True)])
        worst = np.zeros((len(position), 2))
        for column, own in zip(design.reported, sizes.T, strict=True):
            for name in design.columns[column].variables:
                worst[position[name]] = np.fmax(worst[position[name]], own)
        return {design.formula.variables[i]: worst[i, 1] for i in leading(MAX_COVARIATES, *worst.T).tolist()}

    @cached_property
    def shown(self) -> dict[str, Shown]:
        """The covariates that can be summarised, by name."""
        screened = list(in_parallel(partial(self._screened, self.groups.covariates()), list(self.imbalance)))
        shown = {own.name: own for own, _ in screened if own is not None}
        # Each entry is one factor, or several that are nested: their names, and their levels before and after merging.
        families: list[tuple[list[str], Factor, Factor]] = []
        for own, original in screened if self.private else ():
            if own is None or original is None or (merged := own.factor) is None:
                continue
            joined = [
                ([*names, own.name], joint, crossed(visible, merged))
                for names, whole, visible in families
                if (joint := determined_by_margins(whole, original))
            ]
            if any(self._has_small_cell(visible) for _, _, visible in joined):
                del shown[own.name]
                continue
            for names, _, visible in joined:
                shown |= {name: replace(shown[name], linked=(*shown[name].linked, visible)) for name in names}
            families += [([own.name], original, merged), *sorted(joined, key=lambda family: len(family[0]))[-1:]]
        return shown

    def _screened(self, covariates: Covariates, name: str) -> tuple[Shown | None, Factor | None]:
        """The covariate, if it is safe on its own, and a factor's levels before any were merged."""
        covariate = covariates[name]
        if isinstance(values := covariate.values, Factor):
            return self._merged(covariate, values), values
        return None if self.is_sparse(values, self.groups.factor) else Shown(name, lambda: covariates[name]), None

    def _merged(self, covariate: Covariate, values: Factor) -> Shown | None:
        counts = cell_totals(values, self.groups.factor)
        if not (pooled := merge_levels(counts, self.least)):
            return Shown(covariate.name, covariate)
        if not (kept := [level for level in range(len(counts)) if level not in pooled]):
            return None
        named = [str(values.levels[level]) for level in pooled if counts[level].sum() >= self.least][:2]
        label = " or ".join(named + [OTHER] * (len(named) < len(pooled)))
        labels = [values.levels[level] for level in kept]
        positions = np.full(len(counts), len(kept))
        positions[kept] = range(len(kept))
        merged = values.recode([*labels, f"{label} (merged)" if label in labels else label], positions)
        return Shown(covariate.name, replace(covariate, values=merged), tuple(pooled))

    def _has_small_cell(self, factor: Factor) -> bool:
        return has_small(cell_totals(factor, self.groups.factor), self.least)

    def is_sparse(self, values: Column, cells: Factor) -> bool:
        """Whether the mean of some cell would be that of only a few people, or tell how a few differ from the rest."""
        if not self.private:
            return False
        if isinstance(values, Factor):
            return has_small(cell_totals(values, cells), self.least)
        if not len(values):
            return False
        if is_two_valued(values):
            return has_small(cell_totals(numbered(values == values[0], 2), cells), self.least)
        return has_small(cell_totals(cells), self.least) or has_small(exceptions(values, cells), self.least)

    @cached_property
    def considered(self) -> list[int]:
        """The design's columns, but the intercept, that involve only the covariates to report."""
        columns, chosen = self._design.columns, set(self.imbalance)
        return [position for position in range(1, len(columns)) if chosen.issuperset(columns[position].variables)]

    @cached_property
    def open_columns(self) -> set[int]:
        """Those whose means and coefficients can be shown as they are."""
        design = self._design
        if not self.private:
            return set(self.considered)
        whole = {name for name, own in self.shown.items() if not own.pooled}
        plain, found = plain_terms(design.formula), set[int]()
        by_term: dict[str, list[int]] = {}
        for position in self.considered:
            by_term.setdefault(self._term(design.columns[position]), []).append(position)
        for term, positions in by_term.items():
            variables = set(design.columns[positions[0]].variables)
            if variables <= whole and (term in plain or self._is_safe(variables, positions)):
                found.update(positions)
        # A level that trimming has emptied still has a column, whose name holds its label.
        rare = [f"[{label}]" for label in self._rare_labels(" ".join(design.columns[i].name for i in found))]
        return {position for position in found if not any(label in design.columns[position].name for label in rare)}

    def _term(self, column: DesignColumn) -> str:
        """A flag for missing values counts as a term of its own."""
        is_flag = column.name == f"{column.term}[{MISSING_LEVEL}]" and column.term in self._design.scope.flagged()
        return column.name if is_flag else column.term

    def _is_safe(self, variables: set[str], positions: Sequence[int]) -> bool:
        """For a derived term, such as a product or a threshold: is every group that it helps to mark large enough?"""
        design, cells = self._design, self.groups.factor
        for own in (self.shown[name].factor for name in variables):
            cells = cells if own is None else crossed(cells, own)
        for position in self.considered:
            if variables.issuperset(design.columns[position].variables) and is_two_valued(
                values := self._column(position)
            ):
                cells = crossed(cells, numbered(values == values[0], 2))
        return not any(self.is_sparse(self._column(position), cells) for position in positions)

    def _column(self, position: int) -> Array:
        return self._design.matrix.column(position)[self.groups.rows]

    @property
    def _design(self) -> Design:
        return self.groups.analysis.sample.design

    @cached_property
    def balance_rows(self) -> tuple[list[int], list[tuple[str, Factor]], list[str]]:
        """The rows of the balance table to show, the terms whose last level is a merged one, and the terms withheld."""
        design, plain, considered = self._design, plain_terms(self._design.formula), set(self.considered)
        rows, merged, withheld = list[int](), [], []
        reported = [(row, position) for row, position in enumerate(design.reported) if position in considered]
        for term, run in groupby(reported, lambda pair: self._term(design.columns[pair[1]])):
            own, shown = list(run), self.shown.get(plain.get(term, ""))
            if open_rows := [row for row, position in own if position in self.open_columns]:
                rows += open_rows
            elif shown is not None and shown.pooled and shown.factor is not None:
                unmerged = {f"{term}[{level}]" for level in shown.factor.levels[:-1]}
                rows += [row for row, position in own if design.columns[position].name in unmerged]
                merged.append((term, shown.factor))
            else:
                withheld.append(term)
        return rows, merged, withheld

    @cached_property
    def open_coefficients(self) -> set[str]:
        """Not the intercept once anything is withheld, since it belongs to the reference levels."""
        columns = self._design.columns
        whole = not self.private or len(self.open_columns) == len(columns) - 1
        return {columns[position].name for position in self.open_columns} | ({INTERCEPT} if whole else set())

    def redact(self, text: str) -> str:
        return redact(text, self._rare_labels(text)) if self.private else text

    def _rare_labels(self, text: str) -> list[str]:
        """Of the model's factors, and of any other column: a censoring model or a rival weighting may have it."""
        found: list[str] = []
        for analysis in (self.groups.analysis, *self.imputations) if "[" in text else ():
            table, design = analysis.sample.table, analysis.sample.design
            found += rare_labels(text, design, analysis.kept)
            for name in set(table.names).difference(design.formula.variables):
                if f"{name}[" in text:
                    found += rare_levels(as_factor(table.column(name)), analysis.kept)
        return found
