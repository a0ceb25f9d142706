"""Writes the tables that cover a whole study, which needs none of the report's drawing libraries."""

from pathlib import Path

from testbed.results import tables
from testbed.results.comparison.comparison import Comparison


def write_study_tables(comparison: Comparison, folder: Path) -> None:
    """Write summary.csv, comparison.csv if there are several runs, and the options that the runs were compared by."""
    tables.summary(comparison.runs).write(folder / "summary.csv")
    if len(comparison.runs) > 1:
        tables.comparison(comparison).write(folder / "comparison.csv")
    comparison.options.save_in(folder)
