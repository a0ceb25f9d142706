"""The OpenFlow fabric: each site's router is plugged into a switch, whose forwarding a controller decides."""

import errno
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from agents.system.channel import Channel
from testbed.engines.emulation.inside.network import switches
from testbed.engines.emulation.inside.network.batches import run_batches
from testbed.engines.emulation.inside.network.fabric import VETH, LinkEnd, neighbour_commands
from testbed.engines.emulation.inside.network.namespaces import SEAL, Namespace, network_of
from testbed.engines.emulation.messages import NetworkPlan, OpenFlowPlan, SitePlan, Wiring
from testbed.model.errors import MachineError

# Long enough for a spanning tree to settle.
_READY_LIMIT_S = 90.0
_UPLINK = "wan"
_CLOSED_PORT = 1


def _mac(site: SitePlan) -> str:
    return "02:00:00:01:" + (site.number + 1).to_bytes(2).hex(":")


class OpenFlowFabric:
    """A fabric of Open vSwitch switches and their controller.

    The routers are all on one Ethernet, and know each other's addresses without ARP.
    """

    def __init__(
        self, plan: NetworkPlan, settings: OpenFlowPlan, routers: Mapping[str, Namespace], route_settings: str
    ) -> None:
        self._plan, self._settings, self._routers, self._route_settings = plan, settings, routers, route_settings
        self._peers = {site: [peer for source, peer in plan.wiring.ports if source == site] for site in plan.sites}
        run_batches("ip", [(SEAL, ["link set lo up"])])
        self._switches = switches.Switches(
            allow_kernel=settings.allow_kernel, proactive=not (settings.app or settings.command)
        )
        self.in_user_space = not self._switches.in_kernel
        self._channel: Channel | None = None
        self._controller = self._start_controller()
        self.vital: Mapping[int, str] = self._switches.vital | {
            self._controller.pid: f"the OpenFlow controller (see {settings.log})"
        }

    def end(self, site: str, peer: str) -> LinkEnd:
        return LinkEnd(SEAL, f"s{self._plan.sites[site].number + 1}-{self._plan.sites[peer].number + 1}")

    def _start_controller(self) -> "subprocess.Popen[bytes]":
        description = switches.FOLDER / "switches.json"
        description.write_text(json.dumps({name: self._describe(site) for name, site in self._plan.sites.items()}))
        ours, theirs = socket.socketpair()
        command = ["sh", "-c", self._settings.command or ""]
        if self._settings.command is None:
            module = "testbed.engines.emulation.openflow_controller"
            command = [sys.executable, "-P", "-m", module, str(theirs.fileno()), self._settings.app or ""]
            self._channel = Channel(ours)
        with theirs, open(self._settings.log, "wb") as log:
            return subprocess.Popen(
                command,
                cwd=self._settings.folder,
                env=os.environ | {"TESTBED_SWITCHES": str(description)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def _describe(self, site: SitePlan) -> dict[str, object]:
        links = {
            peer: {"port": port, **self._settings.links[site.name, peer]}
            for port, peer in enumerate(self._peers[site.name], 2)
        }
        return {"datapath_id": site.number + 1, "mac": _mac(site), "prefix": site.prefix, "port": 1, "links": links}

    def start(self) -> None:
        sites, bridges, uplinks = self._plan.sites, {}, []
        for name, site in sites.items():
            own, router = self.end(name, name).interface, self._routers[name]
            bridges[f"s{site.number + 1}"] = (
                site.number + 1,
                [self.end(name, peer).interface for peer in (name, *self._peers[name])],
            )
            uplinks.append(
                f"link add {own} up {VETH} type veth peer name {_UPLINK} address {_mac(site)} {VETH} netns {router.pid}"
            )
        run_batches("ip", [(SEAL, uplinks)])
        run_batches("ip", ((router, self._router_commands(name)) for name, router in self._routers.items()))
        for router in self._routers.values():
            with network_of(router.pid):
                self._switches.prepare_sender(_UPLINK)
        self._await("listen on port 6653", lambda: _connect(switches.CONTROLLER_ADDRESS, 1.0) == 0)
        self._switches.add(bridges)

    def _router_commands(self, name: str) -> list[str]:
        commands = [f"link set {_UPLINK} up"]
        for other in (self._plan.sites[target] for target in self._plan.wiring.routes[name]):
            commands += neighbour_commands(_UPLINK, other.address, _mac(other))
            commands.append(f"route add {other.prefix} via {other.address} dev {_UPLINK} onlink {self._route_settings}")
        return commands

    def follow(self, wiring: Wiring) -> None:
        """Do nothing, since rerouting is the controller's business."""

    def await_routes(self) -> None:
        if self._channel:
            self._await("take all the switches", lambda: self._counters() is not None)
        if self._settings.app or self._settings.command:
            origin = self._settings.broker
            for target in self._plan.wiring.routes[origin]:
                self._await(f"carry packets between {origin} and {target}", partial(self._reaches, origin, target))

    def _reaches(self, site: str, target: str) -> bool:
        """Say whether packets pass both ways, by whether a connection to a closed port is refused."""
        longest_s = sum(port.impairment.delay_s for port in self._plan.wiring.ports.values())
        with network_of(self._routers[site].pid):
            return _connect((self._plan.sites[target].address, _CLOSED_PORT), 0.5 + longest_s) == errno.ECONNREFUSED

    def _await(self, goal: str, is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _READY_LIMIT_S
        while not is_done():
            if (has_ended := self._controller.poll() is not None) or time.monotonic() > deadline:
                last_words = " ".join(Path(self._settings.log).read_text(errors="replace").splitlines()[-2:])
                how = "ended before it could" if has_ended else f"had {_READY_LIMIT_S:.0f} s, and did not"
                raise MachineError(f"the OpenFlow controller {how} {goal}; {self._settings.log} ends: {last_words}")
            time.sleep(0.02)

    def _counters(self) -> dict[str, int] | None:
        assert self._channel
        try:
            self._channel.send(True)
            counters: dict[str, int] | None = self._channel.receive()
        except ConnectionError:
            return None
        return counters

    def arrived_bytes(self) -> Mapping[str, int]:
        if self._channel is None:  # The user's own controller gives us no counters.
            return {}
        return self._counters() or {}

    def dropped_packets(self) -> int:
        return self._switches.dropped_packets()


def _connect(address: tuple[str, int], limit_s: float) -> int:
    """Try a connection, and return its errno, or 0 if it was accepted."""
    with socket.socket() as trial:
        trial.settimeout(limit_s)
        return trial.connect_ex(address)
