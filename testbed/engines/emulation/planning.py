"""Lays an experiment's network out for the emulator: addresses, routes, queues and buffers."""

import ipaddress
import math
import os
from collections import defaultdict

from testbed.engines.emulation.plan import (
    GRID_PREFIX,
    HOST_BITS,
    HostPlan,
    Impairment,
    NetworkPlan,
    PortPlan,
    RateLimit,
    SitePlan,
)
from testbed.model.errors import InputError
from testbed.model.experiment import FRAME_BYTES, SEGMENT_BYTES, SHORTEST_TIMEOUT_S, Experiment
from testbed.model.host_names import broker_name, router_name
from testbed.model.network import Site
from testbed.model.topology import SMALLEST_QUEUE_BYTES
from testbed.model.units import format_rate

SITE_LIMIT = 1000
WORKERS_PER_SITE_LIMIT = 4000
# Below this, tc's tick counter overflows for a burst of two packets.
SLOWEST_BPS = 1000

# The kernel passes TCP data in frames of up to 64 kB. A smaller burst splits them, at many times the CPU.
_WHOLE_FRAME_BYTES = 72_000
# A burst passes at once, so this bounds how much too early a transfer can end.
_LONGEST_BURST_S = 0.0025
# The kernel's timers are late by about this, and a shorter burst would lose that share of the rate.
_SHORTEST_BURST_S = 0.001
_SHORTEST_QUEUE_S = 0.010
# TCP would take a busy machine's hesitations for loss.
_SHORTEST_REAL_TIMEOUT_S = 0.020
# Twice TCP's initial window.
_SHORTEST_QUEUE_BYTES = 20 * FRAME_BYTES


def plan_network(experiment: Experiment) -> NetworkPlan:
    return _Planner(experiment).plan()


class _Planner:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._network, self._scale = experiment, experiment.network, experiment.scale
        if len(self._network.sites) > SITE_LIMIT:
            raise InputError(f"the emulator takes at most {SITE_LIMIT:,} sites", "topology")
        if experiment.entry.ideal_links:
            raise InputError(
                "real TCP has headers and slow start; use --engine simulate, or remove this", "ideal_links"
            )
        self._appliances = set(experiment.appliances)
        with_hosts = [name for name, site in self._network.sites.items() if site.workers or name in self._appliances]
        # The longest round trip between hosts that passes each link or ends at each site, in real seconds.
        self._longest_s: dict[object, float] = defaultdict(float)
        self._largest_bdp_bytes = 0.0
        for target in with_hosts:
            routes = self._network.routes_to(target)
            for source in (site for site in with_hosts if site in routes):
                round_trip_s = self._scale.real_s(self._network.round_trip_s(source, target))
                for place in (target, *routes[source].links):
                    self._longest_s[place] = max(self._longest_s[place], round_trip_s)
                rate_bps = min(self._scale.real_bps(routes[source].rate_bps), 20e9)
                self._largest_bdp_bytes = max(self._largest_bdp_bytes, rate_bps / 8 * round_trip_s)

    def plan(self) -> NetworkPlan:
        prefixes = ipaddress.IPv4Network(GRID_PREFIX).subnets(new_prefix=32 - HOST_BITS)
        tcp = self._experiment.entry.tcp
        window_bytes = tcp.window and min(max(self._scale.real_bytes(tcp.window), 2 * SEGMENT_BYTES), 1 << 29)
        return NetworkPlan(
            sites={name: self._site(site, next(prefixes)) for name, site in self._network.sites.items()},
            congestion=tcp.congestion,
            window_bytes=window_bytes,
            shortest_timeout_s=min(max(self._scale.real_s(SHORTEST_TIMEOUT_S), _SHORTEST_REAL_TIMEOUT_S), 30.0),
            # A full queue doubles what is in flight, recovery doubles it again, and half a buffer is overhead.
            socket_buffer_bytes=int(min(max(8 * self._largest_bdp_bytes, 2 * (window_bytes or 0), 8 << 20), 1 << 30)),
            seed=self._experiment.entry.seed,
            allow_netem=os.environ.get("TESTBED_DELAY") != "line",
        )

    def _site(self, site: Site, prefix: ipaddress.IPv4Network) -> SitePlan:
        if site.workers > WORKERS_PER_SITE_LIMIT:
            key = ("topology", "sites", site.label, "workers")
            raise InputError(f"the emulator takes at most {WORKERS_PER_SITE_LIMIT:,} workers at a site", *key)
        hosts = []
        round_trip_s = self._longest_s[site.name]
        if site.name in self._appliances:
            hosts.append(HostPlan(site.name, str(prefix[2]), self._limit(site.storage_bps, round_trip_s), site.name))
        others = [broker_name(site.name)] * (site.name == self._experiment.broker) + site.worker_names
        for name in others:
            address = prefix[3 if name == broker_name(site.name) else 10 + int(name.rpartition("-w")[2])]
            hosts.append(HostPlan(name, str(address), self._limit(site.lan_bps, round_trip_s)))
        ports = [
            PortPlan(
                link.target,
                self._limit(link.rate_bps, self._longest_s[link], link.queue_bytes),
                Impairment(self._scale.real_s(link.delay_s), self._scale.real_s(link.jitter_s), link.loss),
            )
            for link in self._network.links.values()
            if link.source == site.name
        ]
        routes = {
            target: route
            for target in self._network.sites
            if target != site.name and (route := self._network.routes_to(target).get(site.name))
        }
        return SitePlan(
            name=site.name,
            router=router_name(site.name),
            address=str(prefix[1]),
            prefix=str(prefix),
            hosts=hosts,
            ports=ports,
            routes={target: [link.target for link in route.links] for target, route in routes.items()},
            lossy=any(route.loss for route in routes.values()),
        )

    def _limit(self, rate_bps: float, round_trip_s: float, queue_bytes: int | None = None) -> RateLimit | None:
        if math.isinf(rate_bps):
            return None
        real_bps = self._scale.real_bps(rate_bps)
        if real_bps < SLOWEST_BPS:
            raise InputError(
                f"{format_rate(rate_bps)} would be shaped at {format_rate(real_bps)}, and the kernel cannot go below "
                f"{format_rate(SLOWEST_BPS)}; raise scale.time or lower scale.data",
                "scale",
            )
        bytes_per_s = real_bps / 8
        if queue_bytes is None:
            queue = max(bytes_per_s * max(round_trip_s, _SHORTEST_QUEUE_S), _SHORTEST_QUEUE_BYTES)
        else:
            queue = max(self._scale.real_bytes(queue_bytes), SMALLEST_QUEUE_BYTES)
        burst = max(min(bytes_per_s * _LONGEST_BURST_S, _WHOLE_FRAME_BYTES), bytes_per_s * _SHORTEST_BURST_S)
        # A frame that the burst admits whole but the queue cannot hold would be dropped every time.
        if queue < 2 * _WHOLE_FRAME_BYTES:
            burst = min(burst, queue / 2)
        return RateLimit(real_bps, int(min(max(burst, 1.25 * FRAME_BYTES), 1 << 30)), int(min(queue, 1 << 31)))
