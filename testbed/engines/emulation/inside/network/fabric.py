"""What the two ways of joining sites have in common."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from testbed.engines.emulation.inside.network.hosts import Place
from testbed.engines.emulation.messages import Wiring

# Every link is point to point, so one address serves all interfaces. With permanent neighbours there is no
# ARP to delay a first packet, and the kernel's machine-wide limit on neighbours does not apply.
MAC = "02:00:00:00:00:01"
VETH = "numtxqueues 1 numrxqueues 1"


class End(NamedTuple):
    place: Place
    interface: str


class Fabric(Protocol):
    """`vital` holds its processes. `in_user_space` says that packets pass through one of them."""

    vital: Mapping[int, str]
    in_user_space: bool

    def end(self, site: str, peer: str) -> End:
        """Where the link to `peer` is plugged in."""

    def start(self) -> None:
        """The links exist."""

    def follow(self, wiring: Wiring) -> None:
        """The links that are to be up are up, and those that are to go down are still up."""

    def await_routes(self) -> None: ...

    def arrived_bytes(self) -> Mapping[str, int]:
        """By link, for those that it counts itself."""

    def dropped_packets(self) -> int:
        """Those that no device counts."""


def neighbour_lines(interface: str, address: str, mac: str = MAC) -> list[str]:
    return [f"neighbour replace {address} lladdr {mac} dev {interface} nud permanent"]
