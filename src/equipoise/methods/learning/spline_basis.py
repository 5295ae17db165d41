"""The columns of a smooth model: lines, curves, products and surfaces, in groups that are shrunk together."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from equipoise.numerics.arrays import Array

SURFACE_COLUMNS = 250  # Shared among all surfaces, each the products of two covariates' first few functions.
TAIL_ROWS = 20  # Curves are flat over the most extreme rows, which are too few to say how they bend.


class Group(NamedTuple):
    kind: str  # Groups of one kind are expected to matter about as much as each other.
    columns: Array  # (columns, rows)
    covariate: int | None = None  # For a main effect.


@dataclass(frozen=True, eq=False)
class Smooth:
    """One covariate's functions, smoothest first, each with a size that says how much of it to expect.

    The curves are cubic splines of the covariate's normal score, so a skewed one gets resolution where its rows are.
    They are flat in the far tails, where only the line goes on.
    """

    centre: float
    sd: float
    curves: tuple[Any, Array, Array] | None = None  # The normal score, its knots, and the functions' coefficients.

    @classmethod
    def learn(cls, values: Array, n_knots: int) -> "Smooth":
        from scipy.interpolate import PchipInterpolator
        from scipy.special import ndtri

        centre, sd = float(values.mean()), float(values.std()) or 1.0
        ordered, tail = np.sort(values), min(TAIL_ROWS, len(values) // 20)
        values = ordered.clip(ordered[tail], ordered[-1 - tail])
        distinct, counts = np.unique(values, return_counts=True)
        if len(distinct) < 3:
            return cls(centre, sd)
        scores = ndtri((counts.cumsum() - counts / 2) / len(values))
        at = np.unique(np.abs(scores[:, None] - np.linspace(scores[0], scores[-1], n_knots)).argmin(axis=0))
        normal_score, knots = PchipInterpolator(distinct[at], scores[at]), scores[at]
        raw = _radial(normal_score(values), knots)
        line = np.linalg.lstsq(raw[:2].T, raw[2:].T)[0]
        _, sizes, directions = np.linalg.svd(raw[2:].T - raw[:2].T @ line, full_matrices=False)
        kept = np.flatnonzero(sizes > 1e-7 * np.sqrt(len(values)))[: n_knots - 2]
        # The square root of its size is how much a smoothing spline expects of each function.
        curves = directions[kept] * np.sqrt(len(values) / (sizes[kept] * sizes[0]))[:, None]
        score = np.zeros((1, len(raw)))
        score[0, :2] = np.array([-raw[1].mean(), 1.0]) / raw[1].std()
        return cls(centre, sd, (normal_score, knots, np.vstack([score, np.hstack([-curves @ line.T, curves])])))

    def line(self, values: Array) -> Array:
        return (values[None] - self.centre) / self.sd

    def functions(self, values: Array) -> Array:
        if self.curves is None:
            return self.line(values)
        normal_score, knots, coefficients = self.curves
        return np.asarray(coefficients @ _radial(normal_score(values.clip(*normal_score.x[[0, -1]])), knots))


def _radial(scores: Array, knots: Array) -> Array:
    return np.vstack([np.ones_like(scores), scores, np.abs(scores - knots[:, None]) ** 3])


@dataclass(frozen=True, eq=False)
class Basis:
    """Every covariate's line and curve, and the interactions of the covariates listed."""

    smooths: Sequence[Smooth]
    curved: Sequence[int] = ()
    multiplied: Sequence[int] = ()  # Each pair of these has a product.
    blended: Sequence[int] = ()  # Each pair of these has a surface too.

    def groups(self, features: Array) -> list[Group]:
        """For (rows, features)."""
        groups = [Group("line", smooth.line(features[:, j]), j) for j, smooth in enumerate(self.smooths)]
        functions = {j: self.smooths[j].functions(features[:, j]) for j in {*self.curved, *self.multiplied}}
        groups += [Group("curve", functions[j], j) for j in self.curved if len(functions[j]) > 1]
        side = min(math.isqrt(SURFACE_COLUMNS // max(math.comb(len(self.blended), 2), 1)), 6)
        for j, k in combinations(self.multiplied, 2):
            size = side if j in self.blended and k in self.blended else 1
            pieces = [f * g for f, g in product(functions[j][:size], functions[k][:size])]
            groups.append(Group("product", pieces[0][None]))
            if len(pieces) > 1:
                groups.append(Group("surface", np.array(pieces[1:])))
        return groups


def stack(groups: Sequence[Group]) -> Array:
    """(columns, rows), with an intercept first."""
    return np.vstack([np.ones(groups[0].columns.shape[1]), *(group.columns for group in groups)])
