"""Energy and kernel balancing, strata of the score, three arms, and doses."""

import json
from collections.abc import Callable
from functools import partial

import numpy as np
from inputs import Case

import equipoise as eq
from features import Feature
from features.core import logistic, scikit_learn

EXACT_ROWS = 5_000  # The peer's energy balancing holds and factors an n × n matrix.


def weights(treatment: str, method: object, data: object, case: Case) -> object:
    return eq.weight(data, f"{treatment} ~ {case.terms}", method=method).weights


def all_pairs(data: object, case: Case) -> object:
    weighting = eq.weight(data, f"arm ~ {case.terms}")
    return weighting.balance().pairs, weighting.effect("y", pairs=True).table


def dose_response(data: object, case: Case) -> object:
    weighting = eq.weight(data, f"dose ~ {case.terms}")
    return weighting.balance().table, weighting.regress("y ~ dose").table


def statspai(treatment: str, method: str, case: Case) -> object:
    from statspai import weightit

    return weightit(case.numeric, treatment, list(case.dummies), method=method)


def statspai_with_balance(treatment: str, case: Case) -> object:
    """Without an effect."""
    return statspai(treatment, "glm", case).balance()


def strata_by_scikit_learn(case: Case) -> np.ndarray:
    scores, a = scikit_learn(case), case.pandas["a"].to_numpy()
    strata = np.searchsorted(np.quantile(scores, [0.2, 0.4, 0.6, 0.8]), scores)
    return np.bincount(strata)[strata] / np.bincount(2 * strata + a)[2 * strata + a]


def multinomial_by_scikit_learn(case: Case) -> np.ndarray:
    return logistic().fit(case.x, case.pandas["arm"]).predict_proba(case.x)


def density_by_scikit_learn(case: Case) -> np.ndarray:
    from sklearn.linear_model import Ridge

    dose = case.pandas["dose"].to_numpy()
    residuals = dose - Ridge(alpha=0, solver="cholesky").fit(case.x, dose).predict(case.x)  # Its fastest least squares.
    return normal_density(dose - dose.mean()) / normal_density(residuals)


def kernel_density_by_statsmodels(case: Case) -> np.ndarray:
    """Binned on a grid, and so less exact than ours."""
    import statsmodels.api as sm

    def density(values: np.ndarray) -> np.ndarray:
        fit = sm.nonparametric.KDEUnivariate(values).fit(bw=0.9 * len(values) ** -0.2 * values.std(), gridsize=4096)
        return np.interp(values, fit.support, fit.density)

    dose = case.pandas["dose"].to_numpy()
    return density(dose) / density(sm.OLS(dose, sm.add_constant(case.x)).fit().resid)


def normal_density(residuals: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * np.square(residuals / residuals.std())) / residuals.std()


def flags(treatment: str, *more: str) -> Callable[[Case], list[str]]:
    return lambda case: ["--formula", f"{treatment} ~ {case.terms}", *more]


def feature(name: str, treatment: str, method: str, peers: dict, options: dict | None = None, **sizes: int) -> Feature:
    """Weights alone."""
    options = options or {}
    words = [word for option, value in options.items() for word in ("--option", f"{option}={json.dumps(value)}")]
    ours = partial(weights, treatment, {"name": method, **options})
    return Feature(name, ours, peers, flags(treatment, "--method", method, *words), **sizes)


def peer(treatment: str, method: str) -> dict:
    return {"statspai": partial(statspai, treatment, method)}


FEATURES = [
    feature("Energy balancing", "a", "energy", peer("a", "energy"), peers_largest=EXACT_ROWS),
    feature("Energy balancing, exact means", "a", "energy", {}, {"moments": 1}, largest=100_000),
    feature("Kernel balancing", "a", "kernel", {}, largest=100_000),
    feature("Strata of the score", "a", "stratify", {"scikit-learn": strata_by_scikit_learn}),
    feature(
        "Three arms, multinomial", "arm", "glm", peer("arm", "glm") | {"scikit-learn": multinomial_by_scikit_learn}
    ),
    feature("Three arms, entropy", "arm", "entropy", peer("arm", "ebal"), peers_largest=100_000),
    feature("Three arms, energy", "arm", "energy", peer("arm", "energy"), largest=100_000, peers_largest=EXACT_ROWS),
    Feature(
        "Three arms, whole job for every pair",
        all_pairs,
        {"statspai": partial(statspai_with_balance, "arm")},
        flags("arm", "--outcome", "y", "--pairs"),
        peers_largest=100_000,
    ),
    feature("Dose, normal densities", "dose", "glm", peer("dose", "glm") | {"scikit-learn": density_by_scikit_learn}),
    feature(
        "Dose, kernel densities", "dose", "glm", {"statsmodels": kernel_density_by_statsmodels}, {"density": "kernel"}
    ),
    feature("Dose, entropy", "dose", "entropy", peer("dose", "ebal"), peers_largest=100_000),
    feature("Dose, entropy with a tolerance", "dose", "entropy", {}, {"tolerance": 0.02}),
    feature("Dose, energy", "dose", "energy", {}, largest=100_000),
    Feature(
        "Dose, whole job",
        dose_response,
        {"statspai": partial(statspai_with_balance, "dose")},
        flags("dose", "--regress", "y ~ dose"),
        peers_largest=100_000,
    ),
]
