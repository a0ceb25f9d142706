"""`testbed check`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from testbed.formats.experiment.study import Study
from testbed.formats.jobs.job_files import is_job_file, read_job_file
from testbed.model.errors import InputError, counted
from testbed.model.resolved.datasets import OUTPUTS
from testbed.model.resolved.experiment import Experiment
from testbed.model.units import format_duration, format_size
from testbed.plugins.loader import load_policy, load_replication
from testbed.studies.runner import check_experiment

Facts = dict[str, Any]


def check_file(path: Path, settings: Sequence[str], as_json: bool) -> None:
    if is_job_file(path) and settings:
        raise InputError("a file of jobs has no keys to set; name it in an experiment", place=f"--set {settings[0]}")
    facts = _trace_facts(path) if is_job_file(path) else _study_facts(Study(path, settings))
    print(json.dumps(facts) if as_json else "\n".join(_describe(path, facts)))


def _trace_facts(path: Path) -> Facts:
    trace = read_job_file(path)
    sizes = {f"{name}/{file}": size for name, each in trace.datasets.items() for file, size in each.sizes.items()}
    sizes_of_all = sizes | {
        f"{OUTPUTS}/{job.name}/{file}": size for job in trace.jobs for file, size in (job.writes or {}).items()
    }
    reads = (read.length or sizes_of_all.get(read.file or "", 0) for job in trace.jobs for read in job.reads)
    return {
        "kind": "jobs",
        "jobs": len(trace.jobs),
        "skipped": trace.skipped,
        "compute_s": sum(job.run_s for job in trace.jobs),
        "dependencies": sum(len(job.after) for job in trace.jobs),
        **({"files": len(sizes), "file_bytes": sum(sizes.values()), "read_bytes": sum(reads)} if sizes else {}),
        "notes": trace.notes,
    }


def _study_facts(study: Study) -> Facts:
    """Every combination is checked, and the first is described."""
    facts: Facts = {}
    notes: list[str] = []
    for run in (run for run in study.runs if run.repeat == 0):
        experiment = study.experiment(run, require_rates=not study.is_topology)
        with study.locating():
            load_policy(experiment)
            load_replication(experiment)
        notes += experiment.notes
        if not study.is_topology:
            try:
                check_experiment(experiment)
            except InputError as error:
                notes.append(f"`testbed run` will refuse this: {error}")
        if not facts:
            facts = {"kind": "topology" if study.is_topology else "experiment", **_topology_facts(experiment)}
            facts |= {} if study.is_topology else _job_facts(experiment) | {"runs": len(study.runs)}
    return facts | {"notes": list(dict.fromkeys(notes))}


def _topology_facts(experiment: Experiment) -> Facts:
    network = experiment.network
    return {
        "sites": len(network.sites),
        "links": len(network.pairs),
        "workers": network.worker_count,
        "pieces": network.routing.pieces,
        "host_names": {site.label: site.name for site in network.sites.values()},
    }


def _job_facts(experiment: Experiment) -> Facts:
    files = [file for dataset in experiment.datasets for file in dataset.files]
    return {
        "broker": experiment.broker,
        "files": len(files),
        "file_bytes": sum(file.size_bytes for file in files),
        "read_bytes": sum(read.size_bytes for spec in experiment.specs for read in spec.job.inputs),
        "jobs": len(experiment.specs),
        "skipped": experiment.skipped_jobs,
        "compute_s": sum(spec.compute_s for spec in experiment.specs),
        "dependencies": sum(len(spec.job.after) for spec in experiment.specs),
    }


def _describe(path: Path, facts: Facts) -> list[str]:
    lines = [f"{path}: {facts['kind']}" + (f", {counted(facts['runs'], 'run')}" if "runs" in facts else "")]
    if "sites" in facts:
        lines.append("  " + ", ".join(counted(facts[f"{noun}s"], noun) for noun in ("site", "link", "worker")))
        if len(pieces := facts["pieces"]) > 1:
            apart = "; ".join(", ".join(piece) for piece in pieces[1:])
            lines.append(f"  in {len(pieces)} pieces; these are cut off from the largest: {apart}")
        names = (name if name == label else f"{name} ({label})" for label, name in facts["host_names"].items())
        lines.append(f"  host names: {', '.join(names)}")
    if "files" in facts:
        broker = f"broker at {facts['broker']}; " if "broker" in facts else ""
        files = f"{counted(facts['files'], 'file')}, {format_size(facts['file_bytes'])}"
        lines.append(f"  {broker}{files}; the jobs' declared reads come to {format_size(facts['read_bytes'])}")
    if "jobs" in facts:
        lines.append(
            f"  {counted(facts['jobs'], 'job')}, {facts['skipped']:,} skipped; {format_duration(facts['compute_s'])} "
            f"of declared computing; dependencies: {facts['dependencies']:,}"
        )
    return lines + [f"  note: {note}" for note in facts["notes"]]
