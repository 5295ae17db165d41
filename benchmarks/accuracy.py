"""Error and coverage of the ATE over many draws from populations whose truth is known.

    python benchmarks/accuracy.py [--draws N] [--first-seed N] [POPULATION ...]

Every analysis gets the same draws, and the covariates as plain main effects. All options are at their defaults.
"""

import argparse
import time
import warnings
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from accuracy_populations import POPULATIONS
from threadpoolctl import threadpool_limits

import equipoise as eq

ROWS = {"Kang-Schafer": 1_000}  # As in their paper. The other populations have 2,000.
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


def study(name, seeds):
    """Each analysis's bias, root mean squared error and coverage."""
    population, results = POPULATIONS[name], defaultdict(list)
    truth = population(2_000_000, np.random.default_rng(2**32))[1].mean()
    for seed in seeds:
        data = pd.DataFrame(population(ROWS.get(name, 2_000), np.random.default_rng(seed))[0])
        covariates = list(data.columns.drop(["treated", "outcome"]))
        for analysis, result in (ours(data, covariates) | double_ml(data, covariates, seed)).items():
            results[analysis].append(result)
    errors = {analysis: np.array(found).T - truth for analysis, found in results.items()}
    rows = {
        analysis: (error.mean(), np.sqrt(np.square(error).mean()), ((lower <= 0) & (upper >= 0)).mean())
        for analysis, (error, lower, upper) in errors.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index", columns=["bias", "rmse", "coverage"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("populations", nargs="*", default=list(POPULATIONS))
    parser.add_argument("--draws", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments, tables = parser.parse_args(), {}
    for name in arguments.populations:
        start = time.process_time()
        with threadpool_limits(1):
            tables[name] = study(name, range(arguments.first_seed, arguments.first_seed + arguments.draws))
        print(f"\n{name}, {time.process_time() - start:.0f} s\n{tables[name].round(3).to_string()}", flush=True)
    relative = pd.DataFrame({name: table["rmse"] / table["rmse"][RECOMMENDED] for name, table in tables.items()})
    overall = {
        "rmse over the recommended (geometric mean)": np.exp(np.log(relative).mean(axis=1)),
        "coverage": sum(table["coverage"] for table in tables.values()) / len(tables),
    }
    print(f"\nOverall\n{pd.DataFrame(overall).round(3).to_string()}")


if __name__ == "__main__":
    main()
