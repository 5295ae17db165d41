"""Prints docs/api.md from the docstrings. `make api` writes it."""

import inspect
import re

import equipoise as eq
from equipoise.lazy import cached_property
from equipoise.methods.base import Method
from equipoise.weighting.over_time.plots import PlotsOverTime
from equipoise.weighting.reporting.plots import Plots

INTRODUCTION = """\
# API reference

`make api` builds this page from the docstrings. Every result is immutable, can be pickled, and prints its summary in a
terminal or a notebook. Its tables come in the library of the data: pandas, Polars or Arrow, and Polars for a path."""
PLOTS = {"Weighting.plot": Plots, "WeightingOverTime.plot": PlotsOverTime}
# Members that serve the printer and the report, and are not for users.
INTERNAL = re.compile(r"_.*|has_.*|.*columns|summary|describe|grid|groups|heading|label_rows|section|steps")


def signature(function) -> str:
    """Without annotations."""
    own = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in own.parameters.values() if p.name != "self"]
    return str(own.replace(parameters=parameters, return_annotation=own.empty))


def markdown(docstring: str) -> str:
    """Its sections become lists."""
    text, *sections = re.split(r"^(Args|Raises|Returns|Attributes):\n", inspect.cleandoc(docstring), flags=re.M)
    parts = [text.strip()]
    for heading, body in zip(sections[::2], sections[1::2], strict=True):
        items = [" ".join(item.split()) for item in re.split(r"\n(?= {4}\S)", body.strip("\n"))]
        lead = "- Raises " if heading == "Raises" else "- "
        parts.append("\n".join(lead + re.sub(r"^([\w, ]+): ", r"`\1`: ", item) for item in items))
    return "\n\n".join(parts)


def members(kind: type):
    """The documented public methods and properties, the class's own first."""
    seen = set()
    for base in (base for base in kind.__mro__ if base.__module__.startswith("equipoise")):
        for name, member in vars(base).items():
            function = getattr(member, "fget", member.func if isinstance(member, cached_property) else member)
            if name not in seen and not INTERNAL.fullmatch(name) and inspect.isfunction(function):
                seen.add(name)
                if documented := inspect.getdoc(getattr(kind, name)):
                    yield name + (signature(function) if function is member else ""), documented


def entry(name: str, thing) -> str:
    made_by_users = inspect.isfunction(thing) or issubclass(thing, Method) or thing is eq.Bootstrap
    call = [f"`eq.{name}{signature(thing)}`"] if made_by_users and not inspect.isabstract(thing) else []
    parts = [f"### {name}", *call, markdown(thing.__doc__)]
    if not made_by_users:
        parts += [f"**`.{head}`** {markdown(documented)}" for head, documented in members(thing)]
    return "\n\n".join(parts)


def heading(thing) -> str:
    if inspect.isfunction(thing):
        return "Functions"
    if issubclass(thing, Method) or thing is eq.Bootstrap:
        return "Methods and options"
    return "Errors" if issubclass(thing, Exception) else "Results"


def page() -> str:
    things = {name: getattr(eq, name) for name in eq.__all__} | PLOTS
    parts = [INTRODUCTION]
    for title in ("Functions", "Methods and options", "Results", "Errors"):
        names = sorted((name for name in things if heading(things[name]) == title), key=str.lower)
        names.sort(key=lambda name: not name.lower().startswith("weight") or name == "Weights")
        parts += [f"## {title}", *(entry(name, things[name]) for name in names)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    print(page(), end="")
