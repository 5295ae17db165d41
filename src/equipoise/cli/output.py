"""The output flags that commands share."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from equipoise.report.summary import Summary
    from equipoise.studies.results import Results


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("output")
    group.add_argument("--out", type=Path, metavar="DIR", help="write weights.csv, balance.csv and results.json here")
    group.add_argument("--json", action="store_true", help="print results.json in place of the summary")


def deliver(results: "Results", arguments: argparse.Namespace, *more: "Summary") -> None:
    if arguments.out is not None:
        results.write(arguments.out)
    if arguments.json:
        print(results.to_json(), end="")
        return
    print("\n\n\n".join(summary.text() for summary in (*results.summaries(), *more)))
    if arguments.out is not None:
        print(f"\nThe results are in {arguments.out}.")
