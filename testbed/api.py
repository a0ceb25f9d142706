"""Experiments and their results from Python, as in a notebook."""

import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from testbed.formats.saved_runs.run_files import RUNS
from testbed.model.errors import Error, InputError, suggestion
from testbed.results import tables
from testbed.results.comparison.comparison import Comparison
from testbed.results.comparison.findings import findings
from testbed.results.comparison.report_options import ReportOptions
from testbed.results.judging import judge_all
from testbed.results.log.folders import unused_results_folder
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
        return self.folder / "report.html"

    @property
    def findings(self) -> list[str]:
        return findings(self._compared(None, None))

    def summary(self) -> Rows:
        return tables.summary(self._runs).records()

    def comparison(self, metric: str | None = None, baseline: str | None = None) -> Rows:
        """By default as in the folder's report."""
        return tables.comparison(self._compared(metric, baseline)).records()

    def jobs(self, run: str | None = None) -> Rows:
        """Of one run, by its name in the summary; or of all."""
        return [{"run": saved.manifest.run} | row for saved in self._saved(run) for row in tables.jobs(saved).records()]

    def transfers(self, run: str | None = None) -> Rows:
        return [
            {"run": saved.manifest.run} | row for saved in self._saved(run) for row in tables.transfers(saved).records()
        ]

    def _compared(self, metric: str | None, baseline: str | None) -> Comparison:
        choice = ReportOptions(metric, baseline).or_saved_in(self.folder)
        return Comparison(self._runs, choice.metric, choice.baseline)

    def _saved(self, run: str | None) -> "map[SavedRun]":
        names = [each.name for each in self._runs]
        if run is not None and run not in names:
            raise InputError(f'there is no run "{run}"; {suggestion(run, names)}', place=str(self.folder))
        return map(SavedRun, (self.folder / RUNS / name for name in names if run in (None, name)))


def run(
    file: str | os.PathLike[str],
    settings: Mapping[str, object] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    cluster: str | None = None,
    resume: bool = False,
) -> Results:
    """As `testbed run`, with `settings` for `--set`. Jobs that fail are in the results; what stops a run raises Error.

    It runs in a process of its own, so a notebook's event loop, threads and old imports cannot affect it.
    """
    folder = Path(out) if out is not None else unused_results_folder(Path(file).name.split(".")[0])
    words = [f"--out={folder}", *[f"--cluster={cluster}"] * bool(cluster), *["--resume"] * resume]
    words += (f"--set={key}={_as_yaml(value)}" for key, value in (settings or {}).items())
    command = [sys.executable, "-P", "-m", "testbed", "run", *words, "--", os.fspath(file)]
    said = []
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        assert process.stderr
        try:
            for line in process.stderr:
                said.append(line)
                print(line, end="", file=sys.stderr)
        except KeyboardInterrupt:
            process.send_signal(signal.SIGINT)
            process.communicate()
            raise
    if process.returncode not in (0, 1) or "Traceback (most recent call last):\n" in said:
        raise Error(re.split("^testbed: ", "".join(said), maxsplit=1, flags=re.MULTILINE)[-1].strip())
    return Results(folder)


def _as_yaml(value: object) -> str:
    """JSON is YAML."""
    return json.dumps(value, ensure_ascii=False, default=_as_plain)


def _as_plain(value: Any) -> object:
    """NumPy's numbers, paths and classes are what notebooks hold."""
    if not isinstance(value, type):
        return value.tolist() if hasattr(value, "tolist") else str(value)
    if value.__module__ == "__main__" or not (file := getattr(sys.modules.get(value.__module__), "__file__", None)):
        raise InputError(f"a run has a process of its own, so define {value.__name__} in a file that you import")
    return f"{file}:{value.__name__}"
