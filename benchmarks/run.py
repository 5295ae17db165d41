"""Time every feature through pandas, Polars and the command line, beside the fastest peer that has it.

    python benchmarks/run.py                                     everything
    python benchmarks/run.py core --sizes 100000 --inputs thin   one area, at one size, on one input
    python benchmarks/run.py core --only Probit                  the features whose names hold that text

The features are listed in `features/`, and the inputs in `inputs.py`. It prints each timing as it goes, and then the
table of docs/benchmarks.md.
"""

import argparse
import importlib
import json
import os
import pkgutil
import subprocess
import sys
import warnings
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path

import features
from features import Feature
from harness import once, peak_bytes, race
from inputs import KINDS, Case, file_case, make_case

import equipoise as eq

SIZES = (5_000, 100_000, 1_000_000)
AREAS = [module.name for module in pkgutil.iter_modules(features.__path__)]
OURS = ("pandas", "Polars")
SECONDS = 0.6  # Quick contenders repeat until they have taken about this long between them.


def measure(feature: Feature, case: Case, n_rows: int, *, in_full: bool) -> dict:
    """`in_full` adds the command line's time, and memory."""
    case = feature.reshape(case)
    contenders = {name: partial(feature.ours, getattr(case, name.lower()), case) for name in OURS}
    if n_rows <= feature.peers_largest:
        _ = case.x, case.numeric
        contenders |= {name: partial(peer, case) for name, peer in feature.peers.items()}
    seconds, failures = {}, {}
    for name, run in contenders.items():
        try:
            seconds[name] = once(run)
        except eq.EquipoiseError as error:
            return {"refused": error.problem}
        except Exception as error:
            if name in OURS:
                raise
            failures[name] = type(error).__name__
    quick = {name: contenders[name] for name in seconds if seconds[name] < SECONDS}
    if quick:
        seconds |= race(quick, max(3, min(30, int(SECONDS / sum(seconds[name] for name in quick)))))
    found = {"ours": {name: seconds.pop(name) for name in OURS}, "peers": seconds, "failures": failures}
    if in_full and feature.flags:
        command = [sys.executable, "-m", "equipoise", "run", str(case.path), *feature.flags(case)]
        found["command_line"] = once(partial(subprocess.run, command, capture_output=True, check=True))
    if in_full and n_rows >= SIZES[1]:
        found["bytes"] = peak_bytes(contenders["Polars"])
    return found


def warm_up(feature: Feature) -> None:
    """So that no timing includes an import or a compilation."""
    case = feature.reshape(make_case("usual", 1_500))
    for run in (partial(feature.ours, case.pandas), *feature.peers.values()):
        with suppress(Exception):  # The timed run will meet it too.
            run(case)


def speed_up(row: dict) -> float | None:
    """The fastest peer's time over that of our slower interface."""
    return min(row["peers"].values()) / max(row["ours"].values()) if row.get("peers") else None


def describe(row: dict) -> str:
    label = f"{row['feature'][:44]:<45}{row['input']:<9}{row['rows']:>10,}"
    if "refused" in row:
        return f"{label}  refused: {row['refused'][:70]}"
    times = row["ours"] | row["peers"] | ({"command line": row["command_line"]} if "command_line" in row else {})
    words = [f"{name} {seconds:.3g} s" for name, seconds in times.items()]
    words += [f"{name} failed ({cause})" for name, cause in row["failures"].items()]
    return label + (f"{ratio:>8.2f} x  " if (ratio := speed_up(row)) else " " * 12) + ", ".join(words)


def span(ratios: list[float]) -> str:
    ends = (f"{ratio:.1f}" if ratio < 10 else f"{ratio:.0f}" for ratio in (min(ratios), max(ratios)))
    return "–".join(dict.fromkeys(ends))


def table(chosen: list[Feature], rows: list[dict], sizes: list[int]) -> str:
    """For each size, our seconds on the first input, and the least and greatest speed-up over all inputs."""
    heads = ["Feature", "Fastest peer", *(f"{size:,} rows" for size in sizes), "Command line", "Growth"]
    lines = [heads, ["---"] * len(heads)]
    for feature in chosen:
        own = [row for row in rows if row["feature"] == feature.name and "ours" in row]
        first = {row["rows"]: row for row in reversed(own)}
        peers = sorted({min(row["peers"], key=row["peers"].get) for row in own if row["peers"]})
        cells = [feature.name + " †" * feature.borrowed, ", ".join(peers) or "none"]
        for size in sizes:
            ratios = [ratio for row in own if row["rows"] == size and (ratio := speed_up(row))]
            seconds = f"{max(first[size]['ours'].values()):.2g} s" if size in first else ""
            cells.append(seconds + (f", **{span(ratios)}×**" if ratios else ""))
        usual, large = first.get(SIZES[1], {}), first.get(SIZES[2], {})
        cells.append(f"{usual['command_line']:.2g} s" if "command_line" in usual else "")
        growth = ""
        if "bytes" in usual and "bytes" in large:
            growth = f"{large['ours']['Polars'] / usual['ours']['Polars']:.1f}, {large['bytes'] / usual['bytes']:.1f}"
        lines.append([*cells, growth])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("areas", nargs="*", metavar="AREA", help=", ".join(AREAS))
    parser.add_argument("--only", default="", metavar="TEXT")
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES)
    parser.add_argument("--inputs", nargs="*", choices=KINDS, default=list(KINDS))
    parser.add_argument(
        "--file", nargs="+", action="append", default=[], metavar="NAME", help="a CSV file, then columns of it"
    )
    parser.add_argument("--quick", action="store_true", help="leave out the command line and memory")
    parser.add_argument("--keep", type=Path, metavar="FILE", help="add each timing to this file, and carry on from it")
    arguments = parser.parse_args()
    warnings.showwarning = lambda *_, **__: None  # The peers have many, and some reset the filters.

    areas = [importlib.import_module(f"features.{area}") for area in arguments.areas or AREAS]
    chosen = [feature for area in areas for feature in area.FEATURES if arguments.only in feature.name]
    makers = {kind: partial(make_case, kind) for kind in arguments.inputs}
    makers |= {Path(path).stem: partial(file_case, Path(path), names) for path, *names in arguments.file}
    kept = arguments.keep or Path(os.devnull)
    rows = [json.loads(line) for line in kept.read_text().splitlines()] if kept.exists() else []
    done, warm = {(row["feature"], row["input"], row["rows"]) for row in rows}, set()
    for size, (kind, make) in product(arguments.sizes, makers.items()):
        wanted = [own for own in chosen if size <= own.largest and (own.name, kind, size) not in done]
        case = make(size) if wanted else None
        for feature in wanted:
            if feature.name not in warm:
                warm_up(feature)
                warm.add(feature.name)
            in_full = kind == "usual" and not arguments.quick
            rows.append({"feature": feature.name, "input": kind, "rows": size})
            rows[-1] |= measure(feature, case, size, in_full=in_full)
            print(describe(rows[-1]), flush=True)
            with kept.open("a") as file:
                print(json.dumps(rows[-1]), file=file)
    print("\n" + table(chosen, rows, arguments.sizes))


if __name__ == "__main__":
    main()
