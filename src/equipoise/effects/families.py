"""Likelihoods for an outcome. Each is a row loss that also gives the outcome's mean."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from equipoise.numerics.arrays import Array
from equipoise.numerics.links import Logit


@dataclass(frozen=True)
class Family(ABC):
    """A loss of η = index + origin + offset. Its responses are the outcome and the offset, each (..., 1, rows).

    The solver starts from coefficients of 0 and its tolerances are absolute. `origin` makes that start a sound one, and
    the loss is divided by `dispersion` so that the outcome's units do not matter.
    """

    origin: float = 0.0
    dispersion: float = 1.0

    name: ClassVar[str]  # As in "a logistic model".
    ratio: ClassVar[str | None] = None  # What an exponentiated coefficient is.
    bounds: ClassVar[tuple[float, float]] = (-np.inf, np.inf)  # Of the outcome.

    @abstractmethod
    def suited_to(self, outcome: Array, offset: Array) -> Self:
        """The family with the origin and dispersion for these values."""

    @abstractmethod
    def value_and_slope(self, index: Array, /, *responses: Array) -> tuple[Array, Array]: ...

    def curvature(self, index: Array, /, *responses: Array) -> Array:
        return self.slope(self.mean(index + responses[1])) / self.dispersion  # True of a canonical link.

    def _linear(self, index: Array, offset: Array) -> Array:
        """η. Most models have no offset, which is then a constant that takes no memory."""
        return index + (self.origin + (offset if any(offset.strides) else offset[..., :1]))

    @abstractmethod
    def mean(self, index: Array) -> Array:
        """The outcome's mean, for an index that includes any offset."""

    @abstractmethod
    def slope(self, mean: Array) -> Array:
        """The mean's derivative in the index."""


class Gaussian(Family):
    name = "linear"

    def suited_to(self, outcome: Array, offset: Array) -> Self:
        remainder = outcome - offset
        return replace(self, origin=float(remainder.mean()), dispersion=float(remainder.var()) or 1.0)

    def value_and_slope(self, index: Array, /, *responses: Array) -> tuple[Array, Array]:
        outcome, offset = responses
        error = index + (offset - (outcome - self.origin))  # In this order, a far origin costs the index no digits.
        slope = error / self.dispersion
        return 0.5 * error * slope, slope

    def mean(self, index: Array) -> Array:
        return index + self.origin

    def slope(self, mean: Array) -> Array:
        return np.ones_like(mean)


class Binomial(Family):
    name = "logistic"
    ratio = "odds ratio"
    bounds = (0.0, 1.0)

    def suited_to(self, outcome: Array, offset: Array) -> Self:
        share = _share(outcome)
        return replace(self, origin=float(np.log(share / (1 - share)) - offset.mean()))

    def value_and_slope(self, index: Array, /, *responses: Array) -> tuple[Array, Array]:
        outcome, offset = responses
        return Logit().value_and_slope(self._linear(index, offset), outcome)

    def mean(self, index: Array) -> Array:
        values = -self.origin - index
        np.exp(values, out=values)
        values += 1
        return np.asarray(np.reciprocal(values, out=values))

    def slope(self, mean: Array) -> Array:
        return np.asarray(mean * (1 - mean))


class _LogLink(Family):
    def mean(self, index: Array) -> Array:
        return np.asarray(np.exp(index + self.origin))

    def slope(self, mean: Array) -> Array:
        return mean


class Poisson(_LogLink):
    name = "Poisson"
    ratio = "ratio"
    bounds = (0.0, np.inf)

    def suited_to(self, outcome: Array, offset: Array) -> Self:
        mean, largest = float(outcome.mean()) or 1.0, offset.max()
        return replace(self, origin=float(np.log(mean / np.exp(offset - largest).mean()) - largest), dispersion=mean)

    def value_and_slope(self, index: Array, /, *responses: Array) -> tuple[Array, Array]:
        outcome, offset = responses
        mean = self.mean(index + offset)
        return (mean - outcome * index) / self.dispersion, (mean - outcome) / self.dispersion


class LogBinomial(_LogLink):
    """A row without the event keeps its own risk below 1. One with it does not, so a fit has to be checked for that:
    a wall there would have no curvature to warn the solver, which could stick to it short of a valid minimum.
    """

    name = "log-binomial"
    ratio = "risk ratio"
    bounds = (0.0, 1.0)

    def suited_to(self, outcome: Array, offset: Array) -> Self:
        return replace(self, origin=float(np.log(_share(outcome)) - offset.max()))

    def value_and_slope(self, index: Array, /, *responses: Array) -> tuple[Array, Array]:
        outcome, offset = responses
        index = self._linear(index, offset)
        spared = np.where(outcome == 1, 1.0, np.maximum(-np.expm1(index), 0.0))
        return -outcome * index - (1 - outcome) * np.log(spared), (1 - outcome) / spared - 1

    def curvature(self, index: Array, /, *responses: Array) -> Array:
        outcome, offset = responses
        risk = self.mean(index + offset)
        return np.where(outcome == 1, 0.0, (1 - outcome) * risk / np.square(1 - risk))


def _share(outcome: Array) -> float:
    """The mean of an outcome from 0 to 1, held off both ends."""
    return float((outcome.sum() + 0.5) / (outcome.size + 1))
