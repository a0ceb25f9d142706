"""From the broker's commands to agents' orders, scaled down to what is really done."""

import posixpath
from collections.abc import Mapping
from dataclasses import asdict

from agents import control
from agents.control import MOUNT_POINT, SITE_FOLDER
from testbed.broker.commands import (
    CallService,
    CancelCopy,
    Command,
    CopyFiles,
    KillJob,
    ReadFrom,
    RemoveFiles,
    RunJob,
    SendOutput,
)
from testbed.engines.live.hosts import Hosts
from testbed.engines.live.job_files import folder_of, log_of, spool_of
from testbed.engines.live.patience import patience_s
from testbed.model import commands
from testbed.model.datasets import OUTPUTS, dataset_of
from testbed.model.experiment import Experiment
from testbed.model.host_names import broker_name


class Orders:
    def __init__(self, experiment: Experiment, hosts: Hosts) -> None:
        self._experiment, self._hosts = experiment, hosts
        self._datasets = {dataset.name: dataset for dataset in experiment.datasets}
        self._located = experiment.locates_reads
        self._frozen = {host for event in experiment.events for host in event.freeze or ()}
        self._patience_s = patience_s(experiment)

    def message_for(self, command: Command) -> tuple[str, Mapping[str, object]]:
        """The host to tell, and what."""
        match command:
            case RunJob():
                return command.worker, self._run(command)
            case ReadFrom():
                return command.run.worker, self._source(command)
            case KillJob(run):
                return run.worker, {"kind": "kill", "job": run.task.job.name, "attempt": run.attempt}
            case CallService():
                return broker_name(self._experiment.broker), {"kind": "request", **asdict(command)}
            case CopyFiles():
                return command.site, self._copy(command)
            case CancelCopy(site, copy, cancelled):
                return site, control.CancelOrder(kind="cancel", copy=copy, files=list(cancelled))
            case RemoveFiles(site, dataset, files):
                return site, control.RemoveOrder(kind="remove", dataset=dataset, files=list(files) if files else None)
            case SendOutput(run) if run.spool:
                job, broker = run.task.job.name, self._experiment.broker
                return run.spool, control.SendOrder(
                    kind="send",
                    job=job,
                    attempt=run.attempt,
                    folder=spool_of(run),
                    site=broker,
                    target=f"{OUTPUTS}/{folder_of(run)}",
                )
        raise TypeError(f"no agent takes {command}")

    def _run(self, run: RunJob) -> control.Order:
        task, job, scale = run.task, run.task.job, self._experiment.scale
        reads = []
        for read, sources in zip(job.inputs, run.sources, strict=True):
            # Both ends are scaled, so that a range that ends with its file still does.
            start, end = scale.real_bytes(read.offset), scale.real_bytes(read.offset + read.size_bytes)
            length = None if read.whole else end - start
            reads.append(control.Read(file=read.file, sources=list(sources), offset=start, length=length))
        out = f"{MOUNT_POINT}/{self._experiment.broker}/{OUTPUTS}/{folder_of(run)}"
        if run.spool:
            out = f"{MOUNT_POINT}/{run.spool}/{SITE_FOLDER}/{spool_of(run)}"
        env = {}
        if task.command:
            env = {name: commands.expand_macros(text, run.macros) for name, text in task.command.env.items()}
            env |= {"TESTBED_OUT": out, "TESTBED_JOB": job.name, "TESTBED_WORKER": run.worker}
        return control.Order(
            kind="run",
            job=job.name,
            attempt=run.attempt,
            command=self._command(run),
            cwd=self._hosts.start_folder(run.worker, task.command.cwd) if task.command else "/",
            env=env,
            reads=reads,
            compute_s=scale.real_s(run.compute_s),
            burn=task.entry.burn,
            sends=[control.Message(job=to, worker=at, size_bytes=scale.real_bytes(size)) for to, at, size in run.sends],
            writes={f"{out}/{name}": scale.real_bytes(size_bytes) for name, size_bytes in task.writes.items()},
            timeout_s=task.entry.timeout and scale.real_s(task.entry.timeout),
            log=log_of(run),
            located=self._located and bool(reads),
            guarded={dataset: list(sites) for dataset, sites in run.guarded.items()},
            fallbacks=control.Fallbacks(sites=run.fallbacks.sites, lost=run.fallbacks.lost) if run.fallbacks else None,
            spool=out if run.spool else None,
            may_freeze=run.worker in self._frozen,
            patience_s=self._patience_s,
        )

    def _command(self, run: RunJob) -> str | None:
        job, command = run.task.job, run.task.command
        if command is None:
            return None
        paths = [f"{MOUNT_POINT}/{sites[0]}/{read.file}" for read, sites in zip(job.inputs, run.sources, strict=True)]
        values = {"index": str(job.index)} | ({"file": paths[0], "name": posixpath.basename(paths[0])} if paths else {})
        text = commands.fill(command.template, values, run.macros)
        if command.sandbox:
            return commands.in_sandbox(
                text, f"{self._hosts.work_folder(run.worker)}/{job.name}.{run.attempt}", paths, command.outputs
            )
        return text

    def _source(self, answer: ReadFrom) -> control.Source:
        run, job = answer.run, answer.run.task.job
        run.sources[answer.index] = (answer.source,)
        return control.Source(
            kind="source",
            job=job.name,
            attempt=run.attempt,
            site=answer.source,
            dataset=dataset_of(job.inputs[answer.index].file),
            command=self._command(run) if answer.index == len(job.inputs) - 1 else None,
        )

    def _copy(self, copy: CopyFiles) -> control.CopyOrder:
        dataset, parts = self._datasets[copy.dataset], []
        for source, files in copy.files.items():
            if copy.staging:
                skipped = list({file.name for file in dataset.files}.difference(files))
                parts.append(control.CopyPart(source=source, path=dataset.name, target=dataset.name, skipped=skipped))
            else:
                parts.append(
                    control.CopyPart(source=source, path=copy.read_as or files[0], target=files[0], skipped=[])
                )
        files = [file for some in copy.files.values() for file in some]
        return control.CopyOrder(
            kind="copy", copy=copy.copy, dataset=dataset.name, files=files, parts=parts, streams=copy.streams
        )
