"""Outcome models and uncertainty. Each job starts from the table, so it includes fitting the weights."""

from functools import partial

import numpy as np
import pandas as pd
from inputs import Case

import equipoise as eq
from features import Feature
from features.core import logistic, scikit_learn, with_flags

QUANTILES = [0.25, 0.5, 0.75]
REPLICATES = 20
N_TABLES = 3


def peer_weights(case: Case) -> np.ndarray:
    scores = scikit_learn(case)
    return 1 / np.where(case.pandas["a"], scores, 1 - scores)


def statsmodels_regression(case: Case, formula: str, family: str = "Gaussian", **options: object) -> object:
    """On scikit-learn's weights, which it takes as known."""
    import statsmodels.api as sm

    options = {name: np.log(case.pandas[column]) for name, column in options.items()}
    weights = peer_weights(case)
    if family == "Gaussian":
        return sm.WLS.from_formula(formula, case.pandas, weights=weights).fit(cov_type="HC0").bse
    model = sm.GLM.from_formula(
        formula, case.pandas, family=getattr(sm.families, family)(), var_weights=weights, **options
    )
    return model.fit(cov_type="HC0").bse


def scikit_learn_multinomial(case: Case) -> object:
    """It has no standard error."""
    return logistic().fit(case.pandas[["a"]], case.pandas["group"], sample_weight=peer_weights(case)).coef_


def outcome_regression(outcome: str) -> object:
    from sklearn.linear_model import LinearRegression

    return LinearRegression() if outcome == "y" else logistic()


def causallib(case: Case, estimator: str, outcome: str) -> object:
    """It has no standard error."""
    from causallib import estimation

    x, a, y = case.dummies, case.pandas["a"], case.pandas[outcome]
    regressions = estimation.StratifiedStandardization(outcome_regression(outcome), predict_proba=outcome != "y")
    model = getattr(estimation, estimator)(regressions, estimation.IPW(logistic())).fit(x, a, y)
    return model.estimate_population_outcome(x, a, y)


def statspai_aipw(case: Case, outcome: str) -> object:
    from statspai import aipw

    form = "linear" if outcome == "y" else "logit"
    return aipw(case.numeric, outcome, "a", list(case.dummies), cross_fit=False, outcome_model=form)


def statspai_quantiles(case: Case) -> object:
    """With two bootstrap replicates, in place of the 500 that its standard error takes."""
    from statspai import qte

    return qte(case.numeric, "y", "a", QUANTILES, controls=list(case.dummies), n_boot=2)


def causallib_quantiles(case: Case) -> object:
    """NumPy's quantiles on its weights, with no standard error."""
    from causallib.estimation import IPW

    a, y = case.pandas["a"], case.pandas["y"]
    weights = IPW(logistic()).fit(case.dummies, a).compute_weights(case.dummies, a)
    return [np.quantile(y[a == arm], QUANTILES, weights=weights[a == arm], method="inverted_cdf") for arm in (0, 1)]


def scikit_learn_bootstrap(case: Case) -> object:
    a, y, effects = case.pandas["a"].to_numpy(), case.pandas["y"].to_numpy(), []
    for c in np.random.default_rng(0).exponential(size=(REPLICATES, len(a))):
        e = logistic().fit(case.x, a, sample_weight=c).predict_proba(case.x)[:, 1]
        effects.append(np.average(y, weights=c * a / e) - np.average(y, weights=c * (1 - a) / (1 - e)))
    return np.std(effects)


def statsmodels_censoring(case: Case) -> object:
    """Both of its weights come from scikit-learn, and count as known."""
    import statsmodels.api as sm

    stayed, x = 1 - case.pandas["died"], np.column_stack([case.pandas["a"], case.x])
    weights = peer_weights(case) * stayed / logistic().fit(x, stayed).predict_proba(x)[:, 1]
    return sm.WLS(case.pandas["y"], sm.add_constant(case.pandas["a"]), weights).fit(cov_type="HC0").bse


def statsmodels_imputed(case: Case) -> object:
    """The fits alone; pooling them takes no time."""
    return pd.concat([statsmodels_regression(case, "y ~ a") for _ in range(N_TABLES)], axis=1)


def effect(data: object, case: Case, outcome: object = "y", **options: object) -> object:
    return eq.weight(data, case.formula).effect(outcome, **options).table


def regression(data: object, case: Case, formula: str, **options: object) -> object:
    return eq.weight(data, case.formula).regress(formula, **options).table


