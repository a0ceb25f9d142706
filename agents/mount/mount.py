"""Mounts the file system.

That takes a process of its own: one that both serves a mount and has a file open on it cannot be killed.
"""

import os
import subprocess
from collections.abc import Callable
from contextlib import nullcontext

import fuse

from agents.mount.cache import WorkerCache
from agents.mount.filesystem import FUSE_ENCODING, ChirpFileSystem
from agents.mount.handshake import offer_parallel_lookups
from agents.mount.hosts import Hosts
from agents.mount.settings import MountSettings
from agents.remotes.accounts import Accounts


class Mount:
    def __init__(self, settings: MountSettings) -> None:
        self._settings = settings
        if settings.cache_bytes:
            os.makedirs(settings.cache_folder)
        self.hosts = Hosts(settings)
        self.cache = WorkerCache(settings.cache_folder, settings.cache_bytes)
        self.accounts = Accounts()

    def serve(self, on_mounted: Callable[[], object]) -> None:
        """Serve until unmounted. Raises RuntimeError if the mount fails."""

        def on_init() -> None:
            offer_parallel_lookups()
            on_mounted()

        filesystem = ChirpFileSystem(
            self.hosts,
            self.cache,
            self._settings,
            self.accounts,
            lambda: fuse.fuse_get_context()[2],
            on_init,
        )
        with _unmounter(self._settings.mount_point) if self._settings.auto_unmount else nullcontext():
            fuse.FUSE(
                filesystem,
                self._settings.mount_point,
                raw_fi=True,
                encoding=FUSE_ENCODING,
                foreground=True,
                fsname="chirp",
                use_ino=True,
                # These two, and sync_read, are in the handshake too.
                big_writes=True,
                atomic_o_trunc=True,
                # The agent reads ahead itself. With the kernel's reads in order, a pending read is a waiting job.
                sync_read=True,
                # The agent remembers attributes itself, and renews them at each open.
                attr_timeout=0,
                entry_timeout=self._settings.remember_names_s,
            )


def _unmounter(mount_point: str) -> subprocess.Popen[bytes]:
    """Removes the mount if this process dies and leaves it.

    libfuse's auto_unmount gives up if its look at the mount is cut off by that very death.
    """
    return subprocess.Popen(
        ["sh", "-c", 'read -r _; [ -d "$1" ] || exec fusermount -uqz "$1"', "sh", mount_point],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
