"""Watches a run from inside: the bytes on each link, and whether the machine keeps up."""

import os
import time
from collections import Counter

import psutil

from testbed.engines.emulation.inside.network.hosts import SEAL, Place
from testbed.engines.emulation.inside.network.links import WIRE_TAP
from testbed.engines.emulation.inside.network.network import EmulatedNetwork
from testbed.engines.emulation.messages import Sample
from testbed.model.constants import SAMPLES_PER_DOUBLING, SHORTEST_SAMPLE_S

_TICK_S = SHORTEST_SAMPLE_S
# With less than this much of a core idle, work is waiting for a CPU.
_SPARE_CORES = 0.15
# Waking this late means that the machine stalled, or that a CPU quota held it back.
_STALL_S = 0.02
_RECEIVED_BYTES, _RECEIVE_DROPS, _SENT_BYTES, _SEND_DROPS = 0, 3, 8, 11
_DROPS = "drops"


class Monitor:
    def __init__(self, network: EmulatedNetwork) -> None:
        self._network = network
        self._cpus = os.sched_getaffinity(0)
        self._links = self._read_links()
        self._line = self._read_line()
        self._idle_s = self._read_idle_s()
        self._began = self._ticked = self._sampled = time.monotonic()
        self._busy_cpu_s = self._saturated_s = 0.0

    @property
    def next_tick_in_s(self) -> float:
        return max(0.0, self._ticked + _TICK_S - time.monotonic())

    def tick(self, *, last: bool = False) -> Sample | None:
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
        links, line = self._read_links(), self._read_line()
        sent = links - self._links
        sample = Sample(
            at=now,
            interval_s=now - self._sampled,
            busy_cpu_s=self._busy_cpu_s,
            saturated_s=self._saturated_s,
            frames=line[0] - self._line[0],
            lateness_s=line[1] - self._line[1],
            stray_drops=sent.pop(_DROPS, 0) + (self._network.fabric.dropped_packets() if last else 0),
            sent_bytes=dict(sent),
            last=last,
        )
        self._links, self._line, self._sampled = links, line, now
        self._busy_cpu_s = self._saturated_s = 0.0
        return sample

    def _read_idle_s(self) -> float:
        return sum(
            cpu.idle + cpu.iowait for number, cpu in enumerate(psutil.cpu_times(percpu=True)) if number in self._cpus
        )

    def _read_line(self) -> tuple[int, float]:
        line = self._network.links.line
        return line.totals() if line else (0, 0.0)

    def _read_links(self) -> Counter[str]:
        """Bytes carried by link, and under `_DROPS` the packets lost by devices, which no queue or loss asked for."""
        network, plan = self._network, self._network.plan
        routers = {name: network.host(site.router) for name, site in plan.sites.items()}
        tables = {place.pid: _devices_of(place) for place in (SEAL, *routers.values())}
        totals: Counter[str] = Counter()
        for site in plan.sites.values():
            for host in (host for host in site.hosts if host.label):
                row = tables[routers[site.name].pid][network.port_of(host)]
                totals[f"{host.label}>"], totals[f">{host.label}"] = int(row[_RECEIVED_BYTES]), int(row[_SENT_BYTES])
        counted = network.fabric.arrived_bytes()
        for source, target in plan.wiring.ports:
            end, key = network.fabric.end(target, source), f"{source}>{target}"
            totals[key] = counted.get(key) or int(tables[end.place.pid][end.interface][_RECEIVED_BYTES])
            if (source, target) in plan.fallible:  # It is meant to lose what it holds when it goes down.
                del tables[end.place.pid][end.interface]
        taps = {name: row for name, row in tables.pop(SEAL.pid).items() if name.startswith(WIRE_TAP)}
        rows = (row for table in (taps, *tables.values()) for row in table.values())
        totals[_DROPS] = sum(int(row[_RECEIVE_DROPS]) + int(row[_SEND_DROPS]) for row in rows)
        return totals


def _devices_of(place: Place) -> dict[str, list[str]]:
    with open(f"/proc/{place.pid}/net/dev") as table:
        return {name.strip(): counts.split() for name, _, counts in (row.partition(":") for row in table) if counts}
