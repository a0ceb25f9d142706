"""Jobs from a table, one to a row, as a spreadsheet or an accounting system gives them."""

import re
from dataclasses import replace
from pathlib import Path

from testbed.formats.dates import DATE, Date, timestamps
from testbed.formats.names import dataset_name, safe_names
from testbed.formats.table import Column, Row, Table
from testbed.model import units
from testbed.model.datasets import Brought
from testbed.model.errors import InputError, counted, suggestion
from testbed.model.job_entries import DEFAULT_OUTPUT, JOB_LIMIT, ReadEntry
from testbed.model.jobs import Trace, TraceJob
from testbed.model.schema import file_name

_COLUMNS = {
    "name": Column(("job", "id", "job_id", "jobid", "job_name")),
    "submit": Column(("submitted", "submit_time", "submitted_at", "arrival", "arrival_time"), "duration"),
    "compute": Column(("run_time", "runtime", "duration", "elapsed", "wall_time", "walltime"), "duration", True),
    "cpus": Column(("cores", "ncpus", "processors"), "number"),
    "site": Column(),
    "reads": Column(("input", "inputs", "file", "files", "input_file", "input_files")),
    "size": Column(("input_size", "file_size", "sizes"), "size"),
    "writes": Column(("output_size",), "size"),
    "estimate": Column(("requested_time", "time_limit"), "duration"),
    "after": Column(("depends_on",)),
}
_CLOCK_TIME = re.compile(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d(?:[.,]\d+)?)")
_TOTALS = ("total", "totals", "sum", "grand total", "subtotal", "average")


def read_job_table(path: Path, first: int | None = None) -> Trace:
    return _Reader(path, first).trace()


class _Reader:
    def __init__(self, path: Path, first: int | None) -> None:
        self._path, self._table = path, Table(path, _COLUMNS, None if first else JOB_LIMIT)
        self._sizes: dict[str, int] = {}
        self._lines: dict[str, int] = {}
        self._submits: list[float | Date] = []
        self._reads: list[list[str]] = []
        self._jobs: list[TraceJob] = []
        self._totals = 0
        for row in self._table:
            if row.first_cell.rstrip(":").casefold() in _TOTALS:
                self._totals += 1
            elif len(self._jobs) != first:
                self._jobs.append(self._job(row))
            else:
                break
        if not self._jobs:
            raise InputError("there are no jobs under the headings", place=str(path))

    def _job(self, row: Row) -> TraceJob:
        name = row.value("name", file_name) if "name" in self._table.positions else None
        if "name" in self._table.positions and (name is None or self._lines.setdefault(name, row.line) != row.line):
            problem = f'"{name}" is on line {self._lines[name]} too' if name else "this cell is empty"
            raise InputError(
                f"{problem}; give each job one row and its own name, or remove the column", "name", place=row.place
            )
        self._submits.append(self._submit(row))
        self._reads.append(self._inputs(row))
        output_bytes = row.value("writes", units.parse_size)
        return TraceJob(
            0.0,
            row.value("compute", _duration) or 0.0,
            row.value("cpus", _count) or 1,
            row.value("estimate", _duration),
            name,
            writes={DEFAULT_OUTPUT: output_bytes} if output_bytes else None,
            after=tuple(row.texts("after")),
            site=row.text("site") or None,
        )

    def _submit(self, row: Row) -> float | Date:
        if date := DATE.fullmatch(row.text("submit")):
            return Date((int(date[1]), int(date[3]), int(date[4])), date[5] or "00:00", row.place)
        if "submit" in self._table.positions and not row.text("submit"):
            raise InputError("this cell is empty; fill it, or remove the column", "submit", place=row.place)
        if re.search(r"[A-Za-z]{3}.*\d{4}|\d{4}.*[A-Za-z]{3}.*\d", row.text("submit")):
            raise InputError("write a date with numbers alone, as 2026-03-01 08:00:00", "submit", place=row.place)
        try:
            return row.value("submit", _duration) or 0.0
        except InputError as error:
            if re.fullmatch(r"[34]\d{4}([.,]\d+)?", row.text("submit")):
                error.problem += '. If it is a spreadsheet\'s number for a date, the heading is "submit (d)"'
            raise

    def _inputs(self, row: Row) -> list[str]:
        files = row.texts("reads")
        if "size" not in self._table.positions:
            return files
        sizes = row.values("size", units.parse_size)
        files = files or [f"line-{row.line}"] * (len(sizes) == 1 and sizes[0] > 0)
        if files and len(sizes) != len(files):
            counts = f"{counted(len(files), 'input')} and {counted(len(sizes), 'size')}"
            problem = f'this has {counts}; give a size for each, with "|" between several'
            raise InputError(problem, "size", place=row.place)
        for file, size_bytes in zip(files, sizes, strict=False):
            if (known := self._sizes.setdefault(file, size_bytes)) != size_bytes:
                problem = f'"{file}" had {known:,} bytes before, and here {size_bytes:,}; give its whole size'
                raise InputError(problem, "size", place=row.place)
        return files

    def trace(self) -> Trace:
        dataset, safe = dataset_name(self._path), safe_names(self._sizes)
        files = {file: None for some in self._reads for file in some}
        entries = {file: ReadEntry(file=f"{dataset}/{safe[file]}" if safe else file) for file in files}
        for job in self._jobs:
            if unknown := [name for name in job.after if name not in self._lines]:
                place = f"{self._path}:{self._lines[job.name]}" if job.name else str(self._path)
                raise InputError(
                    f'there is no job "{unknown[0]}"; {suggestion(unknown[0], self._lines)}', "after", place=place
                )
        submits_s, notes = self._submit_times()
        jobs = tuple(
            replace(job, submit_s=submit_s, reads=tuple(map(entries.__getitem__, reads)))
            for job, submit_s, reads in zip(self._jobs, submits_s, self._reads, strict=True)
        )
        if self._table.unused:
            notes.append(
                f"these columns are not used: {', '.join(self._table.unused)}; known are {', '.join(_COLUMNS)}"
            )
        notes += [f"{counted(self._totals, 'row')} of totals skipped"] * bool(self._totals)
        notes += ["the run times are taken as computing alone, and I/O is added to them"] * bool(files)
        brought = {dataset: Brought({safe[file]: size for file, size in self._sizes.items()})} if safe else {}
        return Trace(jobs, self._totals, tuple(f"{self._path.name}: {note}" for note in notes), brought)

    def _submit_times(self) -> tuple[list[float], list[str]]:
        dates = [each for each in self._submits if isinstance(each, Date)]
        if dates and len(dates) < len(self._submits):
            raise InputError(
                "some rows have a date, and others a duration; use one kind", "submit", place=dates[0].place
            )
        times_s = timestamps(dates) if dates else [each for each in self._submits if isinstance(each, float)]
        start_s = min(times_s)
        return [each - start_s for each in times_s], ["submit times count from the earliest"] * bool(start_s)


def _duration(text: str) -> float:
    if clock := _CLOCK_TIME.fullmatch(text):
        days, hours, minutes, seconds = (float((part or "0").replace(",", ".")) for part in clock.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    if re.fullmatch(r"\d+:\d\d", text):
        raise ValueError(f'"{text}" could be hours and minutes, or minutes and seconds; write H:MM:SS')
    return units.parse_duration(text)


def _count(text: str) -> int:
    if not re.fullmatch(r"[1-9]\d{0,8}(\.0*)?", text):
        raise ValueError(f'"{text}" is not a whole number above 0')
    return int(float(text))
