"""The scales on which two arms' means are compared."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from equipoise.errors import DataError
from equipoise.inference.intervals import Estimates, Intervals
from equipoise.numerics.arrays import Array

SCALES = {"difference": "difference", "ratio": "ratio", "odds_ratio": "odds ratio"}


@dataclass(frozen=True)
class Contrasts:
    """Each of `arms` minus the matching one of `references`, among means put on the log or logit scale for a ratio."""

    arms: tuple[int, ...]
    references: tuple[int, ...]
    scale: str = "difference"

    def __call__(self, means: Array) -> Array:
        if self.scale != "difference":
            means = np.log(means if self.scale == "ratio" else means / (1 - means))
        return np.asarray(means[list(self.arms)] - means[list(self.references)])

    def intervals(self, estimates: Estimates, level: float) -> Intervals:
        """As they are reported: a ratio and its interval are taken off the log scale."""
        intervals = estimates.intervals(level, self)
        return intervals if self.scale == "difference" else intervals.exponentiated()


def check_scale(scale: str, outcome: str, means: Array, groups: Sequence[str], noun: str = "mean") -> None:
    """Refuse a ratio that does not exist."""
    for mean, group in zip(means, groups, strict=True):
        if (scale != "difference" and mean <= 0) or (scale == "odds_ratio" and mean >= 1 - 1e-14):
            needed = "above 0" if scale == "ratio" else "between 0 and 1"
            raise DataError(
                f"The {SCALES[scale]} needs {noun}s {needed}, and {outcome!r} has a {noun} of {mean:.4g} for {group}.",
                'Use scale="difference".',
            )
