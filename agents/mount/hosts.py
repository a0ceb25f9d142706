"""Which server a path under the mount means."""

import errno
import socket
import time
from collections.abc import Mapping
from functools import partial

from agents.control.peers import CHIRP_PORT, GRIDFTP_PORT
from agents.control.protocol import Fallbacks
from agents.datapath.failover import Avoidance
from agents.mount.settings import MountSettings
from agents.protocols.chirp import wire
from agents.remotes.chirp import ChirpRemote
from agents.remotes.failing_over import FailingOver
from agents.remotes.gridftp import GridFtpRemote
from agents.remotes.remote import Remote
from agents.remotes.site_cache import CachedRemote
from agents.system.folders import GRIDFTP_FOLDER
from agents.system.sockets import split_address

_HOST_LIMIT = 10_000


class Hosts:
    """With known addresses those are all the hosts; without, any HOST or HOST:PORT that resolves is one."""

    def __init__(self, settings: MountSettings) -> None:
        self._settings, self._known = settings, settings.hosts
        self._timing = settings.timeout_s, settings.remember_attributes_s
        self._remotes: dict[tuple[bool, str], Remote] = {}
        self._cached: dict[Remote, Remote] = {}
        self._failing_over: dict[tuple[str, str], Remote] = {}
        self._replicas: Mapping[str, Mapping[str, bool]] = {}
        self._avoidance = Avoidance(settings.timeout_s)

    def learn(self, fallbacks: Fallbacks) -> None:
        self._replicas, self._avoidance.lost = {**self._replicas, **fallbacks["sites"]}, fallbacks["lost"]

    def names(self) -> list[str]:
        return list(self._known or dict.fromkeys(name for _, name in list(self._remotes)))

    def forget_attributes(self) -> None:
        for remote in [*self._remotes.values(), *self._cached.values()]:
            remote.forget_all()

    def locate(self, path: str) -> tuple[Remote, str]:
        over_gridftp = path.startswith(f"/{GRIDFTP_FOLDER}/")
        name, _, rest = path[len(GRIDFTP_FOLDER) + 2 if over_gridftp else 1 :].partition("/")
        remote, dataset = self._remote(over_gridftp, name.lower()), rest.split("/")[0]
        if not over_gridftp and dataset in self._replicas:
            if (key := (remote.name, dataset)) not in self._failing_over:
                ways = (lambda: self._replicas[dataset]), partial(self._way_to, dataset)
                self._failing_over.setdefault(key, FailingOver(remote, *ways, self._avoidance))
            remote = self._failing_over[key]
        elif not over_gridftp:
            remote = self._way_to(dataset, name.lower())
        return remote, f"/{rest}"

    def _way_to(self, dataset: str, site: str) -> Remote:
        """Through the cache of the worker's own site, if that takes the dataset and is working."""
        remote, cache = self._remote(False, site), self._settings.site_cache
        if cache in (None, remote.name) or dataset not in self._settings.unchanging:
            return remote
        if self._avoidance.avoids(str(cache), time.monotonic()):
            return remote
        if remote not in self._cached:
            self._cached.setdefault(remote, CachedRemote(remote, self._remote(False, str(cache)), self._timing[1]))
        return self._cached[remote]

    def _remote(self, over_gridftp: bool, name: str) -> Remote:
        key = over_gridftp, name
        return self._remotes.get(key) or self._remotes.setdefault(key, self._new_remote(*key))

    def _new_remote(self, over_gridftp: bool, name: str) -> Remote:
        peer = (self._known or {}).get(name)
        if peer:
            address = peer.host, peer.gridftp_port if over_gridftp else peer.chirp_port
        # Desktops look for .Trash and the like.
        elif self._known is not None or name.startswith(".") or len(self._remotes) >= _HOST_LIMIT:
            raise wire.os_error(errno.ENOENT)
        else:
            try:
                socket.getaddrinfo(*(address := split_address(name, GRIDFTP_PORT if over_gridftp else CHIRP_PORT)))
            except (ValueError, OSError):
                raise wire.os_error(errno.ENOENT) from None
        remote = (
            GridFtpRemote(name, address, *self._timing)
            if over_gridftp
            else ChirpRemote(name, address, *self._timing, self._settings.logins)
        )
        remote.peer = peer
        return remote
