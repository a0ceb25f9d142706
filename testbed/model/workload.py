"""Expands an experiment's job entries into single jobs, and checks how they depend on each other."""

import graphlib
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from testbed.model.catalogue import Catalogue
from testbed.model.commands import placeholders
from testbed.model.datasets import File
from testbed.model.errors import InputError, suggestion, under
from testbed.model.jobs import JOB_LIMIT, Command, Input, Job, JobEntry, Task, Trace, TraceJob
from testbed.model.network import Network


@dataclass(frozen=True)
class _Group:
    """The jobs of one entry."""

    name: str
    entry: JobEntry
    job_names: list[str]
    each: Sequence[File]
    traced: Sequence[TraceJob]


def expand(
    entries: Sequence[JobEntry],
    traces: Mapping[int, Trace],
    catalogue: Catalogue,
    network: Network,
    folder: Path,
    seed: int,
) -> list[Task]:
    """`traces` holds what each `from:` named, by the entry's position. `folder` is where commands start."""
    groups: list[_Group] = []
    members: dict[str, list[str]] = {}  # What a name in `after` stands for.
    for position, entry in enumerate(entries):
        with under(position):
            group = _group(entry, position, traces.get(position), catalogue)
            if len(members) + len(group.job_names) > JOB_LIMIT + len(entries):
                raise InputError(f"an experiment may have at most {JOB_LIMIT:,} jobs")
            for name, jobs in ({group.name: group.job_names} | {job: [job] for job in group.job_names}).items():
                if members.setdefault(name, jobs) is not jobs:
                    raise InputError(f'"{name}" names another job too; give each its own name', "name")
            for job in group.job_names:
                for output, size_bytes in entry.writes.items():
                    catalogue.add_output(job, output, size_bytes)
            groups.append(group)
    tasks = []
    for position, group in enumerate(groups):
        with under(position):
            tasks += _tasks(group, members, catalogue, network, folder, seed)
    try:
        graphlib.TopologicalSorter({task.job.name: task.job.after for task in tasks if task.job.after}).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        position = next(position for position, group in enumerate(groups) if cycle[0] in group.job_names)
        raise InputError(f"these jobs wait for each other: {' -> '.join(cycle)}; break the cycle", position) from None
    return tasks


def _group(entry: JobEntry, position: int, trace: Trace | None, catalogue: Catalogue) -> _Group:
    name = entry.name or f"job{position}"
    with under("each"):
        each = catalogue.matching(entry.each) if entry.each is not None else []
    traced = trace.jobs if trace else ()
    count = entry.count or len(each) or len(traced)
    return _Group(name, entry, [f"{name}-{index}" for index in range(count)] or [name], each, traced)


def _tasks(
    group: _Group,
    members: Mapping[str, list[str]],
    catalogue: Catalogue,
    network: Network,
    folder: Path,
    seed: int,
) -> list[Task]:
    entry = group.entry
    with under("site"):
        site = network.site(entry.site).name if entry.site is not None else None
    command = _command(entry, folder)
    rng = random.Random(f"{seed}/reads/{group.name}")
    output_bytes = sum(entry.writes.values())
    tasks = []
    for index, name in enumerate(group.job_names):
        inputs = [Input(group.each[index].name, group.each[index].size_bytes)] if group.each else []
        for position, read in enumerate(entry.reads):
            with under("reads", position):
                inputs += catalogue.inputs(read, index, rng)
        parents = [catalogue.writers[read.file] for read in inputs if read.file in catalogue.writers]
        for parent in (parent.replace("{index}", str(index)) for parent in entry.after):
            if parent not in members:
                raise InputError(f'there is no job "{parent}"; {suggestion(parent, members)}', "after")
            parents += members[parent]
        own = group.traced[index] if group.traced else TraceJob(index * (entry.every or 0), entry.compute or 0, 1, None)
        job = Job(
            name=name,
            group=group.name,
            index=index,
            submit_s=entry.submit + own.submit_s,
            cpus=entry.cpus or own.cpus,
            site=site,
            inputs=tuple(inputs),
            output_bytes=output_bytes,
            estimate_s=own.estimate_s if entry.estimate is None else entry.estimate,
            after=tuple(dict.fromkeys(parents)),
        )
        tasks.append(Task(job, own.run_s, entry.burn, entry.writes, command, entry.timeout))
    return tasks


def _command(entry: JobEntry, folder: Path) -> Command | None:
    if entry.command is None:
        return None
    if placeholders(entry.command) - {"index"} and entry.each is None and not entry.reads:
        raise InputError("{file} and {name} stand for the job's first input; add each: or reads:", "command")
    return Command(entry.command, str(folder / Path(entry.cwd or ".").expanduser()), entry.env or {})
