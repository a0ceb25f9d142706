"""Turns saved runs into tables and a report, at the end of a study or for `testbed report`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from testbed.formats.saved_runs.run_files import RUNS
from testbed.results.comparison.comparison import Comparison
from testbed.results.comparison.expectations import outcomes
from testbed.results.comparison.report_options import ReportOptions
from testbed.results.judging import judge_folders
from testbed.results.log.folders import new_results_folder
from testbed.results.study_tables import write_study_tables


@dataclass(frozen=True)
class Report:
    """The comparison of a study's runs, as it was written to a folder."""

    comparison: Comparison
    # The report's HTML file, or None if only the tables were written.
    page: Path | None

    @property
    def succeeded(self) -> bool:
        """Say whether every job of every run succeeded, no staging failed, and no expectation was missed."""
        runs = self.comparison.runs
        return all(run.succeeded for run in runs) and not any(each.status == "missed" for each in outcomes(runs))


def write_report(comparison: Comparison, folder: Path, *, draw: bool) -> Report:
    """Write the study's tables to `folder`, and with `draw` also the report's page and figures."""
    if not draw:
        write_study_tables(comparison, folder)
        return Report(comparison, None)
    from testbed.results.publish import publish  # matplotlib takes a while to load.

    return Report(comparison, publish(comparison, folder))


def rebuild_report(sources: Sequence[Path], options: ReportOptions, out: Path | None) -> Report:
    """Report on saved results. One folder is rebuilt in place unless `out` is given; several go to a new folder."""
    if len(sources) == 1:
        options = options.or_saved_in(sources[0])
    in_place = len(sources) == 1 and out is None
    comparison = Comparison(judge_folders(sources, with_tables=in_place), options.metric, options.baseline)
    if in_place:
        return write_report(comparison, sources[0], draw=True)
    folder = new_results_folder(out, "comparison")
    (folder / RUNS).rmdir()  # The runs stay in their own folders.
    return write_report(comparison, folder, draw=True)
