"""A cross-validated lasso score on sparse indicators, with its balance table, against the peers' lasso alone.

    python benchmarks/wide.py [--rows 200000] [--columns 10000] [--only glum]

The peers get scaled columns, our folds, and only the strengths that our path visited. Each result is then judged by one
objective: the mean loss plus the chosen strength times Σ|b|.
"""

import argparse
import time

import numpy as np
import polars as pl
from harness import report
from scipy import sparse
from sklearn.model_selection import PredefinedSplit

import equipoise as eq
from equipoise.methods.folds import make_folds
from equipoise.methods.penalised import PATIENCE, STEPS


def make_claims(n_rows, n_columns):
    """Codes whose frequencies differ tenfold and average 1%. One in fifty affects the treatment."""
    rng = np.random.default_rng(0)
    shares = 10 ** rng.random(n_columns)
    rows = [np.flatnonzero(rng.random(n_rows, np.float32) < share) for share in 0.01 * shares / shares.mean()]
    starts = np.cumsum([0, *map(len, rows)]).astype(np.int32)
    codes = sparse.csc_array((np.ones(starts[-1]), np.concatenate(rows).astype(np.int32), starts), (n_rows, n_columns))
    index = codes @ (rng.normal(0, 0.6, n_columns) * (rng.random(n_columns) < 0.02))
    return codes, (index - 0.6 + rng.logistic(size=n_rows) > 0) * 1


def by_glum(x, treated, strengths, folds):
    from glum import GeneralizedLinearRegressorCV

    model = GeneralizedLinearRegressorCV(family="binomial", l1_ratio=1.0, alphas=strengths, cv=folds, n_jobs=2)
    model.fit(sparse.csc_matrix(x), treated)
    return model.alpha_, model.intercept_, model.coef_


def by_scikit_learn(x, treated, strengths, folds):
    """Its strength is on the sum of the losses, so the final fit needs another than the folds do."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV

    model = LogisticRegression(l1_ratio=1.0, solver="liblinear", intercept_scaling=100)
    grid = {"C": 1 / (0.8 * len(treated) * strengths)}
    search = GridSearchCV(model, grid, scoring="neg_log_loss", cv=folds, n_jobs=2, refit=False)
    strength = strengths[search.fit(x := x.tocsr(), treated).best_index_]
    model.set_params(C=1 / (len(treated) * strength)).fit(x, treated)
    return strength, model.intercept_[0], model.coef_[0]


PEERS = {"glum": by_glum, "scikit-learn": by_scikit_learn}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--columns", type=int, default=10_000)
    parser.add_argument("--only", nargs="*", choices=PEERS, default=list(PEERS))
    arguments = parser.parse_args()
    codes, treated = make_claims(arguments.rows, arguments.columns)
    names, shares = [f"code{j}" for j in range(arguments.columns)], codes.mean(axis=0)
    sd = np.sqrt(shares * (1 - shares))
    x, seconds = (codes * (1 / sd)).tocsc(), {}

    def judge(name, strength, intercept, slopes):
        index = x @ slopes + intercept
        objective = np.mean(np.logaddexp(0, index) - treated * index) + strength * np.abs(slopes).sum()
        kept = np.count_nonzero(slopes)
        print(f"{name}: {seconds[name]:.1f} s, strength {strength:.4g}, {kept:,} columns, objective {objective:.10f}")

    start = time.perf_counter()
    data = eq.with_sparse(pl.DataFrame({"a": treated}), codes, names)
    weighting = eq.weight(data, treatment="a", covariates=names, method=eq.GLM(penalty="lasso"))
    assert len(weighting.balance().table) == len(names)
    seconds["Equipoise"] = time.perf_counter() - start
    strength = weighting.analysis.fit.models[0].model.objective.lasso[1] / sd[0]
    intercept, *slopes = weighting.coefficients["estimate"]
    judge("Equipoise", strength, intercept, np.array(slopes) * sd)

    strongest, step = np.abs((treated - treated.mean()) @ x).max() / len(treated), STEPS["lasso"]
    strengths = strongest * step ** np.arange(round(np.log(strength / strongest) / np.log(step)) + PATIENCE + 1)
    folds = PredefinedSplit(make_folds(weighting.analysis.sample, 5))
    for name in arguments.only:
        start = time.perf_counter()
        found = PEERS[name](x, treated, strengths, folds)
        seconds[name] = time.perf_counter() - start
        judge(name, *found)
    if arguments.only:
        title = f"{len(treated):,} rows, {len(names):,} columns, {len(strengths)} strengths, 5 folds"
        report(title, seconds, tuple(arguments.only))


if __name__ == "__main__":
    main()
