"""An outcome together with the form of its regression: what to minimise, what to report, and how to predict."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from equipoise.data.design import Design
from equipoise.effects.families import Family, LogBinomial
from equipoise.numerics.arrays import Array, Mask
from equipoise.numerics.blocks import Matrix
from equipoise.numerics.index_model import IndexModel, MeanLoss, fit_index_model
from equipoise.numerics.links import Link, Multinomial
from equipoise.numerics.ordinal import Ordinal, SharedSlopes
from equipoise.numerics.products import cross, linear_index


@dataclass(frozen=True, eq=False)
class Terms:
    """The reported coefficients, which are linear in the fitted ones."""

    slopes: Array  # (terms, indices, columns).
    constant: Array
    fitted: tuple[int, ...]  # The fitted coefficient that each stands for.
    columns: tuple[int, ...]  # Its design column.
    levels: tuple[Any, ...] | None = None  # The level of the outcome that it belongs to, if any does.


class Response(ABC):
    """The outcome of a regression."""

    name: str
    levels: tuple[Any, ...] | None  # Those that it predicts the probability of; None if it predicts a mean.

    @property
    @abstractmethod
    def model(self) -> str:
        """As in "a logistic model"."""

    @property
    @abstractmethod
    def ratio(self) -> str | None:
        """What an exponentiated coefficient is."""

    @abstractmethod
    def fit(self, matrix: Matrix, weights: Array, offset: Array, start: IndexModel | None) -> IndexModel: ...

    @abstractmethod
    def terms(self, design: Design) -> Terms: ...

    @abstractmethod
    def predict(self, model: IndexModel, block: Array, offset: Array) -> Array:
        """(..., levels or 1, rows)."""

    @abstractmethod
    def gradient(self, model: IndexModel, block: Array, offset: Array, weights: Array) -> Array:
        """The derivative of Σ weights × prediction in the coefficients, as (levels or 1, ..., indices, columns)."""

    @property
    def needs_ceiling(self) -> bool:
        """Whether a fit is valid only if every prediction is below 1."""
        return False


@dataclass(frozen=True, eq=False)
class Numeric(Response):
    """A number, a count or an event, in a generalised linear model."""

    name: str
    values: Array
    family: Family
    levels: None = None

    @property
    def model(self) -> str:
        return self.family.name

    @property
    def ratio(self) -> str | None:
        return self.family.ratio

    @property
    def needs_ceiling(self) -> bool:
        return isinstance(self.family, LogBinomial)

    def fit(self, matrix: Matrix, weights: Array, offset: Array, start: IndexModel | None) -> IndexModel:
        responses = (self.values[..., None, :], offset[..., None, :])
        return fit_index_model(MeanLoss(matrix, self.family, responses, weights), start)

    def terms(self, design: Design) -> Terms:
        columns = tuple(range(design.n_model))
        return Terms(design.unshift[:, None], np.eye(design.n_model)[0] * self.family.origin, columns, columns)

    def predict(self, model: IndexModel, block: Array, offset: Array) -> Array:
        return self.family.mean(linear_index(model.coefficients, block) + offset)

    def gradient(self, model: IndexModel, block: Array, offset: Array, weights: Array) -> Array:
        slope = self.family.slope(self.predict(model, block, offset))
        return cross(slope * weights[..., None, :], block)[None]


@dataclass(frozen=True, eq=False)
class _Categories(Response):
    name: str
    member: Mask  # (levels, n).
    levels: tuple[Any, ...]

    ratio = "odds ratio"
    link: ClassVar[Link]

    def predict(self, model: IndexModel, block: Array, offset: Array) -> Array:
        return self.link.probabilities(linear_index(model.coefficients, block), np.array(True))

    def gradient(self, model: IndexModel, block: Array, offset: Array, weights: Array) -> Array:
        index, probabilities = linear_index(model.coefficients, block), self.predict(model, block, offset)
        weighted = probabilities * weights[..., None, :]
        each_level = np.eye(len(self.levels))[:, :, None]
        return np.array([cross(self.link.chain(index, probabilities, weighted * own), block) for own in each_level])


class Unordered(_Categories):
    """Categories, each compared with the first."""

    link = Multinomial()

    @property
    def model(self) -> str:
        return f"multinomial logistic (against {self.levels[0]})"

    def fit(self, matrix: Matrix, weights: Array, offset: Array, start: IndexModel | None) -> IndexModel:
        responses = (self.member, np.broadcast_to(True, self.member.shape))
        return fit_index_model(MeanLoss(matrix, self.link, responses, weights, len(self.levels) - 1), start)

    def terms(self, design: Design) -> Terms:
        n_indices, width = len(self.levels) - 1, design.n_model
        return Terms(
            np.kron(np.eye(n_indices), design.unshift).reshape(-1, n_indices, width),
            np.zeros(n_indices * width),
            tuple(range(n_indices * width)),
            tuple(range(width)) * n_indices,
            tuple(level for level in self.levels[1:] for _ in range(width)),
        )


class Ordered(_Categories):
    """Ascending categories, with proportional odds. A level's intercept is for the log odds of it or a higher one."""

    link = Ordinal()

    @property
    def model(self) -> str:
        return f"proportional-odds ({' < '.join(map(str, self.levels))})"

    def fit(self, matrix: Matrix, weights: Array, offset: Array, start: IndexModel | None) -> IndexModel:
        return fit_index_model(SharedSlopes(matrix, self.link, (self.member,), weights, len(self.levels) - 1), start)

    def terms(self, design: Design) -> Terms:
        n_indices, shared = len(self.levels) - 1, range(1, design.n_model)
        indices, columns = [*range(n_indices), *(0 for _ in shared)], (0,) * n_indices + tuple(shared)
        return Terms(
            np.eye(n_indices)[indices][:, :, None] * design.unshift[list(columns)][:, None, :],
            np.zeros(len(columns)),
            tuple(range(len(columns))),
            columns,
            self.levels[1:] + (None,) * len(shared),
        )
