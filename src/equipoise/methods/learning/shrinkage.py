"""Ridge regression in which each group of columns learns its own penalty.

A group's coefficients are taken to be normal with a variance τ. Marginal likelihood then gives the fixed point
τ = ‖β‖² / (the group's effective degrees of freedom), as in MacKay's evidence framework. Alone, that rule keeps every
term that chance made look useful, so each τ is also drawn towards the one shared by all groups of its kind.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from equipoise.methods.learning.spline_basis import Group, stack
from equipoise.methods.learning.task import Predictor, Split, Task
from equipoise.numerics.arrays import Array
from equipoise.numerics.links import softplus
from equipoise.numerics.products import gram

ROUNDS = 6
FIRST_VARIANCE = {"line": 0.2, "curve": 0.005, "product": 0.0005, "surface": 0.0005}
POOLING = 2.0  # The degrees of freedom that a group borrows from its kind.
MOST_VARIANCE = 25.0  # On the log odds, this keeps a covariate that separates the arms from giving scores of 0 and 1.

Index: TypeAlias = Callable[[Array], Array]  # From (rows, features) to each row's mean or log odds.


@dataclass(frozen=True, eq=False)
class Shrunk:
    """The coefficients of stacked groups and, for a logistic model, a square root of their posterior covariance."""

    coefficients: Array
    root: Array | None = None

    def index(self, groups: Sequence[Group]) -> Array:
        """The mean, or the log odds of the posterior mean probability, which is less extreme where data are few."""
        columns = stack(groups)
        variance = 0.0 if self.root is None else np.square(self.root @ columns).sum(axis=0)
        return np.asarray(self.coefficients @ columns / np.sqrt(1 + np.pi / 8 * variance))


def learn_indices(
    task: Task, features: Array, learn: Callable[[Array, Array, Array], Index], split: Split
) -> Predictor:
    """`learn` takes features, a response and weights. Three or more classes are each fitted against the rest."""
    rows, response, weights = features[split.train], task.response[split.train], task.weights[split.train]
    responses = [response] if task.n_classes <= 2 else [response == arm for arm in range(task.n_classes)]
    models = [learn(rows, own * 1.0, weights) for own in responses]

    def predict(new: Array) -> Array:
        index = np.array([model(new) for model in models])
        if not task.n_classes:
            return index
        rates = 1 / (1 + np.exp(-(np.vstack([-index, index]) if len(index) == 1 else index)))
        return np.asarray(rates / rates.sum(axis=0))

    return predict


def fit_shrunk(groups: Sequence[Group], response: Array, weights: Array, *, logistic: bool) -> Shrunk:
    from scipy.linalg import lapack

    columns, mean = stack(groups), np.average(response, weights=weights)
    coefficients = np.zeros(len(columns))
    if response.min() == response.max():
        coefficients[0] = (np.inf if mean else -np.inf) if logistic else mean
        return Shrunk(coefficients)
    group = np.repeat(np.arange(len(groups)), [len(own.columns) for own in groups])
    _, kind = np.unique([own.kind for own in groups], return_inverse=True)
    variances = np.array([FIRST_VARIANCE[own.kind] for own in groups])
    if logistic:
        coefficients[0], sd = np.log(mean / (1 - mean)), 1.0
    else:
        sd = np.sqrt(np.average(np.square(response - mean), weights=weights))
        response, noise = (response - mean) / sd, 0.5
        products = gram(weights, columns)

    for _ in range(ROUNDS):
        penalty = np.append(0.0, 1 / variances[group])
        index = coefficients @ columns
        if logistic:
            fitted = 1 / (1 + np.exp(-index))
            information, slope = (
                gram(weights * fitted * (1 - fitted), columns),
                columns @ (weights * (response - fitted)),
            )
        else:
            information, slope = products / noise, columns @ (weights * (response - index)) / noise
        root = lapack.dtrtri(np.linalg.cholesky(information + np.diag(penalty)), lower=1)[0]
        step = (root @ (slope - penalty * coefficients)) @ root
        if logistic:
            step = _damped(step, coefficients, columns, response, weights, penalty)
        coefficients = coefficients + step
        freedom = np.maximum(1 - penalty * np.square(root).sum(axis=0), 1e-9)
        if not logistic:
            residual = weights @ np.square(response - coefficients @ columns)
            noise = max(residual / max(weights.sum() - freedom.sum(), 1.0), 1e-6)
        squares, freedom = np.bincount(group, np.square(coefficients[1:])), np.bincount(group, freedom[1:])
        shared = (np.bincount(kind, squares) / np.bincount(kind, freedom))[kind]
        variances = ((squares + POOLING * shared) / (freedom + POOLING)).clip(1e-9, MOST_VARIANCE)
    if logistic:
        return Shrunk(coefficients, root)
    return Shrunk(np.append(mean + sd * coefficients[0], sd * coefficients[1:]))


def _damped(step: Array, start: Array, columns: Array, response: Array, weights: Array, penalty: Array) -> Array:
    """A Newton step, halved until it helps. The penalties move after each, so solving to the end would be wasted."""

    def value(coefficients: Array) -> Array:
        index = coefficients @ columns
        return np.asarray(weights @ (softplus(index) - response * index) + penalty @ np.square(coefficients) / 2)

    before = value(start) * (1 + 1e-9)
    while value(start + step) > before:
        step = step / 2
    return step
