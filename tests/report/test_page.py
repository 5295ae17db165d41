"""The report in a real browser, with each control checked against the results in Python."""

import json
import shutil
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

import equipoise as eq
from equipoise.cli.main import main
from equipoise.report.page import Record, render_page
from equipoise.report.summary import Grid, Summary
from equipoise.studies.simulating.cohort import FORMULA
from equipoise.weighting.reporting import panels
from equipoise.weighting.reporting.report import report_html

from support import cell

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
MARKUP = '</script><img src=x onerror="console.log(1)">'

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="There is no Chromium on PATH to open the report in.")


@pytest.fixture(scope="module")
def tab():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        context = playwright.chromium.launch(executable_path=CHROMIUM).new_context(offline=True)
        context.set_default_timeout(120_000)
        yield context.new_page()


@pytest.fixture
def show(tab, tmp_path):
    """Opens a page's text, and afterwards checks that it logged nothing and asked for nothing."""
    events, path = [], tmp_path / "report.html"
    listeners = {
        "console": lambda message: events.append(message.text),
        "pageerror": lambda error: events.append(str(error)),
        "request": lambda request: request.url == path.as_uri() or events.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def open_text(text, width=1280):
        path.write_text(text, encoding="utf-8")
        tab.set_viewport_size({"width": width, "height": 800})
        tab.goto(path.as_uri())
        return tab

    yield open_text
    assert "NaN" not in tab.inner_html("main")
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert events == []


@pytest.fixture(scope="module")
def w(smokers):
    return eq.weight(smokers, FORMULA, id="id")


@pytest.fixture(scope="module")
def demo(w):
    return report_html(w, "cvd", participants=True, true_scores="true_score")


def table(page, section):
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    return page.eval_on_selector_all(f"#{section} tbody tr", cells)


def number(text):
    return float(text.replace("−", "-").replace(",", ""))


def band_of(page):
    return tuple(page.evaluate("bandScores(view().score)"))


def panel_names(page):
    return page.eval_on_selector_all(".panel:has(svg)", "panels => panels.map(panel => panel.id)")


def test_it_opens_with_the_target_the_verdict_and_the_effect(show, demo, w):
    page = show(demo)
    assert w.target_population in page.inner_text("#design")
    assert str(w.verdict) in page.inner_text("#verdict")
    assert f"{w.effect('cvd').estimate:.4f}" in page.inner_text(".effect")
    assert len(panel_names(page)) == 9
    assert table(page, "coefficients")[1][:2] == ["age", f"{cell(w.coefficients, 'estimate', term='age'):.4f}"]


@pytest.mark.parametrize("participants", [True, False])
def test_the_band_moves_the_counts_and_the_balance(show, w, participants):
    page = show(report_html(w, participants=participants))
    page.select_option("#band-measure", label="bmi")
    seen = {band_of(page)}

    def check():
        assert band_of(page) not in seen
        seen.add(band_of(page))
        expected = w.balance_by_score(band_of(page)).table.filter(covariate="bmi").row(0, named=True)
        assert [number(row[-1]) for row in table(page, "overlap")] == [expected["n[0]"], expected["n[1]"]]
        assert number(table(page, "band")[1][-1]) == pytest.approx(expected["smd"], abs=6e-4)

    page.fill("#band-from", "5")
    check()
    page.fill("#band-to", "12")
    check()
    page.click("#overlap .chart", position={"x": 380, "y": 100})
    check()


def test_the_quintiles_follow_the_chosen_covariate(show, demo, w):
    page, expected = show(demo), w.balance_by_score().table
    for label, covariate in {"income": "income", "race: Black": "race[Black]"}.items():
        page.select_option("#quintile-measure", label=label)
        shown = [number(row[-1]) for row in table(page, "quintiles")]
        assert shown == pytest.approx(expected.filter(covariate=covariate)["smd"].to_list(), abs=6e-4)


def test_the_switch_redraws_with_the_true_score(show, demo, w, smokers):
    page = show(demo)
    for name, own in {"True score": eq.weight(smokers, FORMULA, method=eq.Scores("true_score")), "Fitted": w}.items():
        page.get_by_label(name).check()
        assert [number(row[2]) for row in table(page, "weights")] == [round(ess) for ess in own.ess.values()]
        assert f"outside it: {own.overlap().n_outside}." in page.inner_text("#overlap")
        assert f"and {np.abs(own.balance().columns['smd']).max():.3f} (" in page.inner_text("#balance .readout")
        assert f"AUC {own.fit_and_balance().prediction['auc']:.3f}" in page.inner_text("#calibration")
        assert [int(row[-2]) for row in table(page, "participants")] == own.to_frame()["quintile"][:15].to_list()


def test_sorting_and_selecting_a_participant(show, demo, w, smokers):
    page, order = show(demo), np.argsort(-w.weights)
    for _ in range(2):
        page.click("#participants th:last-child button")
    page.click("#next-page")
    assert [int(row[0]) for row in table(page, "participants")] == smokers["id"][order[15:30]].to_list()

    page.click("#participants tbody tr >> nth=2")
    row, arms = int(order[17]), smokers["smoker"].to_numpy()
    nearest = int(np.where(arms == arms[row], np.inf, np.abs(w.scores - w.scores[row])).argmin())
    assert f"Selected: {smokers['id'][row]} " in page.text_content("#pair")
    assert f"Nearest: {smokers['id'][nearest]} " in page.text_content("#pair")
    for panel in ("overlap", "calibration", "band", "plane", "weights", "quintiles", "risk"):
        assert page.get_attribute(f"#{panel} .selected", "data-id") == str(smokers["id"][row])

    page.click("#risk .chart", position={"x": 250, "y": 260})
    chosen = page.get_attribute("#plane .selected", "data-id")
    assert chosen != str(smokers["id"][row])
    assert page.inner_text("#participants tr.selected td >> nth=0") == chosen


def test_the_plane_and_the_outcome_can_be_chosen(show, w, smokers):
    page = show(report_html(w, ["cvd", "risk_if_not"]))
    tips = "tips => tips.map(tip => tip.textContent.split(' ')).map(words => [+words[1], words.at(-1)])"
    for across, up in [("gender", "education"), ("education", "gender")]:
        page.select_option("#plane-x", label=across)
        page.select_option("#plane-y", label=up)
        counts = smokers.group_by("smoker", across, up).len().rows()
        shown = page.eval_on_selector_all("#plane path title", tips)
        assert sorted(shown) == sorted([5 * round(n / 5), str(arm)] for arm, _, _, n in counts)

    page.select_option("#risk-outcome", label="risk_if_not")
    x = smokers.select("age", "gender", "race", "education", "income", "bmi").to_dummies(pl.selectors.string())
    x, untreated = x.to_numpy().astype(float), smokers["smoker"].to_numpy() == 0
    predicted = x @ np.linalg.lstsq(x[untreated], smokers["risk_if_not"].to_numpy()[untreated])[0]
    assert f"{np.corrcoef(w.scores, predicted)[0, 1]:.2f}".replace("-", "−") in page.inner_text("#risk .readout")


def test_a_chart_is_saved_as_svg(show, demo):
    page = show(demo)
    assert page.locator("button.export").count() == 9
    with page.expect_download() as download:
        page.click("#balance button.export")
    assert download.value.suggested_filename == "balance.svg"
    assert "race: Asian" in ElementTree.parse(download.value.path()).getroot().itertext()


@pytest.mark.parametrize("participants", [True, False])
@pytest.mark.parametrize(
    ("formula", "method", "expected"),
    [
        ("education ~ age + bmi + gender", "glm", "overlap calibration band plane weights balance quintiles risk"),
        ("bmi ~ age + gender", "glm", "plane weights balance"),
        ("smoker ~ age + gender", "entropy", "plane weights balance"),
        ("smoker ~ gender", "glm", "overlap calibration band weights balance quintiles risk"),
    ],
)
def test_other_designs_get_the_panels_that_apply(show, smokers, formula, method, expected, participants):
    page = show(report_html(eq.weight(smokers, formula, method=method), "cvd", participants=participants), width=375)
    assert panel_names(page) == ["pair"] * (participants and "overlap" in expected) + expected.split()
    for button in page.locator("#views input").all():
        button.check()
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_the_demo_command_writes_every_panel(show, tmp_path):
    assert main(["demo", "--out", str(tmp_path / "demo")]) == 0
    page = show((tmp_path / "demo" / "report.html").read_text("utf-8"))
    (effect,) = json.loads((tmp_path / "demo" / "results.json").read_text())["effects"]
    assert f"{effect['estimate']:.4f}" in page.inner_text(".effect >> nth=0")
    assert len(panel_names(page)) == 9
    assert "individual participants" in page.inner_text("#privacy")
    page.get_by_label("True score").check()


def test_a_very_small_arm_gives_a_page_without_panels(show, smokers):
    page = show(report_html(eq.weight(smokers.with_columns(rare=pl.col("id") < 4), "rare ~ age"), "cvd"))
    assert panel_names(page) == []
    assert "leaves out the charts" in page.inner_text(".notice")


def test_users_text_stays_text(show, smokers):
    data = smokers.with_columns(id=pl.format("{}{}", pl.lit(MARKUP), "id"), race=MARKUP + pl.col("race"))
    w = eq.weight(data.rename({"age": MARKUP}), treatment="smoker", covariates=[MARKUP, "race"], id="id")
    page = show(report_html(w, "cvd", participants=True, labels={"cvd": MARKUP, "smoker": MARKUP}))
    assert page.locator("img").count() == 0
    assert table(page, "participants")[0][0] == f"{MARKUP}1"
    assert page.title() == f"Weights for {MARKUP}"


def test_a_large_table_is_sampled_and_says_so(show, w, monkeypatch):
    monkeypatch.setattr(panels, "MAX_PARTICIPANTS", 200)
    page = show(report_html(w, participants=True))
    assert "sample of 200 of the 1,500 rows" in page.inner_text("#privacy")
    assert "Design only" in page.inner_text("#design")
    assert sum(number(row[1]) for row in table(page, "overlap")) == 1500


def test_a_page_of_sections_alone(show, w):
    parts = [w.plot.love(), Grid({"Row": range(100), "Value": np.ones(100)}), Record({"seed": MARKUP})]
    page = show(render_page("Sections", [w.overlap(), Summary("More", parts)]))
    assert page.locator("section >> nth=1").locator("tbody tr").count() == 100
    assert page.locator("figure:has(svg) button.export").count() == 1
    assert page.locator("img").count() == 0
