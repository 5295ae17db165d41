"""`compare`: prespecified alternatives, fitted to the same rows and judged on the same summaries."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any

import numpy as np

from equipoise.data.formula import Formula
from equipoise.data.tables import Table, open_table
from equipoise.errors import FitError, OptionError, suggestion
from equipoise.methods.learning.candidates import about, labelled
from equipoise.progress import progress
from equipoise.studies.comparison import MethodComparison
from equipoise.studies.profile import Profile, profile_weighting
from equipoise.weighting.estimating import EffectOptions
from equipoise.weighting.options import WeightOptions
from equipoise.weighting.prepare import prepare
from equipoise.weighting.trimming import Trim, Truncation
from equipoise.weighting.weighting import Weighting, fit_weighting

DEFAULT_METHODS = ("glm", "entropy", "splines", "boosting")
_EFFECT_OPTIONS = ("scale", "estimator", "adjust", "pairs", "se", "level")
_OWN_OPTIONS = ("method", "formula", "estimand", "trim")


@dataclass(frozen=True)
class Alternative:
    """One row of a comparison, before it is fitted."""

    options: WeightOptions
    trim: Trim | None = None


def compare(
    data: Any,
    formula: str | None = None,
    methods: Mapping[str, Any] | Sequence[Any] | None = None,
    outcome: str | None = None,
    *,
    truncate: Any = None,
    **options: Any,
) -> MethodComparison:
    """Fit several methods or formulas to the same rows, with the same numerator, and set them side by side.

    Args:
        data: As for `weight`; or a mapping of labels to weightings that are already fitted.
        formula: The treatment model that they share.
        methods: A list of methods, or a mapping from labels to methods. A value may instead be another formula, or a
            mapping with any of `method`, `formula`, `estimand` and `trim` (the arguments of `trim`). By default:
            `"glm"`, `"entropy"`, `"splines"` and `"boosting"`.
        outcome: Adds each method's effect and interval; for a dose, the slope. Leave it out while designing.
        truncate: Adds a truncated row after each method: for a cap, for a pair of quantiles, or for each of a list.
        options: Those of `weight`, and `scale`, `estimator`, `adjust`, `pairs`, `se` and `level` of `effect`.

    Raises:
        EquipoiseError: For any problem with the data or the options. A method that has no solution is flagged instead.
    """
    effect = {name: options.pop(name) for name in _EFFECT_OPTIONS if name in options}
    if isinstance(data, Mapping):
        if formula is not None or methods is not None or options:
            raise OptionError("These weightings are already fitted.", "Leave out the formula and weight's options.")
        return compare_weightings(data, outcome, truncate=truncate, **effect)
    known = [item.name for item in fields(WeightOptions) if item.name != "method"]
    for name in options.keys() - known:
        raise OptionError(f"compare() has no option {name!r}.", suggestion(name, [*known, *_EFFECT_OPTIONS, "methods"]))
    alternatives = {}
    for label, entry in labelled(DEFAULT_METHODS if methods is None else methods, "A comparison").items():
        with about(label):
            alternatives[label] = read_alternative(entry, {"formula": formula, **options})
    table = open_table(data, set().union(*(own.options.names() for own in alternatives.values())))
    # Mistakes should not wait for the fits.
    table.require([] if outcome is None else [outcome])
    read_truncations(truncate)
    _check_effect(outcome, effect)
    return compare_weightings(fit_alternatives(table, alternatives), outcome, truncate=truncate, **effect)


def read_alternative(entry: Any, shared: Mapping[str, Any]) -> Alternative:
    """An entry of `methods`, given the options of `weight` that all share."""
    if isinstance(entry, str) and "~" in entry:
        entry = {"formula": entry}
    own = dict(entry) if isinstance(entry, Mapping) and "name" not in entry else {"method": entry}
    for name in own.keys() - _OWN_OPTIONS:
        raise OptionError(f"An alternative cannot set {name!r}.", suggestion(name, _OWN_OPTIONS))
    trim = own.pop("trim", None)
    if trim is not None and not (isinstance(trim, Mapping) and trim.keys() <= {item.name for item in fields(Trim)}):
        raise OptionError(f"trim={trim!r} is not understood.", 'Pass {"scores": (0.1, 0.9)} or {"rule": "crump"}.')
    if "formula" in own:
        own |= {"treatment": None, "covariates": None}
    return Alternative(WeightOptions(**{**shared, **own}), None if trim is None else Trim(**trim))


def fit_alternatives(table: Table, alternatives: Mapping[str, Alternative]) -> dict[str, Weighting | FitError]:
    """Fit each to the rows that all can use. One that has no solution gives its error."""
    used = []
    for label, alternative in alternatives.items():
        with about(label):
            used.append(prepare(table, alternative.options).sample.used)
    limited = [rows for rows in used if rows is not None]
    eligible = np.logical_and.reduce(limited) if limited else None
    fitted: dict[str, Weighting | FitError] = {}
    with progress(len(alternatives), "Comparing methods") as advance:
        for label, alternative in alternatives.items():
            with about(label):
                try:
                    weighting = fit_weighting(table, alternative.options, eligible)
                    fitted[label] = weighting if alternative.trim is None else weighting.trim(**vars(alternative.trim))
                except FitError as error:
                    fitted[label] = error
            advance(1)
    return fitted


def compare_weightings(
    weightings: Mapping[str, Weighting | FitError], outcome: str | None = None, *, truncate: Any = None, **effect: Any
) -> MethodComparison:
    """Compare weightings of one table and treatment. `effect` holds options of `Weighting.effect`."""
    _check_effect(outcome, effect)
    if not weightings or not all(isinstance(own, Weighting | FitError) for own in weightings.values()):
        raise OptionError("A mapping in place of the data must hold results of weight().", "Otherwise pass a table.")
    samples = [own.analysis.sample for own in weightings.values() if isinstance(own, Weighting)]
    if len({(own.n_rows, own.treatment.name, getattr(own.treatment, "labels", None)) for own in samples}) > 1:
        raise OptionError("These weightings have different rows or arms.", "Fit them to one table and treatment.")
    checked = Formula(()).plus(term for own in samples for term in own.design.formula.terms)
    profiles = gather(weightings, truncate, lambda own: profile_weighting(own, checked, outcome, **effect))
    return MethodComparison(profiles, samples[0].treatment.name, outcome, samples[0].table.library)


def gather(weightings: Mapping[str, Any], truncate: Any, profile: Callable[[Any], Profile]) -> dict[str, Profile]:
    """The profile of each weighting, followed by those of its truncated variants."""
    if all(isinstance(own, FitError) for own in weightings.values()):
        label, error = next(iter(weightings.items()))
        raise FitError(f"No method could be fitted. In {label!r}: {error.problem}", error.hint)
    profiles = {}
    for label, weighting in weightings.items():
        if isinstance(weighting, FitError):
            profiles[str(label)] = Profile(problem=str(weighting))
            continue
        with about(label):
            profiles[str(label)] = profile(weighting)
            for rule in read_truncations(truncate):
                variant = profile(weighting.truncate(rule.cap, quantiles=rule.quantiles))
                profiles[f"{label} [{_short(rule)}]"] = replace(variant, variant_of=str(label))
    return profiles


def read_truncations(rules: Any) -> list[Truncation]:
    """A cap, a pair of quantiles, the arguments of `truncate` as a mapping, or a list of those."""
    if rules is None:
        return []
    if isinstance(rules, Truncation):
        return [rules]
    if isinstance(rules, Mapping) and rules.keys() <= {"cap", "quantiles"}:
        return [Truncation(**rules)]
    if isinstance(rules, Real) and not isinstance(rules, bool):
        return [Truncation(float(rules))]
    if not isinstance(rules, list | tuple):
        raise OptionError(f"truncate={rules!r} is not understood.", "Pass a cap, (0.01, 0.99), or a list of those.")
    if len(rules) == 2 and all(isinstance(value, Real) for value in rules) and min(rules) < 1:
        return [Truncation(quantiles=(rules[0], rules[1]))]
    return [rule for item in rules for rule in read_truncations(item)]


def _short(rule: Truncation) -> str:
    return f"cap {rule.cap:g}" if rule.quantiles is None else "{:g}–{:g}%".format(*(100 * q for q in rule.quantiles))


def _check_effect(outcome: str | None, effect: Mapping[str, Any]) -> None:
    if not isinstance(outcome, str | None):
        raise OptionError(
            "A comparison takes one outcome's name.", "For several, compare the fitted .weightings again."
        )
    for name in effect:
        if outcome is None or name not in _EFFECT_OPTIONS:
            raise OptionError(f"{name}= does not apply to this comparison.", "It needs an outcome, or leave it out.")
    EffectOptions(**effect)
