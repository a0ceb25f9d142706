"""The broker's end of the workers' and copiers' control connections."""

import asyncio
import json
import socket
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from agents.control import protocol
from agents.control.peers import is_secret
from agents.system.channel import LINE_LIMIT_BYTES, encode
from agents.system.sockets import reset_at_close, send_at_once
from testbed.model import events
from testbed.model.errors import MachineError


class ControlServer:
    """Admits the expected hosts, if they know the run's secret, and passes on what they say.

    Without `on_returned` each is admitted only once.
    """

    def __init__(
        self,
        expected: Collection[str],
        secret: str,
        on_message: Callable[[str, Any], None],
        on_lost: Callable[[str, str], None],
        on_returned: Callable[[str], None] | None = None,
    ) -> None:
        self.absent = set(expected)
        self.congestion_controls: dict[str, str] = {}
        self._secret = secret
        self._on_message, self._on_lost, self._on_returned = on_message, on_lost, on_returned
        self._silence_limit_s = protocol.SILENCE_LIMIT_S
        self._deadlines: set[asyncio.Timeout] = set()
        self._writers: dict[str, asyncio.StreamWriter] = {}
        self._conversations: set[asyncio.Task[None]] = set()
        self._arrival = asyncio.Event()

    async def listen(self, listener: socket.socket) -> asyncio.Server:
        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._conversations.add(asyncio.create_task(self._converse(reader, writer)))

        return await asyncio.start_server(accept, sock=listener, limit=LINE_LIMIT_BYTES, backlog=socket.SOMAXCONN)

    async def all_present(self) -> None:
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
        """What is sent to a lost host is lost too."""
        if writer := self._writers.get(host):
            writer.write(encode(message))

    def limit_silence(self, limit_s: float) -> None:
        """Not from the start, since setting a grid up keeps both sides from answering."""
        self._silence_limit_s = limit_s
        for deadline in self._deadlines:
            deadline.reschedule(asyncio.get_running_loop().time() + limit_s)

    def hang_up(self) -> None:
        for conversation in self._conversations:
            conversation.cancel()

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        host = ""
        try:
            host = self._admit(await self._next_message(reader), writer)
            # asyncio leaves Nagle's algorithm on for a socket that it did not make itself.
            send_at_once(writer.get_extra_info("socket"))
            while (message := await self._next_message(reader)) and self._writers.get(host) is writer:
                if message["kind"] == "heartbeat":
                    self.send(host, protocol.Heartbeat(kind="heartbeat", limit_s=self._silence_limit_s))
                else:
                    self._on_message(host, message)
        except (OSError, EOFError, ValueError, LookupError, TypeError, asyncio.LimitOverrunError) as error:
            if self._writers.get(host) is writer:
                self._drop(host, events.FELL_SILENT if isinstance(error, TimeoutError) else events.HUNG_UP)
        finally:
            writer.close()

    def _drop(self, host: str, reason: str) -> None:
        writer = self._writers.pop(host)
        with suppress(OSError):
            reset_at_close(writer.get_extra_info("socket"))
        writer.transport.abort()
        self._on_lost(host, reason)

    def _admit(self, hello: protocol.Hello, writer: asyncio.StreamWriter) -> str:
        host = hello["host"]
        if not is_secret(hello["secret"], self._secret) or hello["version"] != protocol.VERSION:
            raise ValueError("not a host of this run")
        if self._on_returned and host in self.congestion_controls:
            if host in self._writers:
                self._drop(host, events.HUNG_UP)
            self._writers[host] = writer
            self._on_returned(host)
        else:
            self.absent.remove(host)
            self._writers[host], self.congestion_controls[host] = writer, hello["congestion"]
            self._arrival.set()
        return host

    async def _next_message(self, reader: asyncio.StreamReader) -> Any:
        async with asyncio.timeout(self._silence_limit_s) as deadline:
            self._deadlines.add(deadline)
            try:
                return json.loads(await reader.readuntil())
            finally:
                self._deadlines.remove(deadline)
