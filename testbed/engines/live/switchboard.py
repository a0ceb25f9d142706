"""The broker's end of the workers' and keepers' control connections."""

import asyncio
import hmac
import json
import socket
from collections.abc import Callable, Collection
from typing import Any

from agents import control
from testbed.model.errors import MachineError


class Switchboard:
    """Admits each expected host once, if it knows the run's secret, and passes on what it says."""

    def __init__(
        self,
        expected: Collection[str],
        secret: str,
        on_message: Callable[[str, Any], None],
        on_lost: Callable[[str, str], None],
    ) -> None:
        self.absent = set(expected)
        self.congestion_controls: dict[str, str] = {}
        self._secret = secret
        self._on_message, self._on_lost = on_message, on_lost
        self._writers: dict[str, asyncio.StreamWriter] = {}
        self._conversations: set[asyncio.Task[None]] = set()
        self._arrival = asyncio.Event()

    async def listen(self, listener: socket.socket) -> asyncio.Server:
        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._conversations.add(asyncio.create_task(self._converse(reader, writer)))

        return await asyncio.start_server(
            accept, sock=listener, limit=control.LINE_LIMIT_BYTES, backlog=socket.SOMAXCONN
        )

    async def all_present(self) -> None:
        while self.absent:
            self._arrival.clear()
            try:
                async with asyncio.timeout(control.SILENCE_LIMIT_S):
                    await self._arrival.wait()
            except TimeoutError:
                raise MachineError(
                    f"{len(self.absent)} agents, such as {min(self.absent)}, never reached the broker"
                ) from None

    def send(self, worker: str, message: object) -> None:
        self._writers[worker].write(control.encode(message))

    def hang_up(self) -> None:
        for conversation in self._conversations:
            conversation.cancel()

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        worker = None
        try:
            worker = self._admit(await _next_message(reader))
            self._writers[worker] = writer
            # asyncio leaves Nagle's algorithm on for a socket that it did not make itself.
            writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                message = await _next_message(reader)
                if message["kind"] == "heartbeat":
                    self.send(worker, message)
                else:
                    self._on_message(worker, message)
        except (OSError, EOFError, ValueError, LookupError, TypeError, asyncio.LimitOverrunError) as error:
            if worker is not None:
                self._on_lost(worker, "it fell silent" if isinstance(error, TimeoutError) else "its connection ended")
        finally:
            writer.close()

    def _admit(self, hello: control.Hello) -> str:
        if not hmac.compare_digest(hello["secret"], self._secret) or hello["version"] != control.VERSION:
            raise ValueError("not a worker of this run")
        self.absent.remove(hello["host"])
        self.congestion_controls[hello["host"]] = hello["congestion"]
        self._arrival.set()
        return hello["host"]


async def _next_message(reader: asyncio.StreamReader) -> Any:
    async with asyncio.timeout(control.SILENCE_LIMIT_S):
        return json.loads(await reader.readuntil())
