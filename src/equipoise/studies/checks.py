"""The checks that a study sets itself, which stand between its design and its outcomes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from equipoise.errors import OptionError
from equipoise.report.summary import Grid, Paragraph, Summary


@dataclass(frozen=True)
class CheckResult:
    check: str
    limit: float
    value: float
    passed: bool


@dataclass(frozen=True)
class Checks:
    """Over time they must hold in every period, and with imputation in every table."""

    max_smd: float | None = None  # For a dose, the largest correlation.
    min_ess: float | None = None

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if limit is not None and not limit >= 0:
                raise OptionError(f"{name} in [checks] cannot be {limit!r}.", "Give a number of 0 or more.")

    def apply(self, weightings: list[Any]) -> tuple[CheckResult, ...]:
        results = []
        if self.max_smd is not None:
            worst = max(map(_worst_imbalance, weightings))
            # A method told to balance to the limit lands on it, give or take rounding.
            results.append(CheckResult("max_smd", self.max_smd, worst, worst <= self.max_smd * (1 + 1e-6) + 1e-9))
        if self.min_ess is not None:
            least = min(min(weighting.ess.values()) for weighting in weightings)
            results.append(CheckResult("min_ess", self.min_ess, least, least >= self.min_ess))
        return tuple(results)


def _worst_imbalance(weighting: Any) -> float:
    columns = weighting.balance().columns
    return float(np.nanmax(np.abs(columns["smd" if "smd" in columns else "correlation"]), initial=0))


def checks_summary(results: tuple[CheckResult, ...]) -> Summary:
    grid: dict[str, list[Any]] = {
        "Check": [result.check for result in results],
        "Result": ["passed" if result.passed else "FAILED" for result in results],
        "Limit": [f"{result.limit:g}" for result in results],
        "Found": [result.value for result in results],
    }
    failed = not all(result.passed for result in results)
    withheld = [Paragraph("A check failed, so no effect was computed. Change the design, and run it again.")]
    return Summary("Prespecified checks", [Grid(grid, 2), *withheld * failed])
