"""Error and coverage of the ATE over many draws from populations whose truth is known.

    python benchmarks/accuracy.py [--seeds FIRST END] [--keep FILE] [--only ours forest DoubleML]

Every analysis gets the same draws, and the covariates as plain main effects. All options are at their defaults.
With --keep, each draw's results go to a CSV file as they come, and a later run carries on from there.
Seeds below 2000 are for development: the learners' defaults and the recommendation were settled on them.
"""

import argparse
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy_populations import POPULATIONS
from accuracy_tables import report
from threadpoolctl import threadpool_limits

import equipoise as eq
from equipoise.methods.learning.remembered import Remembered

ROWS = {"Kang-Schafer": 1_000}  # As in their paper. The other populations have 2,000.
COLUMNS = ["population", "seed", "group", "analysis", "estimate", "lower", "upper"]
FOREST_EVERY = 4  # Its draws cost more than those of all our other analyses together.


def analyses(data, covariates, methods, learners):
    """Each method's weighted mean, and its AIPW with the same learner for the outcome, or else with the ensemble."""
    fits, effects = {}, {}
    for name, method in methods.items():
        fits[name] = eq.weight(data, treatment="treated", covariates=covariates, method=method)
        model = name if name in learners else "ensemble"
        effects[f"{name}, weighted mean"] = fits[name].effect("outcome")
        effects[f"{name}, aipw with {model}"] = fits[name].effect("outcome", estimator="aipw", adjust=learners[model])
    return fits, effects


def ours(data, covariates, seed):
    learners = {kind.name: Remembered(kind()) for kind in (eq.Splines, eq.Boosting, eq.Network, eq.Rules)}
    learners["ensemble"] = ensemble = eq.Ensemble(dict(learners))
    assert [own.learner for own in ensemble.candidates.values()] == list(eq.Ensemble().candidates.values())
    auto = eq.Auto({label: learners.get(label, method) for label, method in eq.Auto().library.items()})
    methods = {name: name for name in ("glm", "cbps", "entropy", "energy")} | {"auto": auto} | learners
    fits, effects = analyses(data, covariates, methods, learners)
    effects["glm, aipw with regression"] = fits["glm"].effect("outcome", estimator="aipw")
    effects["ensemble, tmle with ensemble"] = fits["ensemble"].effect("outcome", estimator="tmle", adjust=ensemble)
    return {name: (effect.estimate, *effect.ci) for name, effect in effects.items()}


def forest(data, covariates, seed):
    learners = {} if seed % FOREST_EVERY else {"forest": Remembered(eq.Forest())}
    _, effects = analyses(data, covariates, learners, learners)
    return {name: (effect.estimate, *effect.ci) for name, effect in effects.items()}


def double_ml(data, covariates, seed):
    """With scikit-learn's defaults, and with the early stopping that they leave off below 10,000 rows."""
    from doubleml import DoubleMLData, DoubleMLIRM
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    columns = pd.get_dummies(data[covariates], dtype=float)
    table = DoubleMLData.from_arrays(columns.to_numpy(float), data["outcome"].to_numpy(), data["treated"].to_numpy())
    outcome = HistGradientBoostingClassifier if data["outcome"].nunique() == 2 else HistGradientBoostingRegressor
    results = {}
    for name, stop in {"DoubleML, boosting": "auto", "DoubleML, boosting stopped early": True}.items():
        np.random.seed(seed)  # noqa: NPY002 - its folds come from the global generator.
        with warnings.catch_warnings(action="ignore"):
            models = (
                kind(early_stopping=stop, random_state=seed) for kind in (outcome, HistGradientBoostingClassifier)
            )
            model = DoubleMLIRM(table, *models).fit()
        results[name] = (model.coef[0], *model.confint().to_numpy()[0])
    return results


GROUPS = {"ours": ours, "forest": forest, "DoubleML": double_ml}


def draw(population, seed, group):
    data = pd.DataFrame(POPULATIONS[population](ROWS.get(population, 2_000), np.random.default_rng(seed))[0])
    with threadpool_limits(1):
        results = GROUPS[group](data, list(data.columns.drop(["treated", "outcome"])), seed)
    return [(population, seed, group, analysis, *found) for analysis, found in results.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", nargs=2, type=int, default=(2000, 2060), metavar=("FIRST", "END"))
    parser.add_argument("--keep", type=Path, metavar="FILE")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    arguments = parser.parse_args()
    seeds, rows = range(*arguments.seeds), []
    if arguments.keep and arguments.keep.exists():
        rows = list(pd.read_csv(arguments.keep, names=COLUMNS).itertuples(index=False, name=None))
    done = {row[:3] for row in rows}
    for seed, population, group in product(seeds, POPULATIONS, arguments.only):
        if (population, seed, group) not in done:
            rows += (new := draw(population, seed, group))
            if arguments.keep:
                pd.DataFrame(new).to_csv(arguments.keep, mode="a", header=False, index=False)
    report(pd.DataFrame([row for row in rows if row[1] in seeds], columns=COLUMNS))


if __name__ == "__main__":
    main()
