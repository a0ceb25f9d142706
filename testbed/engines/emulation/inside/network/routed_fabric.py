"""The default fabric: the sites' routers are linked directly, and we write their routes."""

from collections.abc import Mapping

from testbed.engines.emulation.inside.network.batches import run_batches
from testbed.engines.emulation.inside.network.fabric import LinkEnd, neighbour_commands
from testbed.engines.emulation.inside.network.namespaces import Namespace
from testbed.engines.emulation.messages import NetworkPlan, Wiring


class RoutedFabric:
    """A fabric of plain kernel routes, which are rewritten whenever the wiring changes."""

    vital: Mapping[int, str] = {}
    in_user_space = False

    def __init__(self, plan: NetworkPlan, routers: Mapping[str, Namespace], route_settings: str) -> None:
        self._plan, self._routers, self._route_settings = plan, routers, route_settings
        self._next_sites: dict[str, dict[str, str]] = {site: {} for site in plan.sites}

    def end(self, site: str, peer: str) -> LinkEnd:
        return LinkEnd(self._routers[site], f"wan{self._plan.sites[peer].number}")

    def start(self) -> None:
        self.follow(self._plan.wiring)

    def follow(self, wiring: Wiring) -> None:
        run_batches("ip", ((router, self._route_changes(site, wiring)) for site, router in self._routers.items()))

    def _route_changes(self, site: str, wiring: Wiring) -> list[str]:
        sites, old = self._plan.sites, self._next_sites[site]
        new = {target: way[0] for target, way in wiring.routes[site].items() if wiring.ports[site, way[0]].up}
        changed = {target: peer for target, peer in new.items() if old.get(target) != peer}
        commands = []
        for peer in dict.fromkeys(changed.values()):  # A link that goes down forgets its neighbour.
            commands += neighbour_commands(self.end(site, peer).interface, sites[peer].address)
        for target, peer in changed.items():
            gateway = f"via {sites[peer].address} dev {self.end(site, peer).interface} onlink"
            commands.append(f"route replace {sites[target].prefix} {gateway} {self._route_settings}")
        self._next_sites[site] = new
        return commands + [f"route del {sites[target].prefix}" for target in old if target not in new]

    def await_routes(self) -> None:
        pass

    def arrived_bytes(self) -> Mapping[str, int]:
        return {}

    def dropped_packets(self) -> int:
        return 0
