"""The job with a doubly robust estimator, against the plain job with the weighted mean."""

from functools import partial

from harness import make_data, race, report

import equipoise as eq


def job(data: object, formula: str, outcome: str, estimator: str) -> object:
    weighting = eq.weight(data, formula)
    return weighting.balance().table, weighting.effect(outcome, estimator=estimator).se


def main() -> None:
    data, covariates = make_data(1_000_000)
    data["event"] = (data["y"] > 1).astype(int)
    run = partial(job, data, "a ~ " + " + ".join(covariates))
    jobs = {"plain": partial(run, "y", "hajek")}
    for estimator in ("aipw", "ipwra", "tmle"):
        jobs[f"{estimator}, linear model"] = partial(run, "y", estimator)
        jobs[f"{estimator}, logistic model"] = partial(run, "event", estimator)
    report("1,000,000 rows, 30 covariates", race(jobs, rounds=7), peers=("plain",))


if __name__ == "__main__":
    main()
