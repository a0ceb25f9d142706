"""How the grid changes by itself: data that is staged or removed, workers that come and go, and the time of day."""

import random
from collections.abc import Mapping
from functools import partial

from testbed.broker.agenda import Agenda
from testbed.broker.data.copies import Copies
from testbed.broker.ledger import Slot
from testbed.broker.matchmaking.pools import Pools
from testbed.broker.scheduling.execution import Execution
from testbed.model import events
from testbed.model.file.timed_events import EventEntry
from testbed.model.file.topology import Presence
from testbed.model.resolved.experiment import Experiment


class Changes:
    """`turns` counts the changes that would go on for ever, so that the broker can tire of waiting for them."""

    def __init__(
        self,
        experiment: Experiment,
        agenda: Agenda,
        slots: Mapping[str, Slot],
        pools: Pools,
        copies: Copies,
        execution: Execution,
    ) -> None:
        self._agenda, self._slots, self._pools = agenda, slots, pools
        self._copies, self._execution = copies, execution
        self._sent_away: set[Slot] = set()
        self.turns = 0
        for event in experiment.events:
            if event.action in ("stage", "remove", "leave", "join"):
                agenda.at(event.at, partial(self._carry_out, event), promising=not event.leave)
        for slot in slots.values():
            if presence := slot.site.entry.comes_and_goes:
                # A stream for each worker, so that every policy meets the same comings and goings.
                rng = random.Random(f"{experiment.entry.seed}/presence/{slot.name}")
                present = rng.random() * (presence.present + presence.absent) < presence.present
                agenda.at(0.0, partial(self._turn, slot, presence, rng, 0.0, present))
        if pools.matchmaker and pools.matchmaker.clock_step_s:
            agenda.at(pools.matchmaker.next_tick_s(0.0), self._tick)

    def _carry_out(self, event: EventEntry) -> None:
        if event.stage is not None and event.to is not None:
            self._copies.stage(event.stage, event.to, event.source, event.streams or 1)
        if event.remove is not None and event.source is not None:
            self._copies.remove(event.remove, event.source)
        for name in event.leave or ():
            self._sent_away.add(self._slots[name])
            self._set_present(self._slots[name], False)
        for name in event.join or ():
            self._sent_away.discard(self._slots[name])
            self._set_present(self._slots[name], True)

    def _turn(self, slot: Slot, presence: Presence, rng: random.Random, due_s: float, present: bool) -> None:
        self.turns += 1
        self._set_present(slot, present and slot not in self._sent_away)
        next_s = due_s + rng.expovariate(1 / (presence.present if present else presence.absent))
        self._agenda.at(next_s, partial(self._turn, slot, presence, rng, next_s, not present))

    def _tick(self) -> None:
        assert self._pools.matchmaker
        self._pools.matchmaker.set_time(self._agenda.now)
        self._pools.match_again()
        self._agenda.at(self._pools.matchmaker.next_tick_s(self._agenda.now), self._tick)

    def _set_present(self, slot: Slot, present: bool) -> None:
        slot.away = not present
        if present != slot.present and not slot.lost:
            slot.present = present
            self._agenda.emit((events.WorkerJoined if present else events.WorkerLeft)(self._agenda.now, slot.name))
            if not present:
                self._execution.vacate(slot, f"{slot.name} left and evicted it")
            self._pools.update_presence(slot)
