"""Fit weights, check balance and overlap and, given an outcome, estimate the effect.

Exit status: 0 when done, 2 for bad input, 3 when a check in the study file fails.
"""

import argparse
from pathlib import Path
from typing import Any

from equipoise.cli import flags
from equipoise.cli.flags import given, refuse_unused
from equipoise.cli.output import add_output_flags, deliver
from equipoise.errors import OptionError

SUMMARY = "analyse a file, or run a study file"

_EFFECT = ("estimator", "adjust", "pairs", "subgroups", "quantiles", "sensitivity", "influence")
_REGRESSION = ("family", "link", "offset", "levels", "rows", "test", "doses")
_SURVIVAL = ("duration", "cause", "entry", "informative_censoring", "model", "at")
_REGIMES = ("regime", "reference_regime")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", nargs="+", metavar="DATA", help="a data file; several imputed ones; or a study.toml")
    add = flags.add_weight_flags(parser)
    add("--method", help="glm (default), cbps, ipt, entropy, sbw, energy, kernel, boosting, forest, auto, ...")
    add("--option", action="append", metavar="NAME=VALUE", help="an option of the method, such as link=probit")
    add("--truncate", nargs="+", type=float, metavar="LIMIT", help="a cap on the weights, or two quantiles")

    add = flags.add_effect_flags(parser)
    add("--subgroups", metavar="COLUMN", help="an effect in each level, from the same weights")
    add("--quantiles", nargs="+", type=float, metavar="Q", help="compare these quantiles in place of the mean")
    add("--sensitivity", nargs="*", type=float, metavar="GAMMA", help="bound the effect under unmeasured confounding")
    add("--e-value", action="store_const", const=True)
    add("--influence", nargs="?", type=int, const=10, metavar="N", help="list the rows that move the estimate most")

    add = parser.add_argument_group("regression").add_argument
    add("--regress", metavar="FORMULA", help='a marginal structural model: "y ~ treat * sex"')
    add("--family", help="gaussian (default), binomial, poisson, multinomial or ordinal")
    add("--link", help="log, for risk ratios")
    add("--offset", metavar="TERM")
    add("--levels", nargs="+", metavar="LEVEL", help="the order of an outcome's categories")
    add("--test", nargs="+", metavar="TERM", help="test that these coefficients are all 0")
    add("--doses", nargs="+", type=float, metavar="DOSE", help="where to draw the dose-response curve")
    add("--predict", nargs="*", metavar="NAME=VALUES", help="each arm's mean, with any others set: age=[40,60]")
    add("--versus", nargs="+", metavar="NAME=VALUE", help="contrast the predictions with this reference: dose=0")
    add("--rows", help="over time: last, for an outcome at the end, or all")
    add("--regime", action="append", metavar="NAME=VALUES", help="over time, a regime to compare: late=[0,0,1,1]")
    add("--reference-regime", metavar="NAME")

    add = parser.add_argument_group("survival").add_argument
    add("--event", metavar="COLUMN", help="0 if censored; over time, a hazard's formula may be given instead")
    add("--duration", metavar="COLUMN", help="the time to the event or to censoring")
    add("--at", nargs="+", type=flags.value, metavar="TIME", help="when to compare risks and restricted means")
    add("--cause", help="the event of interest, when others compete")
    add("--entry", metavar="COLUMN", help="the time of delayed entry")
    add("--informative-censoring", metavar="TERMS", help="covariates on which censoring depends")
    add("--model", help="over time: logistic or cox")

    flags.add_read_flags(parser)
    add_output_flags(parser)
    parser.add_argument(
        "--participants", action="store_true", help="put each row in the report, which is otherwise private"
    )


def execute(arguments: argparse.Namespace) -> int:
    from dataclasses import replace

    from equipoise.studies.running import run_study
    from equipoise.studies.study import make_study
    from equipoise.studies.study_file import read_study

    if arguments.participants and arguments.out is None:
        raise OptionError("--participants applies to the report.", "Say where to write it with --out.")
    if flags.names_study_file(arguments):
        overrides = given(arguments, vars(arguments).keys() - {"data", "out", "json", "participants", "execute"})
        if overrides or len(arguments.data) > 1:
            raise OptionError("A study file fixes the whole analysis.", "Only output flags may go with it.")
        study = read_study(Path(arguments.data[0]))
    else:
        study = make_study(_settings(arguments))
    if arguments.participants:
        study = replace(study, report=replace(study.report, participants=True))
    return deliver(run_study(study), arguments)


def _prediction_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    settings = {} if arguments.outcome else given(arguments, ["e_value"])
    if arguments.predict is not None:
        settings["predict"] = flags.named_values("--predict", arguments.predict) or True
    if arguments.versus:
        settings["versus"] = flags.named_values("--versus", arguments.versus)
    return settings


def _settings(arguments: argparse.Namespace) -> dict[str, Any]:
    options = flags.named_values("--option", arguments.option)
    settings = flags.design_settings(arguments, {"name": arguments.method or "glm", **options})
    if arguments.truncate:
        settings["truncate"] = flags.one_or_pair(arguments.truncate, "cap", "quantiles")

    shared = flags.error_settings(arguments) | given(arguments, ["scale"])
    regimes = given(arguments, [], reference="reference_regime")
    if arguments.regime:
        regimes["regimes"] = flags.named_values("--regime", arguments.regime)
    if arguments.outcome:
        settings["effects"] = shared | given(arguments, ["outcome", "e_value", *_EFFECT], by="subgroups")
        settings["effects"].pop("subgroups", None)
        if arguments.sensitivity == []:
            settings["effects"]["sensitivity"] = True
    else:
        refuse_unused(arguments, _EFFECT, "--outcome")
    if arguments.regress:
        settings["regressions"] = shared | regimes | given(arguments, _REGRESSION, formula="regress")
        settings["regressions"] |= _prediction_settings(arguments)
    else:
        refuse_unused(arguments, (*_REGRESSION, "predict", "versus"), "--regress")
        refuse_unused(arguments, () if arguments.outcome else ["e_value"], "--outcome or --regress")
    if arguments.event:
        named = {"time": "duration", "censoring": "informative_censoring"}
        named["formula" if arguments.time else "event"] = "event"
        settings["survival"] = shared | regimes | given(arguments, ("cause", "entry", "model", "at"), **named)
    else:
        refuse_unused(arguments, _SURVIVAL, "--event")
    if not (arguments.regress or arguments.event):
        refuse_unused(arguments, _REGIMES, "--regress or --event")
        refuse_unused(arguments, () if arguments.outcome else shared, "--outcome, --regress or --event")
    return settings
