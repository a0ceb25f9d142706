"""A policy's service as a real HTTP server, and the courier that carries the broker's requests to such servers."""

import asyncio
import json
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import aiohttp
from aiohttp import web

from agents.control import protocol
from agents.system.channel import LINE_LIMIT_BYTES, Channel, encode
from testbed.model.resolved.host_names import router_name
from testbed.plugins.service import MESSAGE_LIMIT_BYTES, PORT, UNREACHABLE, Refusal, Service, Work


class _Signal:
    def __init__(self, time_scale: float) -> None:
        self._event, self._time_scale = asyncio.Event(), time_scale

    def set(self) -> None:
        self._event.set()

    async def wait(self, limit_s: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(limit_s / self._time_scale):
                await self._event.wait()
        return self._event.is_set()


class HttpNet:
    """A service's `Net`. `failed` is given what any of its work raises. `address_of` gives a site's host and port."""

    def __init__(self, session: aiohttp.ClientSession, time_scale: float, address_of: Callable[[str], str]) -> None:
        self._session, self._time_scale, self._address_of = session, time_scale, address_of
        self._began = time.monotonic()
        self._tasks: set[asyncio.Task[None]] = set()
        self.failed: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def now(self) -> float:
        return (time.monotonic() - self._began) * self._time_scale

    def signal(self) -> _Signal:
        return _Signal(self._time_scale)

    def spawn(self, work: Work) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._on_done)

    def _on_done(self, task: "asyncio.Task[None]") -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not self.failed.done():
            self.failed.set_exception(error)

    async def call(self, site: str, path: str, body: bytes, limit_s: float) -> bytes:
        timeout = aiohttp.ClientTimeout(limit_s / self._time_scale)
        try:
            async with self._session.post(
                f"http://{self._address_of(site)}{path}", data=body, timeout=timeout
            ) as reply:
                if reply.content_length is None or reply.content_length > MESSAGE_LIMIT_BYTES:
                    raise Refusal(413, f"{site} gave too long an answer")
                if reply.status != 200:
                    raise Refusal(reply.status, await reply.text(errors="replace"))
                return await reply.read()
        except (aiohttp.ClientError, TimeoutError):
            raise Refusal(UNREACHABLE, f"{site} does not answer") from None

    async def spend(self, duration_s: float) -> None:
        """Here the thinking has taken its own time."""


def _on_router(site: str) -> str:
    return f"{router_name(site)}:{PORT}"


def _session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers={"Content-Type": "application/xml"})


async def serve(
    service: Service, listener: socket.socket, time_scale: float, address_of: Callable[[str], str] = _on_router
) -> None:
    """From now, which is its time 0, until it fails or is cancelled."""

    async def answer(request: web.Request) -> web.Response:
        try:
            return web.Response(
                body=await service.answer(request.path, await request.read()), content_type="application/xml"
            )
        except Refusal as refusal:
            return web.Response(status=refusal.status, text=str(refusal))

    application = web.Application(client_max_size=MESSAGE_LIMIT_BYTES)
    application.router.add_post("/{path:.*}", answer)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=0)
    await runner.setup()
    try:
        async with _session() as session:
            net = HttpNet(session, time_scale, address_of)
            net.spawn(service.run(net))
            await web.SockSite(runner, listener).start()
            await net.failed
    finally:
        await runner.cleanup()


async def forward_requests(broker: Channel, heartbeat_s: float, timeout_s: float) -> None:
    """Until the broker hangs up. A service may think for any time, so long as its host still answers."""
    reader, writer = await asyncio.open_connection(sock=broker.socket, limit=LINE_LIMIT_BYTES)

    async def carry(order: dict[str, Any]) -> None:
        call = asyncio.ensure_future(net.call(order["site"], order["path"], order["body"].encode(), 0))
        try:
            while not (await asyncio.wait([call], timeout=timeout_s / 4))[0]:
                connecting = asyncio.open_connection(router_name(order["site"]), PORT)
                (await asyncio.wait_for(connecting, timeout_s))[1].close()
            status, body = 200, call.result().decode()
        except OSError:
            call.cancel()
            status, body = UNREACHABLE, f"{order['site']} does not answer"
        except Refusal as refusal:
            status, body = refusal.status, str(refusal)
        answer = {
            "kind": "answered",
            "request": order["request"],
            "status": status,
            "body": body,
            "at": time.monotonic(),
        }
        writer.write(encode(answer))

    async def beat() -> None:
        while True:
            await asyncio.sleep(heartbeat_s)
            writer.write(encode(protocol.Heartbeat(kind="heartbeat")))

    async with _session() as session:
        net = HttpNet(session, 1.0, _on_router)
        net.spawn(beat())
        with suppress(ConnectionError):
            while line := await reader.readline():
                if (order := json.loads(line))["kind"] == "request":
                    net.spawn(carry(order))
