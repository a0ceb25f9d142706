"""What passes between a run and its sealed process. Quantities are real: scaling has been applied."""

from collections.abc import Mapping
from dataclasses import dataclass

from agents.appliance.tree import Folder
from agents.control import Contact
from agents.keeper.agent import KeeperSettings
from agents.pfs.settings import MountSettings
from agents.worker.agent import WorkerSettings
from testbed.policies.service import Service

GRID_PREFIX = "10.0.0.0/8"
# The low bits of an address number the hosts of a site; the rest name the site.
HOST_BITS = 12
# How long agents wait on each other. Long, because a congested link may go through several TCP timeouts.
PATIENCE_S = 300.0


@dataclass(frozen=True)
class RateLimit:
    rate_bps: float
    burst_bytes: int
    queue_bytes: int


@dataclass(frozen=True)
class Impairment:
    delay_s: float
    jitter_s: float
    loss: float

    def __bool__(self) -> bool:
        return bool(self.delay_s or self.loss)


@dataclass(frozen=True)
class HostPlan:
    """`limit` holds both ways on its link to the router. `label` names that link in samples, if it is sampled."""

    name: str
    address: str
    limit: RateLimit | None
    label: str | None = None


@dataclass(frozen=True)
class PortPlan:
    """A router's way out to another site."""

    peer: str
    limit: RateLimit | None
    impairment: Impairment


@dataclass(frozen=True)
class SitePlan:
    """`routes` gives the sites passed on the way to each other site, that one included."""

    name: str
    router: str
    address: str
    prefix: str
    hosts: list[HostPlan]
    ports: list[PortPlan]
    routes: dict[str, list[str]]
    lossy: bool


@dataclass(frozen=True)
class NetworkPlan:
    sites: dict[str, SitePlan]
    congestion: str
    window_bytes: int | None
    shortest_timeout_s: float
    socket_buffer_bytes: int
    seed: int
    allow_netem: bool


@dataclass(frozen=True)
class AppliancePlan:
    host: str
    root: str
    free_bytes: int | None
    attached: dict[str, Folder]
    keeper: KeeperSettings


@dataclass(frozen=True)
class WorkerPlan:
    """Without `worker`, the host only gets its /chirp."""

    host: str
    mount: MountSettings
    worker: WorkerSettings | None
    takes_messages: bool


# Requests


@dataclass(frozen=True)
class OpenSocket:
    host: str
    kind: int


@dataclass(frozen=True)
class StartAgents:
    appliances: list[AppliancePlan]
    workers: list[WorkerPlan]


@dataclass(frozen=True)
class StartServices:
    """They are held until sampling starts, which is time 0."""

    services: Mapping[str, Service]
    courier: str
    broker: Contact
    time_scale: float


@dataclass(frozen=True)
class StartSampling:
    pass


@dataclass(frozen=True)
class StopSampling:
    pass


@dataclass(frozen=True)
class Prompt:
    pass


# Answers


@dataclass(frozen=True)
class Built:
    delay_by: str
    real_time_priority: bool


@dataclass(frozen=True)
class Sample:
    """What happened in the `interval_s` up to `at`."""

    at: float
    interval_s: float
    busy_cpu_s: float
    saturated_s: float
    frames: int
    lateness_s: float
    stray_drops: int
    sent_bytes: dict[str, int]
    last: bool


@dataclass(frozen=True)
class Failed:
    message: str
