"""The methods that balance means, and the other score models."""

from functools import partial

import numpy as np
from inputs import Case

from features.distribution import feature, peer

SLOW_PEER_ROWS = 100_000
STRENGTHS = 10 ** -np.arange(1, 4.01, 0.25)  # A shorter path than ours.


def cloglog(case: Case) -> np.ndarray:
    import statsmodels.api as sm

    family = sm.families.Binomial(sm.families.links.CLogLog())
    return sm.GLM(case.pandas["a"].to_numpy(), sm.add_constant(case.x), family).fit(method="newton").predict()


def ordinal(case: Case) -> np.ndarray:
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    codes = case.pandas["arm"].factorize(sort=True)[0]
    return OrderedModel(codes, standard(case), distr="logit").fit(method="lbfgs", disp=False).predict()


def standard(case: Case) -> np.ndarray:
    return (case.x - case.x.mean(axis=0)) / case.x.std(axis=0)


def penalised_by_glum(l1_ratio: float, case: Case) -> np.ndarray:
    from glum import GeneralizedLinearRegressorCV

    model, x = GeneralizedLinearRegressorCV(family="binomial", l1_ratio=l1_ratio, alphas=STRENGTHS), standard(case)
    return model.fit(x, case.pandas["a"]).predict(x)


def ridge_by_scikit_learn(case: Case) -> np.ndarray:
    from sklearn.linear_model import LogisticRegressionCV

    x = standard(case)
    model = LogisticRegressionCV(Cs=1 / (len(x) * STRENGTHS), l1_ratios=(0,), scoring="neg_log_loss")
    return model.fit(x, case.pandas["a"]).predict_proba(x)


FEATURES = [
    feature("Entropy balancing", "a", "entropy", peer("a", "ebal"), peers_largest=SLOW_PEER_ROWS),
    feature("CBPS", "a", "cbps", peer("a", "cbps"), peers_largest=SLOW_PEER_ROWS),
    feature("CBPS, over-identified", "a", "cbps", {}, {"over_identified": True}),
    feature("Inverse probability tilting", "a", "ipt", {}),
    # statspai's stable weights take half a minute at 5,000 rows, and ask for 248 GB at 100,000.
    feature("Stable weights with a tolerance", "a", "sbw", {}, {"tolerance": 0.02}),
    feature("Complementary log-log", "a", "glm", {"statsmodels": cloglog}, {"link": "cloglog"}),
    feature("Firth's correction", "a", "glm", {}, {"firth": True}),
    feature(
        "Ordinal scores",
        "arm",
        "glm",
        {"statsmodels": ordinal},
        {"ordinal": ["control", "drug", "surgery"]},
        peers_largest=SLOW_PEER_ROWS,
    ),
    feature(
        "Cross-validated ridge",
        "a",
        "glm",
        {"glum": partial(penalised_by_glum, 0.0), "scikit-learn": ridge_by_scikit_learn},
        {"penalty": "ridge"},
        peers_largest=SLOW_PEER_ROWS,
    ),
    feature(
        "Cross-validated lasso",
        "a",
        "glm",
        {"glum": partial(penalised_by_glum, 1.0)},
        {"penalty": "lasso"},
        peers_largest=SLOW_PEER_ROWS,
    ),
]
