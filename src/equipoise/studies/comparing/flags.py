"""What a reader of a comparison must not overlook."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from equipoise.diagnostics.verdict import MAX_SMD
from equipoise.errors import count, listing
from equipoise.numerics.arrays import ratio
from equipoise.studies.comparing.profile import Estimated, Profile

AGREEMENT = 1.0  # Two estimates agree within this many of the smaller standard error,
DISAGREEMENT = 2.0  # and disagree beyond this many of the larger.


@dataclass(frozen=True)
class Flag:
    """A warning about some rows of a comparison.

    `kind` is `"failed"`, `"target"`, `"numerator"`, `"truncated"`, `"poor_balance"`, `"false_agreement"` or
    `"disagreement"`.
    """

    kind: str
    methods: tuple[str, ...]
    message: str

    def __str__(self) -> str:
        return self.message


def find_flags(profiles: Mapping[str, Profile]) -> Iterator[Flag]:
    for label, profile in profiles.items():
        if profile.problem is not None:
            what = "could not be fitted" if profile.weighting is None else "gives no effect"
            yield Flag("failed", (label,), f"{label} {what}. {profile.problem}")
    fitted = {label: profile for label, profile in profiles.items() if profile.weighting is not None}
    yield from _targets(fitted)
    yield from _numerators(fitted)
    if capped := {label: profile.n_capped for label, profile in fitted.items() if profile.n_capped}:
        counts = listing(f"{label} ({count(n, 'weight')})" for label, n in capped.items())
        words = f"Truncation changed {counts}. Capped weights stand for a somewhat different population."
        yield Flag("truncated", tuple(capped), words)

    effects = {label: profile.effect for label, profile in fitted.items() if profile.effect is not None}
    poor = {
        label: p.statistics["imbalance"]
        for label, p in fitted.items()
        if p.statistics["imbalance"] > MAX_SMD * (1 + 1e-6)
    }
    if poor:
        values = listing(f"{label} ({value:.3f})" for label, value in poor.items())
        yield Flag("poor_balance", tuple(poor), f"The largest imbalance is above {MAX_SMD} for {values}.")
    # Only rows with one target answer one question, and a row nearly always agrees with its own truncation.
    pairs = [(one, two) for one, two in permutations(effects, 2) if fitted[one].population == fitted[two].population]
    apart = [(one, two) for one, two in pairs if (fitted[one].variant_of or one) != (fitted[two].variant_of or two)]
    close = (one for one, two in apart if one in poor and _gap(effects[one], effects[two], np.minimum) <= AGREEMENT)
    if agreeing := tuple(dict.fromkeys(close)):
        words = (
            f"With {listing(agreeing)} the estimate is within a standard error of another method's, yet balance is "
            "poor. That agreement is no reassurance: methods can share a bias."
        )
        yield Flag("false_agreement", agreeing, words)
    gaps = {(one, two): _gap(effects[one], effects[two], np.maximum) for one, two in pairs}
    if wide := {pair: gap for pair, gap in gaps.items() if gap > DISAGREEMENT}:
        one, two = widest = max(wide, key=wide.__getitem__)
        words = f"{one} and {two} are {wide[widest]:.1f} standard errors apart, so the answer depends on the method."
        yield Flag("disagreement", widest, words)


def _targets(fitted: Mapping[str, Profile]) -> Iterator[Flag]:
    """Each row against the first."""
    (first, base), *others = fitted.items()
    for label, profile in others:
        if profile.population != base.population:
            yield Flag("target", (label,), f"{label} has another target than {first}. It is the {profile.population}.")
        elif profile.target is not None and base.target is not None:
            shares = [ratio(own, own.sum()) for own in (profile.target, base.target)]  # Separation can empty a target.
            moved = np.abs(shares[0] - shares[1]).sum() / 2
            if moved > 1e-9:
                words = f"{label} has another target than {first}: {moved:.1%} of its weight lies on other rows."
                yield Flag("target", (label,), words)


def _numerators(fitted: Mapping[str, Profile]) -> Iterator[Flag]:
    """Only weightings that were fitted beforehand can differ in this."""
    (first, base), *others = fitted.items()
    if differing := tuple(label for label, profile in others if profile.numerator != base.numerator):
        words = (
            f"The numerator of {listing(differing)} is not that of {first}, so the sizes of their weights cannot be "
            "compared. Fit them all with one stabilize=."
        )
        yield Flag("numerator", differing, words)


def _gap(one: Estimated, two: Estimated, which: np.ufunc) -> float:
    """The largest distance between their estimates of a contrast, in the smaller or larger of their standard errors."""
    if list(one.names) != list(two.names):
        return np.nan
    first, second = (
        np.log(e.columns["estimate"]) if e.ratio else np.asarray(e.columns["estimate"]) for e in (one, two)
    )
    return float((np.abs(first - second) / np.maximum(which(one.columns["se"], two.columns["se"]), 1e-300)).max())
