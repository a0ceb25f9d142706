"""What follows when a worker or an appliance is lost, and when it returns."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial

from msgspec.structs import replace

from testbed.broker.agenda import Agenda
from testbed.broker.data.copies import Copies
from testbed.broker.data.replicas import Replicas
from testbed.broker.ledger import Slot
from testbed.broker.matchmaking.pools import Pools
from testbed.broker.scheduling.execution import Execution
from testbed.model import events
from testbed.model.resolved.experiment import Experiment


class Losses:
    """A host that returns says what its cache holds, so what was known of that is forgotten."""

    def __init__(
        self,
        experiment: Experiment,
        agenda: Agenda,
        slots: Mapping[str, Slot],
        pools: Pools,
        replicas: Replicas,
        copies: Copies,
        execution: Execution,
        was_asked: Callable[[str], bool],
    ) -> None:
        self._agenda, self._slots, self._pools = agenda, slots, pools
        self._replicas, self._copies, self._execution = replicas, copies, execution
        self._timeout_s, self._was_asked = experiment.entry.recovery.timeout, was_asked
        self._returns: Counter[str] = Counter()

    def on_worker_lost(self, report: events.WorkerLost) -> None:
        slot = self._slots[report.worker]
        if not slot.lost:
            slot.present, slot.lost = False, True
            self._agenda.emit(report := replace(report, asked=self._was_asked(slot.name)))
            for file in list(slot.cache):
                self._agenda.emit(events.CacheChanged(report.t, slot.name, file, 0))
                self._replicas.cache_changed(slot, file, 0)
            self._execution.vacate(slot, f"{slot.name} was lost: {report.reason}", asked=report.asked)
            self._pools.update_presence(slot)

    def on_worker_returned(self, report: events.WorkerReturned) -> None:
        slot = self._slots[report.worker]
        slot.present, slot.lost = not slot.away, False
        self._agenda.emit(report)
        self._pools.update_presence(slot)

    def on_appliance_lost(self, report: events.ApplianceLost) -> None:
        site = report.site
        self._agenda.emit(replace(report, asked=self._was_asked(site)))
        self._replicas.lost.add(site)
        self._replicas.site_cached.pop(site, None)
        if report.reason == events.FELL_SILENT:
            self._replicas.given_up.add(site)
        else:  # It may be restarting.
            self._agenda.at(report.t + self._timeout_s, partial(self._give_up, site, self._returns[site]))
        self._copies.on_appliance_lost(site)
        self._execution.fail_deliveries()

    def _give_up(self, site: str, returns: int) -> None:
        if returns == self._returns[site]:
            self._replicas.given_up.add(site)

    def on_appliance_returned(self, report: events.ApplianceReturned) -> None:
        self._agenda.emit(report)
        self._returns[report.site] += 1
        self._replicas.lost.discard(report.site)
        self._replicas.given_up.discard(report.site)
        self._copies.on_appliance_returned(report.site)
        self._pools.stir(self._pools)
