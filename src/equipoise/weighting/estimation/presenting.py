"""The pieces that every estimate's printed summary shares."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from equipoise.data.tables import Columns
from equipoise.inference.joint import Wald
from equipoise.lazy import cached_property
from equipoise.report.summary import Paragraph, Printable, Summary, number, p_value
from equipoise.weighting.robustness.contrast_labels import only


def ranges(lower: Sequence[float], upper: Sequence[float]) -> list[str]:
    return [f"{number(low)} to {number(high)}" if low == low else "" for low, high in zip(lower, upper, strict=True)]


def interval_cells(columns: Columns, heading: str, level: float, *, logged: bool = False) -> dict[str, Any]:
    """A table's `estimate`, `se`, interval and any `p_value`, as they are printed."""
    cells = {
        heading: columns["estimate"],
        "SE of log" if logged else "SE": columns["se"],
        f"{100 * level:g}% interval": ranges(columns["lower"], columns["upper"]),
    }
    return cells | ({"p": [p_value(p) for p in columns["p_value"]]} if "p_value" in columns else {})


class ContrastTable(Printable):
    """A table of contrasts, which gives the numbers directly when it has one row."""

    @cached_property
    @abstractmethod
    def columns(self) -> dict[str, Any]:
        """`table` as a plain mapping from each column's name to its values."""

    @property
    def estimate(self) -> float:
        """The contrast; on a ratio scale, the ratio itself."""
        return only(self.columns["estimate"])

    @property
    def se(self) -> float:
        """Its standard error; on a ratio scale, that of the log."""
        return only(self.columns["se"])

    @property
    def ci(self) -> tuple[float, float]:
        """The ends of its interval."""
        return only(self.columns["lower"]), only(self.columns["upper"])

    @property
    def p_value(self) -> float:
        """Of no effect, two-sided."""
        return only(self.columns["p_value"])


@dataclass(frozen=True, eq=False, repr=False)
class JointTest(Printable):
    """A Wald test of several quantities at once: χ², or F when there are clusters."""

    hypothesis: str
    wald: Wald

    @property
    def statistic(self) -> float:
        """χ², or F."""
        return self.wald.statistic

    @property
    def df(self) -> int:
        """How many quantities were tested."""
        return self.wald.df

    @property
    def p_value(self) -> float:
        """Of the hypothesis."""
        return self.wald.p_value

    def __str__(self) -> str:
        p = p_value(self.p_value)
        return f"That {self.hypothesis}: {self.wald}, p {p.replace('<', '< ') if '<' in p else f'= {p}'}."

    def summary(self) -> Summary:
        return Summary("Joint test", [Paragraph(str(self))])


def with_labels(labels: Columns, columns: Columns) -> dict[str, Any]:
    """A table led by columns that have the user's names. One that clashes with a name of ours gets an underscore."""
    named: dict[str, Any] = {}
    for name, values in labels.items():
        while name in columns or name in named:
            name += "_"
        named[name] = values
    return named | dict(columns)
