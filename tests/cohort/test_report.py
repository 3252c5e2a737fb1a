"""The review page, in headless Chromium."""

import csv
import json
import shutil
import subprocess

import pytest
from support import studies
from support.archives import torso, write_nifti, write_series

import organloc
from organloc.cohort.audit_summary import audit_summary
from organloc.cohort.report import write_page
from organloc.cohort.table import SUMMARY_KEY, build_table

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")

OFFLINE = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
MARKUP = "<img src=x onerror=document.title=1><!--<script>"
MANY = 20_000


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)
        yield chromium
        chromium.close()


@pytest.fixture
def visit(browser):
    """Opens a page, and at the end checks that it raised no error and fetched nothing from a network."""
    page, complaints = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("console", lambda message: complaints.append(message.text))
    page.on(
        "request",
        lambda request: request.url.startswith(("file:", "blob:")) or complaints.append(request.url),
    )

    def open_page(path):
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert not complaints


def paths(page):
    return page.locator(".scan .path").all_text_contents()


def exported(page):
    with page.expect_download() as download:
        page.click("#export")
    with download.value.path().open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def indexed(tmp_path_factory):
    """The folder of the page, and the table."""
    folder = tmp_path_factory.mktemp("page")
    archive = folder / "archive"
    write_nifti(archive / f"{MARKUP}.nii", torso())
    studies.write_study(archive / "study", studies.chest(), SeriesDescription="=1+1</script><b>$script")
    write_series(archive / "abdomen", studies.abdomen(), **studies.study(SeriesInstanceUID="1.2.3.4567"))
    write_series(archive / "mr", Modality="MR")
    (archive / "bad.nii").write_text("no")
    return folder, organloc.index(
        archive, folder / "index.csv", report=folder / "index.html", protocol="auto", workers=1
    )


def test_text_that_looks_like_markup_stays_text(visit, indexed):
    page = visit(indexed[0] / "index.html")
    assert sorted(paths(page)) == [f"{MARKUP}.nii", "abdomen", "study/ct"]
    assert "5 rows, of which 1 failed" in page.text_content("#summary")
    assert "=1+1</script><b>$script" in page.text_content("#scans")
    assert (page.title(), page.locator("b").count()) == ("organloc index", 0)
    assert page.locator("#skipped li").text_content().startswith("mr")

    page.select_option("#show", "all rows")
    page.select_option("#sort", "by path")
    with (indexed[0] / "index.csv").open(newline="", encoding="utf-8") as file:
        assert exported(page) == list(csv.DictReader(file))
    for text, found in (("1.2.3.4567", ["abdomen"]), ("archive", [])):
        page.fill("#search", text)
        assert paths(page) == found


def test_a_scan_is_reviewed_by_keyboard_and_the_marks_reach_a_data_set(visit, indexed, tmp_path):
    page = visit(indexed[0] / "index.html")
    page.select_option("#organ", "liver")
    page.select_option("#status", "complete")
    page.select_option("#sort", "by path")
    page.locator(".scan").first.focus()
    page.keyboard.press("Enter")
    assert page.locator("#views .view").count() == 3 and "liver" in page.text_content("#views")
    assert page.locator("#views .view").first.bounding_box()["width"] > 300
    page.keyboard.press("o")
    assert not page.locator("#views .overlay").first.is_visible()
    for key in ("r", "ArrowRight", "a", "Escape"):
        page.keyboard.press(key)
    assert page.evaluate("document.activeElement.textContent").count("abdomen")

    page.reload()
    assert page.input_value("#organ") == "liver"
    assert [row["review"] for row in exported(page)] == ["rejected", "accepted"]
    with page.expect_download() as download:
        page.click("#export")
    download.value.save_as(tmp_path / "selected.csv")
    summary = organloc.dataset(tmp_path / "selected.csv", "liver", tmp_path / "set")
    assert (len(summary.cases), summary.left_out["rejected"]) == (1, 1)


def write_many(indexed, path):
    real = indexed[1]
    model = next(row for row in real.to_pylist() if row["audit_protocol"] == "chest")
    rows = [
        model
        | {
            "path": f"scan-{number:05}",
            "scanner": f"CT {number % 3}",
            "study_month": f"2026-0{1 + number % 4}",
            "liver_status": ("complete", "truncated", "absent", "complete")[number % 4],
            "liver_confidence": 1 - number / (4 * MANY),
            "audit_superior_excess_mm": number % 40,
            "audit_inferior_excess_mm": number % 100,
        }
        for number in range(MANY)
    ]
    table = build_table(rows, real.schema)
    summary = organloc.index_summary(real) | {"audit": audit_summary(table)}
    text = (indexed[0] / "index.html").read_text()
    about = json.loads(text.partition('class="about">')[2].partition("</script>")[0])
    write_page(table.replace_schema_metadata({SUMMARY_KEY: json.dumps(summary)}), [None] * MANY, about, path)
    return path


def test_filters_pages_and_the_report_among_twenty_thousand(visit, indexed, tmp_path):
    page = visit(write_many(indexed, tmp_path / "many.html"))
    page.select_option("#organ", "liver")
    page.select_option("#status", "complete")
    assert page.text_content("#position") == "1 to 60 of 10,000"
    assert paths(page)[:3] == ["scan-19999", "scan-19996", "scan-19995"]
    assert page.locator("#scans *").count() < 2000  # the page stays quick by drawing only these
    page.locator(".next").last.click()
    assert page.text_content("#position") == "61 to 120 of 10,000"
    page.go_back()
    assert page.text_content("#position") == "1 to 60 of 10,000"

    page.click("#to-report")
    with page.expect_download() as download:
        page.get_by_text("Export as CSV").first.click()
    (row,) = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert (row["scans"], row["inferior_excess_mm_median"]) == ("20000", "49.5")
    page.locator("#report .bar").first.click()
    assert page.text_content("#position") == "1 to 60 of 2,500"


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="pdftotext is not on PATH")
def test_the_report_prints_on_a_few_pages(visit, indexed, tmp_path):
    visit(indexed[0] / "index.html").pdf(path=tmp_path / "report.pdf", prefer_css_page_size=True)
    text = subprocess.check_output(["pdftotext", tmp_path / "report.pdf", "-"], text=True)
    assert text.count("\f") <= 5 and "Filters" not in text
    assert all(words in text for words in ("By scanner", "over-ranging", "Reviewed by"))


def test_a_narrow_window_is_mostly_scans(visit, indexed):
    page = visit(indexed[0] / "index.html")
    page.set_viewport_size({"width": 390, "height": 700})
    page.reload()
    assert page.locator(".scan").first.bounding_box()["y"] < 300
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
