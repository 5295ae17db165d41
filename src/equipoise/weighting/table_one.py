"""Table 1: who was in each arm, before and after weighting."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from equipoise.data.columns import Factor
from equipoise.diagnostics.covariates import Covariate
from equipoise.errors import OptionError
from equipoise.numerics.arrays import Array, indicators, ratio
from equipoise.numerics.moments import effective_sample_size
from equipoise.report.output import write_files
from equipoise.report.summary import Printable, Summary, fixed
from equipoise.report.text_table import Row, TextTable
from equipoise.weighting.analysis import PointAnalysis
from equipoise.weighting.groups import Groups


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
    member = indicators(groups.codes, n_groups)
    sets = (groups.before, groups.balancing)
    cells = _Cells(np.array([weights * member for weights in sets]), member.sum(axis=1))
    sizes = np.array([effective_sample_size(weights, groups.codes, n_groups) for weights in sets])
    rows = [
        Row("n", [*(f"{n:,}" for n in cells.sizes), ""] * 2),
        Row("Effective sample size", [text for own in sizes for text in (*(fixed(size, 0) for size in own), "")]),
    ]
    chosen = groups.covariates(covariates)
    for covariate in chosen:
        rows += _covariate_rows(covariate, cells, labels)

    note = "SMD is the absolute standardised mean difference, over the pooled SD before weighting"
    note += "." if n_groups == 2 else ", of the two groups furthest apart."
    note += " Weighted counts are scaled to the size of their group."
    if analysis.options.sampling_weights is not None:
        note += " Both halves include the sampling weights."
    if any(covariate.is_flag for covariate in chosen):
        note += " A variable with no levels listed counts 1 or yes."
    if any(covariate.filled is not None for covariate in chosen):
        note += " Means leave out missing values."
    names = [*groups.labelled(labels), "SMD"]
    headings = [(stage, name) for stage in ("Before weighting", "After weighting") for name in names]
    return TableOne(TextTable("Characteristic", headings, rows, note))


@dataclass(frozen=True, eq=False)
class _Cells:
    weights: Array  # (before and after, groups, n)
    sizes: Array

    def numbers(self, values: Array, known: Array | float) -> list[str]:
        weights = self.weights * known
        shares = ratio(weights, weights.sum(axis=-1, keepdims=True))
        means = shares @ values
        variances = np.vecdot(shares, np.square(values - means[..., None]))
        sds = np.sqrt(ratio(variances, 1 - np.vecdot(shares, shares)))  # With equal weights, the divisor is n − 1.
        decimals = int(np.clip(2 - np.floor(np.log10(sds[0].max() or 1)), 0, 6))
        texts = np.vectorize(lambda mean, sd: f"{fixed(mean, decimals)} ({fixed(sd, decimals)})")(means, sds)
        return _with_differences(np.where(shares.any(axis=-1), texts, ""), means, variances[0])

    def counts(self, rows: Array) -> list[str]:
        shares = ratio(self.weights @ rows, self.weights.sum(axis=-1))
        texts = np.vectorize(lambda n, share: f"{n:,.0f} ({100 * share:.1f})")(shares * self.sizes, shares)
        return _with_differences(texts, shares, np.maximum(shares[0] * (1 - shares[0]), 0))


def _with_differences(texts: Array, means: Array, variances: Array) -> list[str]:
    sd = np.sqrt(variances.mean())
    differences = [fixed(np.ptp(own) / sd) if sd > 1e-13 * np.abs(own).max() else "" for own in means]
    return [text for own, difference in zip(texts.tolist(), differences, strict=True) for text in (*own, difference)]


def _covariate_rows(covariate: Covariate, cells: _Cells, labels: Mapping[str, str]) -> Iterator[Row]:
    name, values, filled = covariate.name, covariate.values, covariate.filled
    label, known = labels.get(name, name), True if filled is None else ~filled
    if not isinstance(values, Factor):
        yield Row(f"{label}, mean (SD)", cells.numbers(values, known))
    elif covariate.is_flag and not any(f"{name}[{level}]" in labels for level in values.levels):
        yield Row(f"{label}, n (%)", cells.counts((values.codes == 1) & known))
    else:
        yield Row(f"{label}, n (%)", [""] * (2 * len(cells.sizes) + 2))
        for i, level in enumerate(values.levels):
            yield Row(labels.get(f"{name}[{level}]", str(level)), cells.counts((values.codes == i) & known), label)
    if filled is not None:
        yield Row("missing, n (%)", cells.counts(filled), label)
