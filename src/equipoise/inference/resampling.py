"""What a bootstrap replicate multiplies the case weights by.

Multipliers have mean 1, and the variances and covariances that give a total the variance which the sandwich gives it.
Each replicate has its own random streams, one for each block of independent rows, so it is the same however the work
is batched or shared out, and a block's can be made without the others'.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from equipoise.data.sampling import Clusters
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Codes, Mask
from equipoise.numerics.blocks import spans

STREAM_ROWS = 65_536  # Changing this changes what every seed gives.
JUMP = math.isqrt(5 << 254) - (1 << 127) | 1  # The golden section of the generator's period keeps streams far apart.
FAY = 0.5


@dataclass(frozen=True, eq=False)
class Resampling:
    """Fractional weights or whole counts, for independent rows or for clusters within strata."""

    used: Mask
    clusters: Clusters | None
    fractional: bool
    seed: int

    @cached_property
    def damping(self) -> float:
        """The share of its distance from 1 that a multiplier keeps. Replicates stray that share as far as they should.

        In a stratum of two clusters only 0 and 2 have the right variance. Fay's remedy keeps every row in.
        """
        paired = self.clusters is not None and self.clusters.stratum_sizes.min() == 2
        return FAY if self.fractional and paired else 1.0

    @property
    def skewness(self) -> float:
        """Of a multiplier, in a large sample: that of the exponential distribution, or of Poisson's."""
        return 2.0 if self.fractional else 1.0

    def multipliers(self, replicates: Sequence[int]) -> Array:
        """(replicates, n)."""
        if self.clusters is not None:
            of_cluster = np.array([(self._dirichlet if self.fractional else self._rao_wu)(i) for i in replicates])
            return np.asarray((1 + self.damping * (of_cluster - 1)).take(self.clusters.of_row, axis=-1))
        drawn = np.empty((len(replicates), int(self._block_sizes.sum())))
        for replicate, row in zip(replicates, drawn, strict=True):
            (self._exponential if self.fractional else self._multinomial)(replicate, row)
        if drawn.shape[-1] == len(self.used):
            return drawn
        multipliers = np.zeros((len(replicates), len(self.used)))
        multipliers[:, self.used] = drawn
        return multipliers

    @cached_property
    def _block_sizes(self) -> Codes:
        n_used = int(np.count_nonzero(self.used))
        return np.diff([*range(0, n_used, STREAM_ROWS), n_used])

    @cached_property
    def _seeds(self) -> list[np.random.SeedSequence]:
        return np.random.SeedSequence(self.seed).spawn(1 + len(self._block_sizes))

    def _stream(self, replicate: int, block: int = -1) -> np.random.Generator:
        """For a block of rows, or else for the sample as a whole. A jump costs a fifth as much as a new seed."""
        return np.random.Generator(np.random.PCG64DXSM(self._seeds[block + 1]).advance(replicate * JUMP))

    def _exponential(self, replicate: int, out: Array) -> None:
        """Dirichlet weights but for their total, on which no estimate depends."""
        for block, span in enumerate(spans(len(out), STREAM_ROWS)):
            self._stream(replicate, block).standard_exponential(out=out[span])

    def _multinomial(self, replicate: int, out: Array) -> None:
        """n draws with replacement, shared among the blocks first and then within each."""
        sizes = self._block_sizes
        draws = self._stream(replicate).multinomial(len(out), sizes / len(out))
        for block, span in enumerate(spans(len(out), STREAM_ROWS)):
            drawn = self._stream(replicate, block).integers(sizes[block], size=draws[block])
            out[span] = np.bincount(drawn, minlength=sizes[block])

    @cached_property
    def _strata(self) -> tuple[Codes, Codes, Codes]:
        """Each cluster's stratum; each stratum's size; and the clusters in order of stratum."""
        assert self.clusters is not None
        return self.clusters.stratum, self.clusters.stratum_sizes, self.clusters.stratum.argsort(kind="stable")

    def _rao_wu(self, replicate: int) -> Array:
        """G − 1 of a stratum's G clusters are drawn with replacement, and each draw counts G / (G − 1) times."""
        stratum, sizes, ordered = self._strata
        ends = sizes.cumsum()
        drawn = self._stream(replicate).integers(np.repeat(ends - sizes, sizes - 1), np.repeat(ends, sizes - 1))
        return np.asarray(np.bincount(ordered[drawn], minlength=len(stratum)) * (sizes / (sizes - 1))[stratum])

    def _dirichlet(self, replicate: int) -> Array:
        """A stratum's G clusters share a total of G. The concentration 1 − 2/G gives Rao and Wu's covariances; for two
        clusters its limit gives all to one of them.
        """
        stratum, sizes, ordered = self._strata
        stream = self._stream(replicate)
        shares = stream.standard_gamma((1 - 2 / sizes)[stratum])
        pairs = (sizes.cumsum() - sizes)[sizes == 2]
        shares[ordered[pairs + stream.integers(2, size=len(pairs))]] = 1
        return np.asarray(shares * (sizes / np.bincount(stratum, shares))[stratum])
