"""The report on a weighting: one HTML file, which by default describes no group of fewer than five people."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from equipoise.data.treatment import Arms, Dose
from equipoise.diagnostics.coefficients import coefficient_table
from equipoise.diagnostics.small_cells import SMALLEST_CELL
from equipoise.diagnostics.verdict import Verdict
from equipoise.errors import OptionError, listing
from equipoise.methods.given import Scores
from equipoise.numerics.arrays import Array
from equipoise.report.charts import relabel
from equipoise.report.distributions import round_edges
from equipoise.report.output import write_files
from equipoise.report.page import Result, Section, render_page
from equipoise.report.summary import Facts, Grid, Paragraph, Part, Summary, p_value
from equipoise.weighting.analysis import PointAnalysis
from equipoise.weighting.describe import design_facts
from equipoise.weighting.estimation.effect import Effect
from equipoise.weighting.estimation.outcomes import check_outcome, read_outcome
from equipoise.weighting.imputed.balance import worst_table
from equipoise.weighting.reporting.disclosure import Disclosure
from equipoise.weighting.reporting.panels import Panels
from equipoise.weighting.reporting.plots import dose_formula, listed, require_own
from equipoise.weighting.reporting.sharing import exposes, shared, withheld
from equipoise.weighting.views.groups import Groups

if TYPE_CHECKING:
    from equipoise.weighting.imputed.weighting import PooledWeighting
    from equipoise.weighting.weighting import Weighting

_COEFFICIENT_HEADINGS = {"estimate": "Coefficient", "odds_ratio": "Odds ratio", "se": "SE"}


def write_report(
    weighting: "Weighting | PooledWeighting", path: str | os.PathLike[str], outcomes: Any = (), **options: Any
) -> Path:
    path = Path(path)
    if path.suffix.lower() not in (".html", ".htm"):  # Which also keeps it from replacing the data.
        raise OptionError(f"The report is a web page, and {path.name!r} is not named like one.", "End it in .html.")
    write_files({path: report_html(weighting, outcomes, **options)})
    return path


def report_html(
    weighting: "Weighting | PooledWeighting",
    effects: Any = (),
    sections: Sequence[Section] = (),
    *,
    participants: bool = False,
    true_scores: str | None = None,
    labels: Mapping[str, str] | None = None,
) -> str:
    """The text of the report. Each of `effects` is an effect or an outcome's name.

    Of imputed tables it gives the pooled verdict and effects, and draws the table that is least balanced.
    """
    if not isinstance(participants, bool):  # Any text, even "no", would count as true and publish the rows.
        raise OptionError(f"participants={participants!r} is neither True nor False.", "Pass one of those.")
    tables: Sequence[Any] = getattr(weighting, "weightings", [weighting])
    drawn = worst_table([own.balance() for own in tables]) if len(tables) > 1 else 0
    analysis, others = tables[drawn].analysis, tuple(own.analysis for own in tables if own is not tables[drawn])
    groups, treatment = Groups(analysis), analysis.sample.treatment
    labels, disclosure = groups.checked_labels(labels), Disclosure(groups, 1 if participants else SMALLEST_CELL, others)
    analyses = {"Fitted score": analysis}
    if true_scores is not None:
        analyses["True score"] = _under_true_scores(analysis, true_scores)

    opening, outcomes = [], {}
    for item in listed(effects):
        name, effect = (item.outcome, item) if isinstance(item, Effect) else (item, None)
        if effect is not None:
            require_own(tables[0].analysis, effect)
        check_outcome(analysis, name)
        title = f"Effect of {labels.get(treatment.name, treatment.name)} on {labels.get(name, name)}"
        if exposes([name], effect, disclosure):
            opening.append(withheld(title, disclosure))
            continue
        outcomes[name] = read_outcome(analysis, name)
        if isinstance(treatment, Dose):
            parts = _curve(weighting, treatment.values[groups.rows], treatment.name, name, outcomes[name], labels)
        else:
            effect = weighting.effect(name) if effect is None else effect
            parts = [_with_arm_labels(part, groups, labels) for part in effect.describe([], None).parts]
        opening.append(shared(Summary(title, parts), disclosure))
    results = [section for section in sections if isinstance(section, Result)]
    has_outcome = bool(opening) or any(result.outcomes for result in results)
    opening += [shared(result, disclosure) for result in results if result.opens]
    closing = [shared(own, disclosure) for own in sections if not (isinstance(own, Result) and own.opens)]

    design = {
        "verdict": weighting.verdict,
        "findings": _findings(weighting.verdict, disclosure),
        "facts": _facts(weighting, disclosure, labels),
        "opening": opening,
        "has_outcome": has_outcome,
        "notices": list(_notices(disclosure, drawn)),
        "is_dose": not isinstance(treatment, Arms),
        "n_rows": len(groups.codes),
        "data": None,
    }
    if not disclosure.small_groups:
        design["coefficients"] = list(_coefficients(analysis, disclosure, labels))
        design["data"] = Panels(analyses, disclosure, outcomes, labels, tables[drawn].verdict).values()
    title = f"Weights for {labels.get(treatment.name, treatment.name)}"
    return render_page(title, closing, design, private=disclosure.private)


def _facts(weighting: "Weighting | PooledWeighting", disclosure: Disclosure, labels: Mapping[str, str]) -> Facts:
    analysis = disclosure.groups.analysis
    facts = weighting.summary().parts[0] if disclosure.imputations else Facts(list(design_facts(analysis)))
    assert isinstance(facts, Facts)
    treatment, names, own = analysis.sample.treatment, disclosure.groups.labelled(labels), {}
    if isinstance(treatment, Arms):
        reference = names.pop(treatment.reference)
        own["Compares"] = f"{listing(names)} with {reference}"
    elif disclosure.private:  # The lowest and highest doses are somebody's.
        own["Compares"] = f"doses of {labels.get(treatment.name, treatment.name)}"
    return Facts([(label, own.get(label) or disclosure.redact(words)) for label, words in facts.items])


def _with_arm_labels(part: Part, groups: Groups, labels: Mapping[str, str]) -> Part:
    """A table of an effect, with the user's words for the arms and their contrasts."""
    arms, names = groups.analysis.sample.arms, groups.labelled(labels)
    if not isinstance(part, Grid) or names == groups.names:
        return part
    words = dict(zip(groups.names, names, strict=True))
    for (arm, label), (reference, other) in permutations(zip(arms.labels, names, strict=True), 2):
        words[f"{arms.name} = {arm} vs {reference}"] = f"{label} vs {other}"
    headings = list(part.columns)[: part.n_labels]
    changed = {heading: [words.get(cell, cell) for cell in part.columns[heading]] for heading in headings}
    return replace(part, columns={**part.columns, **changed})


