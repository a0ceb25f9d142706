"""The worker: runs what the broker orders and reports what it measured. It decides nothing."""

import selectors
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from agents.control import protocol
from agents.control.protocol import Heartbeat, StartAttemptOrder, Started
from agents.system.channel import Channel
from agents.worker.attempt import Attempt
from agents.worker.messages import ReceiverAddress


@dataclass(frozen=True)
class WorkerSettings:
    name: str
    broker: protocol.Contact
    log_folder: str
    receivers: Mapping[str, ReceiverAddress]


def work(settings: WorkerSettings, mount: Channel) -> None:
    """Serve until the broker hangs up or falls silent, then end the jobs that still run."""

    def serve(broker: Channel) -> None:
        worker = _Worker(settings, broker, mount)
        try:
            worker.serve()
        finally:
            for attempt in worker.attempts.values():
                attempt.kill()
            for attempt in worker.attempts.values():
                attempt.finish()

    protocol.serve_broker(settings.broker, settings.name, serve)


class _Worker:
    def __init__(self, settings: WorkerSettings, broker: Channel, mount: Channel) -> None:
        self._settings, self._broker, self._mount = settings, broker, mount
        self.attempts: dict[tuple[str, int], Attempt] = {}
        self._selector = selectors.PollSelector()
        self._selector.register(broker.socket, selectors.EVENT_READ, self._take_orders)
        self._heard_at, self._silence_limit_s = time.monotonic(), protocol.SILENCE_LIMIT_S

    def serve(self) -> None:
        self._mount.send({"kind": "held"})
        if held := self._mount.receive():
            self._broker.send({"kind": "held", "files": held, "at": time.monotonic()})
        next_heartbeat = self._heard_at + self._settings.broker.heartbeat_s
        while time.monotonic() - self._heard_at < self._silence_limit_s:
            wake_at = min([next_heartbeat, *(attempt.next_check for attempt in self.attempts.values())])
            for key, _events in self._selector.select(wake_at - time.monotonic()):
                handle: Callable[[], None] = key.data
                if self._selector.get_map().get(key.fd) is key:  # An earlier handler may have ended its attempt.
                    handle()
            now = time.monotonic()
            for attempt in self.attempts.values():
                attempt.check(now)
            if now >= next_heartbeat:
                next_heartbeat = now + self._settings.broker.heartbeat_s
                self._broker.send(Heartbeat(kind="heartbeat"))

    def _take_orders(self) -> None:
        self._heard_at = time.monotonic()
        for order in self._broker.receive_available():
            if order["kind"] == "start":
                self._start(order)
            elif order["kind"] == "heartbeat":
                self._silence_limit_s = order["limit_s"]
            elif attempt := self.attempts.get((order.get("job"), order.get("attempt"))):
                attempt.kill() if order["kind"] == "kill" else attempt.answer(order)

    def _start(self, order: StartAttemptOrder) -> None:
        attempt = self.attempts[order["job"], order["attempt"]] = Attempt(
            order, self._mount, self._settings.log_folder, self._settings.receivers
        )
        self._selector.register(attempt.exit_fd, selectors.EVENT_READ, partial(self._finish, attempt))
        if attempt.questions:
            self._selector.register(attempt.questions.socket, selectors.EVENT_READ, partial(self._pass_on, attempt))
        self._broker.send(Started(kind="started", job=order["job"], attempt=order["attempt"], at=attempt.started_at))

    def _pass_on(self, attempt: Attempt) -> None:
        assert attempt.questions
        try:
            indices = attempt.questions.receive_available()
        except ConnectionError:
            self._selector.unregister(attempt.questions.socket)
            return
        for index in indices:
            asker = {"job": attempt.order["job"], "attempt": attempt.order["attempt"]}
            self._broker.send({"kind": "wanted", **asker, "index": index, "at": time.monotonic()})

    def _finish(self, attempt: Attempt) -> None:
        self._selector.unregister(attempt.exit_fd)
        if attempt.questions:
            with suppress(KeyError):
                self._selector.unregister(attempt.questions.socket)
        del self.attempts[attempt.order["job"], attempt.order["attempt"]]
        self._broker.send(attempt.finish())
