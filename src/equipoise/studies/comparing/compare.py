"""`compare`: prespecified alternatives, fitted to the same rows and judged on the same summaries."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from numbers import Real
from typing import Any, TypeAlias, get_args

import numpy as np

from equipoise.data.formula import Formula, parse_formula
from equipoise.data.tables import Table, open_table
from equipoise.errors import DataError, FitError, OptionError, count, suggestion
from equipoise.methods.estimands import MODEL_FREE
from equipoise.methods.learning.candidates import about, labelled, refuse_repeats
from equipoise.methods.learning.remembered import Remembered
from equipoise.numerics.arrays import Mask
from equipoise.progress import progress
from equipoise.studies.comparing.comparison import MethodComparison
from equipoise.studies.comparing.profile import Profile, profile_weighting
from equipoise.studies.comparing.profile_over_time import MODEL_OPTIONS, REGIME_OPTIONS, profile_over_time
from equipoise.weighting.estimation.estimating import EffectOptions
from equipoise.weighting.estimation.learnt_adjustment import read_learner
from equipoise.weighting.options import WeightOptions
from equipoise.weighting.over_time.options import OverTimeOptions
from equipoise.weighting.over_time.prepare import prepare_over_time
from equipoise.weighting.over_time.weighting import WeightingOverTime, fit_over_time
from equipoise.weighting.prepare import prepare
from equipoise.weighting.trace import check_same_rows
from equipoise.weighting.trimming import Trim, Truncation
from equipoise.weighting.weighting import Weighting, fit_weighting

AnyWeighting: TypeAlias = Weighting | WeightingOverTime

DEFAULT_METHODS = ("glm", "entropy", "splines", "boosting")
_DEFAULT_WITH_SCORES = ("glm", "splines", "boosting")
EFFECT_OPTIONS = ("scale", "estimator", "adjust", "pairs", "se", "level")
_STRUCTURAL_OPTIONS = (*MODEL_OPTIONS, *REGIME_OPTIONS)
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
            `"glm"`, `"entropy"`, `"splines"` and `"boosting"`, but without entropy over time or where scores define
            the target.
        outcome: Adds each method's effect and interval; for a dose, the slope. Leave it out while designing. Over
            time it is a structural model, such as `"y ~ cumsum(treat)"`, and the effect compares regimes.
        truncate: Adds a truncated row after each method: for a cap, for a pair of quantiles, or for each of a list.
        options: Those of `weight`, and `scale`, `estimator`, `adjust`, `pairs`, `se` and `level` of `effect`.
            With `time=`, those of `weight_over_time`; `rows`, `family`, `link`, `se` and `level` of its `regress`; and
            `regimes`, `scale` and `periods` of that model's `compare`.

    Raises:
        EquipoiseError: For any problem with the data or the options. A method that has no solution is flagged instead.
    """
    effect = {name: options.pop(name) for name in (*EFFECT_OPTIONS, *_STRUCTURAL_OPTIONS) if name in options}
    if isinstance(data, Mapping):
        _check_kinds(data)
        if formula is not None or methods is not None or options:
            raise OptionError("These weightings are already fitted.", "Leave out the formula and weight's options.")
        return compare_weightings(data, outcome, truncate=truncate, **effect)
    over_time = "time" in options
    kind = OverTimeOptions if over_time else WeightOptions
    known = [item.name for item in fields(kind) if item.name != "method"]
    for name in options.keys() - known:
        raise OptionError(f"compare() has no option {name!r}.", suggestion(name, [*known, *EFFECT_OPTIONS, "methods"]))
    shared, alternatives = kind(formula, **options), {}
    default = DEFAULT_METHODS if shared.estimand in MODEL_FREE and not over_time else _DEFAULT_WITH_SCORES
    for label, entry in labelled(default if methods is None else methods, "A comparison").items():
        with about(label):
            alternatives[label] = read_alternative(entry, shared)
    table = open_table(data, shared.names())
    # Mistakes should not wait for the fits.
    _check_effect(outcome, effect, over_time=over_time)
    table.require([] if outcome is None else [str(parse_formula(outcome).response) if over_time else outcome])
    read_truncations(truncate)
    return compare_weightings(fit_alternatives(table, alternatives), outcome, truncate=truncate, **effect)


def read_alternative(entry: Any, shared: WeightOptions) -> Alternative:
    """An entry of `methods`, given the options that all share."""
    if isinstance(entry, str) and "~" in entry:
        entry = {"formula": entry}
    own = dict(entry) if isinstance(entry, Mapping) and "name" not in entry else {"method": entry}
    for name in own.keys() - _OWN_OPTIONS:
        raise OptionError(f"An alternative cannot set {name!r}.", suggestion(name, _OWN_OPTIONS))
    trim = own.pop("trim", None)
    if trim is not None and isinstance(shared, OverTimeOptions):
        raise OptionError("Trimming does not apply over time.", "Use truncate=.")
    if trim is not None and not (isinstance(trim, Mapping) and trim.keys() <= {item.name for item in fields(Trim)}):
        raise OptionError(f"trim={trim!r} is not understood.", 'Pass {"scores": (0.1, 0.9)} or {"rule": "crump"}.')
    if "formula" in own:
        own |= {"treatment": None, "covariates": None}
    options = replace(shared, **own)
    if (name := options.model().response) != shared.model().response:
        raise OptionError(
            f"Its treatment is {name!r}, not {shared.model().response!r}.", "Compare one treatment's models."
        )
    return Alternative(options, None if trim is None else Trim(**trim))


