"""The output flags that commands share."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from equipoise.report.summary import Summary
    from equipoise.studies.results import Results

CHECK_FAILED = 3


def add_output_flags(parser: argparse.ArgumentParser, files: str = "report.html, results.json and CSV files") -> None:
    group = parser.add_argument_group("output")
    group.add_argument("--out", type=Path, metavar="DIR", help=f"write {files} here")
    group.add_argument("--json", action="store_true", help="print JSON in place of the summary")


def deliver(results: "Results", arguments: argparse.Namespace, summaries: Iterable["Summary"] | None = None) -> int:
    """Write and print what was asked for, and return the exit status."""
    from equipoise.cli.wording import reworded, wording

    if arguments.out is not None:
        results.write(arguments.out)
    if arguments.json:
        print(results.json, end="")
    else:
        reword = wording(arguments)
        print("\n\n\n".join(reworded(summary, reword).text() for summary in summaries or results.summaries()))
        if arguments.out is not None:
            print(f"\nThe results are in {arguments.out}; open {arguments.out / 'report.html'} in a browser.")
    return 0 if results.passed else CHECK_FAILED
