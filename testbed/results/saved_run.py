"""A run read back from its manifest and its log, which is all that judging it may use."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from testbed.model import events
from testbed.model.errors import InputError
from testbed.model.experiment import ExperimentEntry
from testbed.model.network import Network, Site
from testbed.model.schema import validate
from testbed.results.manifest import Manifest
from testbed.results.recording import EVENTS, MANIFEST, RUNS


@dataclass(slots=True)
class JobRecord:
    name: str
    cpus: int = 1
    state: str = "unfinished"
    reason: str = ""
    worker: str | None = None
    attempts: int = 0
    submitted_s: float | None = None
    started_s: float | None = None
    end: events.JobFinished | None = None


@dataclass(frozen=True, slots=True)
class Span:
    """A job that ran to its end, well or badly."""

    cpus: int
    submitted_s: float
    started_s: float
    end: events.JobFinished

    @property
    def busy_s(self) -> float:
        return self.end.t - self.started_s

    @property
    def io_s(self) -> float:
        return self.end.read_s + self.end.write_s

    @property
    def response_s(self) -> float:
        return self.end.t - self.submitted_s


class SavedRun:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = Manifest.read(folder / MANIFEST)
        try:
            self.entry = validate(ExperimentEntry, self.manifest.experiment)
            self.network = Network.of(self.entry.topology)
        except InputError as error:
            error.place = str(folder / MANIFEST)
            raise
        self.jobs: dict[str, JobRecord] = {}
        self.link_samples: list[events.LinksSampled] = []
        self.machine_samples: list[events.MachineSampled] = []
        self.lost_workers: list[events.WorkerLost] = []
        self.ending: events.RunEnded | None = None
        self.last_s = 0.0
        for event in _read_events(folder / EVENTS):
            self._note(event)

    def _note(self, event: events.Event) -> None:
        self.last_s = max(self.last_s, event.t)
        match event:
            case events.JobSubmitted():
                self.jobs[event.job] = JobRecord(event.job, event.cpus, submitted_s=event.t)
            case events.JobPlaced():
                self._job(event.job).worker = event.worker
            case events.JobStarted():
                job = self._job(event.job)
                job.started_s, job.attempts = event.t, event.attempt
            case events.JobFinished():
                job = self._job(event.job)
                job.state, job.reason, job.end = "failed" if event.reason else "done", event.reason, event
            case events.JobRequeued():
                job = self._job(event.job)
                job.worker = job.started_s = None
            case events.JobAbandoned():
                job = self._job(event.job)
                job.state, job.reason = event.state, event.reason
            case events.LinksSampled():
                self.link_samples.append(event)
            case events.MachineSampled():
                self.machine_samples.append(event)
            case events.WorkerLost():
                self.lost_workers.append(event)
            case events.RunEnded():
                self.ending = event

    def _job(self, name: str) -> JobRecord:
        return self.jobs.get(name) or self.jobs.setdefault(name, JobRecord(name))

    @property
    def outcome(self) -> str:
        """`killed` stands for a log that just stops."""
        return self.ending.outcome if self.ending else "killed"

    @cached_property
    def spans(self) -> list[Span]:
        return [
            Span(job.cpus, job.submitted_s, job.started_s, job.end)
            for job in self.jobs.values()
            if job.end and job.submitted_s is not None and job.started_s is not None
        ]

    @cached_property
    def done(self) -> list[Span]:
        return [span for span in self.spans if not span.end.reason]

    @cached_property
    def transfers(self) -> list[events.Transfer]:
        return [transfer for span in self.spans for transfer in span.end.transfers]

    @cached_property
    def site_of(self) -> dict[str, Site]:
        """By the name of an appliance or a worker."""
        return {host: site for site in self.network.sites.values() for host in (site.name, *site.worker_names)}


def read_runs(results: Path) -> list[SavedRun]:
    manifests = sorted(results.glob(f"{RUNS}/*/{MANIFEST}"))
    if not manifests:
        raise InputError(
            f"no results here; name the folder that `testbed run` made, which holds {RUNS}/",
            place=str(results),
        )
    return [SavedRun(manifest.parent) for manifest in manifests]


def _read_events(path: Path) -> Iterator[events.Event]:
    decoder = msgspec.json.Decoder(events.AnyEvent)
    if not path.exists():
        return
    with path.open("rb") as log:
        for number, line in enumerate(log, 1):
            try:
                yield decoder.decode(line)
            except msgspec.DecodeError as error:
                if line.endswith(b"\n") and line.strip():  # Otherwise the run was killed in mid-write.
                    raise InputError(f"this line is damaged: {error}", place=f"{path}:{number}") from None
