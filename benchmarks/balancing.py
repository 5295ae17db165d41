"""The balancing methods' whole job against the peers' logistic fit alone, and wide entropy balancing against statspai.

Name `long` or `wide` to run one of the two.
"""

import sys
import time
from functools import partial

from harness import make_data, race, report, yardsticks
from job import job

METHODS = ("entropy", "cbps", "ipt", "sbw")


def long() -> None:
    data, covariates = make_data(1_000_000)
    formula = "a ~ " + " + ".join(covariates)
    ours = {f"Equipoise, {method}, ATE": partial(job, data, formula, method=method) for method in METHODS}
    report("1,000,000 rows, 30 covariates", race(ours | yardsticks(data, covariates), 3))


def wide() -> None:
    from statspai import ebalance

    data, covariates = make_data(50_000, 200)
    formula = "a ~ " + " + ".join(covariates)
    seconds = race({"Equipoise, entropy, ATT": partial(job, data, formula, method="entropy", estimand="ATT")}, 3)
    print(f"Equipoise took {min(seconds.values()):.2f} s. statspai is slow here, and runs once.", flush=True)
    start = time.perf_counter()
    ebalance(data, y="y", treat="a", covariates=covariates)
    report("50,000 rows, 200 covariates", seconds | {"statspai": time.perf_counter() - start}, ("statspai",))


if __name__ == "__main__":
    for name in sys.argv[1:] or ("long", "wide"):
        {"long": long, "wide": wide}[name]()
