"""Densities of standardised residuals z, and how a function of their logs depends on z and on each row's share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Codes, ratio

_STEP = 0.4  # Of the grid in `kernel_sums`, in bandwidths. The quadrature is then exact to 1e-13.
_REACH = 13  # Grid points on each side of a row; the kernel is below 1e-12 further out.


class Shape(Protocol):
    """The density g of (..., n) values z, at those values."""

    @property
    def log_values(self) -> Array: ...

    def pull_back(self, sensitivity: Array) -> tuple[Array, Array | float]:
        """Given ∂θ/∂log g(zᵢ), the derivatives ∂θ/∂zᵢ and, with z held fixed, ∂θ/∂log cᵢ."""


@dataclass(frozen=True, eq=False)
class StandardNormal:
    z: Array

    @property
    def log_values(self) -> Array:
        return np.asarray(-0.5 * (np.square(self.z) + np.log(2 * np.pi)))

    def pull_back(self, sensitivity: Array) -> tuple[Array, float]:
        return -self.z * sensitivity, 0.0


@dataclass(frozen=True, eq=False)
class KernelDensity:
    """g(z) = Σⱼ shareⱼ φ((z − zⱼ) / bandwidth) / bandwidth."""

    z: Array
    shares: Array  # Case weights over their sum.
    bandwidth: Array  # (..., 1)

    @cached_property
    def _density_and_slope(self) -> tuple[Array, Array]:
        return kernel_sums(self.z, self.shares, self.bandwidth)

    @property
    def log_values(self) -> Array:
        density, _ = self._density_and_slope
        return np.log(np.maximum(density, 1e-300))  # Only a row with no case weight can be this far from all others.

    def pull_back(self, sensitivity: Array) -> tuple[Array, Array]:
        density, slope = self._density_and_slope
        on_density = ratio(sensitivity, density)
        spread, spread_slope = kernel_sums(self.z, on_density, self.bandwidth)
        on_z = on_density * slope + self.shares * spread_slope
        return on_z, self.shares * (spread - sensitivity.sum(axis=-1, keepdims=True))


def kernel_sums(z: Array, amounts: Array, bandwidth: Array) -> tuple[Array, Array]:
    """Σⱼ amountⱼ K(z − zⱼ) and its slope at each zᵢ, for the Gaussian kernel K, in time linear in the rows.

    K is the convolution of two narrower Gaussians, and the trapezoid rule integrates their product almost exactly.
    So the amounts are spread on a grid with one and gathered with the other. Plain binning would be neither as
    accurate nor smooth in z.
    """
    position = z / bandwidth / _STEP
    nearest = np.rint(np.nan_to_num(position))
    cells = (nearest - nearest.min(axis=-1, keepdims=True)).astype(np.intp)
    shape = np.broadcast_shapes(z.shape, amounts.shape)
    n_cells, n_sets = int(cells.max()) + 2 * _REACH + 1, int(np.prod(shape[:-1]))
    cells = cells + n_cells * np.arange(n_sets).reshape(*shape[:-1], 1)

    def neighbours() -> Iterator[tuple[Codes, Array, Array]]:
        for offset in range(2 * _REACH + 1):
            distance = (nearest - position + (offset - _REACH)) * _STEP
            yield cells + offset, distance, np.exp(-np.square(distance))

    grid = np.zeros(n_sets * n_cells)
    for cell, _, kernel in neighbours():
        grid += np.bincount(cell.ravel(), (amounts * kernel).ravel(), len(grid))
    sums, slopes = np.zeros(shape), np.zeros(shape)
    for cell, distance, kernel in neighbours():
        term = grid[cell] * kernel
        sums += term
        slopes += term * distance
    scale = _STEP / np.pi / bandwidth
    return sums * scale, slopes * (2 * scale / bandwidth)
