"""The CSV files."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from testbed.results.judged import JudgedRun
from testbed.results.saved_run import JobRecord, SavedRun

_JOB_COLUMNS = (
    *("job", "state", "reason", "site", "worker", "attempts", "submitted_s", "started_s", "finished_s"),
    *("io_s", "bytes_read", "exit_code", "compute_s", "cpu_real_s", "peak_memory_bytes"),
)
_TRANSFER_COLUMNS = ("job", "file", "source", "destination", "bytes", "started_s", "finished_s")
_FORMULA = re.compile(r"(?![-+]?[\d.]+$)[=+\-@\t\r]")


def write_summary(path: Path, runs: Sequence[JudgedRun]) -> None:
    varied = list(dict.fromkeys(key for run in runs for key in run.varied if key != "seed"))
    added = list(dict.fromkeys(key for run in runs for key in run.policy_metrics))
    rows = (
        (
            *(run.name, run.saved.manifest.engine, run.saved.manifest.seed),
            *map(run.varied.get, varied),
            *run.metrics.values(),
            *(run.verdict.status, run.saved.outcome),
            *map(run.policy_metrics.get, added),
        )
        for run in runs
    )
    _write(path, ("run", "engine", "seed", *varied, *runs[0].metrics, "fidelity", "outcome", *added), rows)


def write_run_tables(run: SavedRun) -> None:
    _write(run.folder / "jobs.csv", _JOB_COLUMNS, (_job_row(run, job) for job in run.jobs.values()))
    transfers = (
        (job, each.file, each.source, each.destination, each.size_bytes, each.started_s, each.finished_s)
        for job, each in run.moves()
    )
    _write(run.folder / "transfers.csv", _TRANSFER_COLUMNS, transfers)


def _job_row(run: SavedRun, job: JobRecord) -> Sequence[object]:
    site = run.site_of[job.worker].name if job.worker else None
    row = (job.name, job.state, job.reason, site, job.worker, job.attempts, job.submitted_s, job.started_s)
    if job.span is None:
        return (*row, *[None] * (len(_JOB_COLUMNS) - len(row)))
    end = job.span.end
    return (
        *row,
        job.span.finished_s,
        job.span.io_s,
        end.bytes_read,
        end.exit_code,
        end.compute_s,
        end.cpu_real_s,
        end.peak_memory_bytes,
    )


def _write(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_cell, columns))
        writer.writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, float):
        return round(value, 6 if abs(value) > 0.1 else 9)
    # A spreadsheet would run such text as a formula.
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
