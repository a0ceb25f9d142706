"""The worker: runs what the broker orders and reports what it measured. It decides nothing."""

import selectors
import socket
import time
from contextlib import suppress
from dataclasses import dataclass, field

from agents import control
from agents.control import Channel, Heartbeat, Hello, Started
from agents.worker.attempt import Attempt


@dataclass(frozen=True)
class WorkerSettings:
    name: str
    broker: tuple[str, int]
    secret: str = field(repr=False)
    log_folder: str


def work(settings: WorkerSettings, mount: Channel) -> None:
    """Serve until the broker hangs up or falls silent, then end the jobs that still run."""
    attempts: list[Attempt] = []
    with suppress(ConnectionError), socket.create_connection(settings.broker, control.SILENCE_LIMIT_S) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        congestion = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, 16)
        broker = Channel(connection)
        broker.send(
            Hello(
                kind="hello",
                version=control.VERSION,
                secret=settings.secret,
                worker=settings.name,
                congestion=congestion.rstrip(b"\0").decode(),
            )
        )
        try:
            _serve(settings, broker, mount, attempts)
        finally:
            for attempt in attempts:
                attempt.kill()


def _serve(settings: WorkerSettings, broker: Channel, mount: Channel, attempts: list[Attempt]) -> None:
    selector = selectors.PollSelector()
    selector.register(broker.socket, selectors.EVENT_READ)
    heard_at = time.monotonic()
    next_heartbeat = heard_at + control.HEARTBEAT_S
    while time.monotonic() - heard_at < control.SILENCE_LIMIT_S:
        wake_at = min([next_heartbeat, *(attempt.next_check for attempt in attempts)])
        for key, _events in selector.select(wake_at - time.monotonic()):
            if key.data is not None:
                selector.unregister(key.fd)
                attempts.remove(key.data)
                broker.send(key.data.finish())
                continue
            heard_at = time.monotonic()
            for order in broker.receive_available():
                if order["kind"] == "run":
                    attempt = Attempt(order, mount, settings.log_folder)
                    attempts.append(attempt)
                    selector.register(attempt.exit_fd, selectors.EVENT_READ, attempt)
                    at = attempt.started_at
                    broker.send(Started(kind="started", job=order["job"], attempt=order["attempt"], at=at))
        now = time.monotonic()
        for attempt in attempts:
            attempt.check(now)
        if now >= next_heartbeat:
            next_heartbeat = now + control.HEARTBEAT_S
            broker.send(Heartbeat(kind="heartbeat"))
