"""The report on a weighting: one HTML file, which by default describes no group of fewer than five people."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from equipoise.data.columns import Factor
from equipoise.data.treatment import Arms, Dose
from equipoise.diagnostics.coefficients import coefficient_table
from equipoise.diagnostics.small_cells import SMALLEST_CELL, crossed
from equipoise.diagnostics.verdict import Finding
from equipoise.errors import OptionError
from equipoise.methods.given import Scores
from equipoise.numerics.arrays import Array
from equipoise.report.charts import relabel
from equipoise.report.distributions import round_edges
from equipoise.report.output import write_files
from equipoise.report.page import Section, render_page
from equipoise.report.summary import Facts, Grid, Paragraph, Part, Summary, p_value
from equipoise.weighting.analysis import PointAnalysis
from equipoise.weighting.describe import design_facts, judge
from equipoise.weighting.disclosure import Disclosure
from equipoise.weighting.effect import Effect
from equipoise.weighting.groups import Groups
from equipoise.weighting.outcomes import read_outcome
from equipoise.weighting.panels import Panels
from equipoise.weighting.plots import dose_response, own_effects

if TYPE_CHECKING:
    from equipoise.weighting.weighting import Weighting

_COEFFICIENT_HEADINGS = {"estimate": "Coefficient", "odds_ratio": "Odds ratio", "se": "SE"}


def write_report(weighting: "Weighting", path: str | os.PathLike[str], outcomes: Any = (), **options: Any) -> Path:
    path = Path(path)
    if path.suffix.lower() not in (".html", ".htm"):  # Which also keeps it from replacing the data.
        raise OptionError(f"The report is a web page, and {path.name!r} is not named like one.", "End it in .html.")
    write_files({path: report_html(weighting, outcomes, **options)})
    return path


def report_html(
    weighting: "Weighting",
    effects: Any = (),
    sections: Sequence[Section] = (),
    *,
    participants: bool = False,
    true_scores: str | None = None,
    labels: Mapping[str, str] | None = None,
) -> str:
    """The text of the report. Each of `effects` is an effect or an outcome's name; `sections` go in as they are."""
    if not isinstance(participants, bool):  # Any text, even "no", would count as true and publish the rows.
        raise OptionError(f"participants={participants!r} is neither True nor False.", "Pass one of those.")
    analysis, groups = weighting.analysis, Groups(weighting.analysis)
    labels, treatment = groups.checked_labels(labels), analysis.sample.treatment
    disclosure = Disclosure(groups, 1 if participants else SMALLEST_CELL)
    analyses = {"Fitted score": analysis}
    if true_scores is not None:
        analyses["True score"] = _under_true_scores(analysis, true_scores)

    summaries, outcomes = [], {}
    for name, effect in _requested(analysis, effects):
        values = read_outcome(analysis, name)
        if _exposes(values, effect, disclosure):
            summaries.append(_withheld(treatment.name, name))
            continue
        outcomes[name] = values
        summary = _curve(groups, name, values) if effect is None else effect.describe([], None)
        title = f"Effect of {labels.get(treatment.name, treatment.name)} on {labels.get(name, name)}"
        summaries.append(Summary(title, list(_redacted(summary.parts, disclosure))))

    verdict, facts = judge(analysis), list(design_facts(analysis))
    if isinstance(treatment, Dose) and disclosure.private:  # The lowest and highest doses are somebody's.
        facts = [(label, f"doses of {treatment.name}" if label == "Compares" else words) for label, words in facts]
    findings = sorted(verdict.findings, key=lambda finding: finding.level != "fail")
    design = {
        "verdict": verdict,
        "findings": [Finding(f.level, f.check, disclosure.redact(f.problem), f.advice) for f in findings],
        "facts": Facts([(label, disclosure.redact(words)) for label, words in facts]),
        "effects": summaries,
        "coefficients": list(_coefficients(analysis, disclosure, labels)),
        "is_dose": not isinstance(treatment, Arms),
        "n_rows": len(groups.codes),
        "data": Panels(analyses, disclosure, outcomes, labels).values(),
    }
    return render_page(f"Weights for {labels.get(treatment.name, treatment.name)}", sections, design)


