"""Fit several methods or formulas to the same rows, and set their balance, weights and effects side by side."""

import argparse

from equipoise.cli import flags
from equipoise.cli.output import add_output_flags, deliver

SUMMARY = "see whether the answer depends on the treatment model"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a data file")
    add = flags.add_weight_flags(parser)
    add(
        "--methods",
        nargs="+",
        metavar="METHOD",
        help='the first is primary. Each is a name, LABEL="another ~ formula" or LABEL={name="entropy",moments=2}',
    )
    add("--truncate", action="append", nargs="+", type=float, metavar="LIMIT", help="add rows with this truncation")
    flags.add_effect_flags(parser)
    flags.add_read_flags(parser)
    add_output_flags(parser)


def execute(arguments: argparse.Namespace) -> int:
    from equipoise.studies.comparing.compare import DEFAULT_METHODS
    from equipoise.studies.running import run_study
    from equipoise.studies.study import make_study

    entries = [text if "=" in text else f"{text}={text}" for text in arguments.methods or DEFAULT_METHODS]
    (label, primary), *others = flags.named_values("--methods", entries).items()
    settings = flags.design_settings(arguments, primary)
    truncations = [flags.one_or_pair(limits, "cap", "quantiles") for limits in arguments.truncate or ()]
    settings["compare"] = {"methods": dict(others), "truncate": truncations, "primary": label}
    if arguments.outcome:
        settings["effects"] = flags.given(arguments, flags.EFFECT) | flags.error_settings(arguments)
    else:
        flags.refuse_unused(arguments, (*flags.EFFECT, "se", *flags.BOOTSTRAP), "--outcome")
    results = run_study(make_study(settings))
    return deliver(results, arguments, [comparison.summary() for comparison in results.comparisons])
