"""The flags that commands share, and the study settings that they stand for."""

import argparse
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from equipoise.errors import OptionError

READ = ("decimal", "date_format", "missing_values", "sheet", "value_labels", "stream", "scheduler")
WEIGHTS = (
    *("formula", "treatment", "covariates", "estimand", "treated", "reference", "treatment_type", "stabilize", "by"),
    *("censoring", "seed", "missing", "sampling_weights", "cluster", "strata", "id", "time", "absorbing", "pooled"),
)
EFFECT = ("outcome", "scale", "estimator", "adjust", "pairs", "level")
BOOTSTRAP = {"replicates": "replicates", "bootstrap_kind": "kind", "interval": "interval"}


def add_read_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading a file, where it is ambiguous").add_argument
    add("--decimal", metavar="MARK", help="the decimal mark: . or ,")
    add("--date-format", metavar="LAYOUT", help="such as %%d/%%m/%%Y")
    add("--missing-values", nargs="+", metavar="TEXT", help="what marks a missing value, in place of NA and the like")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add("--no-value-labels", dest="value_labels", action="store_const", const=False, help="keep labelled numbers")

    add = parser.add_argument_group("large Parquet files and folders").add_argument
    add("--stream", action=argparse.BooleanOptionalAction, help="read in parts (default: above 250 million cells)")
    add("--scheduler", metavar="ADDRESS", help="a Dask scheduler, whose workers see the data at the same path")


def add_weight_flags(parser: argparse.ArgumentParser) -> Any:
    """Returns the way to add more to their group."""
    add = first = parser.add_argument_group("weights").add_argument
    add("--formula", help='the treatment and its confounders: "treat ~ age + C(region)"')
    add("--treatment", metavar="COLUMN", help="with --covariates, in place of a formula")
    add("--covariates", nargs="+", metavar="COLUMN")
    add("--estimand", help="the target population: ATE (default), ATT, ATC, ATO, ATM or ATEN")
    add("--treated", metavar="LEVEL", help="the treated level, unless it is 1, true or yes")
    add("--reference", metavar="LEVEL", help="the arm that others are compared with")
    add("--treatment-type", metavar="TYPE", help="categorical or continuous")
    add("--stabilize", nargs="?", const=True, type=_number_or_text, metavar="TERMS", help="multiply by a numerator")
    add("--no-stabilize", dest="stabilize", action="store_const", const=False, help="over time, leave it out")
    add("--by", metavar="COLUMN", help="fit each subgroup apart")
    add("--censoring", metavar="FORMULA", help='a model of loss to follow-up: "lost ~ treat + age"')
    add("--trim", nargs="+", metavar="RULE", help="two scores, or common_support, separation, crump or sturmer")
    add("--seed", type=int, help="for learners, folds and the bootstrap")

    add = parser.add_argument_group("rows").add_argument
    add("--missing", metavar="RULE", help="error (default); drop, which covers outcomes too; or indicator")
    add("--sampling-weights", metavar="COLUMN")
    add("--cluster", metavar="COLUMN")
    add("--strata", metavar="COLUMN")
    add("--id", metavar="COLUMN", help="identifies rows or, over time, units")
    add("--time", metavar="COLUMN", help="the period of each row, for a treatment that changes over time")
    add("--absorbing", action="store_const", const=True, help="over time, a treatment that never stops once started")
    add("--per-period", dest="pooled", action="store_const", const=False, help="over time, one model for each period")
    return first


def add_effect_flags(parser: argparse.ArgumentParser) -> Any:
    """Returns the way to add more to their group."""
    add = parser.add_argument_group("effects").add_argument
    add("--outcome", action="extend", nargs="+", metavar="COLUMN", help="leave it out to check the design alone")
    add("--scale", help="difference (default), ratio or odds_ratio")
    add("--estimator", help="hajek (default), horvitz_thompson, aipw, ipwra or tmle")
    add("--adjust", type=value, metavar="TERMS", help="the outcome model of the last three, or a learner's name")
    add("--pairs", action="store_const", const=True, help="compare every pair of arms")
    add("--se", metavar="KIND", help="sandwich (default), fixed, bootstrap, averaged or bias_aware")
    add("--replicates", type=int, metavar="N", help="of the bootstrap (default: 1000)")
    add("--bootstrap-kind", metavar="KIND", help="fractional (default) or resample")
    add("--interval", metavar="KIND", help="of the bootstrap: percentile (default), bca or normal")
    add("--level", type=float, help="the intervals' coverage (default: 0.95)")
    return add


def given(arguments: argparse.Namespace, names: Iterable[str], **renamed: str) -> dict[str, Any]:
    """The flags that were used, by the names of their settings."""
    flags = {**{name: name for name in names}, **renamed}
    return {key: found for key, name in flags.items() if (found := getattr(arguments, name, None)) is not None}


def names_study_file(arguments: argparse.Namespace) -> bool:
    data = getattr(arguments, "data", None)
    return isinstance(data, list) and data[0].lower().endswith(".toml")


def design_settings(arguments: argparse.Namespace, method: Any) -> dict[str, Any]:
    settings = {"data": arguments.data, "read": given(arguments, READ), "weights": given(arguments, WEIGHTS)}
    if method is not None:
        settings["weights"]["method"] = method
    if arguments.trim:
        settings["trim"] = one_or_pair(list(map(_number_or_text, arguments.trim)), "rule", "scores")
    return settings


def error_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """`se` and `level`."""
    settings = given(arguments, ["se", "level"])
    bootstrap = given(arguments, [], **{key: name for name, key in BOOTSTRAP.items()})
    if arguments.se == "bootstrap":
        settings["se"] = bootstrap | given(arguments, ["seed"])
    else:
        refuse_unused(arguments, BOOTSTRAP, "--se bootstrap")
    return settings


def refuse_unused(arguments: argparse.Namespace, names: Iterable[str], needed: str) -> None:
    for name in given(arguments, names):
        raise OptionError(f"--{name.replace('_', '-')} needs {needed}.", "Add that, or leave it out.")


def one_or_pair(values: list[Any], one: str, pair: str) -> dict[str, Any]:
    return {one: values[0]} if len(values) == 1 else {pair: values}


def value(text: str) -> Any:
    """A value as a study file would write it, or else plain text."""
    import tomllib

    with suppress(ValueError, RecursionError):
        return tomllib.loads(f"value = {text}")["value"]
    return text


def named_values(flag: str, texts: Iterable[str] | None) -> dict[str, Any]:
    pairs = [text.partition("=") for text in texts or ()]
    for name, equals, _ in pairs:
        if not equals:
            raise OptionError(f"{flag} {name} has no value.", "Write it as NAME=VALUE.")
    return {name.strip(): value(text) for name, _, text in pairs}


def _number_or_text(text: str) -> float | str:
    with suppress(ValueError):
        return float(text)
    return text
