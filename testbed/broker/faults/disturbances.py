"""The experiment's events that change links, stop hosts and add traffic.

Of these the rest of the broker is told only the state of the links. That a host has stopped, it must find out.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal

from testbed.broker.agenda import Agenda
from testbed.broker.commands import SetNetwork, StartTraffic, StopTraffic, SwitchHosts
from testbed.broker.data.paths import Paths
from testbed.model import events
from testbed.model.file.timed_events import EventEntry
from testbed.model.resolved.experiment import Experiment
from testbed.model.resolved.network import Link, Network
from testbed.model.resolved.routing import Ends

# In timeouts: how long after a fault has ended its effects may still be found, and its hosts may still come back.
_AFTERMATH = 2


class Disturbances:
    def __init__(self, experiment: Experiment, agenda: Agenda, paths: Paths) -> None:
        self._experiment, self._agenda, self._paths = experiment, agenda, paths
        self._recovery = experiment.entry.recovery
        self._stopped: dict[str, Literal["kill", "freeze"]] = {}
        self._cut_off: set[str] = set()
        self._mended_s: dict[str, float] = {}  # By host, and by site with a ">" before it.
        for position, event in enumerate(experiment.events):
            mends = bool(event.restart or event.thaw or event.heal or (event.changes and event.changes.up))
            agenda.at(event.at, partial(self._begin, position, event), promising=mends)
            if event.lasting:
                mends = not (event.traffic or event.follow)
                agenda.at(event.at + event.lasting, partial(self._end, position, event), promising=mends)
        self._timeline, self._horizon_s = iter(experiment.link_timeline), experiment.link_timeline.horizon_s
        self._await_links()

    def explains(self, host: str) -> bool:
        """Whether the loss of this host is the experiment's own doing."""
        site = host if host in self._paths.network.sites else host.rpartition("-")[0]
        mended_s = max(self._mended_s.get(key, -math.inf) for key in (host, f">{site}"))
        is_recent = self._agenda.now <= mended_s + _AFTERMATH * self._recovery.timeout
        return is_recent or host in self._stopped or site in self._cut_off

    def _begin(self, position: int, event: EventEntry) -> None:
        self._agenda.emit(events.Intervened(self._agenda.now, position, event.describe()))
        self._stop(event.kill or event.restart or (), "kill")
        self._stop(event.freeze or (), "freeze")
        self._mend(event.restart or (), "kill")
        self._mend(event.thaw or (), "freeze")
        if event.traffic:
            source, target = event.traffic
            self._agenda.order(StartTraffic(position, source, target, event.streams or 1, event.rate or math.inf))

    def _end(self, position: int, event: EventEntry) -> None:
        self._agenda.emit(events.Intervened(self._agenda.now, position, event.describe(), ended=True))
        self._mend(event.kill or (), "kill")
        self._mend(event.freeze or (), "freeze")
        if event.traffic:
            self._agenda.order(StopTraffic(position))

    def _stop(self, named: Sequence[str], how: Literal["kill", "freeze"]) -> None:
        if hosts := [host for host in dict.fromkeys(named) if self._stopped.get(host) not in (how, "kill")]:
            self._stopped |= dict.fromkeys(hosts, how)
            self._agenda.order(SwitchHosts(hosts, how))

    def _mend(self, named: Sequence[str], fault: str) -> None:
        if hosts := [host for host in dict.fromkeys(named) if self._stopped.get(host) == fault]:
            self._agenda.order(SwitchHosts(hosts, "start" if fault == "kill" else "thaw"))
        for host in hosts:
            del self._stopped[host]
            self._note_mended(host)

    def _note_mended(self, key: str) -> None:
        self._mended_s[key] = self._agenda.now
        # Waiting jobs must not be given up while its hosts are on their way back.
        self._agenda.at(self._agenda.now + _AFTERMATH * self._recovery.timeout, lambda: None, promising=True)

    # Links

    def _await_links(self) -> None:
        if change := next(self._timeline, None):
            t, links = change
            # A daily profile goes on for ever, and so must not keep a run waiting.
            mends = bool(self._cut_off) and t <= self._horizon_s
            self._agenda.at(t, partial(self._change_links, links), promising=mends)

    def _change_links(self, links: Mapping[Ends, Link]) -> None:
        before, now = self._paths.network, self._agenda.now
        for link in links.values():
            rate_bps = link.rate_bps if link.rate_bps < math.inf else None
            self._agenda.emit(
                events.LinkChanged(
                    now, link.source, link.target, rate_bps, link.delay_s, link.jitter_s, link.loss, link.up
                )
            )
        if all(link.up == before.links[ends].up for ends, link in links.items()):
            if links:
                self._set(before.changed(links))
        elif self._recovery.reroute:
            self._set(before.changed(links), rerouted=True)
            self._agenda.at(now + self._recovery.reroute, self._converge, promising=True)
        else:
            self._paths.follow(before.changed(links))
            self._converge()
        self._await_links()

    def _converge(self) -> None:
        self._agenda.emit(events.RoutesChanged(self._agenda.now))
        self._set(self._paths.network.converged(), rerouted=True)

    def _set(self, network: Network, *, rerouted: bool = False) -> None:
        self._paths.follow(network)
        self._agenda.order(SetNetwork(network))
        if rerouted:
            cut_off = {site for site in network.sites if not network.joins(site, self._experiment.broker)}
            for site in sorted(self._cut_off - cut_off):
                self._note_mended(f">{site}")
            self._cut_off = cut_off
