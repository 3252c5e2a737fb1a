"""The review page, in headless Chromium."""

import csv
import shutil

import pytest
from support.archives import torso, write_nifti, write_series

import organloc
from organloc.cohort.report import write_report
from organloc.cohort.table import build_table

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")

OFFLINE = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
MARKUP = "<img src=x onerror=document.title=1><!--<script>"
MANY = 10_000


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)
        yield chromium
        chromium.close()


@pytest.fixture
def visit(browser):
    """Opens a page, and at the end checks that it raised no error and fetched nothing."""
    page, complaints = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or complaints.append(request.url))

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


@pytest.mark.usefixtures("asked")
def test_a_real_index_with_text_that_looks_like_markup(visit, tmp_path):
    archive = tmp_path / "archive"
    write_nifti(archive / f"{MARKUP}.nii", torso())
    write_series(archive / "series", SeriesDescription="=1+1</script><b>$script")
    (archive / "bad.nii").write_text("no")
    organloc.index(archive, tmp_path / "index.csv", report=tmp_path / "index.html")

    page = visit(tmp_path / "index.html")
    assert sorted(paths(page)) == [f"{MARKUP}.nii", "bad.nii", "series"]
    assert "3 rows, of which 1 failed" in page.text_content("#summary")
    assert "=1+1</script><b>$script" in page.text_content("#scans")
    page.wait_for_function(
        "() => [...document.images].filter((image) => image.naturalHeight > 100).length == 2"
    )
    assert (page.title(), page.locator("img").count(), page.locator("b").count()) == ("organloc index", 2, 0)
    assert not page.is_visible("#audit")

    page.select_option("#sort", "by path")
    with (tmp_path / "index.csv").open(newline="", encoding="utf-8") as file:
        assert exported(page) == list(csv.DictReader(file))
    page.select_option("#show", "failed")
    page.click(".scan")
    assert "bad.nii" in page.text_content("#details")


@pytest.mark.usefixtures("asked")
def test_filters_sorting_and_the_histogram_among_ten_thousand(visit, tmp_path):
    write_nifti(tmp_path / "archive" / "ct.nii")
    real = organloc.index(tmp_path / "archive", protocol="chest")
    rows = [
        {
            "path": f"scan-{number:05}",
            "kind": "ct",
            "certainty": 0.5 + (number * 7919 + 1) % MANY / (2 * MANY),
            "liver_status": ("complete", "truncated", "absent", "complete")[number % 4],
            "liver_confidence": 1 - number / (4 * MANY),
            "heart_status": "absent" if number % 5 else "complete",
            "audit_excess_mm": number % 100,
        }
        for number in range(MANY)
    ]
    write_report(
        build_table(rows, real.schema), [None] * MANY, organloc.index_summary(real), tmp_path / "a.html"
    )

    page = visit(tmp_path / "a.html")
    least_confident = [row["path"] for row in sorted(rows, key=lambda row: row["certainty"])]
    assert paths(page) == least_confident[:60]
    assert page.locator("#scans *").count() < 1000  # the page stays quick by drawing only these
    assert page.locator(".bin .count").all_text_contents() == ["500"] * 20
    page.click("#next")
    assert paths(page) == least_confident[60:120]

    page.select_option("#organ", "liver")
    page.select_option("#status", "complete")
    assert page.text_content("#position") == "1 to 60 of 5,000"
    assert paths(page)[:3] == ["scan-09999", "scan-09996", "scan-09995"]
    page.click("#keep")
    page.select_option("#organ", "heart")
    page.select_option("#status", "present")
    page.fill("#search", "SCAN-000")
    wanted = [row["path"] for row in rows[:100] if row["liver_status"] == row["heart_status"] == "complete"]
    assert [row["path"] for row in exported(page)] == wanted
    assert "10 scans" in page.text_content("#audit-title")
