"""Jobs from Standard Workload Format (SWF) traces, as in the Parallel Workloads Archive."""

import math
from dataclasses import replace
from pathlib import Path

from testbed.formats.files.text import read_text
from testbed.model.errors import InputError, counted
from testbed.model.file.jobs import JOB_LIMIT
from testbed.model.resolved.workload.job_list import JobList, ListedJob

_FIELD_COUNT = 18
_SUBMIT, _RUN, _ALLOCATED_CPUS, _REQUESTED_CPUS, _REQUESTED_TIME, _PRECEDING_JOB = 1, 3, 4, 7, 8, 16


def read_swf(path: Path, first: int | None = None) -> JobList:
    """Return the trace's jobs, or the `first` that can be run, with the earliest submitted at time 0."""
    jobs: list[ListedJob] = []
    no_run_time = no_submit_time = no_cpus = preceded = 0
    # Headers name people in many encodings, and only the numbers matter.
    text = read_text(path, errors="replace")
    if first is None and text.count("\n") - text.count(";") > JOB_LIMIT:
        raise InputError(f"it has more than the limit of {JOB_LIMIT:,} jobs; take some with first:", place=str(path))
    for number, line in enumerate(text.splitlines(), 1):
        fields = line.partition(";")[0].split()
        if not fields:
            continue
        values = _numbers(fields, f"{path}:{number}")
        if values[_RUN] < 0:
            no_run_time += 1
        elif values[_SUBMIT] < 0:
            no_submit_time += 1
        else:
            cpus = next((values[field] for field in (_ALLOCATED_CPUS, _REQUESTED_CPUS) if values[field] > 0), 0)
            if not cpus:
                no_cpus += 1
            if values[_PRECEDING_JOB] > 0:
                preceded += 1
            estimate_s = values[_REQUESTED_TIME] if values[_REQUESTED_TIME] > 0 else None
            jobs.append(ListedJob(values[_SUBMIT], values[_RUN], math.ceil(cpus) or 1, estimate_s))
        if len(jobs) == first:
            break
    if not jobs:
        raise InputError("no job here has both a submit time and a run time", place=str(path))
    start_s = min(job.submit_s for job in jobs)
    wide = [job.cpus for job in jobs if job.cpus > 1]
    remarks = {
        "skipped for an unknown run time": no_run_time,
        "skipped for an unknown submit time": no_submit_time,
        "with no CPU count taken to need 1 CPU": no_cpus,
        f"of several CPUs (up to {max(wide, default=0)}) will each need one worker with that many; "
        "cpus: 1 in the job entry runs them all on one": len(wide),
        "with a preceding job (field 17) will not wait for it": preceded,
    }
    notes = [f"{counted(count, 'job')} {remark}" for remark, count in remarks.items() if count]
    if start_s:
        notes.append(f"submit times count from the earliest, {start_s:.15g} s")
    if first is not None and len(jobs) < first:
        notes.append(f"the first {first:,} jobs were asked for, but there are only {len(jobs):,}")
    return JobList(
        tuple(replace(job, submit_s=job.submit_s - start_s) for job in jobs),
        no_run_time + no_submit_time,
        tuple(f"{path.name}: {note}" for note in notes),
    )


def _numbers(fields: list[str], place: str) -> list[float]:
    if len(fields) < _FIELD_COUNT:
        raise InputError(
            f"a job needs {_FIELD_COUNT} numbers separated by spaces, but this line has {counted(len(fields), 'field')}"
            '; mend it, or begin it with ";" if it is a comment. The file must be UTF-8 or ASCII',
            place=place,
        )
    values = []
    for position, field in enumerate(fields[:_FIELD_COUNT], 1):
        try:
            values.append(float(field))
        except ValueError:
            values.append(math.nan)
        if not math.isfinite(values[-1]):
            raise InputError(
                f'field {position} is "{field[:40]}"; write a plain number, or -1 for unknown', place=place
            )
    return values
