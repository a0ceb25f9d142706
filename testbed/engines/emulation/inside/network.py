"""Builds the planned network: a router for each site, its hosts on their own links, and routes between."""

import ipaddress
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from agents.processes import fork
from testbed.engines.emulation.inside import delay_line
from testbed.engines.emulation.inside.hosts import GridHost, new_mininet, run_batches
from testbed.engines.emulation.inside.namespaces import network_of
from testbed.engines.emulation.inside.shaping import route_settings, shaping_lines, window_rules
from testbed.engines.emulation.machine import program
from testbed.engines.emulation.plan import GRID_PREFIX, HOST_BITS, Built, HostPlan, NetworkPlan, SitePlan

# Every link is point to point, so one address serves all interfaces. With permanent neighbours there is no
# ARP to delay a first packet, and the kernel's machine-wide limit on neighbours does not apply.
_MAC = "02:00:00:00:00:01"
_DELAYED_TABLE = 100
_DELAY_QUEUE_FRAMES = 20_000


def name_files(plan: NetworkPlan) -> dict[str, str]:
    """The files that make names resolve on every host, and nothing else resolve."""
    lines = ["127.0.0.1 localhost"]
    for site in plan.sites.values():
        has_appliance = any(host.name == site.name for host in site.hosts)
        lines.append(f"{site.address} {site.router}" + ("" if has_appliance else f" {site.name}"))
        lines += (f"{host.address} {host.name}" for host in site.hosts)
    return {"/etc/hosts": "\n".join(lines) + "\n", "/etc/resolv.conf": "nameserver 127.0.0.1\n"}


