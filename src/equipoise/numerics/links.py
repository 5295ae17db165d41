"""Likelihoods for which arm a row is in. Each is a row loss that also gives the arms' probabilities.

The responses are `member`, a (..., arms, rows) mask of each row's arm, and `possible`, a mask of the same shape that
is False where separation rules an arm out. With two arms such a row carries no information and is given no weight
instead, so the binary links ignore `possible`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from equipoise.numerics.arrays import Array, Mask

MAX_EXPONENT = 700  # e^η overflows soon after.


class Link(ABC):
    """A model of P(arm | η). Its loss is −log P(own arm)."""

    @property
    def odds(self) -> bool:
        """Whether its coefficients are log odds ratios."""
        return False

    def n_indices(self, n_arms: int) -> int:
        return n_arms - 1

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

    @property
    def odds(self) -> bool:
        return True

    def value_and_slope(self, index: Array, /, *responses: Mask) -> tuple[Array, Array]:
        treated = responses[0][..., -1:, :]
        if not index.max() < MAX_EXPONENT:
            normaliser = softplus(index)
            return normaliser - treated * index, np.exp(index - normaliser) - treated
        # One exponential, and work in place: this is a third of a bootstrap's time.
        treated = treated.astype(float)
        slope = np.exp(index, out=np.empty(np.broadcast(index, treated).shape))
        value, spare = np.log1p(slope), slope + 1
        slope /= spare
        slope -= treated
        value -= np.multiply(treated, index, out=spare)
        return value, slope

    def curvature(self, index: Array, /, *responses: Mask) -> Array:
        odds = np.exp(-np.abs(index))
        return np.asarray(odds / np.square(1 + odds))

    def probabilities(self, index: Array, possible: Mask) -> Array:
        values = _SIGNS * -index
        np.exp(values, out=values)
        values += 1
        return np.asarray(np.divide(1, values, out=values))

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
class ComplementaryLogLog(Link):
    """P(arm 1) = 1 − exp(−e^η)."""

    def value_and_slope(self, index: Array, /, *responses: Mask) -> tuple[Array, Array]:
        treated, (hazard, rise) = responses[0][..., -1:, :], _hazard(index)
        return np.where(treated, -np.log(-np.expm1(-hazard)), hazard), np.where(treated, -rise, hazard)

    def curvature(self, index: Array, /, *responses: Mask) -> Array:
        hazard, rise = _hazard(index)
        return np.where(responses[0][..., -1:, :], np.maximum(rise * (rise + hazard - 1), 0.0), hazard)

    def probabilities(self, index: Array, possible: Mask) -> Array:
        hazard, _ = _hazard(index)
        return np.concatenate([np.exp(-hazard), -np.expm1(-hazard)], axis=-2)

    def chain(self, index: Array, probabilities: Array, elasticity: Array) -> Array:
        hazard, rise = _hazard(index)
        return np.asarray(elasticity[..., 1:, :] * rise - elasticity[..., :1, :] * hazard)


@dataclass(frozen=True)
class Multinomial(Link):
    """P(arm k) ∝ e^ηₖ, with the first arm's index fixed at 0.

    With `pinned` at 0 in place of 1, every arm has an index, so that a penalty treats them all alike.
    """

    pinned: int = 1

    @property
    def odds(self) -> bool:
        return bool(self.pinned)

    def n_indices(self, n_arms: int) -> int:
        return n_arms - self.pinned

    def value_and_slope(self, index: Array, /, *responses: Mask) -> tuple[Array, Array]:
        member, possible = responses
        shifted = self._shifted(index, possible)
        odds = np.exp(shifted)
        total = odds.sum(axis=-2, keepdims=True)
        own = np.where(member, shifted, 0.0).sum(axis=-2, keepdims=True)
        return np.log(total) - own, odds[..., self.pinned :, :] / total - member[..., self.pinned :, :]

    def curvature(self, index: Array, /, *responses: Mask) -> Array:
        p = self.probabilities(index, responses[1])[..., self.pinned :, :]
        curvature = p[..., :, None, :] * (np.eye(p.shape[-2])[:, :, None] - p[..., None, :, :])
        return np.asarray(curvature[..., 0, :, :] if p.shape[-2] == 1 else curvature)

    def probabilities(self, index: Array, possible: Mask) -> Array:
        odds = np.exp(self._shifted(index, possible))
        return np.asarray(odds / odds.sum(axis=-2, keepdims=True))

    def chain(self, index: Array, probabilities: Array, elasticity: Array) -> Array:
        slopes = elasticity - probabilities * elasticity.sum(axis=-2, keepdims=True)
        return np.asarray(slopes[..., self.pinned :, :])

    def _shifted(self, index: Array, possible: Mask) -> Array:
        """Every arm's index less the row's largest, and −∞ for an impossible arm."""
        indices = np.concatenate([np.zeros_like(index[..., : self.pinned, :]), index], axis=-2)
        if not possible.all():
            indices = np.where(possible, indices, -np.inf)
        return np.asarray(indices - indices.max(axis=-2, keepdims=True))


def logistic_link(n_arms: int) -> Link:
    return Logit() if n_arms == 2 else Multinomial()


_SIGNS = np.array([[-1.0], [1.0]])


def softplus(index: Array) -> Array:
    """log(1 + e^η) without overflow; several times faster than `np.logaddexp`."""
    return np.asarray(np.maximum(index, 0.0) + np.log1p(np.exp(-np.abs(index))))


def _normal_tail(z: Array) -> tuple[Array, Array]:
    """log Φ(z), and its derivative φ(z) / Φ(z)."""
    from scipy.special import log_ndtr

    log_probability = log_ndtr(z)
    return log_probability, np.exp(-0.5 * (z * z + np.log(2 * np.pi)) - log_probability)


def _hazard(index: Array) -> tuple[Array, Array]:
    """e^η, and the derivative of log(1 − exp(−e^η))."""
    hazard = np.exp(index.clip(-MAX_EXPONENT, MAX_EXPONENT))
    return hazard, hazard * np.exp(-hazard) / -np.expm1(-hazard)
