"""Draw many samples in which the truth is known, and see how each way of weighting does on them."""

import argparse
from typing import Any

from equipoise.cli import flags
from equipoise.cli.output import add_output_flags

SUMMARY = "study bias, variance and coverage where the truth is known"

_SWEPT = ("n", "strength", "effect")
_SETTINGS = ("draws", "seed", "weights", "estimators", "se", "estimand", "scale", "terms", "level", "outcome")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "scenario",
        nargs="?",
        default="two_covariates",
        metavar="SCENARIO",
        help="two_covariates (default), kang_schafer or cohort; or, with --formula, a data file to draw from",
    )
    add("--formula", help="the treatment model of a data file")
    add("--treated", metavar="LEVEL", help="its treated level, unless that is 1, true or yes")
    add("--outcome", metavar="COLUMN", help="its outcome, on which the effect is planted")
    add("--draws", type=int, help="how many samples (default: 1000)")
    add("--seed", type=int)

    add = parser.add_argument_group("the scenario; several values make a sweep").add_argument
    add("--n", nargs="+", type=int, help="rows in each sample")
    add("--strength", nargs="+", type=float, help="of two_covariates' confounding; more means thinner overlap")
    add("--effect", nargs="+", type=float, help="the true effect")
    add("--option", action="append", metavar="NAME=VALUE", help="any other option of the scenario")

    add = parser.add_argument_group("the analyses").add_argument
    add("--weights", nargs="+", metavar="METHOD", help="default: true glm cbps")
    add("--estimators", nargs="+", metavar="NAME", help="default: hajek horvitz_thompson")
    add("--se", nargs="+", metavar="KIND", help="default: fixed sandwich averaged")
    add("--estimand")
    add("--scale")
    add("--terms", help="what the analyst adjusts for (default: every covariate)")
    add("--level", type=float)
    flags.add_read_flags(parser)
    add_output_flags(parser, "simulation.csv and draws.csv")


def execute(arguments: argparse.Namespace) -> int:
    from equipoise.data.files import read
    from equipoise.report.output import csv_text, write_files
    from equipoise.studies.records import table_rows, to_json
    from equipoise.studies.simulating.simulation import simulate
    from equipoise.weighting.weighting import weight

    scenario: Any = arguments.scenario
    inputs = []
    if arguments.formula is None:
        flags.refuse_unused(arguments, ("treated", *flags.READ), "--formula and a data file")
    else:
        file = read(scenario, **flags.given(arguments, flags.READ))
        scenario, inputs = weight(file, arguments.formula, treated=arguments.treated), [file.path]
    swept = {name: values[0] if len(values) == 1 else values for name, values in flags.given(arguments, _SWEPT).items()}
    settings = flags.named_values("--option", arguments.option) | swept | flags.given(arguments, _SETTINGS)
    simulation = simulate(scenario, **settings)
    if arguments.out is not None:
        tables = {"simulation.csv": simulation.columns, "draws.csv": simulation.draws.to_dict()}
        write_files({arguments.out / name: csv_text(columns) for name, columns in tables.items()}, inputs)
    print(to_json({"simulation": table_rows(simulation.columns)}).rstrip() if arguments.json else simulation)
    return 0