class EmulatedNetwork:
    def __init__(self, plan: NetworkPlan) -> None:
        self.plan = plan
        self.mininet = new_mininet()
        self.counters = delay_line.Counters()
        self.delay_line_pid: int | None = None
        self._numbers = {name: number for number, name in enumerate(plan.sites)}
        self._impairments = {
            (site.name, port.peer): port.impairment for site in plan.sites.values() for port in site.ports
        }
        self._netem = plan.allow_netem and any(self._impairments.values()) and _kernel_has_netem()
        self._tcp = route_settings(plan.congestion, plan.window_bytes, plan.shortest_timeout_s)

    def host(self, name: str) -> GridHost:
        host: GridHost = self.mininet[name]
        return host

    def port_to(self, peer: str) -> str:
        return f"wan{self._numbers[peer]}"

    @staticmethod
    def port_of(host: HostPlan) -> str:
        return f"lan{int(ipaddress.IPv4Address(host.address)) % (1 << HOST_BITS)}"

    def build(self) -> Built:
        sites = self.plan.sites.values()
        hosts = [(site, host) for site in sites for host in site.hosts]
        for name in [*(site.router for site in sites), *(host.name for _, host in hosts)]:
            self.mininet.addHost(name)
        for node in self.mininet.hosts:
            node.wait_until_made()
            self._set_sysctls(node)
        delayed = {site.name: {} if self._netem else self._delayed_paths(site) for site in sites}
        real_time = self._start_delay_line(delayed)
        run_batches("ip", ((self.host(site.router), list(self._link_lines(site))) for site in sites))
        run_batches(
            "ip",
            ((self.host(site.router), list(self._router_lines(site, delayed[site.name]))) for site in sites),
        )
        run_batches("ip", ((self.host(host.name), self._host_lines(site, host)) for site, host in hosts))
        run_batches("tc", ((self.host(site.router), self._router_shaping(site)) for site in sites))
        run_batches("tc", ((self.host(host.name), shaping_lines("eth0", host.limit)) for _, host in hosts))
        if self.plan.window_bytes:
            run_batches("nft", ((self.host(site.router), window_rules(self.plan.window_bytes)) for site in sites))
        return Built("netem" if self._netem else "delay line" if self.delay_line_pid else "none", real_time)

    def _set_sysctls(self, node: GridHost) -> None:
        buffer_bytes = self.plan.socket_buffer_bytes
        settings = {
            "ipv4/ip_forward": 1,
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
        with network_of(node.pid):
            for name, value in settings.items():
                Path("/proc/sys/net", name).write_text(str(value))

    def _delayed_paths(self, site: SitePlan) -> dict[str, delay_line.Path]:
        paths = {}
        for target, passed in site.routes.items():
            hops = [self._impairments[ends] for ends in zip([site.name, *passed], passed, strict=False)]
            if any(hops):
                paths[target] = delay_line.Path.through(hops)
        return paths

    def _start_delay_line(self, delayed: dict[str, dict[str, delay_line.Path]]) -> bool:
        prefixes = {
            name: int(ipaddress.IPv4Address(site.address)) >> HOST_BITS for name, site in self.plan.sites.items()
        }
        devices = {}
        for name, paths in delayed.items():
            if paths:
                with network_of(self.host(self.plan.sites[name].router).pid):
                    devices[delay_line.open_device()] = {prefixes[target]: path for target, path in paths.items()}
        if not devices:
            return False
        self.delay_line_pid = fork(lambda: delay_line.carry(devices, self.counters, self.plan.seed), keep=devices)
        for fd in devices:
            os.close(fd)
        return delay_line.take_priority(self.delay_line_pid)

    def _link_lines(self, site: SitePlan) -> Iterator[str]:
        router = self.host(site.router)
        ends = [(self.port_of(host), self.host(host.name), "eth0", host.address) for host in site.hosts]
        for peer in (self.plan.sites[port.peer] for port in site.ports):
            if self._numbers[site.name] < self._numbers[peer.name]:
                ends.append((self.port_to(peer.name), self.host(peer.router), self.port_to(site.name), peer.address))
        settings = f"address {_MAC} numtxqueues 1 numrxqueues 1"
        for port, node, peer_port, address in ends:
            link = self.mininet.addLink(router, node, intfName1=port, intfName2=peer_port)
            link.intf1.ip, link.intf2.ip = site.address, address
            yield f"link add {port} {settings} type veth peer name {peer_port} {settings} netns {node.pid}"

    def _router_lines(self, site: SitePlan, delayed: dict[str, delay_line.Path]) -> Iterator[str]:
        yield "link set lo up"
        yield f"address add {site.address}/32 dev lo"
        for host in site.hosts:
            yield from _neighbour_lines(self.port_of(host), host.address)
            yield f"route add {host.address}/32 dev {self.port_of(host)} {self._tcp}"
        for port in site.ports:
            yield from _neighbour_lines(self.port_to(port.peer), self.plan.sites[port.peer].address)
        for target, (next_site, *_) in site.routes.items():
            gateway = f"via {self.plan.sites[next_site].address} dev {self.port_to(next_site)} onlink"
            yield f"route add {self.plan.sites[target].prefix} {gateway} {self._tcp}"
        if delayed:
            yield f"link set {delay_line.DEVICE} txqueuelen {_DELAY_QUEUE_FRAMES} up"
            for target in delayed:
                prefix = self.plan.sites[target].prefix
                yield f"route add {prefix} dev {delay_line.DEVICE} table {_DELAYED_TABLE} {self._tcp}"
            yield f"rule add priority 1 iif {delay_line.DEVICE} lookup main"
            yield f"rule add priority 2 from {site.prefix} lookup {_DELAYED_TABLE}"
            yield f"rule add priority 3 iif lo lookup {_DELAYED_TABLE}"

    def _host_lines(self, site: SitePlan, host: HostPlan) -> list[str]:
        return [
            "link set lo up",
            f"address add {host.address}/32 dev eth0",
            *_neighbour_lines("eth0", site.address),
            f"route add {GRID_PREFIX} via {site.address} dev eth0 onlink {self._tcp}",
            # Loss takes whole frames, and large ones would make it look milder than asked.
            *(["link set eth0 gso_max_segs 1"] if site.lossy else []),
        ]

    def _router_shaping(self, site: SitePlan) -> list[str]:
        lines = [line for host in site.hosts for line in shaping_lines(self.port_of(host), host.limit)]
        for port in site.ports:
            lines += shaping_lines(self.port_to(port.peer), port.limit, port.impairment if self._netem else None)
        return lines


def _neighbour_lines(interface: str, address: str) -> list[str]:
    return [
        f"link set {interface} up",
        f"neighbour add {address} lladdr {_MAC} dev {interface} nud permanent",
    ]


def _kernel_has_netem() -> bool:
    # The seal's own loopback carries nothing, so the trial may stay on it.
    trial = [program("tc"), "qdisc", "add", "dev", "lo", "root", "netem"]
    return not subprocess.run(trial, capture_output=True).returncode
