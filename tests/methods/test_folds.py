import numpy as np
import polars as pl
import pytest

import equipoise as eq
from equipoise.methods.folds import make_folds

from support import load


def folds_of(data, formula="treat ~ age", n_folds=5, **options):
    return make_folds(eq.weight(data, formula, **options).analysis.sample, n_folds)


@pytest.mark.parametrize("treatment", ["treat", "arm"])
def test_every_arm_is_spread_evenly(treatment):
    data = load("cohort.csv")
    folds = folds_of(data, f"{treatment} ~ age")
    for arm in data[treatment].unique():
        assert np.ptp(np.bincount(folds[(data[treatment] == arm).to_numpy()], minlength=5)) <= 1


def test_folds_follow_the_seed_and_ignore_labels():
    data = load("cohort.csv")
    assert np.array_equal(folds_of(data), folds_of(data, treated=0))
    assert not np.array_equal(folds_of(data), folds_of(data, seed=1))


def test_a_cluster_is_never_split():
    data = load("cohort.csv").with_columns(site=pl.col("id") % 37)
    spread = data.with_columns(fold=folds_of(data, cluster="site")).group_by("site").agg(pl.col("fold").n_unique())
    assert spread["fold"].max() == 1


def test_too_few_clusters_are_refused():
    with pytest.raises(eq.DataError, match="3 clusters cannot fill 5 folds"):
        folds_of(load("cohort.csv").with_columns(site=pl.col("id") % 3), cluster="site")
