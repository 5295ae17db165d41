"""The coverage study of docs/coverage.md. It prints that page's tables, and writes every cell to a CSV file.

Run: python benchmarks/coverage_study.py [--out coverage.csv] [--share 0.1]
A run that was stopped goes on from what the file holds; delete the file to start afresh.
"""

import argparse
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import polars as pl
from coverage_designs import DESIGNS, KINDS, METHODS, Setting, grid, others

LOWEST, HIGHEST = 0.93, 0.98
WIDEST = 1.05  # Over the sandwich's width, where overlap is good.
# Every setting has its own seed, so that their Monte Carlo errors are independent. None was used to choose a formula.
GRID_SEED, OTHERS_SEED, SECOND_SEED = 10_000, 11_000, 12_000
SECOND_DRAWS = 4  # Times the first look's.
CELL = ["design", "n", "overlap", "weights", "estimator"]
COVERAGE = pl.col("coverage")
MISSED = ~COVERAGE.is_between(LOWEST, HIGHEST)


def run(settings: Iterable[tuple[int, Setting]], out: Path, share: float) -> pl.DataFrame:
    """Add to the file each setting whose seed it lacks, and return all that it holds."""
    tables = [pl.read_csv(out, infer_schema_length=None)] if out.exists() else []
    for seed, setting in settings:
        if tables and seed in tables[0]["seed"]:
            continue
        draws = max(int(setting.options["draws"] * share), 10)
        table = setting.run(**({"se": KINDS} | setting.options | {"draws": draws, "seed": seed}))
        labels = {"seed": seed, "design": setting.design, "n": setting.options["n"], "overlap": setting.overlap}
        tables.append(table.select(*(pl.lit(value).alias(name) for name, value in labels.items()), pl.all()))
        tables = [pl.concat(tables, how="diagonal_relaxed").sort("seed", maintain_order=True)]
        tables[0].write_csv(out)
    return tables[0]


def second_looks(cells: pl.DataFrame) -> Iterable[tuple[int, Setting]]:
    """Among so many cells some miss by chance, so each that the bias-aware interval misses is run again, for longer."""
    missed = judged(cells).filter(MISSED, kind="bias_aware")
    for position, setting in enumerate(grid()):
        if len(own := missed.filter(seed=GRID_SEED + position)):
            again = {"weights": own["weights"].unique(maintain_order=True).to_list()}
            again |= {"estimators": own["estimator"].unique(maintain_order=True).to_list()}
            again |= {"se": ["bias_aware"], "draws": SECOND_DRAWS * setting.options["draws"]}
            yield SECOND_SEED + position, replace(setting, options=setting.options | again)


def wrong_model() -> pl.Expr:
    """Entropy and stable weights imply no logistic score, so they rest on the outcome's being linear or, with aipw,
    on its outcome model.
    """
    design = pl.col("design")
    curved = (design == "nonlinear outcome") | ((design == "binary outcome") & (pl.col("estimator") != "aipw"))
    return pl.col("weights").is_in(["entropy", "sbw"]) & curved


def judged(cells: pl.DataFrame) -> pl.DataFrame:
    """The grid, one row for each cell and kind of error, where the model is right and most draws were analysed."""
    right = cells.filter(pl.col("seed") < OTHERS_SEED, ~wrong_model(), pl.col("draws") > pl.col("failed"))
    return pl.concat(
        right.select(
            "seed", *CELL, "coverage_sandwich",
            kind=pl.lit(kind),
            coverage=pl.col(f"coverage_{kind}"),
            error=pl.col(f"coverage_{kind}_mc_error"),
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


def with_error(share: pl.Expr, error: pl.Expr) -> pl.Expr:
    return pl.format("{} ± {}", percent(share), percent(error))


def span(share: pl.Expr) -> pl.Expr:
    return pl.format("{}–{}", percent(share.min()), percent(share.max()))


def report_grid(cells: pl.DataFrame) -> None:
    long, good = judged(cells), pl.col("over_sandwich").filter(pl.col("overlap") == "good")
    goals = long.group_by("kind", maintain_order=True).agg(
        cells=pl.len(),
        below_93=(COVERAGE < LOWEST).sum(),
        above_98=(COVERAGE > HIGHEST).sum(),
        coverage=span(COVERAGE),
        good_cells=good.len(),
        wider_than_sandwich=(good > WIDEST).sum(),
        wider_than_rmse=(pl.col("over_rmse") > 1.5).sum(),
        widest=pl.col("over_rmse").max().round(2),
    )
    show("Against the goal", goals)
    for keys in (["weights", "estimator"], ["design"], ["n", "overlap"]):
        ranges = long.group_by(*keys, "kind", maintain_order=True).agg(span=span(COVERAGE))
        show("Range of coverage", ranges.pivot("kind", index=keys, values="span"))
    shown = with_error(COVERAGE, pl.col("error"))
    for kind in ("sandwich", "averaged"):
        show(f"Lowest coverage, {kind}", long.filter(kind=kind).sort("coverage").head(3).select(*CELL, shown))
    aware = long.filter(kind="bias_aware")
    again = with_error(pl.col("coverage_bias_aware"), pl.col("coverage_bias_aware_mc_error"))
    second = cells.filter(pl.col("seed") >= SECOND_SEED).select(*CELL, again=again)
    missed = aware.filter(MISSED).join(second, CELL, how="left").sort("coverage")
    show("Bias-aware: every miss of coverage, and a second look", missed.select(*CELL, shown, "again"))
    wide = aware.filter(pl.col("over_sandwich") > WIDEST, overlap="good").group_by("design", "n", maintain_order=True)
    widths = wide.agg(
        cells=pl.len(),
        widest=pl.col("over_sandwich").max().round(3),
        sandwich=span(pl.col("coverage_sandwich")),
        bias_aware=span(COVERAGE),
    )
    show("Bias-aware: every miss of width under good overlap, and the coverage there", widths)


def report_rest(cells: pl.DataFrame) -> None:
    checks = cells.filter(pl.col("seed").is_between(OTHERS_SEED, SECOND_SEED, closed="left"))
    shares = [
        percent(pl.col(f"coverage_{kind}")).drop_nulls().cast(str).str.join(" / ").alias(kind)
        for kind in (*KINDS[1:], "bootstrap")
    ]
    analysed = checks.group_by("design", "n", maintain_order=True).agg(pl.col("draws").min(), *shares)
    show("Other checks, at good / poor / thin overlap", analysed)
    in_grid = cells.filter(pl.col("seed") < OTHERS_SEED, pl.col("design").is_in(list(DESIGNS)))
    ranges = [span(pl.col(f"coverage_{kind}")).alias(kind) for kind in KINDS]
    show("Wrong model", in_grid.filter(wrong_model()).group_by("design", maintain_order=True).agg(ranges))
    share = percent(pl.col("failed") / (pl.col("failed") + pl.col("draws")))
    refused = (
        in_grid.filter(estimator="hajek").with_columns(share=share).pivot("weights", index=CELL[:3], values="share")
    )
    show("Percent of draws refused, where any method passes 10", refused.filter(pl.max_horizontal(METHODS) > 10))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("coverage.csv"))
    parser.add_argument("--share", type=float, default=1.0, help="of the draws, for a quick look")
    arguments = parser.parse_args()
    cells = run([*enumerate(grid(), GRID_SEED), *enumerate(others(), OTHERS_SEED)], arguments.out, arguments.share)
    cells = run(second_looks(cells), arguments.out, arguments.share)
    report_grid(cells)
    report_rest(cells)


if __name__ == "__main__":
    main()
