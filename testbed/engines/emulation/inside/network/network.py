"""Builds the planned network: a router for each site, its hosts on their own links, and a fabric between the sites."""

import ipaddress
import os
from collections.abc import Iterator
from pathlib import Path

from testbed.engines.emulation.inside.network.fabric import MAC, VETH, Fabric, neighbour_lines
from testbed.engines.emulation.inside.network.hosts import SEAL, GridHost, Place, new_mininet, run_batches
from testbed.engines.emulation.inside.network.links import Links
from testbed.engines.emulation.inside.network.namespaces import network_of
from testbed.engines.emulation.inside.network.openflow_fabric import OpenFlowFabric
from testbed.engines.emulation.inside.network.routed_fabric import RoutedFabric
from testbed.engines.emulation.inside.network.shaping import route_settings, shaping_lines, window_rules
from testbed.engines.emulation.messages import GRID_PREFIX, HOST_BITS, Built, HostPlan, NetworkPlan, SitePlan


def name_files(plan: NetworkPlan) -> dict[str, str]:
    """The files that make names resolve on every host, and nothing else resolve."""
    lines = ["127.0.0.1 localhost"]
    for site in plan.sites.values():
        has_appliance = any(host.name == site.name for host in site.hosts)
        lines.append(f"{site.address} {site.router}" + ("" if has_appliance else f" {site.name}"))
        lines += (f"{host.address} {host.name}" for host in site.hosts)
    return {"/etc/hosts": "\n".join(lines) + "\n", "/etc/resolv.conf": "nameserver 127.0.0.1\n"}


class EmulatedNetwork:
    """`vital` holds the processes that it cannot do without, and what each is."""

    def __init__(self, plan: NetworkPlan) -> None:
        self.plan = plan
        self.mininet = new_mininet()
        self._tcp = route_settings(plan.congestion, plan.window_bytes, plan.shortest_timeout_s)
        self._make_hosts()
        routers = {name: self.host(site.router) for name, site in plan.sites.items()}
        self.fabric: Fabric = (
            OpenFlowFabric(plan, plan.openflow, routers, self._tcp)
            if plan.openflow
            else RoutedFabric(plan, routers, self._tcp)
        )
        self._make_lans()
        self.links = Links(plan, self.fabric, routers, self._tcp)
        self.links.build()
        for site, peer in (ends for ends in plan.wiring.ports if ends < ends[::-1]):
            names = self.fabric.end(site, peer).interface, self.fabric.end(peer, site).interface
            self._record_link(routers[site], routers[peer], names, (plan.sites[site].address, plan.sites[peer].address))
        self.vital = {**self.fabric.vital, **({self.links.line.pid: "the delay line"} if self.links.line else {})}

    @property
    def built(self) -> Built:
        line, datapath = self.links.line, "user space" if self.fabric.in_user_space else "kernel"
        delay_by = "netem" if self.links.by_netem else "delay line" if line else "none"
        return Built(delay_by, bool(line and line.has_priority), datapath if self.plan.openflow else None)

    def host(self, name: str) -> GridHost:
        host: GridHost = self.mininet[name]
        return host

    @staticmethod
    def port_of(host: HostPlan) -> str:
        return f"lan{int(ipaddress.IPv4Address(host.address)) % (1 << HOST_BITS)}"

    def _make_hosts(self) -> None:
        sites = self.plan.sites.values()
        for name in [*(site.router for site in sites), *(host.name for site in sites for host in site.hosts)]:
            self.mininet.addHost(name)
        self._set_sysctls(SEAL, forwards=False)
        for node in self.mininet.hosts:
            node.wait_until_made()
            self._set_sysctls(node, forwards=True)

    def _make_lans(self) -> None:
        routers = [(site, self.host(site.router)) for site in self.plan.sites.values()]
        hosts = [(site, host) for site, _ in routers for host in site.hosts]
        run_batches("ip", ((router, list(self._router_lines(site))) for site, router in routers))
        run_batches("ip", ((self.host(host.name), self._host_lines(site, host)) for site, host in hosts))
        run_batches("tc", ((router, self._lan_shaping(site)) for site, router in routers))
        run_batches("tc", ((self.host(host.name), shaping_lines("eth0", host.limit)) for _, host in hosts))
        if self.plan.window_bytes:
            run_batches("nft", ((router, window_rules(self.plan.window_bytes)) for _, router in routers))

    def _set_sysctls(self, place: Place, *, forwards: bool) -> None:
        buffer_bytes = self.plan.socket_buffer_bytes
        settings = {
            "ipv4/ip_forward": int(forwards),
            "ipv4/ip_default_ttl": 255,
            # Routes may differ each way, and a router's own packets come back to it from the delay line.
            **{f"ipv4/conf/{scope}/rp_filter": 0 for scope in ("all", "default")},
            **{f"ipv4/conf/{scope}/send_redirects": 0 for scope in ("all", "default")},
            "ipv4/conf/all/accept_local": 1,
            "ipv4/ping_group_range": "0 0",
            "ipv4/tcp_rmem": f"4096 131072 {buffer_bytes}",
            "ipv4/tcp_wmem": f"4096 16384 {buffer_bytes}",
            # One connection must not start from what an earlier one learnt.
            "ipv4/tcp_no_metrics_save": 1,
        }
        if os.path.exists("/proc/sys/net/ipv6"):
            settings["ipv6/conf/default/disable_ipv6"] = 1
        with network_of(place.pid):
            for name, value in settings.items():
                Path("/proc/sys/net", name).write_text(str(value))

    def _record_link(self, one: GridHost, other: GridHost, names: tuple[str, str], addresses: tuple[str, str]) -> None:
        link = self.mininet.addLink(one, other, intfName1=names[0], intfName2=names[1])
        link.intf1.ip, link.intf2.ip = addresses

    def _router_lines(self, site: SitePlan) -> Iterator[str]:
        yield "link set lo up"
        yield f"address add {site.address}/32 dev lo"
        # A site that is cut off is silent, and no router says that it cannot be reached.
        yield f"route add blackhole {GRID_PREFIX}"
        for host in site.hosts:
            port, node, settings = self.port_of(host), self.host(host.name), f"address {MAC} {VETH}"
            self._record_link(self.host(site.router), node, (port, "eth0"), (site.address, host.address))
            yield f"link add {port} up {settings} type veth peer name eth0 {settings} netns {node.pid}"
            yield from neighbour_lines(port, host.address)
            yield f"route add {host.address}/32 dev {port} {self._tcp}"

    def _host_lines(self, site: SitePlan, host: HostPlan) -> list[str]:
        return [
            "link set lo up",
            f"address add {host.address}/32 dev eth0",
            "link set eth0 up",
            *neighbour_lines("eth0", site.address),
            f"route add {GRID_PREFIX} via {site.address} dev eth0 onlink {self._tcp}",
            # Loss takes whole frames, and large ones would make it look milder than asked.
            *(["link set eth0 gso_max_segs 1"] if site.single_packets else []),
        ]

    def _lan_shaping(self, site: SitePlan) -> list[str]:
        return [line for host in site.hosts for line in shaping_lines(self.port_of(host), host.limit)]
