"""Stages: the factors of a weight, each able to say what its own estimation adds to a row's influence.

A row's influence on an estimate θ is ∂θ/∂log cᵢ, where c are the case weights. Part of it is direct, and part runs
through whatever was fitted with c. An estimator reports how θ depends on the log of a stage's values, and the stage
returns the second part, passing sensitivities on to its own inputs as it does. Neither knows what the other is.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Protocol

import numpy as np

from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Mask, constant, multiply, ratio


class Stage(Protocol):
    """One non-negative value a row. A member of a batch whose fit failed has NaN."""

    @property
    def values(self) -> Array:
        """(..., n)."""

    def pull_back(self, sensitivity: Array) -> Array | None:
        """Given ∂θ/∂log values as (q, ..., n), what fitting this stage adds to ∂θ/∂log c. None if it was not fitted."""


def add(terms: Iterable[Array | None]) -> Array | None:
    """The sum of the terms that exist."""
    present = [term for term in terms if term is not None]
    return reduce(np.add, present) if present else None


@dataclass(frozen=True, eq=False)
class Known:
    """Values that were given, or are treated as given."""

    values: Array

    def pull_back(self, sensitivity: Array) -> None:
        return None


def unit(n_rows: int) -> Known:
    """The factor that changes nothing."""
    return Known(constant(1.0, n_rows))


@dataclass(frozen=True, eq=False)
class Product:
    """Several factors multiplied together."""

    factors: tuple[Stage, ...]

    @cached_property
    def values(self) -> Array:
        return reduce(multiply, (factor.values for factor in self.factors))

    def pull_back(self, sensitivity: Array) -> Array | None:
        return add(factor.pull_back(sensitivity) for factor in self.factors)


@dataclass(frozen=True, eq=False)
class Reciprocal:
    """One over a factor, and 0 where the factor is 0."""

    factor: Stage

    @cached_property
    def values(self) -> Array:
        return ratio(np.ones(()), self.factor.values)

    def pull_back(self, sensitivity: Array) -> Array | None:
        return self.factor.pull_back(-sensitivity)


@dataclass(frozen=True, eq=False)
class Capped:
    """A factor whose positive values are held between bounds. The bounds count as given."""

    factor: Stage
    lower: Array  # (..., 1)
    upper: Array

    @cached_property
    def values(self) -> Array:
        values = self.factor.values
        return np.where(values == 0, 0.0, values.clip(self.lower, self.upper))

    @property
    def capped(self) -> Mask:
        return np.asarray(self.values != self.factor.values)

    def pull_back(self, sensitivity: Array) -> Array | None:
        return self.factor.pull_back(sensitivity * ~self.capped)


@dataclass(frozen=True, eq=False)
class Piecewise:
    """Stages that each hold for their own rows, as when subgroups are fitted apart. Other rows get `elsewhere`."""

    pieces: tuple[Stage, ...]
    rows: tuple[Mask, ...]
    elsewhere: float = 0.0

    @cached_property
    def values(self) -> Array:
        return np.select(self.rows, [piece.values for piece in self.pieces], self.elsewhere)

    def pull_back(self, sensitivity: Array) -> Array | None:
        return add(piece.pull_back(sensitivity * rows) for piece, rows in zip(self.pieces, self.rows, strict=True))
