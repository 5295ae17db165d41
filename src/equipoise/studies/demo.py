"""The demonstration: the main job on the simulated cohort, set beside the truth."""

from dataclasses import replace

import numpy as np

from equipoise.data.tables import make_frame
from equipoise.report.summary import Grid, Paragraph, Summary, number
from equipoise.studies.questions import make_question
from equipoise.studies.results import Results
from equipoise.studies.running import run_study
from equipoise.studies.simulating.cohort import FORMULA, simulate_cohort
from equipoise.studies.study import ReportOptions, Study
from equipoise.weighting.options import WeightOptions
from equipoise.weighting.weighting import weight

N_PEOPLE = 5_000
LABELS = {"smoker": "smoking", "smoker[0]": "Non-smokers", "smoker[1]": "Smokers", "cvd": "cardiovascular disease"}


def run_demo(seed: int = 0) -> Results:
    options = WeightOptions(FORMULA, id="id", seed=seed)
    cohort = simulate_cohort(N_PEOPLE, np.random.default_rng(seed))
    table = make_frame(cohort, "polars")
    question = make_question("effects", {"outcome": "cvd"}, over_time=False)
    report = ReportOptions(participants=True, labels=LABELS, true_scores="true_score")
    results = run_study(Study((table,), options, (question,), report=report))

    crude, weighted = weight(table, "smoker ~ 1").effect("cvd").columns, results.answers[0].rows[0]
    truth = (cohort["risk_if_smoker"] - cohort["risk_if_not"]).mean()
    ends = [(crude["lower"][0], crude["upper"][0]), (weighted["lower"], weighted["upper"])]
    comparison = {
        "Comparison": ["Crude", "Weighted", "True"],
        "Risk difference": [crude["estimate"][0], weighted["estimate"], truth],
        "95% interval": [*(" to ".join(map(number, pair)) for pair in ends), ""],
    }
    words = (
        f"These {N_PEOPLE:,} people are simulated, so the effect of smoking on cardiovascular disease is known. The "
        "smokers are younger, which hides much of the harm from a crude comparison. Weighting removes that."
    )
    return replace(results, extras=(Summary("Against the truth", [Grid(comparison), Paragraph(words)]),))
