"""WfCommons workflow instances (WfFormat 1.0 to 1.5) as jobs whose files flow from task to task."""

import graphlib
import math
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from testbed.formats.files.text import read_text
from testbed.formats.jobs.names import dataset_name, safe_names
from testbed.model.errors import InputError, counted, suggestion
from testbed.model.file.jobs import ReadEntry
from testbed.model.resolved.datasets import OUTPUTS, DatasetContents
from testbed.model.resolved.workload.job_list import JobList, ListedJob

_VERSIONS = tuple(f"1.{minor}" for minor in range(6))
_Amount = Annotated[float, msgspec.Meta(ge=0, le=1e18)]


class _File(msgspec.Struct, rename="camel"):
    """A file in a WfFormat instance, with the keys of every version."""

    id: str | None = None
    name: str = ""
    link: Literal["input", "output"] = "input"
    size: _Amount | None = None
    size_in_bytes: _Amount | None = None


class _Task(msgspec.Struct, rename="camel"):
    """A WfFormat task, with the keys of every version, and of both halves of version 1.5."""

    name: str = ""
    id: str | None = None
    parents: list[str] = []
    children: list[str] = []
    files: list[_File] = []
    input_files: list[str] = []
    output_files: list[str] = []
    runtime: _Amount | None = None
    runtime_in_seconds: _Amount | None = None
    cores: _Amount | None = None
    core_count: _Amount | None = None


class _Half(msgspec.Struct):
    """The `specification` or the `execution` of a workflow, into which version 1.5 splits each task."""

    tasks: list[_Task] = []
    files: list[_File] = []


class _Workflow(msgspec.Struct):
    """The `workflow` object of an instance. Each version fills only some of these keys."""

    jobs: list[_Task] = []
    tasks: list[_Task] = []
    specification: _Half | None = None
    execution: _Half = msgspec.field(default_factory=_Half)


class _Instance(msgspec.Struct, rename="camel"):
    """A whole WfFormat file."""

    schema_version: str
    workflow: _Workflow


def read_wfformat(path: Path) -> JobList:
    try:
        instance = msgspec.json.decode(read_text(path), type=_Instance)
        if instance.schema_version not in _VERSIONS:
            raise InputError(f"WfFormat {instance.schema_version} is not known; {_VERSIONS[0]} to {_VERSIONS[-1]} are")
        return _job_list(_tasks_of(instance.workflow), path)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"this is not a WfFormat instance: {error}", place=str(path)) from None
    except InputError as error:
        error.place = error.place or str(path)
        raise


def _tasks_of(workflow: _Workflow) -> dict[str, _Task]:
    """Return the tasks by the names that `parents` uses, each with its own files and run time, as before 1.5."""
    tasks: dict[str, _Task] = {}
    for task in workflow.specification.tasks if workflow.specification else workflow.tasks or workflow.jobs:
        key = task.id if workflow.specification and task.id else task.name
        if tasks.setdefault(key, task) is not task:
            raise InputError(f'two tasks are called "{key}"; give each its own name')
    if not tasks:
        raise InputError("this workflow has no tasks")
    if workflow.specification:
        sizes = {file.id: file.size_in_bytes for file in workflow.specification.files}
        for task in tasks.values():
            task.files = [
                *(_File(name=name, link="input", size=sizes.get(name)) for name in task.input_files),
                *(_File(name=name, link="output", size=sizes.get(name)) for name in task.output_files),
            ]
        for ran in (ran for ran in workflow.execution.tasks if ran.id in tasks):
            tasks[str(ran.id)].runtime, tasks[str(ran.id)].cores = ran.runtime_in_seconds, ran.core_count
    return tasks


def _parents_of(tasks: dict[str, _Task]) -> dict[str, dict[str, None]]:
    """Return each task's parents, in order, from both `parents` and `children`."""
    keys = {task.id: key for key, task in tasks.items() if task.id} | {key: key for key in tasks}
    parents: dict[str, dict[str, None]] = {key: {} for key in tasks}
    for key, task in tasks.items():
        for role, names in (("parent", task.parents), ("child", task.children)):
            for name in names:
                if name not in keys:
                    raise InputError(f'{key} has the {role} "{name}", which is no task; {suggestion(name, tasks)}')
                if role == "parent":
                    parents[key][keys[name]] = None
                else:
                    parents[keys[name]][key] = None
    return parents


def _job_list(tasks: dict[str, _Task], path: Path) -> JobList:
    parents = _parents_of(tasks)
    writers: dict[str, list[str]] = defaultdict(list)
    sizes: dict[str, int] = {}
    conflicting = set()
    for key, task in tasks.items():
        for file in task.files:
            if (size := file.size if file.size_in_bytes is None else file.size_in_bytes) is None:
                raise InputError(f'{key} uses "{file.name}", which has no size')
            if sizes.get(file.name, size) != size:
                conflicting.add(file.name)
            sizes[file.name] = max(round(size), sizes.get(file.name, 0))
            if file.link == "output" and key not in writers[file.name]:
                writers[file.name].append(key)
    jobs, files = safe_names(tasks), safe_names(sizes)
    dataset, title = dataset_name(path), path.name
    brought, listed, implied = {}, [], 0
    for key, task in tasks.items():
        reads = []
        for name in dict.fromkeys(file.name for file in task.files if file.link == "input"):
            others = [writer for writer in writers.get(name, ()) if writer != key]
            candidates = [writer for writer in others if writer in parents[key]] or others
            if len(candidates) > 1:
                raise InputError(
                    f'{key} reads "{name}", which both {candidates[0]} and {candidates[1]} write; rename one'
                )
            if candidates:
                if candidates[0] not in parents[key]:
                    implied += 1
                    parents[key][candidates[0]] = None
                reads.append(ReadEntry(file=f"{OUTPUTS}/{jobs[candidates[0]]}/{files[name]}"))
            else:
                brought[files[name]] = sizes[name]
                reads.append(ReadEntry(file=f"{dataset}/{files[name]}"))
        if (run_s := task.runtime if task.runtime_in_seconds is None else task.runtime_in_seconds) is None:
            raise InputError(f"{key} has no run time; only instances that record an execution can be run")
        writes = {files[file.name]: sizes[file.name] for file in task.files if file.link == "output"}
        after, cpus = tuple(jobs[parent] for parent in parents[key]), math.ceil(task.cores or task.core_count or 1)
        listed.append(
            ListedJob(
                submit_s=0.0,
                run_s=run_s,
                cpus=cpus,
                estimate_s=run_s,
                name=jobs[key],
                reads=tuple(reads),
                writes=writes,
                after=after,
            )
        )
    try:
        graphlib.TopologicalSorter(parents).prepare()
    except graphlib.CycleError as error:
        raise InputError(f"these tasks wait for each other: {' -> '.join(error.args[1])}; break the cycle") from None
    notes = ["recorded run times include the tasks' own I/O, and are all taken as computing"]
    if conflicting:
        notes.append(f"{counted(len(conflicting), 'file')} with several sizes taken to have the largest")
    if implied:
        notes.append(f"{counted(implied, 'task')} made to wait for the writer of an input too")
    datasets = {dataset: DatasetContents(brought)} if brought else {}
    return JobList(tuple(listed), 0, tuple(f"{title}: {note}" for note in notes), datasets, is_workflow=True)
