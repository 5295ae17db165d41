"""Likelihoods for which arm a row is in. Each is a row loss that also gives the arms' probabilities.

The responses are `member`, a (..., arms, rows) mask of each row's arm, and `possible`, a mask of the same shape that
is False where separation rules an arm out. With two arms such a row carries no information and is given no weight
instead, so the binary links ignore `possible`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from equipoise.numerics.arrays import Array, Mask


class Link(ABC):
    """A model of P(arm | η). Its loss is −log P(own arm)."""

    @abstractmethod
    def value_and_slope(self, index: Array, /, *responses: Mask) -> tuple[Array, Array]: ...

    @abstractmethod
    def curvature(self, index: Array, /, *responses: Mask) -> Array: ...

    @abstractmethod
    def probabilities(self, index: Array, possible: Mask) -> Array:
        """(..., arms, rows). Each is computed directly, since 1 − p loses the digits that large weights need."""

    @abstractmethod
    def chain(self, index: Array, probabilities: Array, elasticity: Array) -> Array:
        """Turn a derivative in each arm's log probability, (..., arms, rows), into one in each index."""


@dataclass(frozen=True)
class Logit(Link):
    """P(arm 1) = 1 / (1 + e^−η)."""

    def value_and_slope(self, index: Array, /, *responses: Mask) -> tuple[Array, Array]:
        treated = responses[0][..., -1:, :]
        normaliser = softplus(index)
        return normaliser - treated * index, np.exp(index - normaliser) - treated

    def curvature(self, index: Array, /, *responses: Mask) -> Array:
        odds = np.exp(-np.abs(index))
        return np.asarray(odds / np.square(1 + odds))

    def probabilities(self, index: Array, possible: Mask) -> Array:
        return np.asarray(1 / (1 + np.exp(_SIGNS * -index)))

    def chain(self, index: Array, probabilities: Array, elasticity: Array) -> Array:
        return np.asarray(
            elasticity[..., 1:, :] * probabilities[..., :1, :] - elasticity[..., :1, :] * probabilities[..., 1:, :]
        )


@dataclass(frozen=True)
class Probit(Link):
    """P(arm 1) = Φ(η)."""

    def value_and_slope(self, index: Array, /, *responses: Mask) -> tuple[Array, Array]:
        sign = 2.0 * responses[0][..., -1:, :] - 1
        log_probability, mills = _normal_tail(sign * index)
        return -log_probability, -sign * mills

    def curvature(self, index: Array, /, *responses: Mask) -> Array:
        margin = (2.0 * responses[0][..., -1:, :] - 1) * index
        _, mills = _normal_tail(margin)
        return np.asarray(mills * (margin + mills))

    def probabilities(self, index: Array, possible: Mask) -> Array:
        from scipy.special import ndtr

        return np.asarray(ndtr(_SIGNS * index))

    def chain(self, index: Array, probabilities: Array, elasticity: Array) -> Array:
        _, mills = _normal_tail(_SIGNS * index)
        return np.asarray((elasticity * _SIGNS * mills).sum(axis=-2, keepdims=True))


@dataclass(frozen=True)
class Multinomial(Link):
    """P(arm k) ∝ e^ηₖ, with the first arm's index fixed at 0."""

    def value_and_slope(self, index: Array, /, *responses: Mask) -> tuple[Array, Array]:
        member, possible = responses
        shifted = _shifted_indices(index, possible)
        odds = np.exp(shifted)
        total = odds.sum(axis=-2, keepdims=True)
        own = np.where(member, shifted, 0.0).sum(axis=-2, keepdims=True)
        return np.log(total) - own, odds[..., 1:, :] / total - member[..., 1:, :]

    def curvature(self, index: Array, /, *responses: Mask) -> Array:
        p = self.probabilities(index, responses[1])[..., 1:, :]
        return np.asarray(p[..., :, None, :] * (np.eye(p.shape[-2])[:, :, None] - p[..., None, :, :]))

    def probabilities(self, index: Array, possible: Mask) -> Array:
        odds = np.exp(_shifted_indices(index, possible))
        return np.asarray(odds / odds.sum(axis=-2, keepdims=True))

    def chain(self, index: Array, probabilities: Array, elasticity: Array) -> Array:
        return np.asarray(elasticity[..., 1:, :] - probabilities[..., 1:, :] * elasticity.sum(axis=-2, keepdims=True))


_SIGNS = np.array([[-1.0], [1.0]])


def softplus(index: Array) -> Array:
    """log(1 + e^η) without overflow; several times faster than `np.logaddexp`."""
    return np.asarray(np.maximum(index, 0.0) + np.log1p(np.exp(-np.abs(index))))


def _normal_tail(z: Array) -> tuple[Array, Array]:
    """log Φ(z), and its derivative φ(z) / Φ(z)."""
    from scipy.special import log_ndtr

    log_probability = log_ndtr(z)
    return log_probability, np.exp(-0.5 * (z * z + np.log(2 * np.pi)) - log_probability)


def _shifted_indices(index: Array, possible: Mask) -> Array:
    """Every arm's index less the row's largest, and −∞ for an impossible arm."""
    indices = np.concatenate([np.zeros_like(index[..., :1, :]), index], axis=-2)
    if not possible.all():
        indices = np.where(possible, indices, -np.inf)
    return np.asarray(indices - indices.max(axis=-2, keepdims=True))
