import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf

import equipoise as eq

from support import FORMULA, cell

CENSORING = "lost ~ treat + age"


@pytest.mark.parametrize("stabilize", [False, True])
def test_those_who_stayed_are_compared_with_everyone(cohort, stabilize):
    balance = eq.weight(cohort, FORMULA, censoring=CENSORING, stabilize=stabilize).balance(of="censoring")
    stayed, age = 1 - cohort["lost"].to_numpy(), cohort["age"].to_numpy()
    chance = 1 - smf.logit(CENSORING, cohort.to_pandas()).fit(disp=False, tol=1e-12).predict()
    assert balance.columns["covariate"] == ["treat", "age"]
    for column, weights in (("smd_before", stayed), ("smd", stayed / chance)):
        expected = (np.average(age, weights=weights) - age.mean()) / age.std()
        assert cell(balance.table, column, covariate="age") == pytest.approx(expected)
    assert "Everyone" in repr(balance)


def test_a_covariate_that_the_model_lacks_can_fail(cohort):
    table = cohort.with_columns(lost=(pl.col("income") > pl.col("income").quantile(0.7)) & (pl.col("id") % 5 > 0))
    balance = eq.weight(table, FORMULA, censoring=CENSORING).balance(["smd", "ks"], of="censoring", covariates="income")
    assert (balance.verdict.status, balance.verdict.findings[0].check) == ("fail", "censoring")


def test_it_needs_a_censoring_model(cohort):
    with pytest.raises(eq.OptionError, match="censoring="):
        eq.weight(cohort, FORMULA).balance(of="censoring")
