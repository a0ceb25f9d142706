"""The broker's end of the control connections, over which workers and copiers take orders and report."""

import asyncio
import json
import socket
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from agents.control import protocol
from agents.control.peers import is_secret
from agents.system.channel import LINE_LIMIT_BYTES, encode
from agents.system.sockets import reset_at_close, send_at_once
from testbed.model import events
from testbed.model.errors import MachineError


class AgentCrashError(RuntimeError):
    """An exception in our own code on another host. Its text holds the traceback from there."""

    def __init__(self, host: str, message: protocol.Crashed) -> None:
        super().__init__(f"the agent on {host} crashed:\n{message['traceback']}")


class _PeerError(Exception):
    """A fault of the peer or of its connection. Its text is the reason for which the host is lost."""


class ControlServer:
    """The server that admits the expected hosts, if they know the run's secret, and passes their reports on.

    The peer's faults and ours are kept apart. A broken connection, a long silence or a malformed message loses that
    host, and goes to `on_lost` with the reason. An exception in handling a well-formed message, or an agent's report
    of its own crash, goes to `on_failure`.

    A lost host may connect again only if there is an `on_returned`.
    """

    def __init__(
        self,
        expected: Collection[str],
        secret: str,
        *,
        on_message: Callable[[str, Any], None],
        on_lost: Callable[[str, str], None],
        on_failure: Callable[[Exception], None],
        on_returned: Callable[[str], None] | None = None,
    ) -> None:
        self.absent = set(expected)
        self.congestion_controls: dict[str, str] = {}
        self._secret = secret
        self._on_message, self._on_lost = on_message, on_lost
        self._on_failure, self._on_returned = on_failure, on_returned
        self._silence_limit_s = protocol.SILENCE_LIMIT_S
        self._deadlines: set[asyncio.Timeout] = set()
        self._writers: dict[str, asyncio.StreamWriter] = {}
        self._connections: set[asyncio.Task[None]] = set()
        self._arrival = asyncio.Event()

    async def listen(self, listener: socket.socket) -> asyncio.Server:
        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._connections.add(asyncio.create_task(self._serve(reader, writer)))

        return await asyncio.start_server(accept, sock=listener, limit=LINE_LIMIT_BYTES, backlog=socket.SOMAXCONN)

    async def all_present(self) -> None:
        """Wait until every expected host has connected."""
        while self.absent:
            self._arrival.clear()
            try:
                async with asyncio.timeout(protocol.SILENCE_LIMIT_S):
                    await self._arrival.wait()
            except TimeoutError:
                raise MachineError(
                    f"{len(self.absent)} agents, such as {min(self.absent)}, never reached the broker"
                ) from None

    def send(self, host: str, message: object) -> None:
        """Send a message. If the host is lost, the message is lost too."""
        if writer := self._writers.get(host):
            writer.write(encode(message))

    def limit_silence(self, limit_s: float) -> None:
        """Set how long a host may be silent. Call this after set-up, which keeps both sides from answering."""
        self._silence_limit_s = limit_s
        for deadline in self._deadlines:
            deadline.reschedule(asyncio.get_running_loop().time() + limit_s)

    def close_connections(self) -> None:
        for connection in self._connections:
            connection.cancel()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            if host := await self._admit(reader, writer):
                await self._take_reports(host, reader, writer)
        except Exception as error:  # It is ours: the peer's faults have been dealt with.
            self._on_failure(error)
        finally:
            writer.close()

    async def _admit(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> str | None:
        """Read the caller's hello. Returns its host's name, or None if the caller is refused."""
        try:
            hello: protocol.Hello = await self._receive(reader, {"hello": protocol.Hello})
            # asyncio leaves Nagle's algorithm on for a socket that it did not make itself.
            send_at_once(writer.get_extra_info("socket"))
        except (_PeerError, OSError):
            return None
        host, secret = hello["host"], hello["secret"].encode(errors="replace")
        if not is_secret(secret, self._secret) or hello["version"] != protocol.VERSION:
            return None
        if host in self.absent:
            self.absent.remove(host)
            self._writers[host] = writer
            self.congestion_controls[host] = hello["congestion"]
            self._arrival.set()
            return host
        was_admitted_before = host in self.congestion_controls
        if not (was_admitted_before and self._on_returned):
            return None
        if host in self._writers:
            self._drop(host, events.HUNG_UP)
        self._writers[host] = writer
        self._on_returned(host)
        return host

    async def _take_reports(self, host: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Handle a host's messages until the host is lost, or a newer connection replaces this one."""
        while True:
            try:
                message = await self._receive(reader, protocol.AGENT_MESSAGES)
            except _PeerError as error:
                if self._writers.get(host) is writer:
                    self._drop(host, str(error))
                return
            if message["kind"] == "crashed":
                raise AgentCrashError(host, message)
            if self._writers.get(host) is not writer:
                return
            if message["kind"] == "heartbeat":
                self.send(host, protocol.Heartbeat(kind="heartbeat", limit_s=self._silence_limit_s))
            else:
                self._on_message(host, message)

    def _drop(self, host: str, reason: str) -> None:
        writer = self._writers.pop(host)
        with suppress(OSError):
            reset_at_close(writer.get_extra_info("socket"))
        writer.transport.abort()
        self._on_lost(host, reason)

    async def _receive(self, reader: asyncio.StreamReader, types: Mapping[str, type]) -> Any:
        """Return the next message, whose kind and fields have been checked against `types`."""
        try:
            async with asyncio.timeout(self._silence_limit_s) as deadline:
                self._deadlines.add(deadline)
                try:
                    data = await reader.readuntil()
                finally:
                    self._deadlines.remove(deadline)
        except TimeoutError:
            raise _PeerError(events.FELL_SILENT) from None
        except (OSError, EOFError):
            raise _PeerError(events.HUNG_UP) from None
        except asyncio.LimitOverrunError:
            raise _PeerError("it sent an oversized message") from None
        return _parse(data, types)


def _parse(data: bytes, types: Mapping[str, type]) -> Any:
    try:
        # msgspec's own decoder would refuse the escapes that stand for file names that are not UTF-8.
        message = json.loads(data)
    except (ValueError, RecursionError):
        raise _PeerError("it sent a malformed message: not JSON") from None
    kind = message.get("kind") if isinstance(message, dict) else None
    if not isinstance(kind, str) or kind not in types:
        raise _PeerError(f"it sent a malformed message: unknown kind {kind!a:.40}")
    try:
        msgspec.convert(message, types[kind])
    except (msgspec.ValidationError, UnicodeError) as error:
        raise _PeerError(f"it sent a malformed message: {error}") from None
    return message
