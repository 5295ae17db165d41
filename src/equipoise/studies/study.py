"""A whole analysis as one description. Flags and study files both become the settings that `make_study` reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from equipoise.data.files import File, read
from equipoise.errors import OptionError
from equipoise.studies.checks import Checks
from equipoise.studies.questions import KINDS, Question, make_question
from equipoise.studies.settings import check_arguments, check_keys
from equipoise.weighting.options import WeightOptions
from equipoise.weighting.over_time.options import OverTimeOptions
from equipoise.weighting.trimming import Trim, Truncation

SECTIONS = ("data", "read", "weights", "trim", "truncate", "checks", *KINDS, "compare", "report")


@dataclass(frozen=True)
class Alternatives:
    """Other weightings to set beside the primary one: the `methods` and `truncate` of `compare`."""

    methods: Mapping[str, Any] = field(default_factory=dict)
    truncate: Any = None
    primary: str = "primary"  # The primary weighting's label.


@dataclass(frozen=True)
class ReportOptions:
    participants: bool = False
    labels: Mapping[str, str] | None = None
    true_scores: str | None = None


@dataclass(frozen=True)
class Study:
    data: tuple[Any, ...]  # One table or file, or several completed by multiple imputation.
    options: WeightOptions
    questions: tuple[Question, ...] = ()
    trim: Trim | None = None
    truncation: Truncation | None = None
    checks: Checks = field(default_factory=Checks)
    alternatives: Alternatives | None = None
    report: ReportOptions = field(default_factory=ReportOptions)
    source: Path | None = None  # The study file.

    def __post_init__(self) -> None:
        over_time, imputed = isinstance(self.options, OverTimeOptions), len(self.data) > 1
        survival = any(question.kind == "survival" for question in self.questions)
        mismatches = {
            "Trimming does not apply over time.": over_time and self.trim,
            "Imputed tables cannot be weighted over time.": over_time and imputed,
            "Alternatives cannot be compared across imputed tables.": imputed and self.alternatives,
            "Survival is not pooled across imputed tables.": imputed and survival,
            "The report's options do not apply over time.": over_time and any(vars(self.report).values()),
        }
        for problem, found in mismatches.items():
            if found:
                raise OptionError(problem, "Leave that part out.")

    @property
    def inputs(self) -> list[Path]:
        """Every file that it reads."""
        return [data.path for data in self.data if isinstance(data, File)] + ([self.source] if self.source else [])


def make_study(settings: Mapping[str, Any], source: Path | None = None) -> Study:
    """Check all that can be checked without the data. Paths are relative to the study file, if there is one."""
    settings = check_keys("The study", settings, SECTIONS)
    for needed in ("data", "weights"):
        if needed not in settings:
            raise OptionError(f"The study has no {needed}.", "`equipoise init DATA` writes a study file to start from.")

    def section(name: str, record: Any) -> Any:
        return record(**check_arguments(f"[{name}]", settings[name], record)) if name in settings else None

    weights = settings["weights"]
    over_time = isinstance(weights, Mapping) and not {"time", "absorbing", "pooled"}.isdisjoint(weights)
    reading = check_arguments("[read]", settings.get("read", {}), read, given=["path"])
    folder = source.parent if source else Path()
    return Study(
        data=tuple(read(folder / Path(path).expanduser(), **reading) for path in _paths(settings["data"])),
        options=section("weights", OverTimeOptions if over_time else WeightOptions),
        questions=tuple(make_question(kind, entry, over_time) for kind in KINDS for entry in _entries(settings, kind)),
        trim=section("trim", Trim),
        truncation=section("truncate", Truncation),
        checks=section("checks", Checks) or Checks(),
        alternatives=section("compare", Alternatives),
        report=section("report", ReportOptions) or ReportOptions(),
        source=source,
    )


def _paths(data: object) -> Sequence[str]:
    paths: list[Any] = data if isinstance(data, list) else [data]
    if not paths or not all(isinstance(path, str) for path in paths):
        raise OptionError(f"data cannot be {data!r}.", "Give a file's path, or a list of imputed files.")
    return paths


def _entries(settings: Mapping[str, Any], kind: str) -> list[Any]:
    entries = settings.get(kind, [])
    return entries if isinstance(entries, list) else [entries]
