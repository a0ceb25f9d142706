"""What each zone's scheduler is told when it is set up."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from testbed.model.resolved.host_names import router_name
from testbed.plugins.service import PORT
from testbed.policies.zones.applications import Node
from testbed.policies.zones.selection import Factors


@dataclass(frozen=True)
class Rules:
    """The same in every zone. Without `weights` they are learned. `directory` is the site that keeps it."""

    directory: str
    zone_count: int
    flat: bool
    factors: Factors
    weights: Sequence[float] | None
    asked_at_once: int
    threshold: float
    keep_alive_s: float
    team_threshold: float
    evaluation_s: float
    seed: float

    @property
    def timeout_s(self) -> float:
        """A peer that has missed three keep-alives is dead."""
        return 3.5 * self.keep_alive_s


@dataclass(frozen=True)
class Zone:
    """Peers must show `credential` to register, and clients `client_credential`.

    A zone that takes clients has `peers`: for each other zone, the credential to show it and the bytes a second to it.
    """

    site: str
    nodes: Sequence[Node]
    credential: str
    client_credential: str
    handle_key: str
    takes_reservations: bool = True
    outside_share: float = 1.0
    peers: Mapping[str, tuple[str, float]] | None = None

    def handles(self, request: str) -> list[str]:
        """What stands for each node in one request. Without the key, nobody can tell which, or link two requests."""
        names = (f"{request}/{node}".encode() for node in range(len(self.nodes)))
        return [hashlib.blake2b(name, digest_size=12, key=self.handle_key.encode()).hexdigest() for name in names]


def uri_of(site: str) -> str:
    return f"http://{router_name(site)}:{PORT}/"
