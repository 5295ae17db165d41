"""A recipe over time together with its fit: the state that the other results are computed from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from equipoise.data.design import Design, build_design
from equipoise.data.expressions import Scope
from equipoise.data.formula import Formula
from equipoise.data.panel import Panel
from equipoise.data.sample import Sample
from equipoise.data.sampling import Clusters
from equipoise.diagnostics.verdict import Finding
from equipoise.errors import SeparationError, count, listing
from equipoise.lazy import cached_property
from equipoise.methods.base import Method
from equipoise.methods.glm import GLM
from equipoise.numerics.arrays import Array, Mask
from equipoise.numerics.weights import AnalysisWeights
from equipoise.weighting.over_time.factors import make_model
from equipoise.weighting.over_time.options import OverTimeOptions
from equipoise.weighting.over_time.recipe import TREATMENT, OverTimeFit, OverTimeRecipe
from equipoise.weighting.over_time.tables import as_read_by
from equipoise.weighting.recipe import CENSORING
from equipoise.weighting.reporting.redaction import rare_labels


@dataclass(frozen=True, eq=False)
class OverTimeAnalysis:
    """The weighting of a treatment that can change in every period. Its clusters are the units, or hold whole ones."""

    options: OverTimeOptions
    recipe: OverTimeRecipe
    fitted: OverTimeFit

    @property
    def sample(self) -> Sample:
        return self.recipe.sample

    @property
    def panel(self) -> Panel:
        return self.recipe.panel

    @property
    def method(self) -> Method:
        return self.recipe.models[TREATMENT].method

    @property
    def weights(self) -> AnalysisWeights:
        return self.fitted.weights

    @property
    def clusters(self) -> Clusters | None:
        return self.sample.clusters

    @property
    def case_weights(self) -> Array:
        return self.sample.case_weights

    @property
    def batched(self) -> bool:
        return self.method.support.batched

    @property
    def error_note(self) -> str | None:
        """Without a learner's advice on other estimators, which are for point treatments."""
        note = next((fit.error_note for fit in self.fitted.models[TREATMENT].fits), None)
        return note and note.partition(". ")[0]

    def refit(self, case_weights: Array) -> AnalysisWeights:
        fitted = self.recipe.fit(case_weights, self.fitted)
        if case_weights.ndim == 1:
            replace(self, fitted=fitted).refuse_separation()
        return fitted.weights

    def refuse_separation(self) -> None:
        if (finding := self.separation) is not None:
            raise SeparationError(finding.problem, finding.advice)

    @cached_property
    def kept(self) -> Mask:
        """The rows of the units that were not dropped."""
        return np.asarray(self.weights.case_weights > 0)

    @cached_property
    def observed(self) -> Mask:
        """The rows that can have an outcome."""
        return self.kept if self.recipe.lost is None else self.kept & ~self.recipe.lost

    @property
    def history(self) -> tuple[str, str]:
        """The columns that a regime sets: the treatment and the time."""
        return self.sample.treatment.name, self.panel.time

    @property
    def covariates(self) -> set[str]:
        """The columns whose value in a row the weights were fitted to. A lagged one can still be an outcome."""
        names = {name for model in self.recipe.models.values() for name in model.sample.design.formula.unlagged}
        names.update(model.sample.treatment.name for model in self.recipe.models.values())
        keys = (self.panel.id, self.panel.time, self.options.sampling_weights)
        return names | {*self.method.columns(), *(name for name in keys if name is not None)}

    @property
    def numerator_variables(self) -> tuple[str, ...]:
        """The covariates that the weights leave unbalanced, because the numerator puts them back."""
        model = self.recipe.models.get("numerator")
        return (
            tuple(name for name in model.sample.design.formula.variables if name not in self.history) if model else ()
        )

    @property
    def population(self) -> str:
        """The target population in words."""
        words = "every unit in the sample"
        if self.options.sampling_weights is not None:
            words += f", weighted by {self.options.sampling_weights!r} to the population sampled"
        if self.sample.used is not None and self.options.missing == "drop":
            words += "; limited to those with complete data in every period"
        return words if self.recipe.lost is None else f"{words}, had none been lost"

    def scope_of(self, formula: Formula, rows: Mask | None) -> Scope:
        """For a later model on these rows, whose lags and sums may reach into the others."""
        sample = replace(
            self.sample, table=as_read_by([replace(formula, response=None)], self.sample.table, self.panel)
        )
        scope = sample.scope_for(formula.variables, sample.used if sample.missing == "indicator" else rows)
        return replace(scope, used=rows, panel=self.panel)

    def scope_for(self, variables: Sequence[str], rows: Mask | None) -> Scope:
        return self.scope_of(Formula.of_columns(variables), rows)

    def rare_labels(self, text: str, design: Design) -> set[str]:
        """The levels named in the text that only a few units have, both at their start and at their end."""
        ends = (rows[self.kept[rows]] for rows in (self.panel.first_rows, self.panel.last_rows))
        return set.intersection(*(set(rare_labels(text, design, rows)) for rows in ends))

    @cached_property
    def separation(self) -> Finding | None:
        """The failure, if covariates rule out a treatment, or staying in the study, for some units.

        What time and past treatment alone rule out, as when nobody is treated at first, confounds nothing.
        """
        for name, arms in ((TREATMENT, slice(None)), (CENSORING, slice(1))):
            factor = self.fitted.models.get(name)
            if factor is None or factor.probabilities is None:
                continue
            impossible = (factor.probabilities[arms] == 0) & self.kept
            choosing = self.recipe.choosing if name == TREATMENT else None
            if not (impossible if choosing is None else impossible & choosing).any():
                continue
            sample = factor.model.sample
            design = build_design(sample.design.formula.involving_only(self.history), sample.design.scope)
            plain = make_model(GLM(), replace(sample, design=design), self.panel, choosing, pooled=self.options.pooled)
            by_history = np.asarray(plain.fit(self.weights.case_weights).probabilities)[arms]
            if (rows := (impossible & (by_history > 0)).any(axis=0)).any():
                return self._separation(name, rows)
        return None

    def _separation(self, name: str, rows: Mask) -> Finding:
        models, panel = self.fitted.models[name].models, self.panel
        terms = dict.fromkeys(model.design.columns[j].term for model in models for j in model.separating if j)
        periods = (panel.labels[period] for period in np.unique(panel.periods.codes[rows]))
        what = "staying in the study" if name == CENSORING else "some treatment"
        return Finding(
            "fail",
            "separation",
            f"{count(len(np.unique(panel.units.codes[rows])), 'unit')} had no chance of {what} where {panel.time} is "
            f"{listing(periods, conjunction='or')}{f', because of {listing(terms)}' if terms else ''}.",
            "Nobody can stand in for them. Simplify the model, pool its periods, or leave those units out.",
        )
