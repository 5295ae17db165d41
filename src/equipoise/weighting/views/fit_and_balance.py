"""How well the scores predict the treatment, set beside how well their weights balance the covariates."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from equipoise.data.tables import Frame, Library, make_frame
from equipoise.diagnostics.balance import ArmBalance
from equipoise.diagnostics.prediction import areas_under_curve, calibration_table, prediction_metrics
from equipoise.diagnostics.shape import Differences, compare_distributions, higher_order
from equipoise.diagnostics.verdict import MAX_KS, MAX_SMD, Finding, Verdict, beyond
from equipoise.errors import OptionError, listing
from equipoise.numerics.arrays import Array
from equipoise.numerics.blocks import InMemory
from equipoise.numerics.kernels import energy_distances
from equipoise.numerics.ranks import leading, quantile_groups
from equipoise.report.summary import Facts, Grid, Paragraph, Part, Printable, Summary, fixed
from equipoise.weighting.analysis import PointAnalysis
from equipoise.weighting.describe import judge
from equipoise.weighting.views.balance import verdict_part
from equipoise.weighting.views.groups import Groups

ENERGY_ROWS = 10_000
MAX_COLUMNS = 200  # Their products grow with the square of this.
CALIBRATION_BINS = 10
HIGH_AUC = 0.85
FAIR_AUC = 0.65
MAX_CALIBRATION_ERROR = 0.05

PREDICTION = {"auc": "AUC", "log_loss": "Log loss", "brier": "Brier score", "calibration_error": "Calibration error"}
_BALANCE = {
    "means": "Means (SMD)",
    "higher_moments": "Squares and cubes (SMD)",
    "interactions": "Interactions (SMD)",
    "ks": "KS distance",
    "overlap_coefficient": "Overlap coefficient (ideal 1)",
    "energy_distance": "Energy distance",
    "auc": "AUC (ideal 0.5)",
}


class _Worst(NamedTuple):
    before: float
    after: float
    where_before: str | None = None
    where: str | None = None


@dataclass(frozen=True, eq=False, repr=False)
class FitAndBalance(Printable):
    """Prediction beside balance. Only balance and overlap bear on the `verdict`."""

    prediction_values: tuple[tuple[str, float], ...]
    calibration_columns: dict[str, Any]
    columns: dict[str, Any]
    notes: tuple[str, ...]
    verdict: Verdict
    library: Library

    @property
    def prediction(self) -> dict[str, float]:
        """`auc`, `log_loss`, `brier` and `calibration_error`; empty for a method with no scores."""
        return dict(self.prediction_values)

    @property
    def calibration(self) -> Frame:
        """One row for each `arm` and tenth of its score: `n`, mean `score`, and share `observed` with its interval."""
        return make_frame(self.calibration_columns, self.library)

    @property
    def table(self) -> Frame:
        """One row a `measure` of balance, at its worst `before` and `after` weighting, and the covariate `where` it is.

        Before weighting, that is `where_before`.
        """
        return make_frame(self.columns, self.library)

    def summary(self) -> Summary:
        columns = self.columns
        balance = {
            "Balance, at its worst": [_BALANCE[name] for name in columns["measure"]],
            "Before": [fixed(value) for value in columns["before"]],
            "For": [where or "" for where in columns["where_before"]],
            "After": [fixed(value) for value in columns["after"]],
            "For ": [where or "" for where in columns["where"]],
        }
        parts: list[Part] = [Grid(balance), *map(Paragraph, self.notes), verdict_part(self.verdict)]
        if self.prediction:
            parts.insert(0, Facts([(PREDICTION[name], fixed(value)) for name, value in self.prediction_values]))
        return Summary("Fit and balance", parts)


def fit_and_balance(analysis: PointAnalysis) -> FitAndBalance:
    arms, groups = analysis.sample.arms, Groups(analysis)
    if not analysis.sample.design.reported:
        raise OptionError("The model has no covariates to balance.", "Name some in the formula.")
    means = groups.balance.statistics
    differences = {"means": Differences(means.names, *(np.abs(means.worst("smd", before=b)[0]) for b in (True, False)))}
    chosen = leading(MAX_COLUMNS, differences["means"].after, differences["means"].before)
    reported = tuple(means.design.reported[i] for i in chosen)
    balance = (
        means if len(chosen) == len(means.names) else replace(means, design=replace(means.design, reported=reported))
    )
    differences["ks"], overlaps = compare_distributions(balance)
    differences["higher_moments"], differences["interactions"] = higher_order(balance)
    rows: dict[str, _Worst] = {
        name: _Worst(own.before.max(), own.after.max(), own.names[own.before.argmax()], own.names[own.after.argmax()])
        for name, own in differences.items()
        if own.names
    }
    if overlaps.names:
        names = (overlaps.names[values.argmin()] for values in (overlaps.before, overlaps.after))
        rows["overlap_coefficient"] = _Worst(overlaps.before.min(), overlaps.after.min(), *names)
    rows["energy_distance"] = _Worst(*_energy_distance(balance, analysis.sample.seed))

    prediction, calibration = {}, {}
    if (scores := analysis.fit.scores) is not None:
        calibration = calibration_by_arm(groups)
        errors = np.abs(calibration["observed"] - calibration["score"])
        prediction = prediction_metrics(scores.probabilities, arms.member, balance.before)
        prediction["calibration_error"] = float(np.average(errors, weights=calibration["share"]))
        kept = scores.probabilities[:, groups.rows], arms.member[:, groups.rows]
        rows["auc"] = _Worst(prediction["auc"], areas_under_curve(*kept, [groups.balancing])[0])

    verdict = Verdict((*judge(analysis).findings, *_cautions(differences)))
    notes = list(compare_fit_with_balance(prediction, verdict))
    if np.count_nonzero(balance.before) > ENERGY_ROWS:
        notes.append(f"The energy distance comes from a subsample of {ENERGY_ROWS:,} rows, drawn with the seed.")
    if len(chosen) < len(means.names):
        notes.append(
            f"Beyond the means, only the {len(chosen)} least balanced of {len(means.names):,} columns were checked."
        )
    measures = [name for name in _BALANCE if name in rows]
    columns: dict[str, Any] = {"measure": measures}
    columns |= {name: [rows[measure][i] for measure in measures] for i, name in enumerate(_Worst._fields)}
    library = analysis.sample.table.library
    return FitAndBalance(tuple(prediction.items()), calibration, columns, tuple(notes), verdict, library)


def calibration_by_arm(groups: Groups) -> dict[str, Any]:
    tables, labels = [], list[Any]()
    for arm, scores in groups.scores("Calibration").items():
        bins = quantile_groups(scores, groups.before, CALIBRATION_BINS)
        tables.append(calibration_table(scores, groups.codes == arm, groups.before, bins))
        labels += [groups.analysis.sample.arms.labels[arm]] * len(tables[-1]["n"])
    return {"arm": labels} | {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def compare_fit_with_balance(prediction: dict[str, float], verdict: Verdict) -> Iterator[str]:
    """What to say when prediction and balance point different ways."""
    if not prediction:
        yield "These weights were fitted without scores, so there is no prediction to judge."
        return
    auc, checks = prediction["auc"], {finding.check for finding in verdict.findings}
    unbalanced = checks & {"smd", "variance_ratio", "ks", "higher_moments", "interactions"}
    merits = ["ranks the arms well"] * (auc >= FAIR_AUC)
    merits += ["is well calibrated"] * (prediction.get("calibration_error", 1) <= MAX_CALIBRATION_ERROR)
    if unbalanced and merits:
        left = "the means unbalanced" if "smd" in unbalanced else "the arms different beyond their means"
        yield f"Fit and balance disagree: the score {listing(merits)}, yet its weights leave {left}. Go by balance."
    elif not unbalanced and auc < FAIR_AUC:
        yield (
            f"Fit and balance disagree: the score predicts little (AUC {auc:.3f}), yet its weights balance the means. "
            "A low AUC is no fault, and no reason to change the model."
        )
    if auc >= HIGH_AUC:
        yield f"An AUC of {auc:.2f} is no merit: the covariates nearly give the treatment away, so overlap is poor."


def _cautions(differences: dict[str, Differences]) -> Iterator[Finding]:
    for check, measure, limit, remedy in (
        ("higher_moments", "standardised difference", MAX_SMD, "splines or powers of these"),
        ("interactions", "standardised difference", MAX_SMD, "these products"),
        ("ks", "KS distance", MAX_KS, "splines of these"),
    ):
        own = differences[check]
        if culprits := beyond(own.names, own.after, own.after, limit):
            problem = f"The {measure} is above {limit} for {culprits}."
            yield Finding("caution", check, problem, f"Add {remedy} to the formula if they bear on the outcome.")


def _energy_distance(balance: ArmBalance, seed: int) -> tuple[float, float]:
    """Between the pair of arms furthest apart, before and after weighting."""
    rng, codes, n_arms = np.random.default_rng(seed), balance.arms.codes, len(balance.arms)
    by_arm = sorted((np.flatnonzero(member & (balance.before > 0)) for member in balance.arms.member), key=len)
    # Only distributions within arms matter, so a small arm is kept whole and the large ones share what is left.
    chosen: list[Array] = []
    scale = np.ones(n_arms)
    for i, rows in enumerate(by_arm):
        size = min(len(rows), (ENERGY_ROWS - sum(map(len, chosen))) // (n_arms - i))
        chosen.append(rng.choice(rows, size, replace=False))
        scale[codes[rows[0]]] = len(rows) / size
    rows = np.sort(np.concatenate(chosen))
    sets = np.concatenate([weights[rows] * balance.arms.member[:, rows] for weights in (balance.before, balance.after)])
    block = InMemory(balance.design.matrix.select(balance.design.reported).take(rows))
    with np.errstate(invalid="ignore"):  # An arm may have no weight at all.
        distances = energy_distances(block, balance.before[rows] * scale[codes[rows]], sets)
    return float(distances[:n_arms, :n_arms].max()), float(distances[n_arms:, n_arms:].max())
