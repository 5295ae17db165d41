"""The verdict on a design: which checks fail, which call for caution, and what to try."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from equipoise.diagnostics.balance import ArmBalance, imbalance
from equipoise.diagnostics.overlap import WeightSummary
from equipoise.diagnostics.target_balance import DoseBalance, TargetBalance
from equipoise.errors import listing
from equipoise.methods.base import Method
from equipoise.methods.conditions import Balancing
from equipoise.methods.stratify import Stratify
from equipoise.methods.whole_distribution import WholeDistribution
from equipoise.numerics.arrays import Array

MAX_SMD = 0.1
MAX_CORRELATION = 0.1
MAX_R_SQUARED = 0.25
MAX_VARIANCE_RATIO = 2.0
MAX_KS = 0.1
MIN_ESS = 30
MIN_ESS_SHARE = 0.25
MAX_WEIGHT_SHARE = 0.05

_RICHER_MODEL = "Add squares, splines or interactions of these to the formula"
_THIN_OVERLAP = (
    'Look at overlap(). With a score model, estimand="ATO" or trim() would target people whom the data can compare.'
)
_THIN_DOSES = "Look at overlap() for the doses that rest on few rows, and consider a narrower range of doses."


@dataclass(frozen=True)
class Finding:
    level: Literal["fail", "caution"]
    check: str
    problem: str
    advice: str

    def __str__(self) -> str:
        return f"{self.problem} {self.advice}"


@dataclass(frozen=True)
class Verdict:
    """About measured covariates only: no diagnostic can show that confounding is absent."""

    findings: tuple[Finding, ...]

    @property
    def status(self) -> Literal["pass", "caution", "fail"]:
        """`"pass"`, or the worst `level` of its `findings`: `"caution"` or `"fail"`."""
        levels = {finding.level for finding in self.findings}
        return "fail" if "fail" in levels else "caution" if levels else "pass"

    def __str__(self) -> str:
        headline = {
            "pass": "Pass. The measured covariates pass these checks; unmeasured ones cannot be checked.",
            "caution": "Caution. No check fails, but read the points below before relying on an effect.",
            "fail": "Fail. Do not rely on an effect from these weights.",
        }
        return headline[self.status]


def balance_findings(balance: ArmBalance, statistics: Sequence[str], method: Method | None = None) -> Iterator[Finding]:
    """`method` is what fitted the weights, so that the advice can name its own options."""
    names = balance.names
    yield from _mean_findings(balance, method)
    if "variance_ratio" in statistics:
        ratios, _ = balance.worst("variance_ratio")
        distance, limit = imbalance("variance_ratio", ratios), np.log(MAX_VARIANCE_RATIO)
        # A binary column's variance follows from its mean, which has been checked already.
        distance[[i for i in np.flatnonzero(distance > limit).tolist() if balance.is_binary(i)]] = 0
        if culprits := beyond(names, ratios, distance, limit):
            problem = (
                f"The variance ratio is outside {1 / MAX_VARIANCE_RATIO} to {MAX_VARIANCE_RATIO:g} for {culprits}."
            )
            yield Finding("caution", "variance_ratio", problem, _own_remedy(method, 2) or f"{_RICHER_MODEL}.")
    if "ks" in statistics:
        ks, _ = balance.worst("ks")
        if culprits := beyond(names, ks, ks, MAX_KS):
            yield Finding("caution", "ks", f"The KS distance is above {MAX_KS} for {culprits}.", f"{_RICHER_MODEL}.")


def _own_remedy(method: Method | None, moment: int) -> str | None:
    """For an imbalance in means (1) or variances (2), where an option serves better than a richer formula."""
    if isinstance(method, Balancing) and moment == 1 and method.tolerance > MAX_SMD:
        return f"Lower the tolerance from {method.tolerance:g}."
    if isinstance(method, Balancing | WholeDistribution) and method.moments < moment:
        return f"With these in the formula, moments={moment} balances their {('means', 'variances')[moment - 1]}."
    if isinstance(method, Stratify):
        return 'Ask for more strata, enrich the model of the score, or use method="entropy".'
    return None


def _mean_findings(balance: ArmBalance, method: Method | None) -> Iterator[Finding]:
    if isinstance(balance, DoseBalance):
        check, statistic, limit = "correlation", "correlation", MAX_CORRELATION
        measure, drift = f"The correlation with {balance.arms.name}", "The weighted sample is"
        advice = f'{_RICHER_MODEL}, or use method="entropy", which removes these correlations exactly.'
    elif isinstance(balance, TargetBalance):
        check, statistic, limit = "censoring", "smd", MAX_SMD
        measure, drift = "The standardised difference between those who stayed and everyone", "Those who stayed are"
        advice = f"{_RICHER_MODEL} in censoring=."
    else:
        check, statistic, limit = "smd", "smd", MAX_SMD
        measure, drift = "The standardised difference", "The arms agree, but one is"
        advice = (
            f'{_RICHER_MODEL}, or use method="entropy" or a logistic model\'s estimand="ATO": both balance exactly.'
        )
    values, _ = balance.worst(statistic)
    if culprits := beyond(balance.names, values, np.abs(values), limit):
        yield Finding("fail", check, f"{measure} is above {limit} for {culprits}.", _own_remedy(method, 1) or advice)
        return
    distance = np.abs(balance.from_target("smd")).max(axis=0)
    if culprits := beyond(balance.names, distance, distance, MAX_SMD):
        problem = f"{drift} more than {MAX_SMD} SD from the target population for {culprits}."
        yield Finding("caution", "target", problem, "The effect may describe other people than you intend.")


def density_findings(name: str, r_squared: float) -> Iterator[Finding]:
    """For density-ratio weights, given the share of the numerator's variance that the denominator's model explains."""
    if r_squared >= MAX_R_SQUARED:
        yield Finding(
            "caution",
            "r_squared",
            f"The model for {name} has an R² of {r_squared:.2f}. From {MAX_R_SQUARED} up, normal density-ratio weights "
            "have infinite variance, so estimates are unstable and intervals too narrow.",
            'Use method="entropy".',
        )


def weight_findings(summary: WeightSummary, group: str, *, dose: bool = False) -> Iterator[Finding]:
    if summary.total == 0:
        yield Finding("fail", "ess", f"No row with {group} has any weight.", "The arms have nobody in common.")
        return
    if dose and summary.ess < 2:  # Its correlations are then mere rounding, and may well be 0.
        problem = f"One row carries {summary.largest_share:.1%} of the weight, which leaves no doses to compare."
        yield Finding("fail", "ess", problem, 'Look for a wild dose or covariate value, or use method="entropy".')
        return
    if summary.ess < max(MIN_ESS, MIN_ESS_SHARE * summary.n):
        rows = f"{summary.n:,} rows" if dose else f"{summary.n:,} rows with {group}"
        problem = f"The {rows} have an effective sample size of {summary.ess:,.1f}."
        few_rows = summary.ess >= MIN_ESS_SHARE * summary.n and summary.n < 2 * MIN_ESS
        thin = _THIN_DOSES if dose else _THIN_OVERLAP
        yield Finding("caution", "ess", problem, "Intervals from so few may be too narrow." if few_rows else thin)
    if summary.largest_share > max(MAX_WEIGHT_SHARE, 3 / summary.n):
        problem = f"One row carries {summary.largest_share:.1%} of the weight{'' if dose else f' of {group}'}."
        yield Finding("caution", "largest_weight", problem, "See whether truncate() changes the answer.")


def beyond(names: Sequence[str], values: Array, distance: Array, limit: float) -> str:
    """The covariates past a limit, worst first and with their values, or nothing."""
    past = np.flatnonzero(distance > limit * (1 + 1e-6))  # A method told to balance to the limit lands just on it.
    return listing((f"{names[i]} ({values[i]:.3g})" for i in past[np.argsort(-distance[past], kind="stable")]), limit=5)
