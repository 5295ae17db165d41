"""Fit beside balance, balance by score, Table 1, figures and the report. Each time includes fitting the weights."""

import io
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from inputs import Case

import equipoise as eq
from features import Feature
from features.core import scikit_learn, with_flags


def _weights(case: Case, scores: np.ndarray) -> pd.Series:
    return 1 / pd.Series(scores).where(case.pandas["a"] == 1, 1 - scores)


def _svg(figure: object) -> str:
    from matplotlib import pyplot

    figure.savefig(text := io.StringIO(), format="svg")
    pyplot.close(figure)
    return text.getvalue()


def fit_and_balance(data: object, case: Case) -> object:
    return eq.weight(data, case.formula).fit_and_balance().table


def causallib_fit_and_balance(case: Case) -> object:
    """Prediction, calibration, means and KS. It has no higher moments, products, overlap or energy distance."""
    from causallib.metrics.weight_metrics import calculate_covariate_balance
    from causallib.utils.stat_utils import calc_weighted_ks2samp
    from sklearn.calibration import calibration_curve
    from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

    def ks(*samples: pd.Series) -> float:
        return calc_weighted_ks2samp(*map(np.asarray, samples))  # metric="ks" fails on the index of a Series.

    a, scores = case.pandas["a"], scikit_learn(case)
    weights = _weights(case, scores)
    return (
        [metric(a, scores) for metric in (roc_auc_score, log_loss, brier_score_loss)],
        roc_auc_score(a, scores, sample_weight=weights),
        calibration_curve(a, scores, n_bins=10, strategy="quantile"),
        [calculate_covariate_balance(case.dummies, a, weights, metric) for metric in ("abs_smd", ks)],
    )


def statspai_balance(case: Case) -> object:
    """Means, variance ratios and KS after weighting, and nothing on prediction."""
    from statspai import ps_balance

    return ps_balance(case.numeric, "a", list(case.dummies)).table


def by_score(data: object, case: Case) -> object:
    return eq.weight(data, case.formula).balance_by_score().table


def pandas_by_score(case: Case) -> object:
    quintiles, a = pd.qcut(scikit_learn(case), 5, labels=False, duplicates="drop"), case.pandas["a"]
    means = case.dummies.groupby([a, quintiles]).mean()
    return (means.loc[1] - means.loc[0]) / np.sqrt(case.dummies.groupby(a).var(ddof=0).mean())


def table_one(data: object, case: Case) -> object:
    return eq.weight(data, case.formula).table_one().latex()


def statspai_table_one(case: Case) -> object:
    """Its table has the half before weighting alone."""
    from statspai import balance_table

    return _weights(case, scikit_learn(case)), balance_table(case.numeric, "a", list(case.dummies), output="latex")


def paragraph(data: object, case: Case) -> object:
    weighting = eq.weight(data, case.formula)
    return weighting.methods_paragraph(weighting.effect("y"))


def love_plot(data: object, case: Case) -> object:
    return eq.weight(data, case.formula).plot.love().svg()


def statspai_love_plot(case: Case) -> object:
    from statspai import love_plot

    return _svg(love_plot(case.numeric, "a", list(case.dummies))[0])


def score_plot(data: object, case: Case) -> object:
    return eq.weight(data, case.formula).plot.scores().svg()


def statspai_score_plot(case: Case) -> object:
    from statspai import overlap_plot

    return _svg(overlap_plot(case.numeric, "a", list(case.dummies))[0])


def other_figures(data: object, case: Case) -> object:
    plot = eq.weight(data, case.formula).plot
    figures = plot.weights_by_score(), plot.weights(), plot.calibration(), plot.distribution(case.covariates[0])
    return [figure.svg() for figure in (*figures, plot.effects("y"))]


def report(data: object, case: Case) -> object:
    with TemporaryDirectory() as folder:
        return eq.weight(data, case.formula).report(Path(folder) / "report.html", "y")


def report_flags(case: Case) -> list[str]:
    """The command also writes every row's weight."""
    return with_flags("--outcome", "y", "--out", str(case.path.parent / "results"))(case)


FEATURES = [
    Feature("Fit and balance", fit_and_balance, {"causallib": causallib_fit_and_balance, "statspai": statspai_balance}),
    Feature("Balance by score", by_score, {"scikit-learn and pandas": pandas_by_score}),
    Feature("Table 1", table_one, {"statspai": statspai_table_one}),
    Feature("Methods paragraph", paragraph),
    Feature("Love plot", love_plot, {"statspai": statspai_love_plot}),
    Feature("Score histogram", score_plot, {"statspai": statspai_score_plot}),
    Feature("Five more figures", other_figures),
    Feature("Report", report, flags=report_flags),
]
