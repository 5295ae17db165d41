"""Hansen's J test of an over-identified score: whether the balance and the likelihood conditions can both hold."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from equipoise.data.sampling import Clusters
from equipoise.inference.variance import covariance, degrees_of_freedom
from equipoise.methods.scores import NamedModel
from equipoise.numerics.linear import equilibrate
from equipoise.numerics.moment_model import MomentModel, moment_covariance


def j_tests(models: Sequence[NamedModel], clusters: Clusters | None) -> dict[str, list[Any]] | None:
    """`model`, `statistic`, `df` and `p_value` for each over-identified model, or None if there is none."""
    rows = [
        (", ".join(named.labels), *_test(named.model, clusters))
        for named in models
        if isinstance(named.model, MomentModel) and named.model.objective.multipliers.with_likelihood
    ]
    return (
        dict(zip(("model", "statistic", "df", "p_value"), map(list, zip(*rows, strict=True)), strict=True))
        if rows
        else None
    )


def describe_j_test(statistic: float, df: int, p_value: float) -> str:
    if np.isnan(p_value):
        return "too few clusters for one" if df else "none, since balance and likelihood give the same equations here"
    return (
        f"{statistic:.2f} on {df} degrees of freedom, p = {p_value:.2g}; a small p says that the score's model is wrong"
    )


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
    if clusters is None:
        statistic = float(unexplained @ unexplained)
        return statistic, df, float(chdtrc(df, statistic))
    terms = model.row_moments(objective.by_multiplier(mixtures / objective.total_weight))
    statistic = float(unexplained @ np.linalg.lstsq(covariance(terms, clusters), unexplained)[0])
    # With a covariance from few clusters the statistic is Hotelling's, far more spread than a chi-square.
    return statistic, df, float(fdtrc(df, spare - df + 1, statistic * (spare - df + 1) / (spare * df)))
