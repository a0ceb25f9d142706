"""Jobs from an OptorSim job file (EU DataGrid), drawn from the job types that the file describes."""

import math
import random
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from testbed.formats.files.optorsim_rows import OptorSimRow, read_rows
from testbed.model.errors import InputError, counted, suggestion
from testbed.model.file.ads import JobAd, literal
from testbed.model.file.jobs import ReadEntry
from testbed.model.resolved.datasets import DatasetContents
from testbed.model.resolved.workload.job_list import JobList, ListedJob

DATASET = "optorsim"
DEFAULT_JOB_COUNT = 100
_TABLES = ("filetable", "jobtable", "cescheduletable", "jobselectionprobability", "jobexecutiontime", "filesetfraction")


def read_jobs(path: Path, count: int | None, seed: int) -> JobList:
    """Return `count` jobs, each of a type drawn by the file's probabilities."""
    tables = _tables(path)
    sizes = {name: round(row.numbers(start=1, least=1)[0] * 1e6) for name, row in tables["filetable"].items()}
    types = tables["jobtable"]
    _check_names(types, sizes, slice(1, None))
    _check_names(tables["cescheduletable"], types, slice(1, None))
    for table in _TABLES[3:]:
        _check_names(tables[table], types, slice(1))
    if wrong := [row for name, row in tables["filetable"].items() if "/" in name or name in (".", "..")]:
        raise InputError('a file\'s name may not hold "/"', place=wrong[0].place)
    chances = {name: row.numbers(start=1, least=1)[0] for name, row in tables["jobselectionprobability"].items()}
    if not math.isclose(sum(chances.values()), 1, abs_tol=0.011):
        raise InputError(f"the jobs' probabilities add up to {sum(chances.values()):g}, not to 1", place=str(path))
    ads = {name: _ad(name, tables["cescheduletable"]) for name in types}
    reads = {name: ReadEntry(file=f"{DATASET}/{name}") for name in sizes}
    rng, jobs = random.Random(f"{seed}/optorsim"), []
    for name in rng.choices(list(chances), list(chances.values()), k=count or DEFAULT_JOB_COUNT):
        files = types[name].words[1:]
        if (row := tables["filesetfraction"].get(name)) and (share := row.numbers(start=1, least=1)[0]) < 1:
            wanted = max(1, round(share * len(files)))
            start = rng.randint(0, max(0, len(files) - wanted))
            files = files[start : start + wanted]
        latency_s = per_mb_s = 0.0
        if row := tables["jobexecutiontime"].get(name):
            latency_s, per_mb_s, *_ = row.numbers(start=1, least=2)
        run_s = sum(latency_s + per_mb_s * sizes[file] / 1e6 for file in files)
        inputs = tuple(reads[file] for file in files)
        jobs.append(ListedJob(submit_s=0.0, run_s=run_s, cpus=1, estimate_s=run_s, reads=inputs, ad=ads[name]))
    notes = []
    if not count:
        notes.append(f"{counted(len(types), 'job type')}; the file gives no count, so count: is {DEFAULT_JOB_COUNT}")
    if untimed := [name for name in chances if name not in tables["jobexecutiontime"]]:
        notes.append(f"no execution time is given for {', '.join(untimed)}, which will only read")
    return JobList(tuple(jobs), 0, tuple(f"{path.name}: {note}" for note in notes), {DATASET: DatasetContents(sizes)})


def _tables(path: Path) -> dict[str, dict[str, OptorSimRow]]:
    """Return the rows of each of the file's tables, by their first word."""
    tables: dict[str, dict[str, OptorSimRow]] = defaultdict(dict)
    name = None
    for row in read_rows(path):
        if begin := re.fullmatch(r"\\begin\{(\w+)\}", "".join(row.words), re.IGNORECASE):
            if (name := begin[1].lower()) not in _TABLES:
                raise InputError(f'there is no table "{name}"; {suggestion(name, _TABLES)}', place=row.place)
        elif row.words[0].lower().startswith("\\end"):
            name = None
        elif name is None:
            raise InputError("this row is outside any \\begin{TABLE} and \\end", place=row.place)
        elif tables[name].setdefault(row.words[0], row) is not row:
            raise InputError(f'"{row.words[0]}" is in this table twice; keep one', place=row.place)
    if name is not None:
        raise InputError(f"the table {name} has no \\end; the file may be cut short", place=str(path))
    if missing := [table for table in ("filetable", "jobtable", "jobselectionprobability") if not tables[table]]:
        raise InputError(f"an OptorSim job file needs the table {missing[0]}", place=str(path))
    return tables


def _check_names(table: dict[str, OptorSimRow], known: dict[str, Any], words: slice) -> None:
    for row in table.values():
        if unknown := [word for word in row.words[words] if word not in known]:
            raise InputError(f'"{unknown[0]}" is not defined; {suggestion(unknown[0], known)}', place=row.place)


def _ad(name: str, schedule: dict[str, OptorSimRow]) -> JobAd:
    sites = [f"site{site}" for site, row in schedule.items() if name in row.words[1:]]
    return JobAd({"jobtype": literal(name)}, f"member(Site, {literal(sites)})" if schedule else None)
