"""The grid as a policy sees it: read-only, and the same on every engine."""

import random
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence

from testbed.model.resolved.jobs import Input, Job
from testbed.model.resolved.network import Route


class Worker(ABC):
    """A host that runs jobs. The same object stands for it throughout a run."""

    __slots__ = ()

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def site(self) -> str: ...

    @property
    @abstractmethod
    def cluster(self) -> str:
        """Equal for the workers of sites that share a LAN."""

    @property
    @abstractmethod
    def cpus(self) -> int: ...

    @property
    @abstractmethod
    def speed(self) -> float: ...

    @property
    @abstractmethod
    def lan_bps(self) -> float: ...

    @property
    @abstractmethod
    def free_cpus(self) -> int: ...

    @property
    @abstractmethod
    def load(self) -> int:
        """How many jobs run on it or queue for it."""


class Grid(ABC):
    """What the job being placed may use. It is kept up to date: copy what you want to remember."""

    @property
    @abstractmethod
    def now(self) -> float:
        """Seconds since the run began."""

    @property
    @abstractmethod
    def rng(self) -> random.Random:
        """The policy's own random numbers, seeded by the experiment."""

    @property
    @abstractmethod
    def broker(self) -> str:
        """The site that outputs go to."""

    @property
    @abstractmethod
    def workers(self) -> Sequence[Worker]:
        """The workers that suit the job, in the topology's order. For a job with a rank, `idle` if there are any."""

    @property
    @abstractmethod
    def idle(self) -> Sequence[Worker]:
        """Those of them that could start it now and that it ranks highest, in no particular order."""

    @abstractmethod
    def suiting(self, job: Job) -> Sequence[Worker]:
        """The workers that suit any one job, whatever its rank. For planners, whose view shows all workers."""

    @abstractmethod
    def holders(self, file: str | Input) -> Collection[Worker]:
        """Those of them whose cache holds some of the file."""

    @abstractmethod
    def replicas(self, file: str | Input) -> Sequence[str]:
        """The sites whose appliance holds the file."""

    @abstractmethod
    def cached_bytes(self, job: Job, worker: Worker) -> int:
        """How much of the job's input is in the worker's cache."""

    @abstractmethod
    def transfer_time(self, file: str | Input, worker: Worker) -> float:
        """An estimate of the seconds to fetch what the worker lacks from the best copy, over idle links."""

    @abstractmethod
    def route(self, source: str, target: str) -> Route:
        """The links from one site to another, as the topology gives them."""

    @abstractmethod
    def available_bps(self, source: str, target: str) -> float:
        """What one more transfer from one site to another could expect, given the links' measured use."""

    @abstractmethod
    def staging_time(self, dataset: str, site: str) -> float:
        """An estimate of the seconds to copy what the site lacks of a dataset; infinite if it has no room."""
