"""The library words its advice for Python. This words it for flags or for a study file."""

import argparse
import re
import shlex
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any, TypeVar

from equipoise.cli.flags import EFFECT, WEIGHTS, names_study_file
from equipoise.methods.registry import METHODS
from equipoise.report.summary import Facts, Paragraph, Part, Summary

AnyPart = TypeVar("AnyPart", bound=Part)

# Anything else in brackets is a formula, which stays as it is.
_PYTHON = re.compile(
    r"(?<![^\s])(?:method=eq\.(?P<method>\w+)\((?P<option>[^()]*)\)|(?P<call>\w+)\((?P<inside>[^()]*)\)"
    r"""|(?P<name>[a-z_]+)=(?P<value>"[^"]*"|'[^']*'|-?\w+(?:\.\d+)?(?![\w(.]\w))?)"""
    r"""(?P<others>(?<=")(?:(?:,| or) "\w+")+)?"""
)
_DROP = "Drop those rows before weighting"
_SECTIONS = {"trim": "[trim]", "truncate": "[truncate]", "regress": "[[regressions]]", "weight_over_time": "time"}
_CALLS = {"trim": "--trim", "truncate": "--truncate", "regress": "--regress", "weight_over_time": "--time"}
_SWITCHES = {"pooled=False": "--per-period", "participants=True": "--participants"}
# by= and time= are left out, since each stands for two flags.
_FLAGS = {*WEIGHTS, *EFFECT, "method", "se", "replicates", "decimal", "stream", "scheduler"} - {"by", "time"}
_FLAGS |= {"family", "offset", "levels", "doses", "rows", "event", "cause", "entry", "at", "model"}


def wording(arguments: argparse.Namespace) -> Callable[[str], str]:
    """The wording that suits how the command was given."""
    return for_study_file if names_study_file(arguments) else for_flags


def for_flags(words: str) -> str:
    return _PYTHON.sub(_as_flag, words.replace(_DROP, 'Pass missing="drop" to leave those rows out'))


def for_study_file(words: str) -> str:
    return _PYTHON.sub(_as_setting, words.replace(_DROP, 'Set missing="drop" to leave those rows out'))


def reworded(part: AnyPart, reword: Callable[[str], str]) -> AnyPart:
    """A summary, or a part of one, with its prose changed and its tables left alone."""
    changes: dict[str, Any] = {}
    if isinstance(part, Summary):
        changes["parts"] = [reworded(inner, reword) for inner in part.parts]
    elif isinstance(part, Facts):
        changes["items"] = [(label, reword(words)) for label, words in part.items]
    elif isinstance(part, Paragraph):
        changes["words"] = reword(part.words)
    return replace(part, **changes) if changes else part  # type: ignore[type-var]


def _as_flag(found: re.Match[str]) -> str:
    if found["method"]:
        return f"--method {found['method'].lower()} --option {_toml(found['option'])}"
    if found["call"] in _CALLS:
        return " ".join([_CALLS[found["call"]], *re.findall(r'"(\w+)"', found["inside"])])
    name, value = found["name"], found["value"]
    if found[0] in _SWITCHES:
        return _SWITCHES[found[0]]
    if name in _FLAGS:
        flag = f"--{name.replace('_', '-')}"
        if value in (None, "True"):
            return flag
        if value == "False":
            return f"--no-{flag[2:]}"
        bare = value[1:-1] if value[0] == value[-1] and not value[0].isalnum() else value
        return f"{flag} {shlex.quote(bare)}" + (found["others"] or "").replace('"', "")
    if any(name == field.name for method in METHODS.values() for field in fields(method)):  # type: ignore[arg-type]
        return f"--option {_toml(found[0])}".replace('"', "")
    return found[0]


def _as_setting(found: re.Match[str]) -> str:
    if found["method"]:
        return f'method = {{ name = "{found["method"].lower()}", {_spaced(found["option"])} }}'
    if found["call"] in _SECTIONS:
        return f"{_SECTIONS[found['call']]} {_spaced(found['inside'])}".rstrip()
    return found[0] if found["call"] else _spaced(found[0]).removesuffix(" = ")


def _spaced(argument: str) -> str:
    return _toml(argument).replace("=", " = ", 1)


def _toml(argument: str) -> str:
    return re.sub(r"=(True|False)$", lambda found: found[0].lower(), argument)
