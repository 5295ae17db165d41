"""Checking settings, from flags or a study file, against the Python function that they are the arguments of."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from equipoise.errors import OptionError, suggestion


def check_keys(place: str, settings: object, known: Collection[str]) -> dict[str, Any]:
    """A table of settings, all of whose keys are known."""
    if not isinstance(settings, Mapping):
        raise OptionError(f"{place} must be a table of settings, not {settings!r}.", f"It takes {', '.join(known)}.")
    for key in settings:
        if key not in known:
            raise OptionError(f"{place} has no setting {key!r}.", suggestion(key, known))
    return dict(settings)


def parameter_names(function: Callable[..., Any]) -> list[str]:
    return [name for name in inspect.signature(function).parameters if name != "self"]


def check_arguments(
    place: str, settings: object, function: Callable[..., Any], *, given: Collection[str] = ("self",)
) -> dict[str, Any]:
    """Settings with the names and types of `function`'s parameters, less those `given` by other means."""
    parameters = {name: p for name, p in inspect.signature(function).parameters.items() if name not in given}
    arguments = check_keys(place, settings, parameters)
    for name, parameter in parameters.items():
        if name in arguments:
            arguments[name] = _typed(f"{name} in {place}", arguments[name], parameter.annotation)
        elif parameter.default is parameter.empty:
            raise OptionError(f"{place} needs its {name}.", "Add it.")
    return arguments


def _typed(place: str, value: object, annotation: Any) -> Any:
    allowed = (annotation, *getattr(annotation, "__args__", ()))
    # The usual cases, which spare the command line Pydantic's import.
    if annotation in (Any, inspect.Parameter.empty) or type(value) in allowed:
        return value
    if isinstance(value, list) and Sequence[str] in allowed and all(isinstance(item, str) for item in value):
        return value
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(annotation, config={"arbitrary_types_allowed": True}).validate_python(value)
    except ValidationError as error:
        raise OptionError(f"{place} cannot be {value!r}.", f"{error.errors()[0]['msg']}.") from None
