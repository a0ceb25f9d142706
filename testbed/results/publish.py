"""Builds everything that is derived from saved runs: the tables, the figures and the report."""

from pathlib import Path

from testbed.results.comparison.comparison import Comparison
from testbed.results.log.files import replacing
from testbed.results.report.page import render
from testbed.results.study_tables import write_study_tables

REPORT, FIGURES = "report.html", "figures"


def publish(comparison: Comparison, folder: Path) -> Path:
    """Write the tables, the report and its figures into a folder, and return the report's path."""
    write_study_tables(comparison, folder)
    page, figures = render(comparison)
    for name, content in {REPORT: page.encode(), **{f"{FIGURES}/{name}": pdf for name, pdf in figures.items()}}.items():
        with replacing(folder / name) as draft:
            draft.write_bytes(content)
    for earlier in (folder / FIGURES).glob("figure-*.pdf"):
        if earlier.name not in figures:
            earlier.unlink()
    return folder / REPORT
