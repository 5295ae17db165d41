"""Multipliers against their definitions."""

import itertools
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from equipoise.data.sampling import Clusters
from equipoise.inference import resampling
from equipoise.inference.resampling import Resampling


def survey(sizes, fractional):
    """One row a cluster, with the strata's clusters interleaved."""
    stratum = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    return Resampling(np.ones(len(stratum), bool), Clusters(np.arange(len(stratum)), stratum), fractional, 0), stratum


def test_rao_wu_draws_one_cluster_fewer_and_rescales():
    design, stratum = survey([2, 3, 4], fractional=False)
    multipliers = design.multipliers(range(4_000))
    for h, size in enumerate([2, 3, 4]):
        ways = Counter(
            tuple(np.bincount(drawn, minlength=size) * size / (size - 1))
            for drawn in itertools.product(range(size), repeat=size - 1)
        )
        seen = Counter(tuple(np.round(row, 9)) for row in multipliers[:, stratum == h])
        expected = {tuple(np.round(way, 9)): times / ways.total() for way, times in ways.items()}
        assert {way: times / 4_000 for way, times in seen.items()} == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize("fractional", [True, False])
@pytest.mark.parametrize("sizes", [[2, 2], [2, 3, 6], [3, 8]])
def test_a_total_gets_its_design_variance(sizes, fractional):
    """That is G/(G − 1) Σ(t − mean t)² in each stratum, so multipliers need variance 1 and covariance −1/(G − 1)."""
    design, stratum = survey(sizes, fractional)
    multipliers = design.multipliers(range(5_000))
    expected = np.where(stratum[:, None] == stratum, -1 / (np.array(sizes)[stratum] - 1), 0.0)
    np.fill_diagonal(expected, 1)
    assert_allclose(np.cov(multipliers.T) / design.damping**2, expected, atol=0.09)
    assert_allclose(multipliers.mean(axis=0), 1, atol=0.05)
    assert (multipliers > 0).all() == fractional


def test_rows_of_a_cluster_share_its_multiplier():
    clusters = Clusters(np.array([0, 2, 1, 0, 2, 1]), np.zeros(3, int))
    multipliers = Resampling(np.ones(6, bool), clusters, True, 0).multipliers(range(5))
    assert_array_equal(multipliers[:, :3], multipliers[:, 3:])


@pytest.mark.parametrize("fractional", [True, False])
def test_independent_rows_across_several_streams(fractional, monkeypatch):
    monkeypatch.setattr(resampling, "STREAM_ROWS", 8)
    used = np.arange(25) % 5 > 0
    design = Resampling(used, None, fractional, 3)
    multipliers = design.multipliers(range(3_000))
    assert not multipliers[:, ~used].any()
    assert_allclose(np.cov(multipliers[:, used].T), np.eye(20) - (0 if fractional else 1 / 20), atol=0.15)
    assert fractional or (multipliers.sum(axis=1) == 20).all()
    assert_array_equal(design.multipliers([7, 2]), multipliers[[7, 2]])
