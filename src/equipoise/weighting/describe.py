"""A weighting's verdict, and its description in words."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from equipoise.data.treatment import Arms
from equipoise.diagnostics.verdict import Verdict
from equipoise.errors import count, listing
from equipoise.report.summary import Facts, Grid, Summary, fixed, number
from equipoise.weighting.analysis import PointAnalysis
from equipoise.weighting.balance import Balance, check_balance, verdict_part
from equipoise.weighting.overlap import Overlap

_CHECKED = ("smd", "variance_ratio")


def judge(analysis: PointAnalysis) -> Verdict:
    return _combine(check_balance(analysis, _CHECKED), Overlap(analysis))


def _combine(balance: Balance, overlap: Overlap) -> Verdict:
    return Verdict(overlap.verdict.findings + balance.verdict.findings)


def describe_weighting(analysis: PointAnalysis) -> Summary:
    balance, overlap = check_balance(analysis, _CHECKED), Overlap(analysis)
    arms: dict[str, list[Any]] = {
        "Arm": overlap.groups,
        "Rows": [arm.n for arm in overlap.by_arm],
        "ESS": [fixed(arm.ess, 1) for arm in overlap.by_arm],
        "Largest weight": [number(arm.largest_share * arm.total, 2) for arm in overlap.by_arm],
        "Its share": [f"{arm.largest_share:.1%}" for arm in overlap.by_arm],
    }
    checks = [("Balance", _worst_imbalance(balance))]
    if (support := overlap.describe_support()) is not None:
        checks.append(("Support", support))
    return Summary(
        f"Weights for {analysis.sample.treatment.name}",
        [Facts(list(design_facts(analysis))), Grid(arms), Facts(checks), verdict_part(_combine(balance, overlap))],
    )


def design_facts(analysis: PointAnalysis) -> Iterator[tuple[str, str]]:
    """What was done, including everything that changed a row or a weight."""
    recipe, sample, options = analysis.recipe, analysis.sample, analysis.options
    if isinstance(arms := sample.treatment, Arms):
        others = [arms.describe(arm) for arm in range(len(arms)) if arm != arms.reference]
        yield "Compares", f"{listing(others)} with {arms.describe(arms.reference)}"
    yield "Target", f"{recipe.estimand.name}: {analysis.population}"
    within = "" if options.by is None else f", fitted within each level of {options.by}"
    yield "Method", recipe.method.describe(sample.treatment) + within
    yield "Covariates", listing(sample.design.formula.variables, limit=12) or "none"
    if "numerator" in recipe.factors:
        given = options.stabilize
        numerator = f"P({sample.treatment.name} | {given})" if isinstance(given, str) else f"P(treated) = {given}"
        yield "Stabilised", "by each arm's share of the sample" if given is True else f"by {numerator}"
    if recipe.lost is not None:
        yield "Lost", f"{count(int((recipe.lost & analysis.kept).sum()))}, modelled by {options.censoring}"
    yield from _changes(analysis)
    if redundant := dict.fromkeys(name for model in analysis.fit.models for name in model.redundant):
        yield "Redundant", f"{listing(redundant)}: determined by other columns, and left out of the fit"
    for note in analysis.fit.notes:
        yield "Note", note


def _changes(analysis: PointAnalysis) -> Iterator[tuple[str, str]]:
    sample, fitted = analysis.sample, analysis.fitted
    if n_dropped := analysis.n_dropped:
        causes = ["a missing value"] * (sample.missing == "drop")
        causes += ["a sampling weight of 0"] * (analysis.options.sampling_weights is not None)
        yield "Dropped", f"{count(n_dropped)} of {sample.n_rows:,}, for {listing(causes, conjunction='or')}"
    if incomplete := sample.design.scope.incomplete:
        yield "Filled in", listing(f"{name} ({count(int(rows.sum()))})" for name, rows in incomplete.items())
    for trim, before, after in zip(analysis.recipe.trims, fitted.rounds, fitted.rounds[1:], strict=False):
        n_trimmed = int(np.count_nonzero(before.case_weights) - np.count_nonzero(after.case_weights))
        yield "Trimmed", f"{count(n_trimmed)}, keeping those with {trim.describe()}; then refitted"
    for truncation, stage in zip(analysis.recipe.truncations, fitted.capped, strict=True):
        n_capped = int((stage.capped & analysis.kept).sum())
        yield "Truncated", f"{count(n_capped, 'weight')} {truncation.describe()}, which trades balance for stability"


def _worst_imbalance(balance: Balance) -> str:
    columns = balance.columns
    if not columns["covariate"]:
        return "no covariates to check"
    before, after = (np.abs(columns[name]) for name in ("smd_before", "smd"))
    return (
        f"the largest standardised difference is {fixed(after.max())} ({columns['covariate'][after.argmax()]}); "
        f"before weighting it was {fixed(before.max())} ({columns['covariate'][before.argmax()]})"
    )
