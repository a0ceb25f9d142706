"""One experiment, fully resolved: what a single run needs, whatever the engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, field_validator

from testbed.model import workload
from testbed.model.catalogue import Catalogue
from testbed.model.datasets import Dataset, DatasetEntry, Listing
from testbed.model.errors import InputError, under
from testbed.model.jobs import JobEntry, Task, Trace
from testbed.model.network import Network
from testbed.model.schema import Count, Factor, FileName, Section, Size, Text
from testbed.model.topology import TopologyEntry
from testbed.model.units import format_size

# TCP's payload in a 1500-byte packet with timestamps, and that packet's size as a link counts it.
SEGMENT_BYTES = 1448
FRAME_BYTES = 1514


class Scale(Section):
    """Converts the experiment's quantities into those really used."""

    time: Factor = 1.0
    data: Factor = 1.0

    def real_s(self, duration_s: float) -> float:
        return duration_s / self.time

    def real_bytes(self, size_bytes: int) -> int:
        return max(round(size_bytes / self.data), min(size_bytes, 1))

    def real_bps(self, rate_bps: float) -> float:
        return rate_bps * self.time / self.data


class Tcp(Section):
    congestion: Annotated[Text, Field(pattern=r"^[a-z0-9_]{1,15}$")] = "cubic"
    window: Size | None = None

    @field_validator("window")
    @classmethod
    def _holds_two_segments(cls, size_bytes: int | None) -> int | None:
        if size_bytes is not None and size_bytes < 2 * SEGMENT_BYTES:
            raise ValueError(f"a window must hold two segments; use at least {2 * SEGMENT_BYTES} B")
        return size_bytes


class ExperimentEntry(Section):
    """An experiment file after `vary` and `repeats` have been taken out of it."""

    topology: TopologyEntry
    broker: Text | None = None
    datasets: dict[FileName, DatasetEntry] = {}
    jobs: tuple[JobEntry, ...] = ()
    allocator: dict[str, Any] = {"name": "load-balancing"}
    replication: Text = "none"
    events: tuple[Any, ...] = ()
    tcp: Tcp = Tcp()
    scale: Scale = Scale()
    seed: Count = 1

    @field_validator("allocator", mode="before")
    @classmethod
    def _named(cls, given: Any) -> Any:
        choice = given if isinstance(given, dict) else {"name": given}
        if not isinstance(choice.get("name"), str):
            raise ValueError("give a name, FILE.py:CLASS, or {name: ..., OPTION: ...}")
        return choice

    @field_validator("replication")
    @classmethod
    def _no_replication(cls, name: str) -> str:
        if name != "none":
            raise ValueError('replication policies are not built yet; the only choice is "none"')
        return name

    @field_validator("events")
    @classmethod
    def _no_events(cls, events: tuple[Any, ...]) -> tuple[Any, ...]:
        if events:
            raise ValueError("timed events are not built yet; remove them")
        return events


@dataclass(frozen=True)
class Experiment:
    """`notes` says what was assumed or skipped while reading it."""

    entry: ExperimentEntry
    folder: Path
    network: Network
    broker: str
    datasets: Sequence[Dataset]
    tasks: Sequence[Task]
    skipped_jobs: int
    notes: Sequence[str]

    @classmethod
    def of(
        cls,
        entry: ExperimentEntry,
        folder: Path,
        listings: Mapping[str, Listing],
        traces: Mapping[int, Trace],
        notes: Sequence[str],
    ) -> "Experiment":
        with under("topology"):
            network = Network.of(entry.topology)
        with under("broker"):
            broker = network.site(entry.broker).name if entry.broker else _default_broker(network)
        datasets = []
        for name, dataset in entry.datasets.items():
            with under("datasets", name):
                if name in listings and entry.scale.data != 1:
                    raise InputError("your own files cannot be shrunk, so scale.data must be 1", "from")
                datasets.append(Dataset.of(name, dataset, listings.get(name), network))
        with under("jobs"):
            tasks = workload.expand(entry.jobs, traces, Catalogue(datasets), network, folder, entry.seed)
        skipped = sum(trace.skipped for trace in traces.values())
        experiment = cls(entry, folder, network, broker, datasets, tasks, skipped, notes)
        experiment._check_space()
        return experiment

    @property
    def scale(self) -> Scale:
        return self.entry.scale

    @property
    def appliances(self) -> list[str]:
        """The sites with storage. The broker's always has an appliance, to receive outputs."""
        return [name for name, site in self.network.sites.items() if site.storage_bytes or name == self.broker]

    @property
    def has_commands(self) -> bool:
        return any(entry.command is not None for entry in self.entry.jobs)

    def free_bytes(self, site: str) -> int | None:
        """Space left beside the datasets; None where no storage is declared, and so no limit."""
        capacity = self.network.sites[site].storage_bytes
        return capacity - sum(dataset.bytes_at(site) for dataset in self.datasets) if capacity else None

    def _check_space(self) -> None:
        for site in self.appliances:
            free_bytes = self.free_bytes(site)
            written_bytes = sum(task.job.output_bytes for task in self.tasks) if site == self.broker else 0
            if free_bytes is not None and written_bytes > free_bytes:
                needed = format_size(self.network.sites[site].storage_bytes - free_bytes + written_bytes)
                what = "its datasets and the jobs' outputs" if written_bytes else "its datasets"
                key = ("topology", "sites", self.network.sites[site].label, "storage")
                raise InputError(f"too small for {what}, which need {needed}; raise it", *key)

    def check_runnable(self) -> None:
        """Refuse what is valid to describe but could not run: no jobs, or a gap in the network that matters."""
        if not self.tasks:
            raise InputError("there is nothing to run; add jobs, or try `testbed up` or `testbed probe`", "jobs")
        if not self.network.worker_count:
            raise InputError("no site has workers; give one some, such as workers: 2", "topology")
        reachable = self.network.routes_to(self.broker)
        holders = {site for dataset in self.datasets for site in dataset.sites}
        for name, site in self.network.sites.items():
            if name not in reachable and (site.workers or name in holders):
                raise InputError(
                    f"{name} has {'workers' if site.workers else 'data'} but no route to the broker at "
                    f"{self.broker}; link it, or move them",
                    "topology",
                )


def _default_broker(network: Network) -> str:
    sites = list(network.sites.values())
    with_storage = [site for site in sites if site.storage_bytes]
    return (with_storage or [site for site in sites if site.workers] or sites)[0].name
