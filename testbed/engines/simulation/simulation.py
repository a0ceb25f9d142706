"""One simulated run: it passes the broker's commands to the modelled hosts, and their reports back."""

import math
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import simpy

from testbed.broker.broker import Broker
from testbed.broker.commands import (
    CallService,
    CancelCopy,
    Command,
    CopyFiles,
    KillAttempt,
    ReadFrom,
    RemoveFiles,
    SendOutput,
    SetNetwork,
    StartAttempt,
    StartTraffic,
    StopTraffic,
    SwitchHosts,
)
from testbed.engines.journal import Journal
from testbed.engines.simulation.appliances import Appliances
from testbed.engines.simulation.line import Line
from testbed.engines.simulation.network import Obstacle, SimulatedNetwork
from testbed.engines.simulation.services import SimulatedServices
from testbed.engines.simulation.tcp import Connection, Steps, Unreachable, shared
from testbed.engines.simulation.worker import SimulatedWorker
from testbed.model import events
from testbed.model.constants import SAMPLES_PER_DOUBLING, SHORTEST_SAMPLE_S
from testbed.model.errors import PolicyError
from testbed.model.resolved.experiment import Experiment

_EVENTS_PER_WRITE = 2000
_ENDLESS_BYTES = 1e15


class Simulation:
    def __init__(self, experiment: Experiment, broker: Broker, journal: Journal) -> None:
        self._broker, self._journal = broker, journal
        self._env = simpy.Environment(0.0)
        self._network = SimulatedNetwork(self._env, experiment)
        self._appliances = Appliances(experiment, self._network, self._tell)
        located = experiment.locates_reads
        self._workers: dict[str, SimulatedWorker] = {}
        self._lines: dict[str, Line] = {}
        line = partial(Line, self._network, experiment.broker, self._step)
        for site in map(experiment.network.sites.__getitem__, experiment.network.routes_to(experiment.broker)):
            if site.name in experiment.appliances:
                self._lines[site.name] = line(
                    site.name, site.name, lambda: None, partial(self._appliances.report_cache, site.name)
                )
            for name in site.worker_names:
                worker = SimulatedWorker(name, site, self._network, self._appliances, self._tell, located)
                self._workers[name] = worker
                self._lines[name] = line(name, site.name, worker.drop_attempts, worker.report_cache)
        self._traffic: dict[int, list[simpy.Process]] = {}
        self._services = SimulatedServices(broker.services, experiment.network, self._network)
        self._broker_site = experiment.broker
        self._unwritten: list[events.Event] = []
        self._alarm_s = math.inf
        self._stopped_by: BaseException | None = None
        self._over = False

    def run(self) -> None:
        self._env.process(self._sample_links())
        with _on_signals(partial(self._stop, KeyboardInterrupt())):
            self._step(None)
            step = self._env.step
            while not self._over:
                step()
        self._services.close()
        cause = self._stopped_by
        self._journal.record(
            *self._unwritten,
            events.RunEnded(
                self._env.now,
                events.outcome_of(cause),
                str(cause or ""),
                self._broker.metrics,
            ),
        )
        if cause:
            raise cause

    def _stop(self, cause: BaseException | None) -> None:
        if not self._over:
            self._over, self._stopped_by = True, cause

    def _tell(self, host: str, report: events.Event) -> None:
        self._lines[host].report(report)

    def _step(self, report: events.Event | None, due_s: float = 0.0) -> None:
        if self._over:
            return
        broker, now = self._broker, self._env.now
        try:
            # The clock adds up delays, and may fall short of a due time by a rounding.
            output = broker.handle(max(now, due_s), report)
        except PolicyError as error:
            output = [item for item in broker.take_output() if not isinstance(item, Command)]
            self._stop(error)
        for item in output:
            if isinstance(item, Command):
                self._carry_out(item)
            else:
                self._unwritten.append(item)
        if len(self._unwritten) > _EVENTS_PER_WRITE:
            self._journal.record(*self._unwritten)
            self._unwritten = []
        if (wake_s := broker.wake_at) < self._alarm_s:
            self._alarm_s = wake_s
            self._env.timeout(max(0.0, wake_s - now), wake_s).callbacks.append(self._on_alarm)
        if broker.finished:
            self._stop(None)

    def _on_alarm(self, alarm: simpy.Event) -> None:
        if alarm.value == self._alarm_s:
            due_s, self._alarm_s = self._alarm_s, math.inf
            self._step(None, due_s)

    def _carry_out(self, command: Command) -> None:
        appliances, lines = self._appliances, self._lines
        match command:
            case StartAttempt(worker=worker):
                lines[worker].order(partial(self._workers[worker].start, command), at_once=True)
            case ReadFrom(order=order) | KillAttempt(order=order):
                lines[order.worker].order(partial(self._tell_attempt, command))
            case CopyFiles(site=site):
                lines[site].order(partial(appliances.copy, command))
            case CancelCopy(site=site):
                lines[site].order(partial(appliances.cancel, command))
            case RemoveFiles(site=site):
                lines[site].order(partial(appliances.remove, command))
            case SendOutput(order=order) if order.spool:
                lines[order.spool].order(partial(appliances.deliver, order))
            case CallService():
                self._env.process(self._call(command))
            case SetNetwork(network):
                for line in lines.values() if self._network.change(network) else ():
                    line.review()
            case SwitchHosts(hosts, action):
                for host in hosts:
                    self._switch(host, action)
                self._network.review_paths()
            case StartTraffic():
                streams = range(command.streams)
                self._traffic[command.number] = [shared(self._env, self._stream(command)) for _ in streams]
            case StopTraffic(number):
                for stream in self._traffic.pop(number):
                    stream.interrupt()

    def _switch(self, host: str, action: str) -> None:
        self._network.stopped.pop(host, None)
        if action in ("kill", "freeze"):
            self._network.stopped[host] = Obstacle.DEAD if action == "kill" else Obstacle.FROZEN
        self._lines[host].review(killed=action == "kill")
        if action == "kill":
            self._workers[host].kill() if host in self._workers else self._appliances.kill(host)

    def _stream(self, traffic: StartTraffic) -> Steps:
        sites = self._network.links.sites
        path = self._network.between_routers(
            sites[traffic.source], sites[traffic.target], traffic.rate_bps / traffic.streams
        )
        while True:
            with suppress(Unreachable):
                yield from (connection := Connection(self._network, path)).round_trips(1)
                yield from connection.send(_ENDLESS_BYTES)
            if path.changed and not path.obstacle:  # An event has taken every limit from its way.
                yield path.changed

    def _call(self, call: CallService) -> Steps:
        reply = yield from self._services.exchange(self._broker_site, call.site, call.path, call.body.encode())
        status, body = (200, reply.decode()) if isinstance(reply, bytes) else (reply.status, str(reply))
        self._step(events.ServiceAnswered(self._env.now, call.request, status, body))

    def _tell_attempt(self, command: ReadFrom | KillAttempt) -> None:
        attempt = self._workers[command.order.worker].attempts.get(command.order.spec.job.name)
        if attempt and attempt.order is command.order:
            attempt.answer(command.source) if isinstance(command, ReadFrom) else attempt.kill()

    def _sample_links(self) -> Steps:
        while math.isfinite(self._env.now):
            interval_s = max(SHORTEST_SAMPLE_S, self._env.now / SAMPLES_PER_DOUBLING)
            yield self._env.timeout(interval_s)
            if sent_bytes := self._network.sample():
                self._unwritten.append(sample := events.LinksSampled(self._env.now, interval_s, sent_bytes))
                self._step(sample)
        raise RuntimeError("the simulation waits for something that will never happen")


@contextmanager
def _on_signals(action: Callable[[], None]) -> Iterator[None]:
    """Ctrl-C must stop the run between two events, and not in the middle of one."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda _number, _frame: action()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
