"""Learnt scores, and what is built on them. `../learners.py` sets each learner beside its bare fits."""

from dataclasses import replace

from inputs import Case

import equipoise as eq
from features import Feature
from features.core import with_flags
from features.distribution import feature

FEW_ROWS = 5_000


def cross_fitted(data: object, case: Case) -> object:
    return eq.weight(data, case.formula, method="boosting").effect("y", estimator="aipw", adjust="boosting").table


def double_ml(case: Case) -> object:
    from doubleml import DoubleMLData, DoubleMLIRM
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    table = DoubleMLData.from_arrays(case.x, case.pandas["y"].to_numpy(), case.pandas["a"].to_numpy())
    return DoubleMLIRM(table, HistGradientBoostingRegressor(), HistGradientBoostingClassifier()).fit().confint()


def comparison(data: object, case: Case) -> object:
    compared = eq.compare(data, case.formula, ["glm", "cbps", "entropy"], "y")
    return compared.table, compared.trace("glm", "entropy").rows()


def learner(name: str, method: str, largest: int) -> Feature:
    return replace(feature(name, "a", method, {}, largest=largest), borrowed=method not in ("splines", "rules"))


FEATURES = [
    learner("Boosting", "boosting", 100_000),
    learner("Splines", "splines", 100_000),
    learner("Rules", "rules", 100_000),
    learner("Forest", "forest", FEW_ROWS),
    learner("Network", "network", FEW_ROWS),
    learner("Ensemble", "ensemble", FEW_ROWS),
    learner("Automatic choice", "auto", FEW_ROWS),
    Feature(
        "Cross-fitted AIPW with boosting",
        cross_fitted,
        {"DoubleML": double_ml},
        with_flags("--method", "boosting", "--outcome", "y", "--estimator", "aipw", "--adjust", "boosting"),
        largest=FEW_ROWS,
        borrowed=True,
    ),
    Feature("Comparison of three methods, with a trace", comparison),
]
