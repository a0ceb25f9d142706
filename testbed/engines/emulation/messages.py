"""What passes between a run and its sealed process. Quantities are real: scaling has been applied."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from agents.control.protocol import Contact
from agents.launch import AppliancePlan, WorkerPlan
from testbed.plugins.service import Service

GRID_PREFIX = "10.0.0.0/8"
# The low bits of an address number the hosts of a site; the rest name the site.
HOST_BITS = 12

# A link's source and target.
Ends = tuple[str, str]


@dataclass(frozen=True)
class RateLimit:
    rate_bps: float
    burst_bytes: int
    queue_bytes: int
    largest_frame_bytes: int | None = None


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
    """One direction of a link between sites."""

    limit: RateLimit | None
    impairment: Impairment
    up: bool


@dataclass(frozen=True)
class Wiring:
    """`routes` gives, for each site, the sites passed on the way to each other, that one included."""

    ports: dict[Ends, PortPlan]
    routes: dict[str, dict[str, list[str]]]


@dataclass(frozen=True)
class SitePlan:
    """With `single_packets`, its hosts send no frames of several."""

    name: str
    number: int
    router: str
    address: str
    prefix: str
    hosts: list[HostPlan]
    single_packets: bool


@dataclass(frozen=True)
class OpenFlowPlan:
    """The controller starts in `folder`, and is told `links`, in the experiment's own units."""

    app: str | None
    command: str | None
    folder: str
    log: str
    broker: str
    links: dict[Ends, dict[str, float | None]]
    allow_kernel: bool


@dataclass(frozen=True)
class CapturePlan:
    path: str
    snap_bytes: int
    limit_bytes: int


@dataclass(frozen=True)
class NetworkPlan:
    """The links that are `impaired` have delay or loss at some time, and the `fallible` go down at some time."""

    sites: dict[str, SitePlan]
    wiring: Wiring
    impaired: frozenset[Ends]
    fallible: frozenset[Ends]
    openflow: OpenFlowPlan | None
    captures: dict[Ends, CapturePlan]
    congestion: str
    window_bytes: int | None
    shortest_timeout_s: float
    socket_buffer_bytes: int
    seed: int
    allow_netem: bool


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
    forwarder_host: str
    broker: Contact
    time_scale: float
    timeout_s: float


@dataclass(frozen=True)
class StartSampling:
    pass


@dataclass(frozen=True)
class StopSampling:
    pass


@dataclass(frozen=True)
class Prompt:
    output_folder: str


class TimedChange:
    """Each is answered with `Applied`, in order."""


@dataclass(frozen=True)
class Rewire(TimedChange):
    """The ports that have changed, and all the routes if any has."""

    ports: dict[Ends, PortPlan]
    routes: dict[str, dict[str, list[str]]] | None


@dataclass(frozen=True)
class SwitchHosts(TimedChange):
    hosts: Sequence[str]
    action: str


@dataclass(frozen=True)
class StartTraffic(TimedChange):
    number: int
    source: str
    target: str
    streams: int
    bytes_per_s: float


@dataclass(frozen=True)
class StopTraffic(TimedChange):
    number: int


# Answers


@dataclass(frozen=True)
class Applied:
    at: float


@dataclass(frozen=True)
class Captured:
    path: str
    packets: int
    missed: int


@dataclass(frozen=True)
class Built:
    delay_by: str
    real_time_priority: bool
    openflow_datapath: str | None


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
