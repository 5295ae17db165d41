import pytest
from causaldata import nhefs_complete
from statsmodels.treatment.tests import test_teffects

import equipoise as eq

from support.cases import cases, check_case

NHEFS = (
    "qsmk ~ sex + race + age + I(age**2) + C(education) + smokeintensity + I(smokeintensity**2) + smokeyrs"
    " + I(smokeyrs**2) + C(exercise) + C(active) + wt71 + I(wt71**2)"
)


@cases("core")
def test_reference_case(case):
    check_case(case)


def test_nhefs_as_in_hernan_and_robins():
    weighting = eq.weight(nhefs_complete.load_pandas().data, NHEFS)
    assert weighting.effect("wt82_71").estimate == pytest.approx(3.4405, abs=5e-5)
    assert weighting.effect("wt82_71", se="fixed").se == pytest.approx(0.5255, abs=5e-5)


def test_birth_weight_as_in_stata():
    formula = "mbsmoke_ ~ mmarried_ + mage + mage2 + fbaby_ + medu"
    effect = eq.weight(test_teffects.dta_cat, formula, method=eq.GLM(link="probit")).effect("bweight")
    assert (effect.estimate, effect.se) == pytest.approx((-230.68863779526, 25.815243801554), rel=1e-6)
