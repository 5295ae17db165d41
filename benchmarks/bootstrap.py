"""1,000 bootstrap refits of a weighting against a loop of scikit-learn refits, and against our own one at a time."""

import sys
from functools import partial

import numpy as np
import pandas as pd
from harness import make_data, peak_bytes, race, report

import equipoise as eq
from equipoise.inference.resampling import Resampling

REPLICATES = 1_000
LOOP = "scikit-learn loop"


def scikit_learn_loop(data: pd.DataFrame, covariates: list[str], multipliers: np.ndarray) -> np.ndarray:
    """Each replicate's ATE, from weights drawn beforehand."""
    from sklearn.linear_model import LogisticRegression

    x, a, y = np.ascontiguousarray(data[covariates], float), data["a"].to_numpy(), data["y"].to_numpy()
    effects = []
    for c in multipliers:
        model = LogisticRegression(solver="newton-cholesky", C=np.inf, tol=1e-8).fit(x, a, sample_weight=c)
        e = model.predict_proba(x)[:, 1]
        effects.append(np.average(y, weights=c * a / e) - np.average(y, weights=c * (1 - a) / (1 - e)))
    return np.array(effects)


def main(methods: list[str]) -> None:
    data, covariates = make_data(5_000)
    formula = "a ~ " + " + ".join(covariates)
    resampling = Resampling(np.ones(len(data), bool), None, fractional=True, seed=0)
    multipliers = resampling.multipliers(range(REPLICATES))
    weightings = {method: eq.weight(data, formula, method=method) for method in methods}

    def ours(method: str) -> eq.Effect:
        return weightings[method].effect("y", se=eq.Bootstrap(REPLICATES))

    contenders = {f"Equipoise, {method}": partial(ours, method) for method in methods}
    seconds = race(contenders | {LOOP: partial(scikit_learn_loop, data, covariates, multipliers)}, rounds=3)
    report(f"{REPLICATES:,} refits, 5,000 rows, 30 covariates", seconds, peers=(LOOP,))
    for method in methods:
        effect = ours(method)
        alone = [effect.function(effect.analysis.recipe.fit(c).weights).values for c in multipliers[::5]]
        gap = np.abs(effect.estimates.replicates.values[:, ::5] - np.transpose(alone)).max()
        speed = seconds[LOOP] / seconds[f"Equipoise, {method}"]
        print(f"  {method}: {speed:.1f} times faster; within {gap:.1e} of fresh fits of every fifth replicate")

    data, covariates = make_data(1_000_000)
    weighting = eq.weight(data, formula)
    extra = peak_bytes(partial(weighting.effect, "y", se=eq.Bootstrap(20))) / (8 * len(data) * (len(covariates) + 1))
    print(f"\nExtra memory at {len(data):,} rows: {extra:.2f} x the design matrix")


if __name__ == "__main__":
    main(sys.argv[1:] or ["glm", "cbps", "ipt", "entropy"])
