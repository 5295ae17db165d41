import numpy as np
import polars as pl
import pytest

from equipoise.studies.simulating.cohort import simulate_cohort


@pytest.fixture(scope="session")
def smokers():
    return pl.DataFrame(simulate_cohort(1500, np.random.default_rng(0)))
