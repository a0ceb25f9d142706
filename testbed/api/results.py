"""`testbed.Results`, which gives the tables and findings of a folder of results to Python."""

import os
from collections.abc import Iterator
from pathlib import Path

from testbed.formats.saved_runs.run_files import RUNS
from testbed.model.errors import InputError, suggestion
from testbed.results import tables
from testbed.results.comparison.comparison import Comparison
from testbed.results.comparison.findings import findings
from testbed.results.comparison.report_options import ReportOptions
from testbed.results.judging import judge_all
from testbed.results.log.saved_run import SavedRun

Rows = list[dict[str, object]]


class Results:
    """A folder of results. Each table is a list of rows with the columns of its CSV file."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        self._runs = judge_all(self.folder)

    def __repr__(self) -> str:
        return "\n".join([f"Results in {self.folder}", *(f"- {finding}" for finding in self.findings)])

    @property
    def report(self) -> Path:
        """Return the path of the report's HTML page."""
        return self.folder / "report.html"

    @property
    def findings(self) -> list[str]:
        """Return the sentences that `testbed run` prints below its table."""
        return findings(self._compared(None, None))

    def summary(self) -> Rows:
        """Return the rows of summary.csv, one for each run."""
        return tables.summary(self._runs).records()

    def comparison(self, metric: str | None = None, baseline: str | None = None) -> Rows:
        """Return the rows of comparison.csv, by default for the metric and baseline of the folder's report."""
        return tables.comparison(self._compared(metric, baseline)).records()

    def jobs(self, run: str | None = None) -> Rows:
        """Return the rows of jobs.csv for the run that has this name in the summary, or by default for every run."""
        return [
            {"run": saved.manifest.run} | row for saved in self._saved_runs(run) for row in tables.jobs(saved).records()
        ]

    def transfers(self, run: str | None = None) -> Rows:
        """Return the rows of transfers.csv for the run of this name, or by default for every run."""
        return [
            {"run": saved.manifest.run} | row
            for saved in self._saved_runs(run)
            for row in tables.transfers(saved).records()
        ]

    def _compared(self, metric: str | None, baseline: str | None) -> Comparison:
        options = ReportOptions(metric, baseline).or_saved_in(self.folder)
        return Comparison(self._runs, options.metric, options.baseline)

    def _saved_runs(self, run: str | None) -> Iterator[SavedRun]:
        names = [each.name for each in self._runs]
        if run is not None and run not in names:
            raise InputError(f'there is no run "{run}"; {suggestion(run, names)}', place=str(self.folder))
        return map(SavedRun, (self.folder / RUNS / name for name in names if run in (None, name)))
