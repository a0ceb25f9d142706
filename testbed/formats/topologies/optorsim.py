"""OptorSim's grid and job files (EU DataGrid). Its sites are numbered, and here are `site0`, `site1`, ..."""

import math
import random
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from testbed.formats.files.text import read_text
from testbed.model.errors import InputError, counted, suggestion
from testbed.model.file.ads import JobAd, literal
from testbed.model.file.jobs import ReadEntry
from testbed.model.resolved.datasets import Brought
from testbed.model.resolved.jobs import Trace, TraceJob

DATASET = "optorsim"
DEFAULT_JOB_COUNT = 100
_TABLES = ("filetable", "jobtable", "cescheduletable", "jobselectionprobability", "jobexecutiontime", "filesetfraction")


@dataclass(frozen=True)
class _Row:
    words: list[str]
    place: str

    def numbers(self, start: int = 0, least: int = 0) -> list[float]:
        if len(self.words) < start + least:
            raise InputError(
                f"expected {counted(start + least, 'column')}, but found {len(self.words)}", place=self.place
            )
        for column, word in enumerate(self.words[start:], start + 1):
            if not re.fullmatch(r"([0-9]{1,15}\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9])?", word):
                raise InputError(f'column {column} is "{word[:40]}"; write a plain number, 0 or more', place=self.place)
        return [float(word) for word in self.words[start:]]


def _rows(path: Path) -> Iterator[_Row]:
    # Comments name people and places in many encodings, and are not read.
    for number, line in enumerate(read_text(path, errors="replace").splitlines(), 1):
        if words := line.partition("#")[0].split():
            yield _Row(words, f"{path}:{number}")


def is_job_file(path: Path) -> bool:
    return any(row.words[0].startswith("\\begin") for row in _rows(path))


def read_grid(path: Path, delay: str) -> tuple[dict[str, Any], list[str]]:
    """The topology, and what was assumed."""
    rows, sites, rates = list(_rows(path)), {}, []
    if not rows or any("=" in word or "," in word for word in rows[0].words) or is_job_file(path):
        raise InputError(
            "this is no OptorSim grid file, whose rows are numbers; of OptorSim's files, only a grid (as topology:) "
            "and its jobs (under jobs: from:) are read",
            place=rows[0].place if rows else str(path),
        )
    for number, row in enumerate(rows):
        workers, speed, elements, *rest = row.numbers(least=3)
        sizes, own_rates = rest[: len(rest) - len(rows)], rest[len(rest) - len(rows) :]
        if len(rest) < len(rows) or not (len(sizes) == elements or (not elements and sizes == [0])):
            raise InputError(
                f"expected workers, speed, the number of storage elements, a size for each, and {len(rows)} rates, "
                f"one for each row; but there are {len(row.words)} columns",
                place=row.place,
            )
        if workers % 1 or (workers and not speed):
            raise InputError("a site needs a whole number of workers, with a speed above 0", place=row.place)
        settings = {"workers": int(workers), "speed": speed or 1, "storage": f"{sum(sizes)} MB", "lan": "unlimited"}
        sites[f"site{number}"] = settings
        rates.append(own_rates)
    links, one_way = [], 0
    for one in range(len(rows)):
        for other in range(one + 1, len(rows)):
            out, back = rates[one][other], rates[other][one]
            one_way += bool(out) != bool(back)
            if out or back:
                link = {"between": [f"site{one}", f"site{other}"], "rate": f"{out or back} Mbit/s", "delay": delay}
                links.append(link | {"back": {"rate": f"{back or out} Mbit/s"}})
    looped = sum(bool(row[number]) for number, row in enumerate(rates))
    notes = [f"the file gives no delays or LANs, so each link has {delay} and each LAN is unlimited"]
    notes += [f"{counted(one_way, 'link')} with a rate one way only taken to have it both ways"] * bool(one_way)
    notes += [f"{counted(looped, 'link')} from a site to itself skipped"] * bool(looped)
    return {"sites": sites, "links": links}, [f"{path.name}: {note}" for note in notes]


def read_jobs(path: Path, count: int | None, seed: int) -> Trace:
    """`count` jobs, each of a type drawn by the file's probabilities."""
    tables = _tables(path)
    sizes = {name: round(row.numbers(1, 1)[0] * 1e6) for name, row in tables["filetable"].items()}
    types = tables["jobtable"]
    for table, known, words in (("jobtable", sizes, slice(1, None)), ("cescheduletable", types, slice(1, None))):
        _check_names(tables[table], known, words)
    for table in _TABLES[3:]:
        _check_names(tables[table], types, slice(1))
    if wrong := [row for name, row in tables["filetable"].items() if "/" in name or name in (".", "..")]:
        raise InputError('a file\'s name may not hold "/"', place=wrong[0].place)
    chances = {name: row.numbers(1, 1)[0] for name, row in tables["jobselectionprobability"].items()}
    if not math.isclose(sum(chances.values()), 1, abs_tol=0.011):
        raise InputError(f"the jobs' probabilities add up to {sum(chances.values()):g}, not to 1", place=str(path))
    ads = {name: _ad(name, tables["cescheduletable"]) for name in types}
    reads = {name: ReadEntry(file=f"{DATASET}/{name}") for name in sizes}
    rng, jobs = random.Random(f"{seed}/optorsim"), []
    for name in rng.choices(list(chances), list(chances.values()), k=count or DEFAULT_JOB_COUNT):
        files = types[name].words[1:]
        if (row := tables["filesetfraction"].get(name)) and (share := row.numbers(1, 1)[0]) < 1:
            wanted = max(1, round(share * len(files)))
            files = files[(start := rng.randint(0, max(0, len(files) - wanted))) : start + wanted]
        latency_s, per_mb_s, *_ = row.numbers(1, 2) if (row := tables["jobexecutiontime"].get(name)) else (0.0, 0.0)
        run_s = sum(latency_s + per_mb_s * sizes[file] / 1e6 for file in files)
        jobs.append(TraceJob(0.0, run_s, 1, run_s, reads=tuple(reads[file] for file in files), ad=ads[name]))
    notes = [f"{counted(len(types), 'job type')}; the file gives no count, so count: is {DEFAULT_JOB_COUNT}"] * (
        not count
    )
    if untimed := [name for name in chances if name not in tables["jobexecutiontime"]]:
        notes.append(f"no execution time is given for {', '.join(untimed)}, which will only read")
    return Trace(tuple(jobs), 0, tuple(f"{path.name}: {note}" for note in notes), {DATASET: Brought(sizes)})


def _tables(path: Path) -> dict[str, dict[str, _Row]]:
    tables: dict[str, dict[str, _Row]] = defaultdict(dict)
    name = None
    for row in _rows(path):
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


def _check_names(table: dict[str, _Row], known: dict[str, Any], words: slice) -> None:
    for row in table.values():
        if unknown := [word for word in row.words[words] if word not in known]:
            raise InputError(f'"{unknown[0]}" is not defined; {suggestion(unknown[0], known)}', place=row.place)


def _ad(name: str, schedule: dict[str, _Row]) -> JobAd:
    sites = [f"site{site}" for site, row in schedule.items() if name in row.words[1:]]
    return JobAd({"jobtype": literal(name)}, f"member(Site, {literal(sites)})" if schedule else None)
