"""Treatments over time, and survival. No peer's standard error allows for the weights having been estimated."""

from functools import partial

import numpy as np
import pandas as pd
from inputs import Case
from over_time import as_panel

import equipoise as eq
from features import Feature
from features.core import logistic, scikit_learn


def panel(case: Case) -> Case:
    return Case(as_panel(case.pandas), case.covariates)


def history(case: Case) -> str:
    return f"a ~ period + lag(a) + {case.terms}"


def weighted_over_time(data: object, case: Case, **options: object) -> eq.WeightingOverTime:
    return eq.weight_over_time(data, history(case), id="id", time="period", **options)


def weights(data: object, case: Case) -> object:
    return weighted_over_time(data, case).weights


def diagnostics(data: object, case: Case) -> object:
    weighting = weighted_over_time(data, case)
    return weighting.periods().table, weighting.balance().table


def structural_model(data: object, case: Case) -> object:
    weighting = weighted_over_time(data, case, censoring=f"lost ~ a + {case.terms}")
    return weighting.regress("y ~ cumsum(a)", rows="last").compare().se


def hazard_model(data: object, case: Case, formula: str, model: str) -> object:
    curves = weighted_over_time(data, case).survival(formula, model=model)
    return curves.hazard_ratio().se, curves.risk(5).se


def stabilised_by_scikit_learn(case: Case) -> pd.DataFrame:
    rows = case.numeric.sort_values(["id", "period"])
    rows["before"] = rows.groupby("id")["a"].shift(fill_value=0)

    def log_chance(names: list[str]) -> np.ndarray:
        x, a = rows[names].to_numpy(float), rows["a"].to_numpy()
        return logistic().fit(x, a).predict_log_proba(x)[np.arange(len(a)), a]

    rows["w"] = log_chance(["period", "before"]) - log_chance(["period", "before", *case.dummies])
    return rows.assign(w=np.exp(rows.groupby("id")["w"].cumsum()))


def statspai_weights(case: Case) -> object:
    from statspai import stabilized_weights

    return stabilized_weights(case.numeric, "a", "id", "period", list(case.dummies))


def statspai_model(case: Case) -> object:
    """Without the censoring model."""
    from statspai import msm

    return msm(case.numeric, "y", "a", "id", "period", list(case.dummies), outcome_rows="last").se


def statsmodels_logistic(case: Case) -> object:
    import statsmodels.api as sm

    rows = stabilised_by_scikit_learn(case)
    model = sm.GLM(rows["ends"], sm.add_constant(rows[["a", "period"]]), sm.families.Binomial(), var_weights=rows["w"])
    return model.fit(cov_type="cluster", cov_kwds={"groups": rows["id"]}).bse


def lifelines_time_varying(case: Case) -> object:
    from lifelines import CoxTimeVaryingFitter

    rows = stabilised_by_scikit_learn(case)[["period", "ends", "a", "w"]].eval("stop = period + 1")
    return CoxTimeVaryingFitter().fit(rows, "ends", "period", "stop", weights_col="w").params_


def survival(data: object, case: Case, event: str = "died", **options: object) -> eq.Survival:
    return eq.weight(data, case.formula).survival(time="time", event=event, **options)


def steps(data: object, case: Case, **options: object) -> object:
    return survival(data, case, **options).steps


def whole_survival(data: object, case: Case) -> object:
    curves = survival(data, case)
    return curves.curves, curves.restricted_mean(5).se, curves.hazard_ratio().se


def with_censoring(data: object, case: Case) -> object:
    return survival(data, case, censoring=f"a + {case.terms}").risk(5).se


def with_causes(case: Case) -> Case:
    return Case(case.pandas.eval("status = died * (1 + event)"), case.covariates)


def weighted_rows(case: Case) -> pd.DataFrame:
    rows = case.pandas[[name for name in ("time", "died", "a", "status") if name in case.pandas]]
    return rows.assign(w=1 / np.abs(1 - rows["a"] - scikit_learn(case)))


def statsmodels_curves(case: Case) -> object:
    from statsmodels.duration.survfunc import CumIncidenceRight, SurvfuncRight

    rows = weighted_rows(case)
    fit, event = (CumIncidenceRight, "status") if "status" in rows else (SurvfuncRight, "died")
    return [fit(arm["time"], arm[event], freq_weights=arm["w"].to_numpy()) for _, arm in rows.groupby("a")]


def lifelines_curves(case: Case, *, whole: bool = False) -> object:
    """Its robust error takes time in the square of the rows, so it is left out."""
    from lifelines import CoxPHFitter, KaplanMeierFitter
    from lifelines.utils import restricted_mean_survival_time

    rows = weighted_rows(case)
    curves = [KaplanMeierFitter().fit(arm["time"], arm["died"], weights=arm["w"]) for _, arm in rows.groupby("a")]
    if not whole:
        return curves
    means = [restricted_mean_survival_time(curve, 5) for curve in curves]
    return means, CoxPHFitter().fit(rows, "time", "died", weights_col="w").params_


def statspai_survival(case: Case) -> object:
    """Without the restricted mean."""
    from statspai import cox, kaplan_meier

    rows, columns = weighted_rows(case), {"duration": "time", "event": "died", "weights": "w"}
    return kaplan_meier(rows, group="a", **columns), cox(data=rows, x=["a"], robust="hc0", **columns)


def panel_flags(case: Case, *flags: str) -> list[str]:
    return ["--formula", history(case), "--id", "id", "--time", "period", *flags]


FEATURES = [
    Feature(
        "Weights over time",
        weights,
        {"scikit-learn": stabilised_by_scikit_learn, "statspai": statspai_weights},
        reshape=panel,
    ),
    Feature("Weights over time, with diagnostics", diagnostics, flags=panel_flags, reshape=panel),
    Feature(
        "Structural model, with censoring",
        structural_model,
        {"statspai": statspai_model},
        lambda case: panel_flags(
            case, "--censoring", f"lost ~ a + {case.terms}", "--regress", "y ~ cumsum(a)", "--rows", "last"
        ),
        panel,
    ),
    Feature(
        "Pooled logistic curves under regimes",
        partial(hazard_model, formula="ends ~ a + period", model="logistic"),
        {"statsmodels": statsmodels_logistic},
        lambda case: panel_flags(case, "--event", "ends ~ a + period", "--at", "5"),
        panel,
    ),
    Feature(
        "Time-varying Cox model",
        partial(hazard_model, formula="ends ~ a", model="cox"),
        {"lifelines": lifelines_time_varying},
        lambda case: panel_flags(case, "--event", "ends ~ a", "--model", "cox", "--at", "5"),
        panel,
    ),
    Feature("Kaplan–Meier curves", steps, {"statsmodels": statsmodels_curves, "lifelines": lifelines_curves}),
    Feature(
        "Competing risks",
        partial(steps, event="status", cause=1),
        {"statsmodels": statsmodels_curves},
        reshape=with_causes,
    ),
    Feature(
        "Survival: bands, restricted mean, Cox",
        whole_survival,
        {"lifelines": partial(lifelines_curves, whole=True), "statspai": statspai_survival},
        lambda case: ["--formula", case.formula, "--duration", "time", "--event", "died", "--at", "5"],
        peers_largest=100_000,
    ),
    Feature("Survival with informative censoring", with_censoring),
]
