"""Several methods under labels, as ensembles, automatic choice and comparisons take them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from equipoise.errors import EquipoiseError, OptionError, listing
from equipoise.methods.base import Method

MAX_CANDIDATES = 50


def named_methods(methods: Any, user: str) -> dict[str, Method]:
    """From a mapping of labels to methods, or from a list, whose methods are then labelled by their names."""
    from equipoise.methods.registry import resolve_method  # The registry lists the methods that call this.

    if (
        isinstance(methods, str)
        or not isinstance(methods, Mapping | Sequence)
        or not 0 < len(methods) <= MAX_CANDIDATES
    ):
        raise OptionError(
            f"{user} takes from 1 to {MAX_CANDIDATES} methods, as a list or under labels.",
            'For example, {"logit": "glm", "trees": "boosting"}.',
        )
    if isinstance(methods, Mapping):
        labels = [str(label) for label in methods]
        resolved = []
        for label, method in zip(labels, methods.values(), strict=True):
            with about(label):
                resolved.append(resolve_method(method))
    else:
        resolved = [resolve_method(method) for method in methods]
        labels = [method.name for method in resolved]
    if repeated := [repr(label) for label, times in Counter(labels).items() if times > 1]:
        raise OptionError(
            f"More than one method is called {listing(repeated)}.", "Pass a mapping with a label for each."
        )
    return dict(zip(labels, resolved, strict=True))


@contextmanager
def about(label: str) -> Iterator[None]:
    """Say which of several methods an error concerns."""
    try:
        yield
    except EquipoiseError as error:
        raise type(error)(f"In {label!r}: {error.problem}", error.hint) from error.__cause__
