"""Results as the plain values that JSON holds."""

import json
import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from equipoise.data.tables import Columns
from equipoise.methods.base import Method


def table_rows(columns: Columns) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def to_json(record: Mapping[str, Any]) -> str:
    return json.dumps(plain(record), indent=2, allow_nan=False) + "\n"


def plain(value: Any) -> Any:
    """Strict JSON: a number that is not finite becomes null, and anything foreign becomes its text."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if is_dataclass(value):
        named: dict[str, Any] = {"name": value.name} if isinstance(value, Method) else {}
        value = named | {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else str(value)
