"""A paper's paragraph on methods, written from what was done."""

from collections.abc import Iterator, Sequence

from equipoise.data.treatment import Arms
from equipoise.effects.scales import SCALES
from equipoise.errors import count, listing
from equipoise.methods.given import Scores, Weights
from equipoise.version import __version__
from equipoise.weighting.analysis import PointAnalysis
from equipoise.weighting.describe import design_facts, judge
from equipoise.weighting.estimation.effect import Effect
from equipoise.weighting.reporting.plots import as_effects, require_own
from equipoise.weighting.views.balance import check_balance
from equipoise.weighting.views.overlap import Overlap

# A sentence for each line of the printed summary that the opening does not cover. Any other line keeps its label.
_SENTENCES = {
    "Stabilised": "The weights were stabilised {}.",
    "Lost": "Loss to follow-up ({}) was allowed for by inverse probability of censoring weights.",
    "Dropped": "We left out {}.",
    "Filled in": "Values were missing in {}; numbers got the median and a flag, and factors a level of their own.",
    "Trimmed": "We trimmed {}.",
    "Truncated": "We truncated the weights: {}.",
    "Redundant": "Some terms were redundant ({}).",
    "Note": "{}",
}
MAX_TERMS = 100
_OPENING = ("Compares", "Target", "Method", "Covariates", "Read")


def methods_paragraph(analysis: PointAnalysis, effects: Effect | Sequence[Effect] = ()) -> str:
    sentences = [*_design(analysis), *_checks(analysis)]
    for effect in as_effects(analysis, effects, {}):
        require_own(analysis, effect)
        sentences += _estimation(effect)
    assumptions = (
        "A causal reading assumes no unmeasured confounding, positivity and a well-defined treatment, which these "
        "checks cannot establish."
    )
    return " ".join([*sentences, assumptions, f"The analysis used Equipoise {__version__}."])


def _design(analysis: PointAnalysis) -> Iterator[str]:
    facts, sample, options = list(design_facts(analysis)), analysis.sample, analysis.options
    opening = dict(facts)
    yield f"We used weights to compare {opening['Compares']} in {count(int(analysis.kept.sum()), 'observation')}."
    yield f"The estimand was the {analysis.recipe.estimand.name}, whose target population is {analysis.population}."
    terms = listing(
        dict.fromkeys(column.term for column in sample.design.columns[1 : sample.design.n_model]), MAX_TERMS
    )
    if isinstance(analysis.recipe.method, Scores | Weights):
        yield f"We used {opening['Method']} as given, and checked balance on {terms or 'no covariates'}."
    else:
        yield f"The weights came from {opening['Method']}. The terms were {terms or 'an intercept alone'}."
    if options.sampling_weights is not None:
        yield f"The sampling weights in {options.sampling_weights} entered each fitted model and the final weights."
    if design := [f"{kind} given by {name}" for kind, name in _sampling(analysis).items() if name is not None]:
        yield f"The sample had {listing(design)}."
    for label, words in facts:
        if label not in _OPENING:
            yield _SENTENCES.get(label, f"{label}: {{}}.").format(words)


def _sampling(analysis: PointAnalysis) -> dict[str, str | None]:
    return {"clusters": analysis.options.cluster, "strata": analysis.options.strata}


def _checks(analysis: PointAnalysis) -> Iterator[str]:
    balance, overlap, verdict = check_balance(analysis), Overlap(analysis), judge(analysis)
    if balance.statistics.names:
        yield f"After weighting, {balance.worst.replace(' is ', ' was ', 1)}."
        if isinstance(analysis.sample.treatment, Arms):
            yield "Differences were standardised by the arms' pooled standard deviation before weighting."
    sizes = [f"{own.ess:,.0f} of {own.n:,}" for own in overlap.by_arm]
    if len(sizes) > 1:
        sizes = [f"{size} for {name}" for size, name in zip(sizes, overlap.groups, strict=True)]
    yield f"The effective sample size was {listing(sizes, 50)}."
    if failures := [finding.problem for finding in verdict.findings if finding.level == "fail"]:
        yield f"The design failed its checks. {' '.join(failures)}"
    yield from (finding.problem for finding in verdict.findings if finding.level == "caution")


def _estimation(effect: Effect) -> Iterator[str]:
    """How it was estimated, and none of what was found."""
    layout, estimator = effect.layout, dict(effect.facts)["Estimator"]
    compared = "means"
    if layout.quantiles:
        compared = listing((f"{100 * level:g}%" for level in layout.quantiles), 20) + " quantiles"
    within = "" if layout.subgroups is None else f", within each level of {layout.subgroups.name}"
    measure = SCALES[effect.scale] + ("" if effect.scale == "odds_ratio" else f" of the arms' {compared}")
    yield f"The effect on {effect.outcome} was measured as the {measure}{within}."
    yield f"The estimator was {estimator.rstrip('.')}."
    error = effect.estimates.description.rstrip(".")
    yield f"Standard errors and {100 * effect.level:g}% confidence intervals came from the {error}."
    yield from effect.notes
