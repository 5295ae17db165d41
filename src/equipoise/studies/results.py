"""What a study produced, as a summary, as `results.json`, and as a folder of files."""

import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from equipoise.data.tables import Columns
from equipoise.report.output import csv_text, write_files
from equipoise.report.summary import Summary
from equipoise.version import __version__
from equipoise.weighting.effect import Effect
from equipoise.weighting.row_table import row_columns
from equipoise.weighting.weighting import Weighting

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Results:
    weighting: Weighting
    effects: tuple[Effect, ...]
    inputs: tuple[Path, ...] = ()  # Files that the results must never replace.

    def summaries(self) -> list[Summary]:
        return [self.weighting.summary(), *(effect.describe([], None) for effect in self.effects)]

    def to_json(self) -> str:
        """The text of `results.json`, which holds nothing about any one row."""
        weighting, analysis = self.weighting, self.weighting.analysis
        overlap, verdict, method = weighting.overlap(), weighting.verdict, analysis.recipe.method
        record = {
            "format_version": FORMAT_VERSION,
            "equipoise_version": __version__,
            "effects": [row for effect in self.effects for row in _effect_rows(effect)],
            "estimand": weighting.estimand,
            "target_population": weighting.target_population,
            "verdict": {"status": verdict.status, "findings": [asdict(finding) for finding in verdict.findings]},
            "options": {**vars(analysis.options), "method": {"name": method.name, **vars(method)}},
            "trim": [asdict(trim) for trim in analysis.recipe.trims],
            "truncate": [asdict(truncation) for truncation in analysis.recipe.truncations],
            "rows": {
                "total": analysis.sample.n_rows,
                "dropped": weighting.n_dropped,
                "trimmed": weighting.n_trimmed,
                "capped": weighting.n_capped,
            },
            "arms": _rows(overlap.columns),
            "common_support": overlap.common_support,
            "balance": _rows(weighting.balance().columns),
        }
        return json.dumps(_plain(record), indent=2, allow_nan=False) + "\n"

    def write(self, folder: Path) -> None:
        contents = {
            "weights.csv": csv_text(row_columns(self.weighting.analysis)),
            "balance.csv": csv_text(self.weighting.balance(["smd", "variance_ratio"]).columns),
            "results.json": self.to_json(),
        }
        write_files({folder / name: text for name, text in contents.items()}, self.inputs)


def _effect_rows(effect: Effect) -> list[dict[str, Any]]:
    shared = {
        "scale": effect.scale,
        "estimator": effect.estimator,
        "se_kind": effect.estimates.kind,
        "level": effect.level,
        "means": _rows(effect.mean_columns),
    }
    return [{"outcome": effect.outcome, **row, **shared} for row in _rows(effect.columns)]


def _rows(columns: Columns) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _plain(value: Any) -> Any:
    """Strict JSON: a number that is not finite becomes null, and anything foreign becomes its text."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else str(value)
