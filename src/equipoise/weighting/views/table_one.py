"""Table 1: who was in each arm, before and after weighting."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from equipoise.data.columns import Factor
from equipoise.diagnostics.covariates import Covariate
from equipoise.diagnostics.small_cells import numbered
from equipoise.errors import OptionError
from equipoise.numerics.arrays import Array, Codes, Mask, ratio
from equipoise.numerics.moments import effective_sample_size
from equipoise.numerics.threads import in_parallel
from equipoise.report.output import write_files
from equipoise.report.summary import Printable, Summary, fixed
from equipoise.report.text_table import Row, TextTable
from equipoise.weighting.analysis import PointAnalysis
from equipoise.weighting.views.groups import Groups


@dataclass(frozen=True, eq=False, repr=False)
class TableOne(Printable):
    """The baseline table of a paper."""

    content: TextTable

    def html(self) -> str:
        """A table element and its note, which a word processor also opens."""
        return self.content.html()

    def markdown(self) -> str:
        """A pipe table and its note."""
        return self.content.markdown()

    def latex(self) -> str:
        """A `tabular` and its note, for the package booktabs."""
        return self.content.latex()

    def csv(self) -> str:
        """The same cells, with each level beside its variable."""
        return self.content.csv()

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the table to a file.

        Args:
            path: Its ending chooses the format: `.html`, `.md`, `.tex` or `.csv`.
        """
        path = Path(path)
        formats = {".html": self.html, ".md": self.markdown, ".tex": self.latex, ".csv": self.csv}
        if (suffix := path.suffix.lower()) not in formats:
            raise OptionError(f"Cannot tell the format of {path.name!r}.", "End its name in .html, .md, .tex or .csv.")
        write_files({path: ('<meta charset="utf-8">\n' if suffix == ".html" else "") + formats[suffix]()})
        return path

    def summary(self) -> Summary:
        return Summary("Table 1", [self.content])


def table_one(
    analysis: PointAnalysis, covariates: str | Sequence[str] | None = None, *, labels: Mapping[str, str] | None = None
) -> TableOne:
    groups = Groups(analysis)
    labels, n_groups = groups.checked_labels(labels), len(groups.names)
    sets = (groups.before, groups.balancing)
    cells = _Cells.of(groups.factor, sets)
    sizes = np.array([effective_sample_size(weights, groups.codes, n_groups) for weights in sets])
    rows = [
        Row("n", [*(f"{n:,}" for n in cells.sizes), ""] * 2),
        Row("Effective sample size", [text for own in sizes for text in (*(fixed(size, 0) for size in own), "")]),
    ]
    chosen = groups.covariates(covariates)

    def describe(name: str) -> tuple[list[Row], bool, bool]:
        covariate = chosen[name]
        return list(_covariate_rows(covariate, cells, labels)), covariate.is_flag, covariate.filled is not None

    described = list(in_parallel(describe, list(chosen)))
    rows += [row for own, _, _ in described for row in own]

    note = "SMD is the absolute standardised mean difference, over the pooled SD before weighting"
    note += "." if n_groups == 2 else ", of the two groups furthest apart."
    note += " Weighted counts are scaled to the size of their group."
    if analysis.options.sampling_weights is not None:
        note += " Both halves include the sampling weights."
    if analysis.recipe.lost is not None:
        note += " Rows lost to follow-up count in n, and have no weight afterwards."
    if any(is_flag for _, is_flag, _ in described):
        note += " A variable with no levels listed counts those with 1 or yes."
    if any(incomplete for _, _, incomplete in described):
        note += " Means leave out missing values."
    names = [*groups.labelled(labels), "SMD"]
    headings = [(stage, name) for stage in ("Before weighting", "After weighting") for name in names]
    return TableOne(TextTable("Characteristic", headings, rows, note))


@dataclass(frozen=True, eq=False)
class _Cells:
    rows: list[Codes]  # Those of each group.
    weights: list[Array]  # For each group, (before and after, its rows).

    @classmethod
    def of(cls, groups: Factor, sets: Sequence[Array]) -> "_Cells":
        rows = [np.flatnonzero(groups.codes == group) for group in range(len(groups.levels))]
        return cls(rows, [np.array([weights[own] for weights in sets]) for own in rows])

    @property
    def sizes(self) -> Array:
        return np.array([len(own) for own in self.rows])

    def numbers(self, values: Array, filled: Mask | None) -> list[str]:
        found = []
        for rows, weights in zip(self.rows, self.weights, strict=True):
            own, weights = values[rows], weights if filled is None else weights * ~filled[rows]
            centre, total = own[0], weights.sum(axis=1)  # Sums of squares are safe about one of the values.
            own -= centre
            mean = ratio(weights @ own, total)
            variance = np.maximum(ratio(weights @ np.square(own), total) - np.square(mean), 0)
            found.append((total, centre + mean, variance, ratio(np.vecdot(weights, weights), np.square(total))))
        totals, means, variances, concentrations = np.transpose(found, (1, 2, 0))
        sds = np.sqrt(ratio(variances, 1 - concentrations))  # With equal weights, the divisor is n − 1.
        decimals = int(np.clip(2 - np.floor(np.log10(sds[0].max() or 1)), 0, 6))
        texts = np.vectorize(lambda mean, sd: f"{fixed(mean, decimals)} ({fixed(sd, decimals)})")(means, sds)
        return _with_differences(np.where(totals > 0, texts, ""), np.where(totals > 0, means, np.nan), variances[0])

    def counts(self, factor: Factor, filled: Mask | None = None) -> list[list[str]]:
        """The cells of each level."""
        found = []
        for rows, weights in zip(self.rows, self.weights, strict=True):
            codes = factor.codes[rows].astype(np.intp)
            known = weights if filled is None else weights * ~filled[rows]
            totals = np.array([np.bincount(codes, own, len(factor.levels)) for own in known])
            found.append(ratio(totals, weights.sum(axis=1, keepdims=True)))
        shares = np.transpose(found)  # (levels, before and after, groups)
        texts = np.vectorize(lambda n, share: f"{n:,.0f} ({100 * share:.1f})")(shares * self.sizes, shares)
        variances = np.maximum(shares[:, 0] * (1 - shares[:, 0]), 0)
        return [_with_differences(*level) for level in zip(texts, shares, variances, strict=True)]


def _with_differences(texts: Array, means: Array, variances: Array) -> list[str]:
    sd = np.sqrt(variances.mean())
    differences = [fixed(np.ptp(own) / sd) if sd > 1e-13 * np.abs(own).max() else "" for own in means]
    return [text for own, difference in zip(texts.tolist(), differences, strict=True) for text in (*own, difference)]


def _covariate_rows(covariate: Covariate, cells: _Cells, labels: Mapping[str, str]) -> Iterator[Row]:
    name, values, filled = covariate.name, covariate.values, covariate.filled
    label = labels.get(name, name)
    if not isinstance(values, Factor):
        yield Row(f"{label}, mean (SD)", cells.numbers(values, filled))
    elif covariate.is_flag and not any(f"{name}[{level}]" in labels for level in values.levels):
        yield Row(f"{label}, n (%)", cells.counts(values, filled)[1])
    else:
        yield Row(f"{label}, n (%)", [""] * (2 * len(cells.sizes) + 2))
        for level, own in zip(values.levels, cells.counts(values, filled), strict=True):
            yield Row(labels.get(f"{name}[{level}]", str(level)), own, label)
    if filled is not None:
        yield Row("missing, n (%)", cells.counts(numbered(filled, 2))[1], label)
