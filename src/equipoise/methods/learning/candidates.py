"""Several methods under labels, as ensembles, automatic choice and comparisons take them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from equipoise.errors import EquipoiseError, OptionError, listing
from equipoise.methods.base import Method

MAX_CANDIDATES = 50


def labelled(methods: Any, user: str) -> dict[str, Any]:
    """From a mapping of labels to methods, or from a list, whose methods are then labelled by their names."""
    if (
        isinstance(methods, str)
        or not isinstance(methods, Mapping | Sequence)
        or not 0 < len(methods) <= MAX_CANDIDATES
    ):
        raise OptionError(
            f"{user} takes from 1 to {MAX_CANDIDATES} methods, as a list or under labels.",
            'For example, {"logit": "glm", "trees": "boosting"}.',
        )
    entries = list(methods.values() if isinstance(methods, Mapping) else methods)
    labels = [str(label) for label in methods] if isinstance(methods, Mapping) else [_name(own) for own in entries]
    refuse_repeats(labels)
    return dict(zip(labels, entries, strict=True))


def refuse_repeats(labels: Sequence[str]) -> None:
    if repeated := [repr(label) for label, times in Counter(labels).items() if times > 1]:
        raise OptionError(
            f"More than one method is called {listing(repeated)}.", "Pass a mapping with a label for each."
        )


def _name(method: Any) -> str:
    if isinstance(method, Mapping):
        return _name(method.get("name", method.get("method", "glm")))
    return method if isinstance(method, str) else method.name if isinstance(method, Method) else type(method).__name__


def named_methods(methods: Any, user: str) -> dict[str, Method]:
    from equipoise.methods.registry import resolve_method  # The registry lists the methods that call this.

    resolved = {}
    for label, method in labelled(methods, user).items():
        with about(label):
            resolved[label] = resolve_method(method)
    return resolved


@contextmanager
def about(label: str) -> Iterator[None]:
    """Say which of several methods an error concerns."""
    try:
        yield
    except EquipoiseError as error:
        raise type(error)(f"In {label!r}: {error.problem}", error.hint) from error.__cause__
