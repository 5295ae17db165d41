"""The tests that every method passes, for each treatment type and estimand that its support lists.

A test file subclasses `Contract` under `@every_use(methods)`. A method that cannot pass a test by its nature names it,
without the `test_` prefix, in the exemptions of its support or of one of its options.
"""

import pickle
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import equipoise as eq
from equipoise.effects.means import Hajek
from equipoise.methods.estimands import ESTIMANDS

from support import assert_influence_matches_nudges, load

TREATMENTS = {"binary": "treat", "categorical": "arm", "continuous": "dose"}
COVARIATES = ("age", "income", "female", "region")


@dataclass(frozen=True)
class Use:
    method: object
    kind: str
    estimand: str

    def weight(self, data, covariates=COVARIATES, **options):
        if self.kind == "categorical":
            options = {"reference": "usual", "treated": "high" if self.estimand == "ATT" else None} | options
        model = {"treatment": TREATMENTS[self.kind], "covariates": covariates}
        return eq.weight(data, **model, method=self.method, estimand=self.estimand, **options)

    def estimator(self, data, analysis):
        """The mean of y in each arm; for a dose, among the lower and the higher doses."""
        if self.kind == "continuous":
            return Hajek(data["y"].to_numpy(), (data["dose"] > 5).to_numpy().astype(np.int8), 2)
        return Hajek(data["y"].to_numpy(), analysis.sample.arms.codes, len(analysis.sample.arms))

    def result(self, data, **options):
        """Those means and their standard errors, in an order that does not depend on the labels."""
        analysis = self.weight(data, **options).analysis
        estimate = self.estimator(data, analysis)(analysis.weights)
        errors = np.linalg.norm(estimate.influence(), axis=-1)
        return np.array([estimate.values, errors])[:, estimate.values.argsort()]


def every_use(methods, kinds=tuple(TREATMENTS), estimands=ESTIMANDS):
    uses = [
        Use(method, kind, name)
        for method in methods
        for kind in kinds
        for name in getattr(method.support, kind)
        if name in estimands and all(kind in option.kinds for option in method.chosen_options().values())
    ]
    return pytest.mark.parametrize("use", uses, ids=lambda use: f"{use.method}-{use.kind}-{use.estimand}")


class Contract:
    rtol = 1e-7
    keeps_settings = False  # A refit keeps a tolerance, a penalty or a cut point that a fresh fit would set anew.

    @pytest.fixture
    def data(self):
        return load("cohort.csv")

    @pytest.fixture(autouse=True)
    def _exemptions(self, request, use):
        for row in (use.method.support, *use.method.chosen_options().values()):
            if reason := row.exemptions.get(request.function.__name__.removeprefix("test_")):
                pytest.skip(reason)

    def test_relabelled_arms(self, use, data):
        relabelled, options = {
            "binary": (pl.col("treat").replace_strict({1: "drug", 0: "placebo"}), {"treated": "drug"}),
            "categorical": (pl.col("arm").replace({"low": "zero"}), {}),
            "continuous": (pl.col("dose").cast(pl.Float64), {"treatment_type": "continuous"}),
        }[use.kind]
        assert_allclose(use.result(data.with_columns(relabelled), **options), use.result(data), self.rtol)

    def test_shuffled_rows(self, use, data):
        assert_allclose(use.result(data.sample(fraction=1, shuffle=True, seed=1)), use.result(data), self.rtol)

    def test_shuffled_columns(self, use, data):
        renamed = data.with_columns(pl.col("region").replace({"south": "a south"}))
        assert_allclose(use.result(renamed, covariates=COVARIATES[::-1]), use.result(data), self.rtol)

    def test_rescaled_covariates(self, use, data):
        rescaled = data.with_columns(pl.col("age") * 4 + 1e6, pl.col("income") * 1e-9)
        assert_allclose(use.result(rescaled), use.result(data), self.rtol)

    def test_duplicated_column(self, use, data):
        doubled = data.with_columns(twin=pl.col("age"))
        assert_allclose(use.result(doubled, covariates=(*COVARIATES, "twin")), use.result(data), self.rtol)

    def test_scaled_sampling_weights(self, use, data):
        scaled = data.with_columns(pl.col("survey_weight") * 1e4)
        options = {"sampling_weights": "survey_weight"}
        assert_allclose(use.result(scaled, **options), use.result(data, **options), self.rtol)

    def test_repeated_rows(self, use, data):
        counted = data.with_columns(times=pl.col("id") % 3)
        repeated = counted[np.repeat(np.arange(len(data)), counted["times"])]
        assert_allclose(use.result(counted, sampling_weights="times")[0], use.result(repeated)[0], self.rtol)

    def test_influence(self, use, data):
        analysis = use.weight(data, sampling_weights="survey_weight").analysis
        assert_influence_matches_nudges(analysis, use.estimator(data, analysis))

    def test_batch(self, use, data):
        analysis = use.weight(data).analysis
        if not analysis.batched:
            pytest.skip("It is refitted one replicate at a time.")
        batch = np.random.default_rng(0).exponential(size=(3, len(data)))
        estimator = use.estimator(data, analysis)
        together = estimator(analysis.refit(batch))
        for member, case_weights in enumerate(batch):
            alone = estimator(
                analysis.refit(case_weights) if self.keeps_settings else analysis.recipe.fit(case_weights).weights
            )
            assert_allclose(together.values[:, member], alone.values, 1e-6)
            assert_allclose(together.influence()[:, member], alone.influence(), atol=1e-6)

    def test_prints_and_pickles(self, use, data):
        weighting = use.weight(data)
        restored = pickle.loads(pickle.dumps(weighting))
        assert use.estimand in repr(weighting)
        assert repr(restored) == repr(weighting)
        assert np.array_equal(restored.weights, weighting.weights)
