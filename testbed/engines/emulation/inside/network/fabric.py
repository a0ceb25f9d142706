"""The interface of a fabric, which forwards packets between sites by plain routes or by OpenFlow."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from testbed.engines.emulation.inside.network.namespaces import Namespace
from testbed.engines.emulation.messages import Wiring

# Every link is point to point, so one address serves all interfaces. With permanent neighbours there is no
# ARP to delay a first packet, and the kernel's machine-wide limit on neighbours does not apply.
MAC = "02:00:00:00:00:01"
VETH = "numtxqueues 1 numrxqueues 1"


class LinkEnd(NamedTuple):
    """One end of a link: an interface, and the network namespace that holds it."""

    namespace: Namespace
    interface: str


class Fabric(Protocol):
    """A way of forwarding packets between sites.

    `vital` describes the fabric's processes, by id. `in_user_space` says that packets pass through one of those
    processes.
    """

    vital: Mapping[int, str]
    in_user_space: bool

    def end(self, site: str, peer: str) -> LinkEnd:
        """Return the end at `site` of the link to `peer`."""

    def start(self) -> None:
        """Start forwarding. This is called once the links exist."""

    def follow(self, wiring: Wiring) -> None:
        """Follow a change of wiring. This is called after links have come up, but before any go down."""

    def await_routes(self) -> None:
        """Wait until the fabric carries packets between the sites."""

    def arrived_bytes(self) -> Mapping[str, int]:
        """Return the bytes that have arrived over each link, for the links that the fabric counts itself."""

    def dropped_packets(self) -> int:
        """Return the number of packets that the fabric has dropped and that no device counts."""


def neighbour_commands(interface: str, address: str, mac: str = MAC) -> list[str]:
    return [f"neighbour replace {address} lladdr {mac} dev {interface} nud permanent"]
