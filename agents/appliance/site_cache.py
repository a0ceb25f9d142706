"""A site's shared cache: whole files, fetched when a worker first opens one, least recently used first out."""

import errno
import os
import socket
import threading
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from agents.control.peers import Peer, is_secret
from agents.control.protocol import Read, Transfer
from agents.protocols.chirp import wire
from agents.remotes.accounts import Account
from agents.remotes.chirp import ChirpRemote
from agents.remotes.remote import without_retries
from agents.system.channel import Channel
from agents.system.folders import CACHE_FOLDER
from agents.system.sockets import send_at_once
from agents.system.threads import in_background

_CHUNK_BYTES = 128 << 10


class SiteCache:
    """Files never change, so they are known by path alone, and what was learnt of a path is kept."""

    def __init__(
        self,
        shown_folder: Path,
        capacity_bytes: int,
        own: Peer,
        hosts: Mapping[str, Peer],
        timeout_s: float,
        tell: Callable[[Mapping[str, Any]], None],
    ) -> None:
        self._folder, self._capacity_bytes, self._tell = shown_folder / CACHE_FOLDER, capacity_bytes, tell
        self._secret, self._hosts, self._timeout_s = own.secret, hosts, timeout_s
        self._listener = socket.create_server(("", own.cache_port), backlog=socket.SOMAXCONN)
        self._lock, self._answering = threading.Lock(), threading.Lock()
        self._waiting: set[Channel] = set()
        self._sizes: OrderedDict[str, int] = OrderedDict()
        self._held_bytes = 0
        self._learnt: dict[tuple[str, str], Any] = {}
        self._under_way: dict[tuple[str, str], Future[Any]] = {}
        self._idle: dict[str, list[ChirpRemote]] = defaultdict(list)

    def held(self) -> dict[str, int]:
        with self._lock:
            return {path[1:]: size_bytes for path, size_bytes in self._sizes.items()}

    def serve_forever(self) -> None:
        in_background(self._reassure)
        while True:
            connection, _ = self._listener.accept()
            send_at_once(connection)
            in_background(self._converse, Channel(connection))

    def _reassure(self) -> None:
        """A fetch may take any time, and those who wait must be able to tell it from a frozen host."""
        while True:
            time.sleep(self._timeout_s / 4)
            with self._answering:
                for mount in self._waiting:
                    with suppress(OSError):
                        mount.send({})

    def _converse(self, mount: Channel) -> None:
        with mount.socket, suppress(ConnectionError, ValueError, LookupError, TypeError):
            while is_secret((request := mount.receive())["secret"], self._secret):
                answer = self._fetch if request["kind"] == "fetch" else self._look_up
                path = os.path.normpath("/" + request["path"].lstrip("/"))
                with self._answering:
                    self._waiting.add(mount)
                try:
                    with without_retries():  # The mount may know another replica.
                        reply = {"value": answer(request["kind"], request["origin"], path)}
                except OSError as error:
                    reply = {"errno": error.errno or errno.EIO}
                with self._answering:
                    self._waiting.remove(mount)
                    mount.send(reply)

    def _look_up(self, kind: str, origin: str, path: str) -> Any:
        def ask() -> None:
            with self._connection_to(origin) as remote:
                self._learnt[kind, path] = remote.stat(path) if kind == "stat" else remote.readlink(path)

        while (kind, path) not in self._learnt:
            self._once((kind, path), ask, lambda: (kind, path) in self._learnt)
        return self._learnt[kind, path]

    def _fetch(self, kind: str, origin: str, path: str) -> dict[str, Any]:
        """Whether the file is now held, and the transfer if it was this request that fetched it."""
        found: wire.Stat = self._look_up("stat", origin, path)
        if found.size > self._capacity_bytes:
            return {"held": False, "stat": found, "transfer": None}
        transfer = self._once((kind, path), lambda: self._download(origin, path, found), lambda: self._touch(path))
        return {"held": True, "stat": found, "transfer": transfer}

    def _once(self, key: tuple[str, str], work: Callable[[], Any], is_done: Callable[[], bool]) -> Any:
        """Concurrent misses share one piece of work, and its failure. Only the one who did it gets its result."""
        with self._lock:
            if is_done():
                return None
            shared = self._under_way.get(key)
            own = self._under_way.setdefault(key, Future())
        if shared:
            return shared.result()
        try:
            result = work()
        except OSError as error:
            own.set_exception(error)
            raise
        else:
            own.set_result(None)
            return result
        finally:
            with self._lock:
                del self._under_way[key]

    def _touch(self, path: str) -> bool:
        if path in self._sizes:
            self._sizes.move_to_end(path)
        return path in self._sizes

    def _download(self, origin: str, path: str, found: wire.Stat) -> Transfer:
        account, target = Account([]), self._folder / path.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        whole = Read(file=path[1:], sources=[origin], offset=0, length=None)
        try:
            with self._connection_to(origin) as remote, target.open("wb") as copy:
                remote.remember(path, found)
                with closing(remote.open(path, os.O_RDONLY, 0, account, whole)) as file:
                    while data := file.read(copy.tell(), _CHUNK_BYTES, found.size, afresh=False):
                        copy.write(data)
                if copy.tell() != found.size:
                    raise wire.os_error(errno.EIO)
        except OSError:
            target.unlink(missing_ok=True)
            raise
        self._admit(path, found.size)
        return account.transfers[0]

    def _admit(self, path: str, size_bytes: int) -> None:
        with self._lock:
            self._sizes[path] = size_bytes
            self._held_bytes += size_bytes
            self._tell({"kind": "cached", "file": path[1:], "held_bytes": size_bytes})
            while self._held_bytes > self._capacity_bytes:
                victim, victim_bytes = self._sizes.popitem(last=False)
                self._held_bytes -= victim_bytes
                (self._folder / victim.lstrip("/")).unlink()  # Those who have it open read on.
                self._tell({"kind": "cached", "file": victim[1:], "held_bytes": 0})

    @contextmanager
    def _connection_to(self, origin: str) -> Iterator[ChirpRemote]:
        """One to itself for each request under way, so that none waits behind another's file."""
        try:
            remote = self._idle[origin].pop()
        except IndexError:
            peer = self._hosts[origin]
            remote = ChirpRemote(origin, (peer.host, peer.chirp_port), self._timeout_s, 1.0, ("address",))
            remote.peer = peer
        try:
            yield remote
        finally:
            self._idle[origin].append(remote)
