"""The table of methods."""

import inspect
from collections.abc import Mapping
from functools import cache
from typing import Any

from equipoise.errors import OptionError, check_choice, suggestion
from equipoise.methods.base import Method
from equipoise.methods.cbps import CBPS
from equipoise.methods.energy import Energy
from equipoise.methods.entropy import Entropy
from equipoise.methods.given import Scores, Weights
from equipoise.methods.glm import GLM
from equipoise.methods.ipt import IPT
from equipoise.methods.kernel import Kernel
from equipoise.methods.learning.auto import Auto
from equipoise.methods.learning.boosting import Boosting
from equipoise.methods.learning.ensemble import Ensemble
from equipoise.methods.learning.estimator import Estimator, is_estimator
from equipoise.methods.learning.forest import Forest
from equipoise.methods.learning.network import Network
from equipoise.methods.learning.rules import Rules
from equipoise.methods.learning.splines import Splines
from equipoise.methods.sbw import SBW
from equipoise.methods.stratify import Stratify

METHODS: dict[str, type[Method]] = {
    method.name: method
    for method in (
        GLM,
        CBPS,
        IPT,
        Entropy,
        SBW,
        Boosting,
        Forest,
        Splines,
        Ensemble,
        Network,
        Rules,
        Energy,
        Kernel,
        Stratify,
        Auto,
        Scores,
        Weights,
    )
}

STREAMED = (GLM, CBPS, IPT, Entropy, SBW, Scores, Weights)  # They need only sums over blocks of rows.

_signature = cache(inspect.signature)


def resolve_method(method: Any) -> Method:
    """The method that a name, a scikit-learn estimator, or a mapping of a `name` and options stands for."""
    if isinstance(method, Method):
        return method
    if isinstance(method, type) and issubclass(method, Method):
        raise OptionError(f"method= was given the class {method.__name__}.", f"Call it: {method.__name__}().")
    if is_estimator(method):
        return Estimator(method)
    if isinstance(method, Mapping):
        return make_method(method.get("name"), {key: value for key, value in method.items() if key != "name"})
    return make_method(method, {})


def make_method(name: Any, options: Mapping[str, Any]) -> Method:
    """A method from its name and options, as the command line and study files give them."""
    check_choice("method", name, METHODS)
    parameters = _signature(METHODS[name]).parameters
    for option in options:
        if option not in parameters:
            raise OptionError(f"The method {name!r} has no option {option!r}.", suggestion(option, parameters))
    for option, parameter in parameters.items():
        if option not in options and parameter.default is parameter.empty:
            raise OptionError(
                f"The method {name!r} needs its {option}.", f"Pass eq.{METHODS[name].__name__}({option})."
            )
    return METHODS[name](**options)
