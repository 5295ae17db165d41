import pytest

from equipoise.cli.main import main
from equipoise.cli.wording import for_flags, for_study_file

from support import REFERENCE


@pytest.mark.parametrize(
    ("python", "flags", "study_file"),
    [
        ('Use estimand="ATO".', "Use --estimand ATO.", 'Use estimand = "ATO".'),
        ("Pass treated='new drug' or so", "Pass --treated 'new drug' or so", "Pass treated = 'new drug' or so"),
        ('Use se="fixed" or "bootstrap".', "Use --se fixed or bootstrap.", 'Use se = "fixed" or "bootstrap".'),
        ("Pass stabilize=True.", "Pass --stabilize.", "Pass stabilize = true."),
        ("Pass pooled=False.", "Pass --per-period.", "Pass pooled = false."),
        ("Try tolerance=0.02.", "Try --option tolerance=0.02.", "Try tolerance = 0.02."),
        ("Leave out sampling_weights=.", "Leave out --sampling-weights.", "Leave out sampling_weights."),
        ('with trim(rule="crump"), or', "with --trim crump, or", 'with [trim] rule = "crump", or'),
        ("See truncate() now", "See --truncate now", "See [truncate] now"),
        ("or method=eq.GLM(firth=True).", "or --method glm --option firth=true.", None),
        ('by C(x, reference="a") + y', 'by C(x, reference="a") + y', 'by C(x, reference="a") + y'),
        ("There is no column 'se=1'.", "There is no column 'se=1'.", "There is no column 'se=1'."),
    ],
)
def test_advice_is_in_the_users_own_terms(python, flags, study_file):
    assert for_flags(python) == flags
    assert for_study_file(python) == (study_file or 'or method = { name = "glm", firth = true }.')


@pytest.mark.parametrize(
    "question",
    [
        "--outcome y_followup",
        "--outcome y --estimator aipw --adjust y_followup",
        "--regress y~treat+y_followup",
    ],
)
def test_the_advice_on_missing_values_works(question, capsys):
    command = ["run", str(REFERENCE / "cohort.csv"), "--formula", "treat ~ age", *question.split()]
    assert main(command) == 2
    assert "Pass --missing drop" in capsys.readouterr().err
    assert main([*command, "--missing", "drop"]) == 0
