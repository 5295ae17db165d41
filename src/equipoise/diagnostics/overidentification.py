"""Hansen's J test of an over-identified score: whether the balance and the likelihood conditions can both hold."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from equipoise.data.sampling import Clusters
from equipoise.diagnostics.coefficients import is_simple_sample
from equipoise.errors import OptionError, count, listing
from equipoise.inference.variance import covariance, degrees_of_freedom
from equipoise.methods.scores import NamedModel
from equipoise.numerics.linear import equilibrate
from equipoise.numerics.moment_model import MomentModel, moment_covariance


class JTest(NamedTuple):
    """The statistic and the p-value are NaN if there is nothing to test, or too few clusters to test it with."""

    model: str
    statistic: float
    df: int
    p_value: float

    def describe(self) -> str:
        if not self.df:
            return "none, since balance and likelihood give the same equations here"
        if np.isnan(self.p_value):
            return f"none, since its {count(self.df, 'degree')} of freedom need more clusters"
        return (
            f"{self.statistic:.2f} on {count(self.df, 'degree')} of freedom, p = {self.p_value:.2g}, for {self.model}. "
            "A small p says that the score's model is wrong."
        )


def j_tests(models: Sequence[NamedModel], clusters: Clusters | None) -> list[JTest]:
    """One for each of the models that is over-identified."""
    return [
        JTest(listing(named.labels), *_test(named.model, clusters))
        for named in models
        if isinstance(named.model, MomentModel) and named.model.objective.multipliers.with_likelihood
    ]


def j_test_table(models: Sequence[NamedModel], clusters: Clusters | None) -> dict[str, list[Any]]:
    if not (tests := j_tests(models, clusters)):
        raise OptionError("Only an over-identified fit has a J test.", "Pass method=eq.CBPS(over_identified=True).")
    return {name: [getattr(test, name) for test in tests] for name in JTest._fields}


def _test(model: MomentModel, clusters: Clusters | None) -> tuple[float, int, float]:
    """A Wald test of the mixtures of moments that no coefficient can move. In a simple random sample it is n gᵀΣ⁻¹g,
    and unlike that it holds with sampling weights and clusters too.
    """
    from scipy.special import chdtrc, fdtrc

    objective, beta, kept = model.objective, model.solution.coefficients, model.objective.kept
    df, spare = int(kept.sum() - model.free.sum()), degrees_of_freedom(clusters)
    if not 0 < df <= spare:
        return np.nan, max(df, 0), np.nan
    # Whitening first keeps the test accurate although the two sets of conditions nearly repeat one another.
    own = moment_covariance(objective.first, objective.multipliers, np.square(objective.case_weights))
    scaled, units = equilibrate(own[np.ix_(kept, kept)] / objective.total_weight**2)
    variances, axes = np.linalg.eigh(scaled)
    whiten = axes.T * units / np.sqrt(np.maximum(variances, 1e-15))[:, None]
    basis, _ = np.linalg.qr(whiten @ objective.jacobian(beta)[np.ix_(kept, model.free)], mode="complete")
    mixtures = np.zeros((df, len(kept)))
    mixtures[:, kept] = basis[:, -df:].T @ whiten
    unexplained = mixtures @ objective.moments(beta)
    if is_simple_sample(objective.case_weights, clusters):
        variance = np.eye(df)
    else:  # The model's own covariance would not know that sampling may depend on the arm.
        variance = covariance(model.row_moments(objective.by_multiplier(mixtures / objective.total_weight)), clusters)
    statistic = float(unexplained @ np.linalg.lstsq(variance, unexplained)[0])
    if clusters is None:
        return statistic, df, float(chdtrc(df, statistic))
    # With a covariance from few clusters the statistic is Hotelling's, far more spread than a chi-square.
    return statistic, df, float(fdtrc(df, spare - df + 1, statistic * (spare - df + 1) / (spare * df)))
