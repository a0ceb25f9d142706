"""The `Grid` that policies are given: a window on the ledger, one for each pool."""

import math
import random
from collections.abc import Callable, Collection, Sequence

from testbed.broker.pools import Pool
from testbed.broker.replicas import Replicas
from testbed.model.jobs import Input, Job
from testbed.model.network import Network, Route
from testbed.policies.grid import Grid, Worker


class GridView(Grid):
    def __init__(
        self,
        pool: Pool,
        everyone: Pool,
        replicas: Replicas,
        network: Network,
        rng: random.Random,
        clock: Callable[[], float],
    ) -> None:
        self._pool, self._everyone, self._replicas = pool, everyone, replicas
        self._network, self._rng, self._clock = network, rng, clock

    @property
    def now(self) -> float:
        return self._clock()

    @property
    def rng(self) -> random.Random:
        return self._rng

    @property
    def workers(self) -> Sequence[Worker]:
        return self._pool.workers

    @property
    def idle(self) -> Sequence[Worker]:
        return self._pool.idle

    def holders(self, file: str | Input) -> Collection[Worker]:
        holders = self._replicas.holders.get(_name(file), {})
        if len(self._pool.workers) == len(self._everyone.workers):
            return holders.keys()
        return [worker for worker in holders if worker in self._pool.slots]

    def replicas(self, file: str | Input) -> Sequence[str]:
        return self._replicas.sites_of(_name(file))

    def cached_bytes(self, job: Job, worker: Worker) -> int:
        cache = self._everyone.slots[worker].cache
        return sum(min(cache.get(read.file, 0), read.size_bytes) for read in job.inputs)

    def transfer_time(self, file: str | Input, worker: Worker) -> float:
        name = _name(file)
        size_bytes = file.size_bytes if isinstance(file, Input) else self._replicas.files[name].size_bytes
        missing_bytes = size_bytes - self._everyone.slots[worker].cache.get(name, 0)
        if missing_bytes <= 0:
            return 0.0
        sources = self._replicas.sites_of(name)
        return min(
            (self._replicas.fetch_s(source, worker.site, missing_bytes) for source in sources),
            default=math.inf,
        )

    def route(self, source: str, target: str) -> Route:
        return self._network.route(source, target)


def _name(file: str | Input) -> str:
    return file.file if isinstance(file, Input) else file
