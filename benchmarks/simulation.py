"""`eq.simulate` against a loop of scikit-learn fits that computes the same figures. Target: 20 times faster.

Run: python benchmarks/simulation.py
"""

from collections.abc import Iterable, Iterator

import numpy as np
from harness import race
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression

from equipoise.studies.simulating.performance import performance
from equipoise.studies.simulating.scenarios import two_covariates
from equipoise.studies.simulating.simulation import simulate

KINDS = ("fixed", "sandwich", "averaged")
SIGNS = np.array([[-1.0], [1.0]])


def loop(draws: Iterable[dict], weights: tuple[str, ...]) -> dict[tuple[str, str], dict[str, float]]:
    """What a careful user would write: one fit a draw, and plain NumPy for the rest."""
    results, imbalance = {}, []
    for draw in draws:
        n_rows = len(draw["treated"])
        x, a, y = np.column_stack([np.ones(n_rows), draw["x1"], draw["x2"]]), draw["treated"], draw["outcome"]
        member = np.array([a == 0, a == 1])
        fitted = LogisticRegression(solver="newton-cholesky", C=np.inf, tol=1e-8).fit(x[:, 1:], a)
        scores = {"true": draw["true_score"], "glm": fitted.predict_proba(x[:, 1:])[:, 1]}
        if "cbps" in weights:
            scores["cbps"] = cbps(x, a, np.r_[fitted.intercept_, fitted.coef_[0]])
        means = np.array([x @ np.linalg.lstsq(x[rows], y[rows])[0] for rows in member])
        noise = np.array([[np.mean((y - m)[rows] ** 2)] for m, rows in zip(means, member, strict=True)])
        sd = np.sqrt((x[member[0], 1:].var(axis=0) + x[member[1], 1:].var(axis=0)) / 2)
        imbalance.append((a - scores["true"]) @ x / n_rows)
        for name in weights:
            w = member / np.array([1 - scores[name], scores[name]])
            shares = w / w.sum(axis=1, keepdims=True)
            shared = {"smd": np.sqrt(np.mean(((shares[1] - shares[0]) @ x[:, 1:] / sd) ** 2))}
            shared["ess"] = (1 / (shares**2).sum(axis=1)).sum()
            for estimator in ("hajek", "horvitz_thompson"):
                estimate, fixed, sandwich = errors(name, estimator, x, a, y, w, scores[name])
                factor = averaging(name, estimator, x, member, means, noise, scores["glm" if name == "cbps" else name])
                row = {"estimate": estimate, **shared}
                for kind, se in zip(KINDS, (fixed, sandwich, sandwich * factor**0.5), strict=True):
                    row |= {f"lower_{kind}": estimate - 1.959964 * se, f"upper_{kind}": estimate + 1.959964 * se}
                results.setdefault((name, estimator), []).append(row)
    columns = {pair: {key: np.array([row[key] for row in rows]) for key in rows[0]} for pair, rows in results.items()}
    return {
        pair: performance(own, 1.0, np.array(imbalance), columns["true", pair[1]]["estimate"], KINDS)
        for pair, own in columns.items()
    }


def cbps(x: np.ndarray, a: np.ndarray, start: np.ndarray) -> np.ndarray:
    """scikit-learn has no such loss, so SciPy minimises it from the likelihood's fit."""
    sign = 1.0 - 2.0 * a

    def loss(beta: np.ndarray) -> tuple[float, np.ndarray]:
        against = sign * (x @ beta)
        odds = np.exp(against)
        return (odds + against).mean(), (sign * (1 + odds)) @ x / len(a)

    return 1 / (1 + np.exp(-x @ minimize(loss, start, jac=True, tol=1e-8).x))


def errors(name, estimator, x, a, y, w, e) -> tuple[float, float, float]:
    """The estimate, and its fixed and sandwich standard errors."""
    shares = w / (w.sum(axis=1, keepdims=True) if estimator == "hajek" else len(y))
    means = shares @ y
    on_weight = (SIGNS * shares * (y - means[:, None] if estimator == "hajek" else y)).sum(axis=0)
    fixed = sandwich = on_weight - (0 if estimator == "hajek" else (means[1] - means[0]) / len(y))
    if name != "true":
        own = w.sum(axis=0)
        score, curvature = (a - e, e * (1 - e)) if name == "glm" else ((2 * a - 1) * own, own - 1)
        sandwich = fixed + score * (x @ np.linalg.solve(x.T * curvature @ x, (on_weight * (e - a)) @ x))
    return means[1] - means[0], np.linalg.norm(fixed), np.linalg.norm(sandwich)


def averaging(name, estimator, x, member, means, noise, e) -> float:
    """The averaged error's factor on the sandwich variance."""
    p, centres = np.array([1 - e, e]), means.mean(axis=1, keepdims=True)
    if name == "cbps":
        influence = (SIGNS * (means - centres)).sum(axis=0)
    else:
        part = (means - centres if estimator == "hajek" else means) / p
        influence = SIGNS * part - (0 if estimator == "hajek" else centres[1] - centres[0])
        if name == "glm":
            v = e * (1 - e)
            influence = influence - SIGNS * p[::-1] * (x @ np.linalg.solve(x.T * v @ x, (v * part.sum(axis=0)) @ x))
    squares = influence**2 + noise / p**2
    return (p * squares).sum() / (member * squares).sum()


def samples(n_rows: int, n_draws: int) -> Iterator[dict]:
    rng = np.random.default_rng(0)
    return (two_covariates(n_rows, rng) for _ in range(n_draws))


def disagreement() -> float:
    """The largest difference between the loop's figures and `simulate`'s, on the same draws."""
    draws = list(samples(600, 100))
    replay = iter(draws)
    rows = simulate(lambda n, rng: next(replay), n=600, draws=len(draws)).table.to_dicts()
    looped = loop(draws, ("true", "glm", "cbps"))
    return max(
        abs(row[name] - value) for row in rows for name, value in looped[row["weights"], row["estimator"]].items()
    )


def main() -> None:
    print(f"On the same draws, the two agree in every figure to {disagreement():.0e}.")
    for n_rows, weights in ((600, ("true", "glm", "cbps")), (600, ("true", "glm")), (200, ("true", "glm", "cbps"))):
        draws = {"loop": 200, "simulate": 6_000}
        seconds = race(
            {
                "loop": lambda n=n_rows, w=weights, d=draws: loop(samples(n, d["loop"]), w),
                "simulate": lambda n=n_rows, w=weights, d=draws: simulate(n=n, draws=d["simulate"], weights=w).columns,
            },
            rounds=3,
        )
        each = {name: seconds[name] / draws[name] for name in draws}
        print(
            f"{n_rows} rows, {', '.join(weights)}: {1e3 * each['loop']:.2f} ms a draw in the loop, "
            f"{1e3 * each['simulate']:.3f} ms in simulate, {each['loop'] / each['simulate']:.1f} times faster"
        )


if __name__ == "__main__":
    main()
