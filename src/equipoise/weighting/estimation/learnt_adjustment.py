"""Telling a learner in `adjust=` from the terms of a regression, and describing the error that it gives."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from equipoise.errors import OptionError, listing
from equipoise.inference.intervals import Estimates
from equipoise.methods.base import Method
from equipoise.methods.estimands import MODEL_FREE
from equipoise.methods.learning.estimator import is_estimator
from equipoise.methods.learning.learner import HELD_FIXED, Learner
from equipoise.methods.registry import METHODS, resolve_method
from equipoise.weighting.analysis import PointAnalysis

_LEARNERS = [name for name, method in METHODS.items() if issubclass(method, Learner)]


def read_learner(analysis: PointAnalysis, adjust: Any) -> tuple[Learner | None, Any]:
    """The learner, if any, and the terms; None stands for those of the treatment model."""
    method, terms = adjust, None
    if isinstance(adjust, Sequence) and not isinstance(adjust, str) and len(adjust) == 2:
        method, terms = adjust
    if isinstance(method, str):
        columns = analysis.sample.table.names
        if method is adjust and method in columns and method in _LEARNERS:
            raise OptionError(
                f"adjust={adjust!r} names both a learner and a column.",
                f"Pass eq.{METHODS[adjust].__name__}() for the learner, or [{adjust!r}] for the column.",
            )
        if not _names_a_method(method, columns):
            return None, adjust
    elif not (isinstance(method, Method | Mapping) or is_estimator(method)):
        return None, adjust
    learner = resolve_method(method)
    if not isinstance(learner, Learner):
        raise OptionError(
            f"The method {learner.name!r} models a treatment, not an outcome.",
            f"For a regression, give its terms in adjust=; the learners are {listing(map(repr, _LEARNERS))}.",
        )
    return learner, terms


def _names_a_method(text: str, columns: Collection[str]) -> bool:
    """A near miss counts, so that it gets the name of the learner rather than that of a column."""
    if text in columns or not text.isidentifier():
        return False
    return any(name in METHODS for name in get_close_matches(text, [*columns, *METHODS], 1, 0.8))


def with_learnt_outcome(estimates: Estimates, analysis: PointAnalysis) -> Estimates:
    """Learnt weights point to a learner for the outcome. Once there is one, the description must say so instead."""
    words = "needs no term for the learners' own errors, since both are cross-fitted"
    if analysis.recipe.estimand.name not in MODEL_FREE:
        words += ", and takes the target that the scores define as given"
    return replace(estimates, description=estimates.description.replace(HELD_FIXED, words))
