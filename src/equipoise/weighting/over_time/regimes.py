"""Named sequences of treatment, and the table of what every unit's periods would have been under each."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from math import isfinite
from numbers import Real
from typing import Any

import numpy as np

from equipoise.data.columns import Column, Factor, truth
from equipoise.data.design import Design
from equipoise.data.expressions import take_rows
from equipoise.data.panel import Panel
from equipoise.data.rows import find_missing, missing_error
from equipoise.data.treatment import Arms, Treatment
from equipoise.errors import OptionError, count, suggestion
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Codes, Mask
from equipoise.numerics.blocks import Matrix
from equipoise.numerics.moments import weighted_quantiles
from equipoise.weighting.over_time.analysis import OverTimeAnalysis

MAX_REGIMES = 50
MAX_GRID = 50_000_000


@dataclass(frozen=True, eq=False)
class Regimes:
    names: tuple[str, ...]
    sequences: Array  # (regimes, periods): arms' codes, or doses.
    reference: int

    def followed(self, analysis: OverTimeAnalysis) -> list[Mask]:
        """For each regime, the rows of units that have kept to it so far."""
        panel, codes = analysis.panel, analysis.sample.arms.codes
        return [panel.accumulate(codes != sequence[panel.periods.codes]) == 0 for sequence in self.sequences]


def read_regimes(analysis: OverTimeAnalysis, regimes: Mapping[str, Any] | None, reference: str | None) -> Regimes:
    analysis.panel.refuse_gaps("A regime of treatment", analysis.kept)
    regimes = _constant_regimes(analysis) if regimes is None else regimes
    if not (isinstance(regimes, Mapping) and 1 <= len(regimes) <= MAX_REGIMES):
        raise OptionError(
            f"regimes= must map from 1 to {MAX_REGIMES} names to treatments.",
            'Give one value or one for each period, as in {"never": 0, "always": 1, "late": [0, 0, 1, 1]}.',
        )
    names = tuple(map(str, regimes))
    reference = ("never" if "never" in names else names[0]) if reference is None else str(reference)
    if reference not in names:
        raise OptionError(f"reference={reference!r} is not one of the regimes.", suggestion(reference, names))
    sequences = [_sequence(analysis, str(name), values) for name, values in regimes.items()]
    return Regimes(names, np.array(sequences), names.index(reference))


def _constant_regimes(analysis: OverTimeAnalysis) -> dict[str, Any]:
    """Each arm throughout; or for a dose, its lower and its upper quartile."""
    if not isinstance(treatment := analysis.sample.treatment, Arms):
        quartiles = weighted_quantiles(treatment.values, analysis.case_weights, np.array([0.25, 0.75]))
        return {f"always {dose:.4g}": float(f"{dose:.4g}") for dose in quartiles}
    if len(treatment) == 2:
        return dict(zip(("never", "always"), treatment.labels, strict=True))
    arms = sorted(range(len(treatment)), key=lambda arm: arm != treatment.reference)
    return {f"always {treatment.labels[arm]}": treatment.labels[arm] for arm in arms}


def _sequence(analysis: OverTimeAnalysis, name: str, values: Any) -> Array:
    treatment, n_periods = analysis.sample.treatment, analysis.panel.n_periods
    values = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values] * n_periods
    if len(values) != n_periods:
        raise OptionError(
            f"The regime {name!r} has {count(len(values), 'value')}, and the data have {count(n_periods, 'period')}.",
            "Give one for each period, or one value for all.",
        )
    if not isinstance(treatment, Arms):
        if not all(isinstance(value, Real) and isfinite(value) for value in values):
            raise OptionError(f"The regime {name!r} has a dose that is not a number.", "Give finite numbers.")
        return np.array(values, float)
    codes = np.array([_arm(treatment, name, value) for value in values])
    if analysis.options.absorbing and ((codes[:-1] != treatment.reference) & (codes[1:] != codes[:-1])).any():
        raise OptionError(
            f"The regime {name!r} stops a treatment that absorbing=True says never stops.", "Nobody could follow it."
        )
    return codes


def _arm(arms: Arms, regime: str, value: Any) -> int:
    alike = (arm for arm, label in enumerate(arms.labels) if truth(value) is not None and truth(label) == truth(value))
    if (arm := next(alike, Factor(arms.codes, arms.labels).position(value))) is None:
        problem = f"The regime {regime!r} has {value!r}, which is not a level of {arms.name!r}."
        raise OptionError(problem, suggestion(value, arms.labels))
    return arm


@dataclass(frozen=True, eq=False)
class Counterfactual:
    """A complete table of units by periods, for a model that reads only treatment, time and baseline covariates.

    Units that died or were lost get their missing periods back. With no baseline covariate, one unit stands for all.
    """

    analysis: OverTimeAnalysis
    design: Design
    periods: Codes  # Those that the model is asked about. The others only feed lags and sums.

    @cached_property
    def _baseline(self) -> list[str]:
        panel, variables = self.analysis.panel, self.design.scope.variables
        baseline = []
        for name in self.design.formula.variables:
            if name in self.analysis.history:
                continue
            if not (changing := panel.varying(variables[name]) & self.analysis.kept).any():
                baseline.append(name)
            elif not panel.follows_time(variables[name]):
                raise OptionError(
                    f"{name!r} changes over time in {panel.name_units(changing)}, so a regime does not say its value.",
                    "Keep the model to treatment, time and baseline covariates; write history with lag() and cumsum().",
                )
        unfilled = {name: variables[name] for name in baseline if name not in self.design.scope.incomplete}
        if missing := find_missing(unfilled, self.analysis.kept):
            raise missing_error(missing, "A regime is predicted for every unit, those that were lost too.")
        return baseline

    @cached_property
    def units(self) -> Codes:
        """The first row of each unit in the table."""
        first = self.analysis.panel.first_rows
        first = first[self.analysis.kept[first]]
        return first if self._baseline else first[:1]

    def matrix(self, sequence: Array) -> Matrix:
        """The model's columns under one regime. Its rows run through the periods of each unit in turn."""
        panel, scope, n_units = self.analysis.panel, self.design.scope, len(self.units)
        if n_units * panel.n_periods > MAX_GRID:
            raise OptionError(
                f"{n_units:,} units by {panel.n_periods:,} periods is past the limit of {MAX_GRID:,} predictions.",
                "Use longer periods, or leave the baseline covariates out.",
            )
        unit, period = np.divmod(np.arange(n_units * panel.n_periods), panel.n_periods)
        of_period = np.array([rows[0] for rows in panel.rows_by_period])
        sources = {name: self.units[unit] if name in self._baseline else of_period[period] for name in scope.variables}
        variables: dict[str, Column] = {name: take_rows(scope.variables[name], rows) for name, rows in sources.items()}
        if (treatment := self.analysis.sample.treatment).name in variables:
            variables[treatment.name] = self._treatment(treatment, sequence[period])
        units, periods = Factor(unit, tuple(range(n_units))), Factor(period, panel.periods.levels)
        return self.design.model_on(
            replace(
                scope,
                variables=variables,
                n_rows=len(unit),
                used=np.isin(period, self.periods),
                incomplete={name: rows[sources[name]] for name, rows in scope.incomplete.items()},
                panel=Panel(panel.id, panel.time, units, periods, np.arange(len(unit))),
            )
        )

    def _treatment(self, treatment: Treatment, values: Array) -> Column:
        if not isinstance(treatment, Arms):
            return values
        example = (treatment.member & self.analysis.kept).argmax(axis=-1)  # A row in each arm, coded as the model's.
        return take_rows(self.design.scope.variables[treatment.name], example[values])
