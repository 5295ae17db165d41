"""How each kind of weighting appears in a study's files."""

from collections.abc import Sequence
from typing import Any

from equipoise.data.tables import Columns
from equipoise.diagnostics.interpretation import covariate_kinds
from equipoise.diagnostics.overidentification import j_tests
from equipoise.methods.learning.learner import choices
from equipoise.report.page import Section
from equipoise.studies.records import table_rows
from equipoise.studies.study import ReportOptions
from equipoise.weighting.estimation.effect import Effect
from equipoise.weighting.imputed.weighting import PooledWeighting
from equipoise.weighting.over_time.describe import row_columns as period_row_columns
from equipoise.weighting.over_time.report import report_over_time
from equipoise.weighting.over_time.weighting import WeightingOverTime
from equipoise.weighting.reporting.report import report_html
from equipoise.weighting.views.row_table import row_columns
from equipoise.weighting.weighting import Weighting

AnyWeighting = Weighting | WeightingOverTime | PooledWeighting


def design_record(weighting: AnyWeighting) -> dict[str, Any]:
    """Its part of `results.json`."""
    verdict = weighting.verdict
    record: dict[str, Any] = {
        "target_population": weighting.target_population,
        "verdict": {"status": verdict.status, "findings": verdict.findings},
        "balance": table_rows(weighting.balance().columns),
    }
    if isinstance(weighting, PooledWeighting):
        return record | {"imputations": [design_record(member) for member in weighting.weightings]}
    record["covariates"] = covariate_kinds(weighting.analysis.sample.design)
    rows = {"total": len(weighting.weights), "dropped": weighting.n_dropped, "capped": weighting.n_capped}
    if isinstance(weighting, WeightingOverTime):
        return record | {"rows": rows, "periods": table_rows(weighting.periods().columns)}
    overlap, analysis = weighting.overlap(), weighting.analysis
    return record | {
        "rows": rows | {"trimmed": weighting.n_trimmed},
        "arms": table_rows(overlap.columns),
        "common_support": overlap.common_support,
        "chosen": choices(analysis.fit),
        "j_tests": [test._asdict() for test in j_tests(analysis.fit.models, analysis.clusters)],
    }


def design_tables(weighting: AnyWeighting) -> dict[str, Columns]:
    """Its CSV files, by name."""
    if isinstance(weighting, WeightingOverTime):
        return {
            "weights.csv": period_row_columns(weighting.analysis),
            "balance.csv": weighting.balance().columns,
            "periods.csv": weighting.periods().columns,
        }
    if isinstance(weighting, PooledWeighting):
        weights = {name: column.to_list() for name, column in weighting.to_frame().to_dict().items()}
        return {"weights.csv": weights, "balance.csv": weighting.balance().columns}
    tables = {"weights.csv": row_columns(weighting.analysis), "balance.csv": weighting.balance().columns}
    if weighting.analysis.recipe.lost is not None:
        tables["censoring_balance.csv"] = weighting.balance(of="censoring").columns
    return tables


def design_page(
    weighting: AnyWeighting, effects: Sequence[Effect], sections: Sequence[Section], options: ReportOptions
) -> str:
    """The text of `report.html`."""
    if isinstance(weighting, WeightingOverTime):
        return report_over_time(weighting.periods(), sections)
    return report_html(weighting, effects, sections, **vars(options))