def _requested(analysis: PointAnalysis, effects: Any) -> list[tuple[str, Effect | None]]:
    """Each outcome with its effect. A dose has a curve instead."""
    if isinstance(analysis.sample.treatment, Dose):
        return [(name, None) for name in ([effects] if isinstance(effects, str) else effects or ())]
    return [(effect.outcome, effect) for effect in own_effects(analysis, effects)]


def _under_true_scores(analysis: PointAnalysis, column: str) -> PointAnalysis:
    """The same rows, with weights from the scores in a column."""
    if analysis.sample.treatment.kind != "binary" or analysis.fit.scores is None:
        raise OptionError("true_scores= needs two arms, and fitted scores to set beside them.", "Leave it out.")
    recipe = replace(analysis.recipe, method=Scores(column), trims=())
    return replace(analysis, recipe=recipe, fitted=recipe.fit(analysis.weights.case_weights))


def _exposes(outcome: Array, effect: Effect | None, disclosure: Disclosure) -> bool:
    """Whether some mean in the effect would tell the outcomes of only a few people."""
    analysis, cells = disclosure.groups.analysis, disclosure.groups.factor
    rows = disclosure.groups.rows
    if effect is not None and (subgroups := effect.layout.subgroups) is not None:
        cells = crossed(cells, Factor(subgroups.groups.codes[rows], subgroups.groups.levels))
    seen = slice(None) if analysis.observed is None else analysis.observed[rows]
    return disclosure.is_sparse(outcome[rows][seen], Factor(cells.codes[seen], cells.levels))


def _withheld(treatment: str, outcome: str) -> Summary:
    words = (
        f"Withheld. In an arm or subgroup, fewer than {SMALLEST_CELL} people have an outcome unlike the rest, and the "
        "estimate would describe them. It is shown in a report made with participants, and by effect() itself."
    )
    return Summary(f"Effect of {treatment} on {outcome}", [Paragraph(words)])


def _curve(groups: Groups, name: str, outcome: Array) -> Summary:
    """The dose–response curve at round doses, since a percentile is somebody's dose."""
    dose = groups.analysis.sample.treatment
    assert isinstance(dose, Dose)
    received = dose.values[groups.rows]
    low, high = np.quantile(received, [0.02, 0.98])
    doses = round_edges(low, high, 25)
    family = "binomial" if ((outcome == 0) | (outcome == 1)).all() else "gaussian"
    df = 3 if len(np.unique(np.quantile(received, np.linspace(0, 1, 4)))) == 4 else 1  # A spline needs distinct knots.
    curve = dose_response(groups.analysis, name, df, doses[(doses >= low) & (doses <= high)].tolist(), family=family)
    return Summary("", [curve.plot(), Facts(curve.facts)])


def _redacted(parts: Sequence[Part], disclosure: Disclosure) -> Iterator[Part]:
    for part in parts:
        if isinstance(part, Facts):
            yield Facts([(label, disclosure.redact(words)) for label, words in part.items])
        elif not (disclosure.private and isinstance(part, Grid) and "SE" not in "".join(part.columns)):
            yield part  # A table with no standard errors is that of balance in subgroups, which names single levels.


def _coefficients(analysis: PointAnalysis, disclosure: Disclosure, labels: Mapping[str, str]) -> Iterator[Part]:
    if not analysis.fit.models:
        return
    if disclosure.private and analysis.recipe.by is not None:
        yield Paragraph("Withheld, since a level that is common overall can be rare within one subgroup's model.")
        return
    table = coefficient_table(analysis.fit.models, analysis.clusters)
    rows = [row for row, term in enumerate(table["term"]) if disclosure.allows_coefficient(term)]
    shown: dict[str, Any] = {"Model": [table["model"][row] for row in rows]} if "model" in table else {}
    shown["Term"] = [relabel(table["term"][row], labels) for row in rows]
    n_labels = len(shown)
    shown |= {heading: table[name][rows] for name, heading in _COEFFICIENT_HEADINGS.items() if name in table}
    if "p_value" in table:
        shown["p"] = [p_value(p) for p in table["p_value"][rows]]
    if rows:
        yield Grid(shown, n_labels)
    if len(rows) < len(table["term"]):
        yield Paragraph(f"Coefficients that could describe fewer than {SMALLEST_CELL} people are withheld.")
