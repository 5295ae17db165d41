"""Run the whole job on a simulated cohort whose true effect is known."""

import argparse

from equipoise.cli.output import add_output_arguments, deliver

SUMMARY = "analyse a simulated cohort, and compare with the truth"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0, help="draw another cohort")
    add_output_arguments(parser)


def execute(arguments: argparse.Namespace) -> int:
    from equipoise.studies.demo import run_demo

    results, comparison = run_demo(arguments.seed)
    deliver(results, arguments, comparison)
    return 0