def fit_alternatives(
    table: Table, alternatives: Mapping[str, Alternative], eligible: Mask | None = None
) -> dict[str, AnyWeighting | FitError]:
    """Fit each to the `eligible` rows that all can use. One that has no solution gives its error."""
    eligible = _shared_rows(table, alternatives, eligible)
    fitted: dict[str, AnyWeighting | FitError] = {}
    with progress(len(alternatives), "Comparing methods") as advance:
        for label, alternative in alternatives.items():
            with about(label):
                try:
                    fitted[label] = _fit(table, alternative, eligible)
                except FitError as error:
                    fitted[label] = error
            advance(1)
    return fitted


def _fit(table: Table, alternative: Alternative, eligible: Mask | None) -> AnyWeighting:
    if isinstance(alternative.options, OverTimeOptions):
        return fit_over_time(table, alternative.options)
    weighting = fit_weighting(table, alternative.options, eligible)
    return weighting if alternative.trim is None else weighting.trim(**vars(alternative.trim))


def _shared_rows(table: Table, alternatives: Mapping[str, Alternative], eligible: Mask | None) -> Mask | None:
    """Every alternative's input is checked on the way, before any is fitted."""
    used, over_time = [], False
    for label, alternative in alternatives.items():
        with about(label):
            if isinstance(options := alternative.options, OverTimeOptions):
                over_time, sample = True, prepare_over_time(table, options).sample
            else:
                sample = prepare(table, options, eligible).sample
        used.append(sample.case_weights > 0)
    shared = np.logical_and.reduce(used)
    if over_time and (n_rows := int((np.logical_or.reduce(used) != shared).sum())):
        raise DataError(
            f"Missing values leave {count(n_rows)} to some of these models and not to others.",
            'Drop those units first, or pass missing="indicator".',
        )
    return None if shared.all() else shared


def compare_weightings(
    weightings: Mapping[str, AnyWeighting | FitError],
    outcome: str | None = None,
    *,
    truncate: Any = None,
    **effect: Any,
) -> MethodComparison:
    """Compare weightings of one table and treatment. The other arguments are those of `compare`."""
    _check_kinds(weightings)
    fitted = [own for own in weightings.values() if not isinstance(own, FitError)]
    if not fitted:
        label, error = next((label, own) for label, own in weightings.items() if isinstance(own, FitError))
        raise FitError(f"No method could be fitted. In {label!r}: {error.problem}", error.hint)
    over_time, samples = isinstance(fitted[0], WeightingOverTime), [own.analysis.sample for own in fitted]
    _check_effect(outcome, effect, over_time=over_time)
    check_same_rows(samples)
    if effect.get("adjust") is not None and isinstance(fitted[0], Weighting):
        # No weight enters a learner's fit, so one fit serves every row of the table.
        learner, terms = read_learner(fitted[0].analysis, effect["adjust"])
        effect["adjust"] = terms if learner is None else (Remembered(learner), terms)
    checked = Formula(()).plus(term for own in samples for term in own.design.formula.terms)
    profile = partial(profile_over_time if over_time else profile_weighting, checked=checked, outcome=outcome, **effect)
    profiles = _gather(weightings, truncate, profile)
    return MethodComparison(profiles, samples[0].treatment.name, outcome, samples[0].table.library)


def _check_kinds(weightings: Mapping[str, Any]) -> None:
    fitted = [own for own in weightings.values() if not isinstance(own, FitError)]
    if not weightings or not any(all(isinstance(own, kind) for own in fitted) for kind in get_args(AnyWeighting)):
        raise OptionError(
            "A mapping in place of the data must hold results of weight(), or else of weight_over_time().",
            "Otherwise pass a table.",
        )


def _gather(weightings: Mapping[str, Any], truncate: Any, profile: Callable[[Any], Profile]) -> dict[str, Profile]:
    """The profile of each weighting, followed by those of its truncated variants."""
    rules, rows = dict.fromkeys(read_truncations(truncate)), []
    with progress(len(weightings), "Judging methods") as advance:
        for label, weighting in weightings.items():
            if isinstance(weighting, FitError):
                rows.append((str(label), Profile(problem=str(weighting))))
            else:
                with about(label):
                    rows.append((str(label), profile(weighting)))
                    for rule in rules:
                        variant = profile(weighting.truncate(rule.cap, quantiles=rule.quantiles))
                        rows.append((f"{label} [{_short(rule)}]", replace(variant, variant_of=str(label))))
            advance(1)
    refuse_repeats([label for label, _ in rows])
    return dict(rows)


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
    if len(rules) == 2 and all(isinstance(value, Real) for value in rules) and max(rules) <= 1:
        return [Truncation(quantiles=(rules[0], rules[1]))]
    return [rule for item in rules for rule in read_truncations(item)]


def _short(rule: Truncation) -> str:
    return f"cap {rule.cap:g}" if rule.quantiles is None else "{:g}–{:g}%".format(*(100 * q for q in rule.quantiles))


def _check_effect(outcome: str | None, effect: Mapping[str, Any], *, over_time: bool) -> None:
    if not isinstance(outcome, str | None):
        raise OptionError("A comparison takes one outcome.", "For several, compare the fitted .weightings again.")
    for name in effect:
        if outcome is None:
            raise OptionError(f"{name}= is for an effect, and there is no outcome.", "Pass outcome=, or leave it out.")
        if name not in (allowed := _STRUCTURAL_OPTIONS if over_time else EFFECT_OPTIONS):
            raise OptionError(f"{name}= does not apply to this comparison.", suggestion(name, allowed))
    if not over_time:
        EffectOptions(**effect)
