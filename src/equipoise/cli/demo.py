"""Run the whole job on a simulated cohort whose true effect is known, and write its report."""

import argparse
from pathlib import Path

from equipoise.cli.output import add_output_flags, deliver

SUMMARY = "analyse a simulated cohort, and compare with the truth"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0, help="draw another cohort")
    add_output_flags(parser, "the report and its files (default: equipoise-demo)")


def execute(arguments: argparse.Namespace) -> int:
    from equipoise.studies.demo import run_demo

    if arguments.out is None and not arguments.json:
        arguments.out = Path("equipoise-demo")
    return deliver(run_demo(arguments.seed), arguments)
