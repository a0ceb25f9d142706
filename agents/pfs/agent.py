"""Mounts /chirp and answers the worker's questions about its jobs.

This is a process of its own: one that both serves a mount and has a file open on it cannot be killed.
"""

import os
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import fuse

from agents.control import Channel
from agents.pfs.accounts import Accounts
from agents.pfs.cache import WorkerCache
from agents.pfs.filesystem import FUSE_ENCODING, ChirpFileSystem
from agents.pfs.servers import Server


@dataclass(frozen=True)
class MountSettings:
    mount_point: str
    servers: Mapping[str, tuple[str, int]]
    unchanging: frozenset[str]
    cache_folder: str
    cache_bytes: int
    remember_attributes_s: float


def serve_mount(settings: MountSettings, worker: Channel) -> None:
    """Serve until unmounted. Tells `worker` once the mount is there."""
    servers = {
        name: Server(name, address, settings.remember_attributes_s) for name, address in settings.servers.items()
    }
    if settings.cache_bytes:
        os.makedirs(settings.cache_folder)
    cache = WorkerCache(settings.cache_folder, settings.cache_bytes)
    accounts = Accounts()

    def answer_worker() -> None:
        with suppress(ConnectionError):
            worker.send({"kind": "mounted"})
            while request := worker.receive():
                if request["kind"] == "begin":
                    for server in servers.values():  # A job must see what earlier jobs wrote elsewhere.
                        server.forget_all()
                    accounts.open(request["leader"], request["planned"])
                    worker.send({"kind": "begun"})
                else:
                    worker.send(accounts.close(request["leader"]).usage(cache.take_changes()))

    filesystem = ChirpFileSystem(
        servers,
        cache,
        settings.unchanging,
        accounts,
        caller=lambda: fuse.fuse_get_context()[2],
        on_mounted=threading.Thread(target=answer_worker, daemon=True).start,
    )
    fuse.FUSE(
        filesystem,
        settings.mount_point,
        raw_fi=True,
        encoding=FUSE_ENCODING,
        foreground=True,
        fsname="chirp",
        use_ino=True,
        big_writes=True,
        atomic_o_trunc=True,
        # The agent reads ahead itself. With the kernel's reads in order, a pending read is a waiting job.
        sync_read=True,
        attr_timeout=0,
        entry_timeout=0,
    )
