import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.helpers import ok

pytestmark = pytest.mark.integration
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
BAD_LABELS = """() => [...document.querySelectorAll("svg")].flatMap((svg) => {
  const frame = svg.getBoundingClientRect();
  const labels = [...svg.querySelectorAll("text")].filter((t) => t.textContent)
    .map((t) => [t.textContent, t.getBoundingClientRect()]);
  const meet = (a, b) => a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 1 && b.top < a.bottom - 1;
  const clipped = (a) => a.left < frame.left - 1 || a.right > frame.right + 1
    || a.top < frame.top - 1 || a.bottom > frame.bottom + 1;
  return labels.filter(([, a], i) => clipped(a) || labels.some(([, b], j) => i !== j && meet(a, b)))
    .map(([text]) => text);
})"""


@pytest.fixture
def page(labelled, tmp_path):
    with sync_playwright() as playwright:
        page, problems = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page(), []
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
        yield page
        assert problems == []


def opened(page, store, tmp_path):
    ok("report", "--store", store, "--to", tmp_path / "r.html")
    page.goto((tmp_path / "r.html").as_uri())
    for row in page.locator("#phenotypes tbody tr").all() + page.locator("#associations tbody tr").all()[:20]:
        row.click()
        assert page.evaluate(BAD_LABELS) == []


def test_the_tables_filter_and_sort(page, labelled, tmp_path):
    opened(page, labelled, tmp_path)
    page.fill("#phenotype-search", "disease_2")
    assert page.locator("#phenotypes tbody tr").count() == 1
    assert page.inner_text("#phenotype h2") == "disease_2"

    page.select_option("#verdict", "indirect")
    page.fill("#association-search", "first-line main symptom")
    assert set(page.locator("#associations tbody td:nth-child(4)").all_inner_texts()) == {"indirect"}
    assert "Chained path: first-line drug" in page.inner_text("#pair")
    page.click("#associations th:has-text('PRR')")
    ratios = [
        float(cell) for cell in page.locator("#associations tbody td:nth-child(8)").all_inner_texts() if cell != "–"
    ]
    assert len(ratios) > 1 and ratios == sorted(ratios, reverse=True)


@pytest.mark.shared
@pytest.mark.parametrize("method", ["calibrated", "paper"])
def test_real_names_neither_overlap_nor_are_clipped(spark, page, shared, tmp_path, method):
    data = shared / "data"
    inputs = [
        "--mentions",
        data / "eicu/mentions.csv.gz",
        "--knowledge",
        data / "triples_mesh.csv.gz",
        "--store",
        tmp_path / "s",
    ]
    ok("label", *inputs, "--seeds", data / "eicu/gold.csv", "--method", method)
    ok("associate", *inputs, "--pairs", "drug:disease")
    opened(page, tmp_path / "s", tmp_path)
    assert page.locator("#phenotypes tbody tr").count() == 12
