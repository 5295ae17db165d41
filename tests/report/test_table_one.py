import csv
import io

import numpy as np
import polars as pl
import pytest

import equipoise as eq

from support import FORMULA, cell

AWKWARD = r"=1+<b>_50% & \input{x}|"


def read(table):
    return {(row["Characteristic"], row["Level"]): row for row in csv.DictReader(io.StringIO(table.csv()))}


def test_cells_follow_their_definitions(cohort):
    w = eq.weight(cohort, FORMULA)
    rows = read(w.table_one(labels={"age": "Age", "treat[1]": "Treated"}))
    treated = cohort["treat"].to_numpy() == 1
    age, weights = cohort["age"].to_numpy()[treated], w.weights[treated]
    own = rows["Age, mean (SD)", ""]
    before, after = (own[f"{stage} weighting: Treated"].strip(")").split(" (") for stage in ("Before", "After"))
    assert list(map(float, before)) == pytest.approx([age.mean(), age.std(ddof=1)], abs=0.05)
    expected = [np.average(age, weights=weights), np.sqrt(np.cov(age, aweights=weights))]
    assert list(map(float, after)) == pytest.approx(expected, abs=0.05)
    assert own["After weighting: SMD"] == f"{abs(cell(w.balance().table, 'smd', covariate='age')):.3f}"

    level = cohort["region"][0]
    inside = (cohort["region"] == level).to_numpy()[treated]
    own, share = rows["region", level], np.average(inside, weights=weights)
    assert own["Before weighting: Treated"] == f"{inside.sum()} ({100 * inside.mean():.1f})"
    assert own["After weighting: Treated"] == f"{share * treated.sum():.0f} ({100 * share:.1f})"
    smd = cell(w.balance().table, "smd_before", covariate=f"region[{level}]")
    assert own["Before weighting: SMD"] == f"{abs(smd):.3f}"


def test_missing_values_are_counted_not_averaged():
    data = pl.DataFrame({"a": [0, 1] * 5, "x": [1.0, 2, 2, 3, 30, 4, None, None, None, 7]})
    rows = read(eq.weight(data, "a ~ x", missing="indicator").table_one())
    assert rows["x, mean (SD)", ""]["Before weighting: a = 0"] == "11.0 (16.5)"
    assert rows["x", "missing, n (%)"]["Before weighting: a = 0"] == "2 (40.0)"


def test_labels_stay_text_in_every_format(cohort, tmp_path):
    table = eq.weight(cohort, FORMULA).table_one(labels={"age": AWKWARD})
    saved = {ending: table.save(tmp_path / f"t.{ending}").read_text("utf-8") for ending in ("html", "md", "tex", "csv")}
    assert r"=1+&lt;b&gt;_50% &amp; \input{x}|" in saved["html"]
    assert r"=1+\<b\>\_50% \& \\input{x}\|" in saved["md"]
    assert r"=1+\textless{}b\textgreater{}\_50\% \& \textbackslash{}input\{x\}\textbar{}" in saved["tex"]
    assert f"'{AWKWARD}" in saved["csv"]
    assert {line.replace(r"\&", "").count("&") for line in saved["tex"].splitlines()[4:] if line.endswith(r"\\")} == {6}


def test_the_paragraph_says_what_was_done(smokers):
    plain = eq.weight(smokers, "smoker ~ age + bmi")
    w = eq.weight(smokers, "smoker ~ age + bmi", estimand="ATT", method=eq.GLM(link="probit"))
    w = w.trim(scores=(0.2, 0.8)).truncate(cap=1.5)
    paragraph = w.methods_paragraph(w.effect("cvd", scale="ratio", se="fixed", level=0.9))
    said = ["ATT", "probit", f"trimmed {w.n_trimmed} rows", f"{w.n_capped} weights capped at 1.5", "ratio", "90%"]
    for words in [*said, "takes the weights as known"]:
        assert words in paragraph
        assert words not in plain.methods_paragraph()
    with pytest.raises(eq.OptionError, match="other weights"):
        w.methods_paragraph(plain.effect("cvd"))


def test_the_paragraph_tells_quantiles_subgroups_and_clusters_but_no_finding(smokers):
    w = eq.weight(smokers.with_columns(ward=pl.col("id") % 40), "smoker ~ age", cluster="ward")
    assert "50% quantiles" in w.methods_paragraph(w.effect("bmi", quantiles=0.5, se=eq.Bootstrap(replicates=100)))
    paragraph = w.methods_paragraph(w.effect("cvd", by="gender"))
    assert "within each level of gender" in paragraph
    assert "clusters given by ward" in paragraph
    assert "p =" not in paragraph


def test_the_paragraph_owns_up_to_a_failed_design(smokers):
    w = eq.weight(smokers.with_columns(one=1.0), "smoker ~ age", method=eq.Weights("one"))
    assert "failed its checks" in w.methods_paragraph()
