"""A weighting's verdict, and its description in words."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from equipoise.data.treatment import Arms
from equipoise.diagnostics.interpretation import covariate_facts, identifier_findings
from equipoise.diagnostics.overidentification import j_tests
from equipoise.diagnostics.verdict import Verdict
from equipoise.errors import count, listing
from equipoise.report.summary import Facts, Grid, Summary, fixed, number
from equipoise.weighting.analysis import PointAnalysis
from equipoise.weighting.recipe import CENSORING
from equipoise.weighting.views.balance import Balance, check_balance, verdict_part
from equipoise.weighting.views.candidates import candidate_parts
from equipoise.weighting.views.overlap import Overlap

_CHECKED = ("smd", "variance_ratio")


def judge(analysis: PointAnalysis) -> Verdict:
    return _combine(_balances(analysis), Overlap(analysis))


def _balances(analysis: PointAnalysis) -> dict[str, Balance]:
    balances = {"Balance": check_balance(analysis, _CHECKED)}
    if analysis.recipe.lost is not None:
        balances["Follow-up"] = check_balance(analysis, of=CENSORING)
    return balances


def _combine(balances: dict[str, Balance], overlap: Overlap) -> Verdict:
    findings = sum((balance.verdict.findings for balance in balances.values()), overlap.verdict.findings)
    return Verdict((*findings, *identifier_findings(overlap.analysis.sample.design)))


def describe_weighting(analysis: PointAnalysis) -> Summary:
    balances, overlap = _balances(analysis), Overlap(analysis)
    arms: dict[str, list[Any]] = {
        overlap.heading: overlap.groups,
        "Rows": [arm.n for arm in overlap.by_arm],
        "ESS": [fixed(arm.ess, 1) for arm in overlap.by_arm],
        "Largest weight": [number(arm.largest_share * arm.total, 2) for arm in overlap.by_arm],
        "Its share": [f"{arm.largest_share:.1%}" for arm in overlap.by_arm],
    }
    checks = [(label, balance.worst) for label, balance in balances.items()]
    if (support := overlap.describe_support()) is not None:
        checks.append(("Support", support))
    if overlap.r_squared is not None:
        checks.append(("Dose model", f"R² = {fixed(overlap.r_squared)}"))
    return Summary(
        f"Weights for {analysis.sample.treatment.name}",
        [
            Facts(list(design_facts(analysis))),
            *candidate_parts(analysis),
            Grid(arms),
            Facts(checks),
            verdict_part(_combine(balances, overlap)),
        ],
    )


def design_facts(analysis: PointAnalysis) -> Iterator[tuple[str, str]]:
    """What was done, including everything that changed a row or a weight."""
    recipe, sample, options = analysis.recipe, analysis.sample, analysis.options
    treatment = sample.treatment
    if isinstance(treatment, Arms):
        others = [treatment.describe(arm) for arm in range(len(treatment)) if arm != treatment.reference]
        yield "Compares", f"{listing(others)} with {treatment.describe(treatment.reference)}"
    else:
        doses = treatment.values[analysis.kept]
        yield "Compares", f"doses of {treatment.name} from {doses.min():,.4g} to {doses.max():,.4g}"
    yield "Target", f"{recipe.estimand.name}: {analysis.population}"
    within = "" if options.by is None else f", fitted within each level of {options.by}"
    yield "Method", recipe.method.describe(sample.treatment) + within
    yield from covariate_facts(sample)
    if "numerator" in recipe.factors:
        given, symbol = options.stabilize, "P" if isinstance(treatment, Arms) else "f"
        numerator = f"{symbol}({treatment.name} | {given})" if isinstance(given, str) else f"P(treated) = {given}"
        yield "Stabilised", "by each arm's share of the sample" if given is True else f"by {numerator}"
    if recipe.lost is not None:
        yield "Lost", f"{count(int((recipe.lost & analysis.kept).sum()))}, modelled by {options.censoring}"
    yield from _changes(analysis)
    if redundant := dict.fromkeys(name for model in analysis.fit.models for name in model.redundant):
        yield "Redundant", f"{listing(redundant)}: determined by other columns, and left out of the fit"
    for test in j_tests(analysis.fit.models, analysis.clusters):
        yield "J test", test.describe()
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
