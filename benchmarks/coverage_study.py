"""The coverage study of docs/coverage.md. It prints that page's tables, and writes every cell to a CSV file.

Run: python benchmarks/coverage_study.py [--out coverage.csv] [--share 0.1]
A run that was stopped goes on from what the file holds; delete the file to start afresh.
"""

import argparse
from pathlib import Path

import polars as pl

import equipoise as eq

KINDS = ("fixed", "sandwich", "averaged", "bias_aware")
DRAWS = {200: 1_000, 1_000: 1_000, 5_000: 400}
STRENGTHS = {0.5: "good", 1.5: "poor", 2.5: "thin"}
DESIGNS = {
    "linear": {},
    "skewed covariates": {"covariates": "skewed"},
    "binary covariates": {"covariates": "binary"},
    "rare treatment": {"intercept": -2.5},
    "nonlinear outcome": {"outcome": "nonlinear"},
    "heteroskedastic": {"outcome": "heteroskedastic"},
    "binary outcome": {"outcome": "binary"},
}
EVERY_PAIR = {"weights": ["glm", "cbps", "ipt", "entropy", "sbw"], "estimators": ["hajek", "horvitz_thompson", "aipw"]}
# Checks beside the main grid, with logistic weights and 1,000 rows unless they say otherwise.
OTHERS = {
    "ATT": {"estimand": "ATT"},
    "ATO": {"estimand": "ATO"},
    "ATT, nonlinear outcome": {"estimand": "ATT", "outcome": "nonlinear"},
    "risk ratio": {"outcome": "binary", "scale": "ratio"},
    "odds ratio": {"outcome": "binary", "scale": "odds_ratio"},
    "ipwra": {"estimators": "ipwra"},
    "tmle": {"estimators": "tmle", "outcome": "binary", "draws": 300},
    "bootstrap, 200 rows": {"n": 200, "se": [*KINDS, eq.Bootstrap(200)], "draws": 300},
    "cohort": {"scenario": "cohort"},
    "Kang–Schafer, true terms": {"scenario": "kang_schafer", "terms": "z1 + z2 + z3 + z4"},
    "Kang–Schafer, wrong terms": {"scenario": "kang_schafer"},
}


def run(out: Path, share: float) -> pl.DataFrame:
    """Every cell has its own seed, so that their Monte Carlo errors are independent."""
    jobs = [
        (design, EVERY_PAIR | options | {"n": n, "strength": strength})
        for design, options in DESIGNS.items()
        for n in DRAWS
        for strength in STRENGTHS
    ]
    for _, options in jobs:
        if options["strength"] > 2 and options["n"] < 5_000:  # Tilting often has no solution, and proving so is slow.
            options["weights"] = [name for name in options["weights"] if name != "ipt"]
    for design, options in OTHERS.items():
        usual = {"weights": "glm", "estimators": "hajek", "n": 1_000} | options
        jobs += [(design, usual)] if "scenario" in options else [(design, usual | {"strength": s}) for s in STRENGTHS]
    tables = [pl.read_csv(out, infer_schema_length=None)] if out.exists() else []
    for seed, (design, options) in sorted(enumerate(jobs), key=lambda job: job[1][1]["n"]):
        if tables and seed in tables[0]["seed"]:
            continue
        draws = max(int(options.get("draws", DRAWS[options["n"]]) * share), 10)
        table = eq.simulate(**({"se": KINDS} | options | {"draws": draws, "seed": seed})).table
        labels = {
            "seed": seed,
            "design": design,
            "n": options["n"],
            "overlap": STRENGTHS.get(options.get("strength"), "its own"),
        }
        tables.append(table.select(*(pl.lit(value).alias(name) for name, value in labels.items()), pl.all()))
        tables = [pl.concat(tables, how="diagonal_relaxed").sort("seed", maintain_order=True)]
        tables[0].write_csv(out)
    return tables[0]


