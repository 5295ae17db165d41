"""The proportional-odds model. Its k-th index is the log odds of a level above the k-th; they differ in intercept."""

from dataclasses import dataclass

import numpy as np

from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Codes, Mask
from equipoise.numerics.index_model import MeanLoss, as_matrices, weigh
from equipoise.numerics.links import Link, softplus
from equipoise.numerics.products import cross, gram, linear_index


@dataclass(frozen=True)
class Ordinal(Link):
    """Its one response is `member`, (..., levels, rows). `order` lists the levels from the lowest, unless they ascend.

    With u and l the indices on either side of a level, its probability σ(u) − σ(l) is σ(u) σ(−l) (1 − e^(l − u)),
    which has no difference of nearly equal numbers in it.
    """

    order: tuple[int, ...] | None = None

    @property
    def odds(self) -> bool:
        return True

    def ascending(self, by_level: Array) -> Array:
        return by_level if self.order is None else by_level[..., list(self.order), :]

    def value_and_slope(self, index: Array, /, *responses: Mask) -> tuple[Array, Array]:
        member = self.ascending(responses[0])
        value = (_log_probabilities(index) * member).sum(axis=-2, keepdims=True)
        return -value, -_chain(index, member)

    def curvature(self, index: Array, /, *responses: Mask) -> Array:
        member, k = self.ascending(responses[0]), index.shape[-2]
        odds, closeness = np.exp(-np.abs(index)), _closeness(index)
        own = (member[..., 1:, :] | member[..., :-1, :]) * odds / np.square(1 + odds)
        if k == 1:
            return np.asarray(own)
        between = member[..., 1:-1, :] * closeness * (1 + closeness)
        curvature, i = np.zeros((*own.shape[:-2], k, k, own.shape[-1])), np.arange(k)
        curvature[..., i, i, :] = own + _pad(between, 1, 0) + _pad(between, 0, 1)
        curvature[..., i[1:], i[:-1], :] = curvature[..., i[:-1], i[1:], :] = -between
        return curvature

    def probabilities(self, index: Array, possible: Mask) -> Array:
        ascending = np.exp(_log_probabilities(index))
        return np.asarray(ascending if self.order is None else ascending[..., np.argsort(self.order), :])

    def chain(self, index: Array, probabilities: Array, elasticity: Array) -> Array:
        return _chain(index, self.ascending(elasticity))


@dataclass(frozen=True, eq=False)
class SharedSlopes(MeanLoss):
    """The objective of `Ordinal`. Its coefficients are the k intercepts, and then one slope for each other column."""

    @cached_property
    def layout(self) -> Codes:
        """Which coefficient each index gives each column, (k, columns)."""
        k, slopes = self.n_indices, np.arange(self.matrix.shape[-2] - 1)
        return np.column_stack([np.arange(k), np.tile(k + slopes, (k, 1))])

    @property
    def origin(self) -> Array:
        """Levels that are equally likely."""
        k = self.n_indices
        below = np.arange(1, k + 1)
        return np.concatenate([np.log((k + 1 - below) / below), np.zeros(self.matrix.shape[-2] - 1)])

    def by_index(self, coefficients: Array) -> Array:
        return coefficients[..., self.layout]

    def gather(self, derivatives: Array) -> Array:
        return np.concatenate([derivatives[..., 0], derivatives[..., 1:].sum(axis=-2)], axis=-1)

    def hessian(self, coefficients: Array) -> Array:
        loss, beta, k = self.loss, self.by_index(coefficients), self.n_indices

        def sums(block: Array, case_weights: Array, *responses: Array) -> tuple[Array]:
            curvature = loss.curvature(linear_index(beta, block), *responses)
            curvature = weigh(as_matrices(curvature, k), case_weights[..., None, :])
            by_intercept = curvature.sum(axis=-2)
            mixed = cross(by_intercept, block)[..., 1:]
            slopes = gram(by_intercept.sum(axis=-2), block)[..., 1:, 1:]
            return (np.block([[curvature.sum(axis=-1), mixed], [mixed.mT, slopes]]),)

        (hessian,) = self.matrix.sum(sums, self.case_weights, *self.responses)
        return np.asarray(hessian / self.total_weight[..., None, None])


def _log_probabilities(index: Array) -> Array:
    """Of the levels in ascending order. NaN if the intercepts have crossed, which turns the solver back."""
    with np.errstate(invalid="ignore", divide="ignore"):
        width = np.log(-np.expm1(np.diff(index, axis=-2)))
    return np.asarray(_pad(width, 1, 1) - _pad(softplus(-index), 1, 0) - _pad(softplus(index), 0, 1))


def _chain(index: Array, elasticity: Array) -> Array:
    """Turn a derivative in each level's log probability into one in each index."""
    normaliser = softplus(index)
    between = elasticity[..., 1:-1, :] * _closeness(index)
    own = elasticity[..., 1:, :] * np.exp(-normaliser) - elasticity[..., :-1, :] * np.exp(index - normaliser)
    return np.asarray(own + _pad(between, 0, 1) - _pad(between, 1, 0))


def _closeness(index: Array) -> Array:
    """The derivative of log(1 − e^(l − u)) in u, for each level between the first and the last."""
    return np.asarray(1 / np.expm1(-np.diff(index, axis=-2)))


def _pad(values: Array, before: int, after: int) -> Array:
    padded = np.zeros((*values.shape[:-2], before + values.shape[-2] + after, values.shape[-1]))
    padded[..., before : before + values.shape[-2], :] = values
    return padded
