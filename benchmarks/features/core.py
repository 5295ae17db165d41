"""Logistic and probit weights, and the whole job: weights, balance table, and an effect with its standard error."""

from collections.abc import Callable
from functools import partial

import numpy as np
from inputs import Case
from job import job

import equipoise as eq
from features import Feature


def logistic() -> object:
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(solver="newton-cholesky", C=np.inf, tol=1e-8)


def scikit_learn(case: Case) -> np.ndarray:
    return logistic().fit(case.x, case.pandas["a"]).predict_proba(case.x)[:, 1]


def glum(case: Case) -> np.ndarray:
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(family="binomial", alpha=0, gradient_tol=1e-8)
    return model.fit(case.x, case.pandas["a"]).predict(case.x)


def probit(case: Case) -> np.ndarray:
    import statsmodels.api as sm

    return sm.Probit(case.pandas["a"].to_numpy(), sm.add_constant(case.x)).fit(disp=False).predict()


def trimmed_by_scikit_learn(case: Case) -> np.ndarray:
    kept = np.abs(scikit_learn(case) - 0.5) <= 0.48
    x = case.x[kept]
    return logistic().fit(x, case.pandas["a"][kept]).predict_proba(x)


def causallib(case: Case) -> object:
    """It has no standard error."""
    from causallib.estimation import IPW
    from causallib.metrics.weight_metrics import calculate_covariate_balance

    x, a, y = case.dummies, case.pandas["a"], case.pandas["y"]
    model = IPW(logistic()).fit(x, a)
    weights = model.compute_weights(x, a)
    return calculate_covariate_balance(x, a, weights), model.estimate_population_outcome(x, a, y, w=weights)


def statspai(case: Case, **options: object) -> object:
    """Without a balance table."""
    from statspai import ipw

    return ipw(case.numeric, "y", "a", list(case.dummies), se_method="sandwich", **options)


def weights(data: object, case: Case, **options: object) -> object:
    return eq.weight(data, case.formula, **options).weights


def trimmed(data: object, case: Case) -> object:
    return eq.weight(data, case.formula).trim(scores=(0.02, 0.98)).weights


def whole_job(data: object, case: Case, **options: object) -> object:
    return job(data, case.formula, **options)


def with_flags(*flags: str) -> Callable[[Case], list[str]]:
    return lambda case: ["--formula", case.formula, *flags]


FEATURES = [
    Feature("Logistic weights", weights, {"scikit-learn": scikit_learn, "glum": glum}, with_flags()),
    Feature(
        "Probit weights",
        partial(weights, method=eq.GLM(link="probit")),
        {"statsmodels": probit},
        with_flags("--option", "link=probit"),
    ),
    Feature("Trim and refit", trimmed, {"scikit-learn": trimmed_by_scikit_learn}, with_flags("--trim", "0.02", "0.98")),
    Feature("Whole job", whole_job, {"causallib": causallib, "statspai": statspai}, with_flags("--outcome", "y")),
    Feature(
        "Whole job, sampling weights and clusters",
        partial(whole_job, sampling_weights="sampling_weight", cluster="cluster"),
        {"statspai": partial(statspai, weights="sampling_weight", cluster="cluster")},
        with_flags("--outcome", "y", "--sampling-weights", "sampling_weight", "--cluster", "cluster"),
    ),
]
