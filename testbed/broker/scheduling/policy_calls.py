"""The requests that an allocator or a planner makes of the broker."""

import itertools
import math
import re
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from testbed.broker.commands import CallService
from testbed.broker.guard import Guard
from testbed.broker.ledger import Slot
from testbed.model.errors import InputError
from testbed.model.resolved.experiment import Experiment
from testbed.model.resolved.jobs import Job
from testbed.plugins.grid import Worker
from testbed.plugins.placement import Bookings, Policy


@dataclass(frozen=True)
class Timer:
    delay_s: float
    tag: str


@dataclass(frozen=True)
class Staging:
    dataset: str
    site: str


@dataclass(frozen=True)
class Booking:
    places: Mapping[Job, tuple[Worker, float, float | None]]
    strictly: bool
    note: str


@dataclass(frozen=True)
class Rejection:
    job: Job
    reason: str
    cause: str


@dataclass(frozen=True)
class Sample:
    group: str
    utilization: float
    fragmentation: float


class CheckedPolicyCalls(Guard):
    """Requests are only noted here, so the ledger never changes while the policy is looking at it."""

    def __init__(self, policy: Policy, experiment: Experiment) -> None:
        super().__init__("allocator", experiment.entry.allocator["name"])
        self.requests: deque[Timer | Staging | Booking | Rejection | Sample | CallService] = deque()
        self.served_sites: Collection[str] = ()
        self._experiment, self._numbers = experiment, itertools.count(1)
        self._metrics: dict[str, float] = {}
        self._messages = self._message_bytes = self._handled_bytes = 0
        policy._policy_calls = self

    @property
    def metrics(self) -> dict[str, float]:
        """A directory machine has the link of a host at the broker's site."""
        rate_bps = self._experiment.network.sites[self._experiment.broker].lan_bps
        charged = {
            "directory_messages": self._messages,
            "directory_bytes": self._message_bytes,
            "directory_busy_s": self._handled_bytes * 8 / rate_bps,
        }
        return self._metrics | (charged if self._messages else {})

    def slot_chosen(self, job: Job, worker: object, suitable: Mapping[object, Slot]) -> Slot:
        try:
            return suitable[worker]
        except (KeyError, TypeError):
            wrong = (
                "a worker that suits the job"
                if isinstance(worker, Worker)
                else "a Worker, as those of grid.workers are"
            )
            raise self.fault(job.name, f"chose {worker!r:.80}, which is not {wrong}") from None

    def forget_metrics(self) -> None:
        self._metrics = dict.fromkeys(self._metrics, 0.0)
        self._messages = self._message_bytes = self._handled_bytes = 0

    def set_timer(self, delay_s: float, tag: str) -> None:
        if not 0 < delay_s < math.inf:
            raise ValueError(f"a timer's delay must be above 0 and finite, not {delay_s}")
        self.requests.append(Timer(float(delay_s), str(tag)))

    def charge_messages(self, size_bytes: int, count: int, directories: int) -> None:
        if not 0 <= size_bytes * count * directories < math.inf:
            raise ValueError(f"a message cannot have {size_bytes} bytes")
        self._messages += count
        self._message_bytes += size_bytes * count
        self._handled_bytes += size_bytes * count * directories

    def stage(self, dataset: str, site: str) -> None:
        if dataset not in [known.name for known in self._experiment.datasets]:
            raise ValueError(f"there is no dataset {dataset!r}")
        try:
            self.requests.append(Staging(dataset, self._experiment.network.storage_site(site).name))
        except InputError as error:
            raise ValueError(error.problem) from None

    def request(self, site: str, path: str, body: bytes) -> int:
        if site not in self.served_sites:
            raise ValueError(f"it has no service at {site!r}")
        self.requests.append(call := CallService(next(self._numbers), site, path, body.decode()))
        return call.request

    def add_metric(self, name: str, amount: float) -> None:
        if name not in self._metrics and not re.fullmatch(r"[A-Za-z]\w*", name):
            raise ValueError(f"a metric's name must be a word of letters, digits and _, not {name!r}")
        if not math.isfinite(amount):
            raise ValueError(f"the metric {name} was given {amount}")
        self._metrics[name] = self._metrics.get(name, 0.0) + float(amount)

    def book(self, bookings: Bookings, strictly: bool, note: str) -> None:
        checked = {
            job: (place[0], float(place[1]), float(place[2]) if len(place) == 3 else None)
            for job, place in bookings.items()
        }
        if not checked or not all(isinstance(job, Job) for job in checked):
            raise ValueError("book() takes a mapping from each job to its worker and start time")
        self.requests.append(Booking(checked, strictly, str(note)))

    def reject(self, job: Job, reason: str, cause: str) -> None:
        if not isinstance(job, Job):
            raise TypeError("reject() takes the jobs that plan() was given")
        if not re.fullmatch(r"\w*", cause):
            raise ValueError(f"a cause must be one word, not {cause!r}")
        self.requests.append(Rejection(job, str(reason), cause))

    def record_schedule(self, job: Job, utilization: float, fragmentation: float) -> None:
        if not (0 <= utilization <= 1 and 0 <= fragmentation <= 1):
            raise ValueError("utilization and fragmentation are shares, from 0 to 1")
        self.requests.append(Sample(job.group, float(utilization), float(fragmentation)))