def curve(data: object, case: Case) -> object:
    return eq.weight(data, f"dose ~ {case.terms}").regress("y ~ cr(dose, df=3)").curve().table


def subgroups(data: object, case: Case) -> object:
    return eq.weight(data, case.formula).effect("y", by="group").heterogeneity


def censored(data: object, case: Case) -> object:
    return eq.weight(data, case.formula, censoring=f"died ~ a + {case.terms}").effect("y").table


def imputed(data: object, case: Case) -> object:
    return eq.weight([data] * N_TABLES, case.formula).effect("y").table


def follow_up(data: object, case: Case, name: str, table: str = "table") -> object:
    return getattr(getattr(eq.weight(data, case.formula).effect("y"), name)(), table)


def regression_feature(name: str, formula: str, family: str, peers: dict, **options: str) -> Feature:
    flags = (word for option, value in options.items() for word in (f"--{option}", value))
    ours = partial(regression, formula=formula, family=family, **options)
    return Feature(name, ours, peers, with_flags("--regress", formula, "--family", family, *flags))


def robust_feature(estimator: str, outcome: str, in_causallib: str) -> Feature:
    peers = {"causallib": partial(causallib, estimator=in_causallib, outcome=outcome)}
    if estimator == "aipw":
        peers["statspai"] = partial(statspai_aipw, outcome=outcome)
    return Feature(
        f"`{estimator}`, {'linear' if outcome == 'y' else 'logistic'} model",
        partial(effect, outcome=outcome, estimator=estimator),
        peers,
        with_flags("--outcome", outcome, "--estimator", estimator),
    )


def in_statsmodels(formula: str, family: str = "Gaussian", **options: str) -> dict:
    return {"statsmodels": partial(statsmodels_regression, formula=formula, family=family, **options)}


FEATURES = [
    regression_feature("Linear structural model", "y ~ a * C(group)", "gaussian", in_statsmodels("y ~ a * C(group)")),
    regression_feature("Logistic structural model", "event ~ a", "binomial", in_statsmodels("event ~ a", "Binomial")),
    regression_feature(
        "Poisson structural model",
        "died ~ a",
        "poisson",
        in_statsmodels("died ~ a", "Poisson", offset="time"),
        offset="log(time)",
    ),
    regression_feature(
        "Multinomial structural model", "group ~ a", "multinomial", {"scikit-learn": scikit_learn_multinomial}
    ),
    regression_feature("Ordinal structural model", "group ~ a", "ordinal", {}),
    Feature(
        "Dose–response curve",
        curve,
        flags=lambda case: ["--formula", f"dose ~ {case.terms}", "--regress", "y ~ cr(dose, df=3)"],
    ),
    robust_feature("aipw", "y", "AIPW"),
    robust_feature("aipw", "event", "AIPW"),
    robust_feature("ipwra", "y", "WeightedStandardization"),
    robust_feature("tmle", "event", "TMLE"),
    Feature(
        "Subgroups and their test",
        subgroups,
        in_statsmodels("y ~ a * C(group)"),
        with_flags("--outcome", "y", "--subgroups", "group"),
    ),
    Feature(
        "Quantile effects",
        partial(effect, quantiles=QUANTILES),
        {"statspai": statspai_quantiles, "causallib": causallib_quantiles},
        with_flags("--outcome", "y", "--quantiles", *map(str, QUANTILES)),
    ),
    Feature(
        f"Bootstrap, {REPLICATES} replicates",
        partial(effect, se=eq.Bootstrap(REPLICATES)),
        {"scikit-learn": scikit_learn_bootstrap},
        with_flags("--outcome", "y", "--se", "bootstrap", "--replicates", str(REPLICATES)),
    ),
    Feature(
        "Loss to follow-up",
        censored,
        {"statsmodels": statsmodels_censoring},
        lambda case: ["--formula", case.formula, "--outcome", "y", "--censoring", f"died ~ a + {case.terms}"],
    ),
    Feature(f"Multiple imputation, {N_TABLES} tables", imputed, {"statsmodels": statsmodels_imputed}),
    Feature("E-value", partial(follow_up, name="e_value"), flags=with_flags("--outcome", "y", "--e-value")),
    Feature(
        "Sensitivity bounds",
        partial(follow_up, name="sensitivity"),
        flags=with_flags("--outcome", "y", "--sensitivity"),
    ),
    Feature("Strength of the measured covariates", partial(follow_up, name="sensitivity", table="covariates")),
    Feature(
        "Influential rows", partial(follow_up, name="influence"), flags=with_flags("--outcome", "y", "--influence")
    ),
]
