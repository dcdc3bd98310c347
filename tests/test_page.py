"""The report and the notebook card, in a real browser."""

import re
import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright

import evidencekit
from evidencekit.explainers.page import MOST_LISTED, render_page
from evidencekit.explainers.topology import Topology

HOSTILE = '</title></svg><img src=x onerror="document.title=1"><script>document.title=1</script>'


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def opened(browser):
    """Opens a file, and fails the test if the page fetches anything or logs an error."""
    page, faults = browser.new_page(offline=True), []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))

    def load(path):
        page.goto(path.as_uri())
        return page

    yield load
    assert not faults


def test_the_report_has_every_part_and_nothing_to_fetch(job):
    page = job.report.read_text(encoding="utf-8")
    assert not re.search(r'src=|url\(|href="[^#]', page)
    parts = "timeline", "Heatmap by modality", "By token", "Aligned to evidence", "Reconstructed", "Decision tree"
    assert all(part in page for part in (*parts, "Decision path on heat", "boosting", "src_ip"))


def test_the_list_filters_with_its_marks_and_cards_and_prints(detector, log_file, tmp_path, opened):
    evidencekit.explain(detector, log_file, top=24, report=tmp_path / "page.html")
    page = opened(tmp_path / "page.html")

    def shown():
        parts = "#list td.attack:visible", ".mark.attack:not(.faded)", "article:visible"
        return {page.locator(part).count() for part in parts}

    assert shown() == {24}
    page.fill("#search", "NORTH")
    assert shown() == {8}
    page.select_option("#label", "spoof")
    assert shown() == {4} and page.inner_text("#count").startswith("4 of ")
    page.locator("#list a:visible").first.click()
    assert "relay north" in page.inner_text(":target")
    page.emulate_media(media="print")
    assert not page.is_visible("#search") and page.pdf().startswith(b"%PDF")


def test_a_logs_text_stays_text_on_a_page_and_in_a_notebook(job, tmp_path, opened):
    one = job.explanations[0]
    evidence = tuple(
        replace(e, name=HOSTILE, reading=HOSTILE, statement=HOSTILE, modality=HOSTILE) for e in one.case.evidence
    )
    one = replace(
        one,
        case=replace(one.case, source=HOSTILE, location={"host": HOSTILE}, evidence=evidence),
        tokens=[HOSTILE],
        incident=replace(one.incident, asset=HOSTILE, label=HOSTILE),
        topology=Topology(nodes=[{"id": HOSTILE, "kind": HOSTILE}]),
    )
    for html in (render_page([one], [one.incident], scope=HOSTILE, simulated=False, model=None), one._repr_html_()):
        (tmp_path / "page.html").write_text(html, encoding="utf-8")
        page = opened(tmp_path / "page.html")
        assert page.title() != "1" and not page.locator("img").count() and HOSTILE in page.inner_text("article")
        assert page.locator(".topology .first").count() == 1


def test_a_page_lists_a_bounded_number_of_incidents(job):
    one = job.explanations[0]
    many = [replace(one.incident, case=f"log:{at}", asset=f"host {at % 50}") for at in range(30_000)]
    page = render_page([one], [*many, one.incident], scope="", simulated=False, model=None)
    assert page.count("<tr data-label") == MOST_LISTED + 1 and len(page) < 2e6
    assert "30,001 incidents" in page and "32 other assets" in page
