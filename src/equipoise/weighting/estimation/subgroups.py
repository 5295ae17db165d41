"""The subgroups of `effect(by=)`: reading them, and the balance within each."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from equipoise.data.rows import find_missing, missing_error
from equipoise.diagnostics.verdict import Finding
from equipoise.effects.subgroups import Subgroups
from equipoise.errors import DataError, OptionError, listing
from equipoise.numerics.moments import effective_sample_size
from equipoise.report.summary import Grid, fixed
from equipoise.weighting.analysis import PointAnalysis
from equipoise.weighting.prepare import read_groups
from equipoise.weighting.views.balance import Balance, check_balance


def read_subgroups(analysis: PointAnalysis, name: str, outcome: str) -> Subgroups:
    """The levels that the rows in the analysis have."""
    sample = analysis.sample
    if name in (sample.treatment.name, outcome):
        raise OptionError(
            f"by={name!r} is the {'outcome' if name == outcome else 'treatment'}.",
            "Subgroups must be defined by something that came before treatment.",
        )
    column = sample.table.column(name)
    if missing := find_missing({name: column}, sample.used):
        raise missing_error(missing, "Give those rows a subgroup of their own, or drop them before weighting.")
    subgroups = Subgroups(name, read_groups(name, column, analysis.kept))
    if len(subgroups) < 2:
        raise DataError(f"Every row has {subgroups.describe(0)}.", "Subgroups need at least two levels.")
    return subgroups


def subgroup_balances(analysis: PointAnalysis, subgroups: Subgroups) -> dict[Any, Balance]:
    balances = {}
    for group, level in enumerate(subgroups.groups.levels):
        fitted = replace(analysis.fitted, weights=subgroups.restrict(analysis.weights, group))
        balances[level] = check_balance(replace(analysis, fitted=fitted))
    return balances


def subgroup_grid(subgroups: Subgroups, balances: Mapping[Any, Balance]) -> Grid:
    """Each subgroup's size and worst imbalance."""
    rows = []
    for group, balance in enumerate(balances.values()):
        statistics = balance.statistics
        sizes = effective_sample_size(statistics.after, statistics.arms.codes, len(statistics.arms))
        largest, name = max(zip(map(abs, balance.columns["smd"]), statistics.names, strict=True), default=(0.0, ""))
        worst = f"{fixed(largest)} ({name})" if name else ""
        n_rows = int((statistics.before > 0).sum())
        rows.append((subgroups.describe(group), n_rows, ", ".join(fixed(size, 1) for size in sizes), worst))
    return Grid(dict(zip(("Subgroup", "Rows", "ESS by arm", "Largest |SMD|"), zip(*rows, strict=True), strict=True)))


def subgroup_findings(subgroups: Subgroups, balances: Mapping[Any, Balance]) -> tuple[Finding, ...]:
    """Only a caution, since chance alone unbalances a small subgroup."""
    failed = [subgroups.describe(i) for i, balance in enumerate(balances.values()) if balance.verdict.status == "fail"]
    problem = f"The arms are not balanced where {listing(failed, conjunction='or')}, so an effect there may be biased."
    advice = f"See subgroup_balance; weight(by={subgroups.name!r}) fits each subgroup apart."
    return (Finding("caution", "subgroup_balance", problem, advice),) if failed else ()
