"""Tests of report.html in a real browser."""

import shutil

import pytest

from benchmarks.browser import open_in_chromium
from tests.support import cli

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "settings", [["--set", "allocator=random"], ["--set", "repeats=3"]], ids=["one run", "a study"]
)
def test_the_report_opens_and_prints_with_no_error_and_no_request(tmp_path, settings):
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    cli("run", "demo", "--engine", "simulate", "--out", tmp_path / "out", *settings, draw_report=True)
    visit = open_in_chromium(tmp_path / "out/report.html")
    assert (visit.complaints, visit.requests, visit.overflow_px) == ([], [], 0)
    assert visit.figures >= 5 and visit.pdf.startswith(b"%PDF")


def test_that_check_sees_errors_and_requests(write):
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    visit = open_in_chromium(
        write('<svg><path d="M x"/></svg><img src="other.png"><p style="width: 2000px">x', "bad.html")
    )
    assert visit.complaints and visit.requests and visit.overflow_px
