"""The pages in Chromium, from made-up aggregates."""

import re
import shutil

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import sync_playwright

from tests.report.aggregates import HOSTILE, LONG, cohort_sections, link_sections, page_of, patient_page_of

pytestmark = pytest.mark.integration
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
NAMES = ["diabetes", "asthma & COPD = 2#", HOSTILE, LONG, *(f"disease {number}" for number in range(12))]
# The texts that are cut off, lie over another, or are too small to read.
UNREADABLE = """() => {
  const texts = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT), boxes = [];
  while (texts.nextNode()) {
    const node = texts.currentNode, owner = node.parentElement, range = document.createRange();
    if (!node.data.trim() || owner.closest(".in-words")?.clientWidth === 1) continue;
    range.selectNode(node);
    const frame = (owner.closest("svg, td, th") ?? document.documentElement).getBoundingClientRect();
    for (const box of range.getClientRects()) boxes.push({ text: node.data, box, frame });
  }
  const meet = (a, b) => a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 1 && b.top < a.bottom - 1;
  const cut = ({ box, frame }) => box.left < frame.left - 1 || box.right > Math.min(frame.right, innerWidth) + 1;
  const covered = (one) => boxes.some((other) => other !== one && meet(one.box, other.box));
  return boxes.filter((one) => cut(one) || covered(one) || one.box.height < 10).map((one) => one.text);
}"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    (folder / "report.html").write_text(page_of(cohort_sections(names=NAMES) | link_sections()))
    (folder / "patient.html").write_text(patient_page_of())
    return {name: (folder / f"{name}.html").as_uri() for name in ("report", "patient")}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture
def page(browser, files):
    page, problems = browser.new_page(), []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: problems.append(dialog.message))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
    page.goto(files["report"])
    yield page
    page.close()
    assert problems == []


def rows(page, table):
    return [row.split("\t") for row in page.locator(f"{table} tbody tr").all_inner_texts()]


def test_an_indirect_pair_has_one_verdict_its_mediators_and_its_strength_before_and_after(page):
    assert [heading.split(" The")[0] for heading in page.locator(".group").all_inner_texts()] == [
        *("Possible effects", "Indications", "Undecided", "Indirect links")
    ]
    page.select_option("#verdict", "indirect")
    assert rows(page, "#associations")[1:] == [["metformin and thirst", "diabetes; high HbA1c", "150", "13", "1"]]
    assert page.locator("#pair .mediator").all_inner_texts() == ["diabetes", "high HbA1c"]
    assert page.inner_text("#pair .answer").startswith("Indirect, through diabetes and high HbA1c.")
    assert not re.search("cough|either|Undecided", page.inner_text("#pair"))  # as the paper's rule has it
    assert rows(page, "#pair")[:2] == [
        ["Odds ratio, before adjusting", "13 (8.7 to 20)"],
        ["Odds ratio, after adjusting for diabetes and high HbA1c", "1 (0.73 to 1.5)"],
    ]


def test_precision_and_recall_are_steps_whose_area_is_the_auprc(page):
    grid = [int(n) for n in re.findall(r"\d+", page.get_attribute(".curves .grid", "d"))]
    left, bottom, right, top = *grid[:3], grid[-2]
    for number, row in enumerate(rows(page, ".accuracy")):
        drawn = page.get_attribute(f".curves .m{number}", "d")
        assert re.fullmatch(r"M \d+ \d+( V \d+ H \d+)+", drawn)
        steps = [(int(y), int(x)) for y, x in re.findall(r"V (\d+) H (\d+)", drawn)]
        area = sum((x - start) * (bottom - y) for (y, x), (_, start) in zip(steps, [(0, left), *steps], strict=False))
        assert area / (right - left) / (bottom - top) == pytest.approx(float(row[-1]), abs=0.015)


def test_other_cutoffs_zeros_and_what_was_never_assessed(page):
    # 593 are in, 544 of the 615 cases among them; 33 more cases are just under the cutoff.
    cutoffs = {row[0]: row[1:] for row in rows(page, ".cutoffs")}
    assert cutoffs["0.5 (in use)"] == ["590", "92%", "87%"] and cutoffs["0.27 (looser)"] == ["630", "92%", "94%"]
    assert cutoffs["0.98 (stricter)"] == ["410", "at least 97%", "66%"]
    left_out = dict(row for row in rows(page, "#phenotype") if len(row) == 2)
    assert list(left_out.values()) == ["200", "≤10", "not assessed", "0", "0"]


def test_a_kind_points_to_what_it_is_a_kind_of(page):
    def label_beside(name):
        box = page.locator(f".picture rect:has(title:text-is('{name}'))")
        y = int(box.get_attribute("y")) + 7
        return page.locator(f".picture .relation[y='{y}']").all_text_contents()[-1]

    assert label_beside("brittle diabetes") == "is a kind of →"
    assert label_beside("metabolic disease") == "← is a kind of"
    said = page.locator(".in-words li").all_text_contents()
    assert "metabolic disease: +1.0 (diabetes is a kind of it)" in said
    assert "brittle diabetes: +6.0 (is a kind of diabetes)" in said


def test_the_choice_is_in_the_address(page, browser):
    page.get_by_role("link", name=NAMES[1]).click()
    page.get_by_role("link", name="metformin and thirst").click()
    page.get_by_role("link", name="Cohorts", exact=True).click()
    page.click("#phenotypes-pages button:text('Next')")
    page.get_by_role("link", name=NAMES[-1]).click()
    page.reload()
    assert page.inner_text("#phenotype h2") == page.inner_text("#phenotypes [aria-current=true]") == NAMES[-1]
    page.go_back()
    sent = browser.new_page()
    sent.goto(page.url)
    for one in (page, sent):
        assert (one.inner_text("#phenotype h2"), one.inner_text("#pair h2")) == (NAMES[1], "metformin and thirst")
    sent.close()


def test_searching_and_sorting(page):
    for search, table, details in [("phenotype", "phenotypes", "phenotype"), ("association", "associations", "pair")]:
        page.fill(f"#{search}-search", "absent")
        assert page.inner_text(f"#{details}") == "No match" and rows(page, f"#{table}") == []
        page.fill(f"#{search}-search", "onerror")
        assert HOSTILE in page.inner_text(f"#{details} h2") and not page.locator("img").count()
    page.fill("#association-search", "lisinopril")
    page.click("#associations button:text('With both')")
    page.click("#associations button:text('With both')")
    assert [row[2] for row in rows(page, "#associations")[1:]] == ["≤10", "100"]
    page.goto(page.url.partition("#")[0] + "#cohort=gone")
    assert page.inner_text("#phenotype") == "No match"


def test_everything_works_by_keyboard(page):
    def tab_to(text):
        for _ in range(60):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.textContent") == text:
                return page.keyboard.press("Enter")
        pytest.fail(f"Tab never reaches {text}")

    tab_to("Disease")
    assert page.get_attribute("#phenotypes th", "aria-sort") == "ascending"
    tab_to("Next")
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    assert page.evaluate("document.activeElement.closest('#phenotype h2').textContent") == LONG
    tab_to("metformin and thirst")
    assert page.evaluate("document.activeElement.closest('#pair h2').textContent") == "metformin and thirst"
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.closest('#links, #pair')") is None  # it has gone on past the end


@pytest.mark.parametrize("name", ["report", "patient"])
def test_wide_narrow_and_in_print_all_is_readable_and_axe_finds_nothing(page, files, name):
    page.goto(f"{files[name]}#link={LONG}|{HOSTILE}")
    for width, media in [(1200, "screen"), (700, "screen"), (340, "screen"), (700, "print")]:
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(media=media)
        assert page.evaluate(UNREADABLE) == [], (width, media)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        if width != 700:
            found = Axe().run(page)
            assert not found.violations_count, found.generate_report()


def test_a_thousand_phenotypes_cost_the_browser_no_more_elements_than_a_few(page, tmp_path):
    few = page.locator("section *").count()
    sections = cohort_sections(names=["diabetes", *(f"disease {number}" for number in range(999))]) | link_sections()
    (path := tmp_path / "many.html").write_text(page_of(sections))
    page.goto(f"{path.as_uri()}#cohort=diabetes")
    assert page.locator("section *").count() == few and path.stat().st_size < 12e6
    page.fill("#phenotype-search", "disease 998")
    assert page.inner_text("#phenotype h2") == "disease 998"
