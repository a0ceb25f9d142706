"""Watches a run from inside: the bytes on each link, and whether the machine keeps up."""

import os
import time
from collections import Counter

import psutil

from testbed.engines.emulation.inside.network import EmulatedNetwork
from testbed.engines.emulation.plan import Sample

_TICK_S = 0.1
# Samples lengthen as a run goes on, so that a long run's log stays small.
_SAMPLES_PER_DOUBLING = 100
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
        self._line = network.counters.read()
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
        if not last and now - self._sampled < (now - self._began) / _SAMPLES_PER_DOUBLING:
            return None
        links, line = self._read_links(), self._network.counters.read()
        sent = links - self._links
        sample = Sample(
            at=now,
            interval_s=now - self._sampled,
            busy_cpu_s=self._busy_cpu_s,
            saturated_s=self._saturated_s,
            frames=line[0] - self._line[0],
            lateness_s=line[1] - self._line[1],
            stray_drops=sent.pop(_DROPS, 0),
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

    def _read_links(self) -> Counter[str]:
        """Bytes sent by link, and under `_DROPS` the packets lost by devices, which no queue or loss asked for."""
        network = self._network
        totals: Counter[str] = Counter()
        for site in network.plan.sites.values():
            with open(f"/proc/{network.host(site.router).pid}/net/dev") as table:
                rows = {
                    name.strip(): counts.split() for name, _, counts in (row.partition(":") for row in table) if counts
                }
            totals[_DROPS] += sum(int(row[_RECEIVE_DROPS]) + int(row[_SEND_DROPS]) for row in rows.values())
            for port in site.ports:
                totals[f"{site.name}>{port.peer}"] = int(rows[network.port_to(port.peer)][_SENT_BYTES])
            for host in site.hosts:
                if host.label:
                    totals[f"{host.label}>"] = int(rows[network.port_of(host)][_RECEIVED_BYTES])
                    totals[f">{host.label}"] = int(rows[network.port_of(host)][_SENT_BYTES])
        return totals
