"""Fit weights, check balance and overlap and, given an outcome, estimate the effect."""

import argparse
from contextlib import suppress
from dataclasses import fields
from typing import Any

from equipoise.cli.output import add_output_arguments, deliver
from equipoise.errors import OptionError

SUMMARY = "analyse a file"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a CSV or Parquet file")

    add = parser.add_argument_group("weights").add_argument
    add("--formula", help='the treatment and its confounders: "treat ~ age + C(region)"')
    add("--treatment", metavar="COLUMN", help="with --covariates, in place of a formula")
    add("--covariates", nargs="+", metavar="COLUMN")
    add("--estimand", help="the target population: ATE (default), ATT, ATC, ATO, ATM or ATEN")
    add("--method", help="how the weights are fitted (default: glm)")
    add("--option", action="append", metavar="NAME=VALUE", help="an option of the method, such as link=probit")
    add("--treated", metavar="LEVEL", help="the treated level, unless it is 1, true or yes")
    add("--reference", metavar="LEVEL", help="the arm that others are compared with")
    add("--treatment-type", metavar="TYPE", help="categorical or continuous")
    add("--stabilize", nargs="?", const=True, type=_number_or_text, metavar="TERMS", help="multiply by a numerator")
    add("--by", metavar="COLUMN", help="fit each subgroup apart")
    add("--censoring", metavar="FORMULA", help='a model of loss to follow-up: "lost ~ treat + age"')
    add("--trim", nargs="+", metavar="RULE", help="two scores, or common_support, separation, crump or sturmer")
    add("--truncate", nargs="+", type=float, metavar="LIMIT", help="a cap on the weights, or two quantiles")
    add("--seed", type=int)

    add = parser.add_argument_group("data").add_argument
    add("--missing", metavar="RULE", help="error (default); drop, which covers outcomes too; or indicator")
    add("--sampling-weights", metavar="COLUMN")
    add("--cluster", metavar="COLUMN")
    add("--strata", metavar="COLUMN")
    add("--id", metavar="COLUMN", help="identifies the rows of weights.csv")

    add = parser.add_argument_group("effects").add_argument
    add("--outcome", action="extend", nargs="+", metavar="COLUMN", help="leave it out to check the design alone")
    add("--scale", help="difference (default), ratio or odds_ratio")
    add("--estimator", help="hajek (default) or horvitz_thompson")
    add("--se", metavar="KIND", help="sandwich (default) or fixed")
    add("--level", type=float, help="the intervals' coverage (default: 0.95)")
    add_output_arguments(parser)


def execute(arguments: argparse.Namespace) -> int:
    from equipoise.methods.registry import make_method
    from equipoise.studies.study import Study, run_study
    from equipoise.weighting.options import WeightOptions

    given = {name: value for name, value in vars(arguments).items() if value is not None}
    given["method"] = make_method(given.get("method", "glm"), dict(map(_option, given.get("option", ()))))
    effect: dict[str, Any] = {name: given[name] for name in ("scale", "estimator", "se", "level") if name in given}
    if effect and "outcome" not in given:
        raise OptionError(f"--{next(iter(effect))} applies to an effect.", "Name its outcome with --outcome.")
    study = Study(
        arguments.data,
        WeightOptions(**{field.name: given[field.name] for field in fields(WeightOptions) if field.name in given}),
        tuple(given.get("outcome", ())),
        trim=_one_or_pair(arguments.trim, "rule", "scores"),
        truncate=_one_or_pair(arguments.truncate, "cap", "quantiles"),
        effect=effect,
    )
    deliver(run_study(study), arguments)
    return 0


def _one_or_pair(values: list[Any] | None, one: str, pair: str) -> dict[str, Any]:
    return {} if not values else {one: values[0]} if len(values) == 1 else {pair: tuple(values)}


def _number_or_text(text: str) -> float | str:
    with suppress(ValueError):
        return float(text)
    return text


def _option(text: str) -> tuple[str, Any]:
    """NAME=VALUE, with the value read as in a study file, or as plain text."""
    import tomllib

    name, equals, value = text.partition("=")
    if not equals:
        raise OptionError(f"--option {text} has no value.", "Write it as NAME=VALUE.")
    try:
        return name.strip(), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return name.strip(), value
