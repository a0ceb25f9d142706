"""The requests that an allocator or a planner makes of the broker, and the checks on them."""

import itertools
import math
import re
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from testbed.broker.commands import CallService
from testbed.broker.plugin_caller import PluginCaller
from testbed.broker.state import WorkerState
from testbed.model.errors import InputError
from testbed.model.resolved.jobs import Job
from testbed.model.resolved.network.network import Network
from testbed.plugins.grid import Worker
from testbed.plugins.placement import Bookings


@dataclass(frozen=True)
class Timer:
    """A policy's request for a `timer_fired` event."""

    delay_s: float
    tag: str


@dataclass(frozen=True)
class Staging:
    """A policy's request to have a dataset copied to a site."""

    dataset: str
    site: str


class BookedPlace(NamedTuple):
    """The worker and the times that a planner has given one job."""

    worker: Worker
    start_s: float
    end_s: float | None


@dataclass(frozen=True)
class Booking:
    """A planner's answer that gives every job of a group a place."""

    places: Mapping[Job, BookedPlace]
    strictly: bool
    note: str


@dataclass(frozen=True)
class Rejection:
    """A planner's answer that refuses the whole group of `job`."""

    job: Job
    reason: str
    cause: str


@dataclass(frozen=True)
class ScheduleSample:
    """A planner's request to log the state of its schedule."""

    group: str
    utilization: float
    fragmentation: float


def chosen_worker(
    caller: PluginCaller, job: Job, choice: object, suitable: Mapping[object, WorkerState]
) -> WorkerState:
    """Return the state of the worker that a policy chose for a job. Raises PolicyError unless it is a suitable one."""
    try:
        return suitable[choice]
    except (KeyError, TypeError):
        wanted = (
            "a worker that suits the job" if isinstance(choice, Worker) else "a Worker, as those of grid.workers are"
        )
        raise caller.fault(job.name, f"chose {choice!r:.80}, which is not {wanted}") from None


class CheckedPolicyCalls:
    """The broker's `PolicyCalls`, which checks each request of a policy and keeps the policy's metrics.

    Requests are only queued here, so the broker's state never changes while the policy is looking at it.
    """

    def __init__(self, network: Network, broker_site: str, datasets: Collection[str]) -> None:
        self.requests: deque[Timer | Staging | Booking | Rejection | ScheduleSample | CallService] = deque()
        # The sites at which the policy has a service.
        self.served_sites: Collection[str] = ()
        self._network, self._datasets = network, datasets
        # A directory machine has the link of a host at the broker's site.
        self._directory_bps = network.sites[broker_site].lan_bps
        self._numbers = itertools.count(1)
        self._metrics: dict[str, float] = {}
        self._messages = self._message_bytes = self._handled_bytes = 0

    @property
    def metrics(self) -> dict[str, float]:
        """The policy's own totals, and the cost of its directory's messages if it charged any."""
        metrics = dict(self._metrics)
        if self._messages:
            metrics["directory_messages"] = self._messages
            metrics["directory_bytes"] = self._message_bytes
            metrics["directory_busy_s"] = self._handled_bytes * 8 / self._directory_bps
        return metrics

    def forget_metrics(self) -> None:
        """Set every metric back to zero, as at the end of the warm-up."""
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
        if dataset not in self._datasets:
            raise ValueError(f"there is no dataset {dataset!r}")
        try:
            self.requests.append(Staging(dataset, self._network.storage_site(site).name))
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
            job: BookedPlace(place[0], float(place[1]), float(place[2]) if len(place) == 3 else None)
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
        self.requests.append(ScheduleSample(job.group, float(utilization), float(fragmentation)))
