"""Telling a learner in `adjust=` from the terms of a regression."""

from collections.abc import Mapping, Sequence
from typing import Any

from equipoise.errors import OptionError
from equipoise.methods.base import Method
from equipoise.methods.learning.estimator import is_estimator
from equipoise.methods.learning.learner import Learner
from equipoise.methods.registry import METHODS, resolve_method
from equipoise.weighting.analysis import PointAnalysis


def read_learner(analysis: PointAnalysis, adjust: Any) -> tuple[Learner | None, Any]:
    """The learner, if any, and the terms; None stands for those of the treatment model."""
    method, terms = adjust, None
    if isinstance(adjust, str):
        if not issubclass(METHODS.get(adjust, object), Learner):
            return None, adjust
        if adjust in analysis.sample.table.names:
            raise OptionError(
                f"adjust={adjust!r} names both a learner and a column.",
                f"Pass eq.{METHODS[adjust].__name__}() for the learner, or [{adjust!r}] for the column.",
            )
    elif isinstance(adjust, Sequence) and len(adjust) == 2 and not isinstance(adjust[0], str):
        method, terms = adjust
    elif not (isinstance(adjust, Method | Mapping) or is_estimator(adjust)):
        return None, adjust
    learner = resolve_method(method)
    if not isinstance(learner, Learner):
        raise OptionError(
            f"The method {learner.name!r} models a treatment, not an outcome.",
            'For a regression, give its terms in adjust=; for a learner, pass one such as "ensemble".',
        )
    return learner, terms
