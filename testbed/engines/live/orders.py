"""Between the broker's terms and a worker's: the one place where a job is scaled down and back up."""

import os
import posixpath
import signal
from collections.abc import Iterator

from agents import control
from agents.control import MOUNT_POINT
from testbed.broker.broker import Report
from testbed.broker.ledger import RunJob
from testbed.model import commands, events
from testbed.model.datasets import OUTPUTS
from testbed.model.experiment import Experiment
from testbed.model.units import format_duration


def order_for(run: RunJob, experiment: Experiment) -> control.Order:
    task, job, scale = run.task, run.task.job, experiment.scale
    reads = []
    for read, sources in zip(job.inputs, run.sources, strict=True):
        # Both ends are scaled, so that a range that ends with its file still does.
        start, end = scale.real_bytes(read.offset), scale.real_bytes(read.offset + read.size_bytes)
        length = None if read.whole else end - start
        reads.append(control.Read(file=read.file, sources=list(sources), offset=start, length=length))
    out = f"{MOUNT_POINT}/{experiment.broker}/{OUTPUTS}/{job.name}"
    values = {"index": str(job.index)}
    if reads:
        first = reads[0]
        values |= {
            "file": f"{MOUNT_POINT}/{first['sources'][0]}/{first['file']}",
            "name": posixpath.basename(first["file"]),
        }
    own_variables = {"TESTBED_OUT": out, "TESTBED_JOB": job.name, "TESTBED_WORKER": run.worker}
    return control.Order(
        kind="run",
        job=job.name,
        attempt=run.attempt,
        command=commands.fill(task.command.template, values) if task.command else None,
        cwd=task.command.cwd if task.command else "/",
        env={**task.command.env, **own_variables} if task.command else {},
        reads=reads,
        compute_s=scale.real_s(run.compute_s),
        burn=task.burn,
        writes={f"{out}/{name}": scale.real_bytes(size_bytes) for name, size_bytes in task.writes.items()},
        timeout_s=task.timeout_s and scale.real_s(task.timeout_s),
    )


class Translator:
    """Turns workers' messages into events. `began_at` is the clock's reading at time 0."""

    def __init__(self, experiment: Experiment) -> None:
        self._scale = experiment.scale
        self.began_at = 0.0
        self._timeouts = {task.job.name: task.timeout_s for task in experiment.tasks if task.timeout_s}

    def time_of(self, reading: float) -> float:
        return (reading - self.began_at) * self._scale.time

    def reading_at(self, t: float) -> float:
        return self.began_at + self._scale.real_s(t)

    def reports(self, worker: str, message: control.Started | control.Finished) -> Iterator[Report]:
        t, stretch = self.time_of(message["at"]), self._scale.time
        if message["kind"] == "started":
            yield events.JobStarted(t, message["job"], message["attempt"], worker)
            return
        usage = message["usage"]
        for file, held_bytes in usage["cache_changes"].items():
            yield events.CacheChanged(t, worker, _printable(file), self._size(held_bytes))
        yield events.JobFinished(
            t,
            message["job"],
            message["attempt"],
            worker,
            reason=self._reason(message),
            exit_code=message["exit_code"],
            read_s=message["read_s"] * stretch,
            compute_s=message["compute_s"] * stretch,
            write_s=message["write_s"] * stretch,
            bytes_read=self._size(usage["bytes_read"]),
            bytes_from_cache=self._size(usage["bytes_from_cache"]),
            cpu_real_s=message["cpu_s"],
            peak_memory_bytes=message["peak_memory_bytes"],
            transfers=tuple(self._transfer(worker, transfer) for transfer in usage["transfers"]),
            own_cost=events.OwnCost(
                message["launch_s"], message["overrun_s"], usage["lookup_cpu_s"], usage["agent_cpu_s"]
            ),
        )

    def _size(self, real_bytes: int) -> int:
        return round(real_bytes * self._scale.data)

    def _transfer(self, worker: str, transfer: control.Transfer) -> events.Transfer:
        ends = (worker, transfer["server"]) if transfer["upload"] else (transfer["server"], worker)
        times = self.time_of(transfer["started_at"]), self.time_of(transfer["finished_at"])
        return events.Transfer(_printable(transfer["file"]), *ends, self._size(transfer["size_bytes"]), *times)

    def _reason(self, message: control.Finished) -> str:
        status = message["exit_code"]
        if message["timed_out"] and status:
            return f"killed at its timeout of {format_duration(self._timeouts[message['job']])}"
        if message["error"]:
            return _printable(message["error"])
        if status < 0:
            return f"ended by signal {-status} ({signal.strsignal(-status)})"
        return f"exit status {status}" if status else ""


def _printable(name: str) -> str:
    """File names need not be UTF-8, but the log is."""
    return os.fsencode(name).decode(errors="backslashreplace")
