"""The manual's Python examples run, each page from top to bottom in an empty folder, and its references hold."""

import pkgutil
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    page.name: blocks
    for page in PAGES
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in EXAMPLES[page]:
        exec(compile(block, page, "exec"), names)
    assert "eq" in names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_api_reference_is_up_to_date():
    built = runpy.run_path(str(ROOT / "tools" / "build_api.py"))["page"]()
    assert built == (ROOT / "docs" / "api.md").read_text(encoding="utf-8"), "Run make api."


LIMITS = """
data.formula.MAX_CHARACTERS data.formula.MAX_TERMS data.functions.MAX_BASIS numerics.products.MAX_GRAM_COLUMNS
data.width.MAX_WIDE_COLUMNS numerics.sparse.MAX_DENSE_ENTRIES data.treatment.MAX_ARMS weighting.prepare.MAX_GROUPS
methods.whole_distribution.MAX_RANK methods.whole_distribution.MAX_FEATURES methods.folds.MAX_FOLDS
methods.learning.candidates.MAX_CANDIDATES weighting.estimation.estimating.MAX_ESTIMATES
weighting.regression.settings.MAX_SETTINGS weighting.robustness.sensitivity.MAX_GAMMAS
weighting.survival.point.MAX_CAUSES weighting.over_time.prepare.MAX_SEPARATE_PERIODS
weighting.over_time.regimes.MAX_REGIMES weighting.over_time.regimes.MAX_GRID studies.study_file.MAX_BYTES
"""


def test_the_stated_limits_are_those_in_force():
    stated = re.findall(r"\| ([\d,]+) \|$", (ROOT / "docs" / "limits.md").read_text(encoding="utf-8"), re.M)
    assert stated == [f"{pkgutil.resolve_name(f'equipoise.{name}'):,}" for name in LIMITS.split()]
