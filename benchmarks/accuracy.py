"""Error and coverage of the ATE over many draws from populations whose truth is known.

    python benchmarks/accuracy.py [--draws N] [--keep FILE]

Every analysis gets the same draws, and the covariates as plain main effects. All options are at their defaults.
With --keep, each draw's results go to a CSV file as they come, and a later run carries on from there.
"""

import argparse
import warnings
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy_populations import POPULATIONS
from threadpoolctl import threadpool_limits

import equipoise as eq

ROWS = {"Kang-Schafer": 1_000}  # As in their paper. The other populations have 2,000.
COLUMNS = ["population", "seed", "analysis", "estimate", "lower", "upper"]
RECOMMENDED = "ensemble, aipw with ensemble"


def remembering(learner):
    """A learner that predicts each column once, so that analyses of one draw share the work."""

    @dataclass(frozen=True)
    class Remembering(learner):
        known: dict = field(default_factory=dict, repr=False)

        def predict(self, task):
            if task.name not in self.known:
                self.known[task.name] = super().predict(task)
            return self.known[task.name]

    return Remembering


def ours(data, covariates):
    learners = {kind.name: remembering(kind)() for kind in (eq.Splines, eq.Boosting, eq.Network)}
    learners["ensemble"] = ensemble = eq.Ensemble(dict(learners))
    assert [own.name for own in ensemble.candidates.values()] == list(eq.Ensemble().candidates)
    methods = {name: name for name in ("glm", "entropy", "energy")} | learners
    fits = {
        name: eq.weight(data, treatment="treated", covariates=covariates, method=own) for name, own in methods.items()
    }
    effects = {f"{name}, weighted mean": weighting.effect("outcome") for name, weighting in fits.items()}
    effects["glm, aipw with regression"] = fits["glm"].effect("outcome", estimator="aipw")
    for name, weighting in fits.items():
        model = name if name in learners else "ensemble"
        effects[f"{name}, aipw with {model}"] = weighting.effect("outcome", estimator="aipw", adjust=learners[model])
    effects["ensemble, tmle with ensemble"] = fits["ensemble"].effect("outcome", estimator="tmle", adjust=ensemble)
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


def draw(name, seed):
    data = pd.DataFrame(POPULATIONS[name](ROWS.get(name, 2_000), np.random.default_rng(seed))[0])
    covariates = list(data.columns.drop(["treated", "outcome"]))
    with threadpool_limits(1):
        results = ours(data, covariates) | double_ml(data, covariates, seed)
    return pd.DataFrame([(name, seed, analysis, *found) for analysis, found in results.items()], columns=COLUMNS)


def report(results):
    truths = {name: made(1_000_000, np.random.default_rng(2**32))[1].mean() for name, made in POPULATIONS.items()}
    truth = results["population"].map(truths)
    error, covered = results["estimate"] - truth, (results["lower"] <= truth) & (truth <= results["upper"])

    def mean(values):
        return results.assign(value=values).pivot_table("value", "analysis", "population", sort=False)

    rmse, coverage = np.sqrt(mean(error**2)), mean(covered)
    rmse["over the recommended"] = np.exp(np.log(rmse / rmse.loc[RECOMMENDED]).mean(axis=1))  # A geometric mean.
    coverage["all"] = coverage.mean(axis=1)
    for title, table in {"Bias": mean(error), "Root mean squared error": rmse, "Coverage of 95%": coverage}.items():
        print(f"\n{title}\n{table.round(3).to_string()}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=40, help="from each population")
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    results = pd.read_csv(arguments.keep) if arguments.keep and arguments.keep.exists() else None
    done = set() if results is None else set(zip(results["seed"], results["population"], strict=True))
    for seed, name in product(range(arguments.draws), POPULATIONS):
        if (seed, name) not in done:
            results = pd.concat([results, draw(name, seed)], ignore_index=True)
            if arguments.keep:
                results.to_csv(arguments.keep, index=False)
    report(results[results["seed"] < arguments.draws])


if __name__ == "__main__":
    main()
