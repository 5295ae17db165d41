"""The rows of an analysis in the groups that tables and figures compare."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from equipoise.data.columns import Factor
from equipoise.data.formula import parse_terms
from equipoise.data.treatment import Arms
from equipoise.diagnostics.covariates import Covariates
from equipoise.diagnostics.prediction import modelled_arms
from equipoise.errors import OptionError, suggestion
from equipoise.lazy import cached_property
from equipoise.numerics.arrays import Array, Codes
from equipoise.numerics.moments import weighted_quantiles
from equipoise.weighting.analysis import PointAnalysis
from equipoise.weighting.views.balance import Balance, check_balance


@dataclass(frozen=True, eq=False)
class Groups:
    """Only the rows that were kept, by arm or, for a dose, by its thirds."""

    analysis: PointAnalysis

    @cached_property
    def rows(self) -> Codes | slice:
        kept = self.analysis.kept
        return slice(None) if kept.all() else np.flatnonzero(kept)

    @property
    def codes(self) -> Codes:
        return self.factor.codes

    @property
    def names(self) -> list[str]:
        return list(self.factor.levels)

    def labelled(self, labels: Mapping[str, str]) -> list[str]:
        """The names, but for the user's labels of the treatment, `"smoker"`, or of its arms, `"smoker[1]"`."""
        name = (treatment := self.analysis.sample.treatment).name
        names = [labels.get(name, name) + words.removeprefix(name) for words in self.names]
        if isinstance(treatment, Arms):
            names = [labels.get(f"{name}[{arm}]", words) for arm, words in zip(treatment.labels, names, strict=True)]
        if len(set(names)) < len(names):
            raise OptionError(f"labels= gives two arms of {name!r} the same label.", "Give each its own.")
        return names

    @cached_property
    def before(self) -> Array:
        return self.analysis.weights.case_weights[self.rows]

    @cached_property
    def weights(self) -> Array:
        return self.analysis.weights.values[self.rows]

    @cached_property
    def balancing(self) -> Array:
        """The weights that balance is judged under: without a numerator that puts covariates back."""
        if not self.analysis.recipe.numerator_variables:
            return self.weights
        return self.analysis.weights.unstabilised().values[self.rows]

    @cached_property
    def balance(self) -> Balance:
        return check_balance(self.analysis)

    @cached_property
    def factor(self) -> Factor:
        treatment = self.analysis.sample.treatment
        if isinstance(treatment, Arms):
            return Factor(treatment.codes[self.rows], tuple(map(treatment.describe, range(len(treatment)))))
        dose = treatment.values[self.rows]
        thirds = weighted_quantiles(dose, self.before, np.array([1, 2]) / 3)
        decimals = 1 - int(np.floor(np.log10(dose.std() or 1)))
        cuts = np.unique(thirds.round(decimals)) + 0.0
        ranges = [f"≤ {cuts[0]:.15g}", *(f"> {a:.15g} to {b:.15g}" for a, b in pairwise(cuts)), f"> {cuts[-1]:.15g}"]
        return Factor(np.searchsorted(cuts, dose), tuple(f"{treatment.name} {words}" for words in ranges)).restrict()

    def covariates(self, names: str | Sequence[str] | None = None) -> Covariates:
        """The model's covariates, or any others: column names, or the right-hand side of a formula."""
        sample = self.analysis.sample
        if names is None:
            return Covariates(sample.design.formula, sample.design.scope, self.rows)
        formula = parse_terms(names)
        chosen = formula.variables
        scope = sample.scope_for(chosen, sample.used)
        formula = formula.plus(sample.design.formula.involving_only(chosen).terms)  # These say which are factors.
        return Covariates(formula, scope, self.rows)

    def scores(self, purpose: str) -> dict[int, Array]:
        """The probability of the treated arm or, with three or more, of each."""
        if (scores := self.analysis.fit.scores) is None:
            raise OptionError(
                f"{purpose} needs propensity scores, and these weights have none.",
                "Look at balance() and at the weights themselves.",
            )
        return {arm: scores.probabilities[arm][self.rows] for arm in modelled_arms(len(scores.probabilities))}

    @staticmethod
    def score_title(arm: int, names: Sequence[str]) -> str:
        return "Propensity score" if len(names) == 2 else f"Probability of {names[arm]}"

    def score_of(self, arm: Any, purpose: str) -> tuple[int, Array]:
        """The position and the probability of the arm with this label, which two arms do not need."""
        scores, arms = self.scores(purpose), self.analysis.sample.arms
        position = 1 if arm is None and len(arms) == 2 else Factor(arms.codes, arms.labels).position(arm)
        if position is None or position not in scores:
            choices = [arms.labels[i] for i in scores]
            raise OptionError(f"arm={arm!r} does not name an arm with a score.", suggestion(arm, choices))
        return position, scores[position]

    def checked_labels(self, labels: Mapping[str, str] | None) -> dict[str, str]:
        """The user's labels. One for a column that does not exist is a misspelling, and would silently do nothing."""
        if labels is not None and not isinstance(labels, Mapping):
            raise OptionError("labels= must map names to labels.", 'For example, labels={"bmi": "Body mass index"}.')
        sample = self.analysis.sample
        known = {*sample.table.names, *(text for column in sample.design.columns for text in column[:2])}
        for name in labels or ():
            if name not in known and str(name).partition("[")[0] not in known:
                raise OptionError(f"labels= names {name!r}, which is not a column.", suggestion(name, sorted(known)))
        return {name: str(label) for name, label in (labels or {}).items()}
