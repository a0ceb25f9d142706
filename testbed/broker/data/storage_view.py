"""The `Storage` that replication policies are given."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from testbed.broker.agenda import Agenda
from testbed.broker.data.paths import Paths
from testbed.broker.data.replicas import Replicas
from testbed.model.resolved.experiment import Experiment
from testbed.plugins.replication import Storage


@dataclass
class Demand:
    """By site and file: who reads it now, and how often and when last it was asked for. By site: what is queued."""

    readers: Counter[tuple[str, str]] = field(default_factory=Counter)
    requests: dict[tuple[str, str], tuple[int, float]] = field(default_factory=dict)
    queued: Counter[str] = field(default_factory=Counter)


class StorageView(Storage):
    def __init__(
        self, experiment: Experiment, agenda: Agenda, replicas: Replicas, paths: Paths, demand: Demand
    ) -> None:
        self._agenda, self._replicas, self._paths = agenda, replicas, paths
        self._sites = experiment.network.sites
        self._rng = random.Random(f"{experiment.entry.seed}/replication")
        self._with_storage = tuple(replicas.free_bytes)
        self._demand = demand

    @property
    def now(self) -> float:
        return self._agenda.now

    @property
    def rng(self) -> random.Random:
        return self._rng

    @property
    def sites(self) -> Sequence[str]:
        return self._with_storage

    def cluster(self, site: str) -> str:
        return self._sites[site].cluster

    def region(self, site: str) -> str:
        return self._sites[site].region

    def size_bytes(self, file: str) -> int:
        return self._replicas.files[file].size_bytes

    def replicas(self, file: str) -> Sequence[str]:
        return self._replicas.sites_of(file)

    def free_bytes(self, site: str) -> int:
        return self._replicas.free_bytes.get(site, 0)

    def evictable(self, site: str) -> Sequence[str]:
        return [file for file in self._replicas.evictable.get(site, ()) if not self._demand.readers[site, file]]

    def queued(self, site: str) -> int:
        return self._demand.queued[site]

    def requests(self, site: str, file: str) -> int:
        return self._demand.requests.get((site, file), (0, 0.0))[0]

    def last_request_s(self, site: str, file: str) -> float:
        return self._demand.requests.get((site, file), (0, -math.inf))[1]

    def transfer_time(self, file: str, source: str, site: str) -> float:
        return self._paths.fetch_s(source, site, self.size_bytes(file))
