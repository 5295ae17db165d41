"""Rules for leaving out rows with extreme scores, and for capping extreme weights."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from equipoise.diagnostics.overlap import common_support, within
from equipoise.errors import OptionError, check_choice
from equipoise.numerics.arrays import Array, Mask
from equipoise.numerics.moments import weighted_quantiles
from equipoise.numerics.stages import Capped, Stage

RULES = ("common_support", "separation", "crump", "sturmer")


@dataclass(frozen=True)
class Trim:
    """The arguments of `Weighting.trim`."""

    scores: tuple[float, float] | None = None
    rule: str | None = None
    quantile: float | None = None

    def __post_init__(self) -> None:
        if (self.scores is None) == (self.rule is None):
            raise OptionError("trim() takes one of scores= and rule=.", "For example, scores=(0.1, 0.9).")
        if self.scores is not None:
            object.__setattr__(self, "scores", fractions("scores", self.scores))
        else:
            check_choice("rule", self.rule, RULES)
        if self.quantile is not None and self.rule != "sturmer":
            raise OptionError('quantile= belongs to rule="sturmer".', "Leave it out.")
        if self.quantile is not None and not (isinstance(self.quantile, Real) and 0 <= self.quantile < 0.5):
            raise OptionError(f"quantile={self.quantile!r} is not from 0 to 0.5.", "The usual choice is 0.05.")

    @property
    def _tail(self) -> float:
        return 0.05 if self.quantile is None else self.quantile

    def keep(self, probabilities: Array, member: Mask, case_weights: Array) -> Mask:
        """(..., n), from (..., arms, n) probabilities."""
        weights = member * case_weights[..., None, :]
        if self.scores is not None:
            return within(probabilities[..., 1:, :] if member.shape[-2] == 2 else probabilities, *self.scores)
        if self.rule == "common_support":
            return within(probabilities, *common_support(probabilities, weights > 0))
        if self.rule == "sturmer":
            return within(probabilities, weighted_quantiles(probabilities, weights, np.array([self._tail])), 1.0)
        if self.rule == "crump":
            return _crump(probabilities, case_weights)
        return np.asarray((probabilities > 0).all(axis=-2))

    def describe(self) -> str:
        """Who is kept."""
        if self.scores is not None:
            return f"scores from {self.scores[0]:g} to {self.scores[1]:g}"
        return {
            "common_support": "scores in the common support",
            "separation": "a chance of every arm",
            "crump": "scores that pass Crump's rule",
            "sturmer": f"scores that pass Stürmer's rule at {100 * self._tail:g}%",
        }[str(self.rule)]


def _crump(probabilities: Array, case_weights: Array) -> Mask:
    """The rows that minimise the ATE's variance bound E[g | kept] / P(kept), where g = Σₖ 1/pₖ."""
    with np.errstate(divide="ignore", invalid="ignore"):
        g, case_weights = np.broadcast_arrays((1 / probabilities).sum(axis=-2), case_weights)
        order = g.argsort(axis=-1)
        ordered, weights = np.take_along_axis(g, order, -1), np.take_along_axis(case_weights, order, -1)
        bound = (weights * ordered).cumsum(axis=-1) / np.square(weights.cumsum(axis=-1))
    # The bound has no minimum part-way through a run of ties, so the best prefix is a threshold on g.
    best = np.where(np.isfinite(bound), bound, np.inf).argmin(axis=-1, keepdims=True)
    threshold = np.take_along_axis(ordered, best, -1)[..., None]
    return np.asarray(within(g[..., None, :], 0.0, threshold) & np.isfinite(g))


@dataclass(frozen=True)
class Truncation:
    """The arguments of `Weighting.truncate`."""

    cap: float | None = None
    quantiles: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if (self.cap is None) == (self.quantiles is None):
            raise OptionError("truncate() takes one of cap= and quantiles=.", "For example, quantiles=(0.01, 0.99).")
        if self.quantiles is not None:
            object.__setattr__(self, "quantiles", fractions("quantiles", self.quantiles))
        elif not (isinstance(self.cap, Real) and self.cap > 0):
            raise OptionError(f"cap={self.cap!r} is not a positive number.", "Give the largest weight to allow.")

    def apply(self, factor: Stage, case_weights: Array) -> Capped:
        if self.quantiles is None:
            return Capped(factor, np.zeros(1), np.array([self.cap], float))
        bounds = weighted_quantiles(factor.values, case_weights * (factor.values > 0), np.array(self.quantiles))
        return Capped(factor, bounds[..., :1], bounds[..., 1:])

    def describe(self) -> str:
        if self.quantiles is None:
            return f"capped at {self.cap:g}"
        return f"held between their {100 * self.quantiles[0]:g}% and {100 * self.quantiles[1]:g}% quantiles"


def fractions(option: str, pair: Any) -> tuple[float, float]:
    try:
        lower, upper = map(float, pair)
    except (TypeError, ValueError):
        lower = upper = np.nan
    if not 0 <= lower < upper <= 1:
        raise OptionError(f"{option}={pair!r} is not a range within 0 to 1.", f"Pass {option}=(lower, upper).")
    return lower, upper