def judged(cells: pl.DataFrame) -> pl.DataFrame:
    """The main grid, one row for each cell and kind of error, where the estimator's model is right.

    Entropy and stable weights imply no logistic score, so they rest on the outcome's being linear or, with aipw, on
    its outcome model. A cell in which most draws were refused says little about the rest.
    """
    design = pl.col("design")
    curved = (design == "nonlinear outcome") | ((design == "binary outcome") & (pl.col("estimator") != "aipw"))
    wrong = pl.col("weights").is_in(["entropy", "sbw"]) & curved
    right = cells.filter(design.is_in(list(DESIGNS)), ~wrong, pl.col("draws") > pl.col("failed"))
    return pl.concat(
        right.select(
            "design", "n", "overlap", "weights", "estimator", "draws",
            kind=pl.lit(kind),
            coverage=pl.col(f"coverage_{kind}"),
            over_sandwich=pl.col(f"width_{kind}") / pl.col("width_sandwich"),
            over_rmse=pl.col(f"width_{kind}") / (3.92 * pl.col("rmse")),
        )
        for kind in KINDS
    )  # fmt: skip


def show(title: str, table: pl.DataFrame) -> None:
    print(f"\n{title}\n\n| {' | '.join(table.columns)} |\n{'|---' * table.width}|")
    for row in table.rows():
        print(f"| {' | '.join('' if value is None else str(value) for value in row)} |")


def percent(share: pl.Expr) -> pl.Expr:
    return (share * 100).round(1)


def report(cells: pl.DataFrame) -> None:
    long, coverage = judged(cells), pl.col("coverage")
    good = pl.col("over_sandwich").filter(pl.col("overlap") == "good")
    goals = long.group_by("kind", maintain_order=True).agg(
        cells=pl.len(),
        below_93=(coverage < 0.93).sum(),
        above_98=(coverage > 0.98).sum(),
        lowest=percent(coverage.min()),
        highest=percent(coverage.max()),
        good_cells=good.len(),
        wider_than_sandwich=(good > 1.05).sum(),
        wider_than_rmse=(pl.col("over_rmse") > 1.5).sum(),
        widest=pl.col("over_rmse").max().round(2),
    )
    show("Against the goal", goals)
    span = pl.format("{}–{}", percent(coverage.min()), percent(coverage.max()))
    for keys in (["weights", "estimator"], ["design"], ["n", "overlap"]):
        ranges = long.group_by(*keys, "kind", maintain_order=True).agg(span=span)
        show("Range of coverage", ranges.pivot("kind", index=keys, values="span"))
    aware = long.filter(kind="bias_aware").drop("kind").with_columns(percent(coverage), pl.col("^over_.*$").round(2))
    show("Bias-aware: lowest coverage", aware.sort("coverage").head(12))
    show("Bias-aware: highest coverage", aware.sort("coverage", descending=True).head(12))
    widths = (
        aware.filter(overlap="good").group_by("design", "n", maintain_order=True).agg(pl.col("over_sandwich").max())
    )
    show("Bias-aware: width over the sandwich's", widths.pivot("n", index="design", values="over_sandwich"))
    shares = [percent(pl.col(f"coverage_{kind}")).alias(kind) for kind in (*KINDS, "bootstrap")]
    show("Other checks", cells.filter(pl.col("design").is_in(list(OTHERS))).select("design", "overlap", *shares))
    wrong = pl.col("weights").is_in(["entropy", "sbw"]) & pl.col("design").str.contains("outcome$")
    show("Wrong model", cells.filter(wrong, estimator="hajek").group_by("design").agg(s.min() for s in shares[:-1]))
    refused = cells.filter(estimator="hajek").with_columns(
        share=pl.col("failed") / (pl.col("failed") + pl.col("draws"))
    )
    refused = refused.with_columns(percent(pl.col("share"))).pivot(
        "weights", index=["design", "n", "overlap"], values="share"
    )
    show("Draws refused", refused.filter(pl.max_horizontal(EVERY_PAIR["weights"]) > 5))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("coverage.csv"))
    parser.add_argument("--share", type=float, default=1.0, help="of the draws, for a quick look")
    arguments = parser.parse_args()
    report(run(arguments.out, arguments.share))


if __name__ == "__main__":
    main()
