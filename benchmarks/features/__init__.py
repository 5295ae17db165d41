"""What `run.py` times. Each module here is an area, and lists its `FEATURES`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from inputs import Case


@dataclass(frozen=True)
class Feature:
    name: str
    ours: Callable[[object, Case], object]  # From the pandas or Polars table to the numbers that a user wants.
    peers: Mapping[str, Callable[[Case], object]] = field(default_factory=dict)  # Each imports its library itself.
    flags: Callable[[Case], Sequence[str]] | None = None  # The same job as `equipoise run FILE` takes it.
    reshape: Callable[[Case], Case] = lambda case: case  # For a feature that needs another table, such as a panel.
    largest: int = 1_000_000  # The most rows at which it is worth timing.
    peers_largest: int = 1_000_000  # And at which its peers finish in reasonable time and memory.
    borrowed: bool = False  # Most of its time is a third party's learner.
