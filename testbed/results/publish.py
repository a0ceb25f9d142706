"""Builds everything that is derived from saved runs: the tables, the figures and the report."""

from collections.abc import Sequence
from pathlib import Path

from testbed.results import tables
from testbed.results.comparison.comparison import Comparison
from testbed.results.judged import JudgedRun, judge_all
from testbed.results.log.files import replacing
from testbed.results.report.page import render

REPORT, FIGURES = "report.html", "figures"


def judge_folders(sources: Sequence[Path], *, with_tables: bool) -> list[JudgedRun]:
    """With several, each one's name becomes the value of the key `results`."""
    folders = list({source.resolve(): source for source in sources}.values())
    names = [folder.resolve().name for folder in folders]
    labels = names if len(set(names)) == len(names) else map(str, folders)
    runs = []
    for folder, label in zip(folders, labels, strict=True):
        runs += judge_all(folder, label if len(folders) > 1 else None, with_tables=with_tables)
    return runs


def publish(comparison: Comparison, folder: Path) -> Path:
    tables.summary(comparison.runs).write(folder / "summary.csv")
    if len(comparison.runs) > 1:
        tables.comparison(comparison).write(folder / "comparison.csv")
    comparison.choice.save_in(folder)
    page, figures = render(comparison)
    for name, content in {REPORT: page.encode(), **{f"{FIGURES}/{name}": pdf for name, pdf in figures.items()}}.items():
        with replacing(folder / name) as draft:
            draft.write_bytes(content)
    for earlier in (folder / FIGURES).glob("figure-*.pdf"):
        if earlier.name not in figures:
            earlier.unlink()
    return folder / REPORT
