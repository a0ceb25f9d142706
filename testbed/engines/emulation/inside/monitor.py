"""Samples a run from inside the seal: the bytes on each link, and whether the machine keeps up."""

import os
import time
from collections import Counter

import psutil

from testbed.engines.emulation.inside.network.links import WIRE_TAP
from testbed.engines.emulation.inside.network.namespaces import SEAL, Namespace
from testbed.engines.emulation.inside.network.network import EmulatedNetwork
from testbed.engines.emulation.messages import Sample
from testbed.model.constants import SAMPLES_PER_DOUBLING, SHORTEST_SAMPLE_S

_TICK_S = SHORTEST_SAMPLE_S
# With less than this much of a core idle, work is waiting for a CPU.
_SPARE_CORES = 0.15
# Waking this late means that the machine stalled, or that a CPU quota held it back.
_STALL_S = 0.02
# Columns of /proc/net/dev.
_RECEIVED_BYTES, _RECEIVE_DROPS, _SENT_BYTES, _SEND_DROPS = 0, 3, 8, 11
_DROPS = "drops"


class Monitor:
    """The sampler of one run.

    It checks the CPUs at every tick, and takes samples less often as the run grows longer.
    """

    def __init__(self, network: EmulatedNetwork) -> None:
        self._network = network
        self._cpus = os.sched_getaffinity(0)
        self._links = self._read_links()
        self._frames, self._lateness_s = self._read_delay_line()
        self._idle_s = self._read_idle_s()
        self._began = self._ticked = self._sampled = time.monotonic()
        self._busy_cpu_s = self._saturated_s = 0.0

    @property
    def next_tick_in_s(self) -> float:
        return max(0.0, self._ticked + _TICK_S - time.monotonic())

    def tick(self, *, last: bool = False) -> Sample | None:
        """Note how busy the CPUs have been since the last tick, and return a sample if one is due."""
        now, idle_s = time.monotonic(), self._read_idle_s()
        elapsed_s, idled_s = now - self._ticked, idle_s - self._idle_s
        self._ticked, self._idle_s = now, idle_s
        self._busy_cpu_s += max(0.0, len(self._cpus) * elapsed_s - idled_s)
        # The kernel counts idle time in hundredths of a second, which says nothing of a shorter tick.
        if idled_s < _SPARE_CORES * elapsed_s and elapsed_s > _TICK_S / 2:
            self._saturated_s += elapsed_s
        elif elapsed_s - _TICK_S > _STALL_S:
            self._saturated_s += elapsed_s - _TICK_S
        if not last and now - self._sampled < (now - self._began) / SAMPLES_PER_DOUBLING:
            return None
        links = self._read_links()
        frames, lateness_s = self._read_delay_line()
        sent = links - self._links
        sample = Sample(
            at=now,
            interval_s=now - self._sampled,
            busy_cpu_s=self._busy_cpu_s,
            saturated_s=self._saturated_s,
            frames=frames - self._frames,
            lateness_s=lateness_s - self._lateness_s,
            stray_drops=sent.pop(_DROPS, 0) + (self._network.fabric.dropped_packets() if last else 0),
            sent_bytes=dict(sent),
            last=last,
        )
        self._links, self._sampled = links, now
        self._frames, self._lateness_s = frames, lateness_s
        self._busy_cpu_s = self._saturated_s = 0.0
        return sample

    def _read_idle_s(self) -> float:
        return sum(
            cpu.idle + cpu.iowait for number, cpu in enumerate(psutil.cpu_times(percpu=True)) if number in self._cpus
        )

    def _read_delay_line(self) -> tuple[int, float]:
        delay_line = self._network.links.delay_line
        return delay_line.totals() if delay_line else (0, 0.0)

    def _read_links(self) -> Counter[str]:
        """Return the bytes that each link has carried.

        Under the key `_DROPS` are the packets that devices lost, which no queue or loss setting asked for.
        """
        network, plan = self._network, self._network.plan
        routers = {name: network.host(site.router) for name, site in plan.sites.items()}
        tables = {namespace.pid: _devices_of(namespace) for namespace in (SEAL, *routers.values())}
        totals: Counter[str] = Counter()
        for site in plan.sites.values():
            for host in (host for host in site.hosts if host.label):
                row = tables[routers[site.name].pid][network.port_of(host)]
                totals[f"{host.label}>"], totals[f">{host.label}"] = int(row[_RECEIVED_BYTES]), int(row[_SENT_BYTES])
        counted = network.fabric.arrived_bytes()
        for source, target in plan.wiring.ports:
            end, key = network.fabric.end(target, source), f"{source}>{target}"
            totals[key] = counted.get(key) or int(tables[end.namespace.pid][end.interface][_RECEIVED_BYTES])
            if (source, target) in plan.fallible:  # A link that goes down is meant to lose what it holds.
                del tables[end.namespace.pid][end.interface]
        taps = {name: row for name, row in tables.pop(SEAL.pid).items() if name.startswith(WIRE_TAP)}
        rows = (row for table in (taps, *tables.values()) for row in table.values())
        totals[_DROPS] = sum(int(row[_RECEIVE_DROPS]) + int(row[_SEND_DROPS]) for row in rows)
        return totals


def _devices_of(namespace: Namespace) -> dict[str, list[str]]:
    """Return the columns of /proc/net/dev for each device in a namespace."""
    with open(f"/proc/{namespace.pid}/net/dev") as table:
        return {name.strip(): counts.split() for name, _, counts in (row.partition(":") for row in table) if counts}