def _findings(verdict: Verdict, disclosure: Disclosure) -> list[tuple[str, str]]:
    """Failures first. Beside a very small arm only the checks are named, since each detail is about its people."""
    findings = sorted(verdict.findings, key=lambda finding: finding.level != "fail")
    if disclosure.small_groups:
        return list(dict.fromkeys((own.level, f"Check: {own.check.replace('_', ' ')}.") for own in findings))
    return [(own.level, f"{disclosure.redact(own.problem)} {own.advice}") for own in findings]


def _notices(disclosure: Disclosure, drawn: int) -> Iterator[str]:
    """What the panels leave out."""
    if disclosure.small_groups:
        yield (
            f"Fewer than {SMALLEST_CELL} people have {listing(disclosure.small_groups, conjunction='or')}, and any "
            "comparison would describe them. So this file leaves out the charts, the coefficients, the effects and the "
            "details of the verdict. To see them, merge or leave out that group, or make a report with participants "
            "and do not share it."
        )
        return
    if disclosure.imputations:
        yield (
            f"The verdict and the effects cover all {len(disclosure.imputations) + 1} imputed tables. The panels and "
            f"the coefficients below are those of table {drawn + 1}, which is the least balanced."
        )
    if (n_covariates := len(disclosure.groups.analysis.sample.design.formula.variables)) > len(disclosure.imbalance):
        yield (
            f"Of {n_covariates:,} covariates, the panels and the coefficients cover the {len(disclosure.imbalance)} "
            "that are least balanced, before or after weighting. The verdict checks them all."
        )


def _under_true_scores(analysis: PointAnalysis, column: str) -> PointAnalysis:
    """The same rows, with weights from the scores in a column."""
    if analysis.sample.treatment.kind != "binary" or analysis.fit.scores is None:
        raise OptionError("true_scores= needs two arms, and fitted scores to set beside them.", "Leave it out.")
    recipe = replace(analysis.recipe, method=Scores(column), trims=())
    return replace(analysis, recipe=recipe, fitted=recipe.fit(analysis.weights.case_weights))


def _curve(
    weighting: "Weighting | PooledWeighting",
    received: Array,
    dose: str,
    name: str,
    outcome: Array,
    labels: Mapping[str, str],
) -> list[Part]:
    """The dose–response curve at round doses, since a percentile is somebody's dose."""
    low, high = np.quantile(received, [0.02, 0.98])
    doses = round_edges(low, high, 25)
    family = "binomial" if ((outcome == 0) | (outcome == 1)).all() else "gaussian"
    df = 3 if len(np.unique(np.quantile(received, np.linspace(0, 1, 4)))) == 4 else 1  # A spline needs distinct knots.
    model = weighting.regress(dose_formula(name, dose, df), family=family)
    curve = model.curve(doses[(doses >= low) & (doses <= high)].tolist())
    return [curve.plot(labels=labels), Facts(curve.facts)]


def _coefficients(analysis: PointAnalysis, disclosure: Disclosure, labels: Mapping[str, str]) -> Iterator[Part]:
    if not analysis.fit.models:
        return
    if disclosure.private and analysis.recipe.by is not None:
        yield Paragraph("Withheld, since a level that is common overall can be rare within one subgroup's model.")
        return
    table = coefficient_table(analysis.fit.models, analysis.clusters)
    rows = [row for row, term in enumerate(table["term"]) if term in disclosure.open_coefficients]
    shown: dict[str, Any] = {"Model": [table["model"][row] for row in rows]} if "model" in table else {}
    shown["Term"] = [relabel(table["term"][row], labels) for row in rows]
    n_labels = len(shown)
    shown |= {heading: table[name][rows] for name, heading in _COEFFICIENT_HEADINGS.items() if name in table}
    if "p_value" in table:
        shown["p"] = [p_value(p) for p in table["p_value"][rows]]
    if rows:
        yield Grid(shown, n_labels)
    if len(disclosure.open_columns) < len(disclosure.considered):
        yield Paragraph(f"Coefficients that could describe fewer than {SMALLEST_CELL} people are withheld.")
