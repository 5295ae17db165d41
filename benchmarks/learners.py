"""Learnt weights, from the table, beside the bare scikit-learn fits that they stand on.

    python benchmarks/learners.py [--rows N] [--rounds N] [NAME ...]

The bare fits get ready-made arrays and our folds, and are told what our search settled on: they grow the same trees in
one call each, and train the same networks. They run with scikit-learn's own threads and with one; the faster counts.
"""

import argparse
import warnings
from functools import partial

import numpy as np
from harness import make_data, race, report
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import ThreadpoolController

import equipoise as eq
from equipoise.methods.folds import make_folds
from equipoise.methods.learning.learner import choices
from equipoise.methods.learning.network import SCHEDULE

OWN_MODELS = {
    "classifier": HistGradientBoostingClassifier(),
    "pipeline": make_pipeline(StandardScaler(), LogisticRegression()),
}
METHODS = {name: name for name in ("boosting", "forest", "network", "ensemble")} | OWN_MODELS


def bare_models(name, chosen):
    """The scikit-learn models behind a method, given what it chose from the data."""
    if name == "boosting":
        ours = eq.Boosting()
        settings = {"learning_rate": ours.learning_rate, "max_depth": ours.depth, "min_samples_leaf": ours.min_leaf}
        fixed = {"l2_regularization": 1.0, "early_stopping": False}
        return [HistGradientBoostingClassifier(max_iter=chosen["n_grown"], **settings, **fixed)]
    if name == "forest":
        ours = eq.Forest()
        settings = {"min_samples_leaf": ours.min_leaf, "max_features": ours.column_share}
        return [RandomForestClassifier(ours.trees, max_samples=0.5, **settings)]
    if name == "network":
        network = partial(MLPClassifier, (eq.Network().units,) * 2, "tanh", solver="lbfgs", random_state=0)
        tried = SCHEDULE[: chosen["n_penalties_tried"]]
        return [make_pipeline(StandardScaler(), network(alpha=alpha, max_iter=steps)) for alpha, steps in tried]
    if name == "ensemble":  # Its splines and rules are our own, so they count against it.
        return [model for own in ("boosting", "network") for model in bare_models(own, chosen["candidates"][own])]
    return [OWN_MODELS[name]]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(METHODS))
    parser.add_argument("--rows", type=int, default=5_000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # The networks' steps are limited on purpose.
    data, covariates = make_data(arguments.rows)
    x, treated, pools = np.ascontiguousarray(data[covariates]), data["a"].to_numpy(), ThreadpoolController()

    def bare(models, features, folds, threads):
        with pools.limit(limits=threads):
            return [cross_val_predict(model, features, treated, cv=folds, method="predict_proba") for model in models]

    for name in arguments.names or METHODS:
        ours = partial(eq.weight, data, treatment="a", covariates=covariates, method=METHODS[name])
        analysis = ours().analysis
        chosen = choices(analysis.fit)
        features = data[covariates] if name == "pipeline" else x  # A pipeline may pick columns by name.
        fits = partial(bare, bare_models(name, chosen), features, PredefinedSplit(make_folds(analysis.sample, 5)))
        peers = {"scikit-learn": partial(fits, None), "scikit-learn, one thread": partial(fits, 1)}
        seconds = race({"Equipoise": lambda ours=ours: ours().weights, **peers}, arguments.rounds)
        trees = f", {chosen['n_trees']} trees kept of {chosen['n_grown']}" if name == "boosting" else ""
        report(f"{name}: {arguments.rows:,} rows, {len(covariates)} covariates, 5 folds{trees}", seconds, tuple(peers))


if __name__ == "__main__":
    main()
