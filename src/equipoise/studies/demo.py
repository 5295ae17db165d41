"""The demonstration: the main job on the simulated cohort, set beside the truth."""

import numpy as np

from equipoise.data.tables import make_frame
from equipoise.report.summary import Grid, Paragraph, Summary, number
from equipoise.studies.cohort import FORMULA, simulate_cohort
from equipoise.studies.results import Results
from equipoise.studies.study import Study, run_study
from equipoise.weighting.options import WeightOptions
from equipoise.weighting.weighting import weight

N_PEOPLE = 5_000


def run_demo(seed: int = 0) -> tuple[Results, Summary]:
    """The analysis, and its comparison with the crude and the true effect."""
    options = WeightOptions(FORMULA, id="id", seed=seed)
    cohort = simulate_cohort(N_PEOPLE, np.random.default_rng(seed))
    table = make_frame(cohort, "polars")
    results = run_study(Study(table, options, outcomes=("cvd",)))
    effects = [weight(table, "smoker ~ 1").effect("cvd"), results.effects[0]]
    comparison = {
        "Comparison": ["Crude", "Weighted", "True"],
        "Risk difference": [*(e.estimate for e in effects), (cohort["risk_if_smoker"] - cohort["risk_if_not"]).mean()],
        "95% interval": [*(" to ".join(map(number, effect.ci)) for effect in effects), ""],
    }
    words = (
        f"These {N_PEOPLE:,} people are simulated, so the effect of smoking on cardiovascular disease is known. The "
        "smokers are younger, which hides much of the harm from a crude comparison. Weighting removes that."
    )
    return results, Summary("Against the truth", [Grid(comparison), Paragraph(words)])
