"""Where each attempt's output and logs go, so that two attempts at one job never write to the same file."""

import re
import shutil
from pathlib import Path

from agents.control import CACHE_FOLDER, SITE_FOLDER
from testbed.broker.commands import RunJob
from testbed.model.datasets import OUTPUTS

_SPOOL = "spool"
_PROVISIONAL = re.compile(rf"^(?:{OUTPUTS}|{re.escape(SITE_FOLDER)}/{_SPOOL})/\.attempt-\d+-")


def folder_of(run: RunJob) -> str:
    return _provisional_name(run.task.job.name, run.attempt) if run.provisional else run.task.job.name


def spool_of(run: RunJob) -> str:
    return f"{_SPOOL}/{_provisional_name(run.task.job.name, run.attempt)}"


def log_of(run: RunJob) -> str:
    return f"{run.task.job.name}.attempt-{run.attempt}" if run.provisional else run.task.job.name


def _provisional_name(job: str, attempt: int) -> str:
    return f".attempt-{attempt}-{job}"


def proper_name(path: str) -> str:
    """A file's name in the experiment, from its path on an appliance."""
    return _PROVISIONAL.sub(f"{OUTPUTS}/", path).removeprefix(f"{SITE_FOLDER}/{CACHE_FOLDER}/")


class JobFiles:
    def __init__(self, run_folder: Path) -> None:
        self.logs, self.outputs = run_folder / "logs", run_folder / OUTPUTS
        self.logs.mkdir(exist_ok=True)
        self.outputs.mkdir(exist_ok=True)

    def make_output_folder(self, run: RunJob) -> None:
        (self.outputs / folder_of(run)).mkdir(exist_ok=True)

    def keep(self, run: RunJob) -> None:
        """The other attempts' logs stay under their numbers."""
        job = run.task.job.name
        for suffix in ("out", "err"):
            own, final = self.logs / f"{log_of(run)}.{suffix}", self.logs / f"{job}.{suffix}"
            if final.exists():
                final.rename(self.logs / f"{job}.attempt-1.{suffix}")
            if own.exists():
                own.rename(final)
        # Renames only: deleting could hold the broker up.
        own, final = self.outputs / folder_of(run), self.outputs / job
        if final.exists():
            final.rename(self.outputs / _provisional_name(job, 1))
        if own.exists():
            own.rename(final)

    def drop_unkept(self) -> None:
        for folder in self.outputs.glob(".attempt-*"):
            shutil.rmtree(folder, ignore_errors=True)
