"""Which server a path under the mount means."""

import errno
import socket

from agents.chirp import wire
from agents.gridftp import client as gridftp
from agents.pfs.cached_remote import CachedRemote
from agents.pfs.chirp_remote import ChirpRemote
from agents.pfs.gridftp_remote import GridFtpRemote
from agents.pfs.remote import Remote
from agents.pfs.settings import MountSettings
from agents.sockets import split_address

# Under this unlisted name, hosts are read over GridFTP. A testbed's /gridftp is a link to it.
GRIDFTP = ".gridftp"
_HOST_LIMIT = 10_000


class Hosts:
    """With known addresses those are all the hosts; without, any HOST or HOST:PORT that resolves is one."""

    def __init__(self, settings: MountSettings) -> None:
        self._settings, self._known = settings, settings.hosts
        self._timing = settings.patience_s, settings.remember_attributes_s
        self._remotes: dict[tuple[bool, str], Remote] = {}
        self._cached: dict[Remote, Remote] = {}

    def names(self) -> list[str]:
        return list(self._known or dict.fromkeys(name for _, name in list(self._remotes)))

    def forget_attributes(self) -> None:
        for remote in [*self._remotes.values(), *self._cached.values()]:
            remote.forget_all()

    def locate(self, path: str) -> tuple[Remote, str]:
        over_gridftp = path.startswith(f"/{GRIDFTP}/")
        name, _, rest = path[len(GRIDFTP) + 2 if over_gridftp else 1 :].partition("/")
        remote, cache = self._remote(over_gridftp, name.lower()), self._settings.site_cache
        if cache not in (None, remote.name) and not over_gridftp and rest.split("/")[0] in self._settings.unchanging:
            if remote not in self._cached:
                self._cached.setdefault(remote, CachedRemote(remote, self._remote(False, str(cache)), self._timing[1]))
            remote = self._cached[remote]
        return remote, f"/{rest}"

    def _remote(self, over_gridftp: bool, name: str) -> Remote:
        key = over_gridftp, name
        return self._remotes.get(key) or self._remotes.setdefault(key, self._new_remote(*key))

    def _new_remote(self, over_gridftp: bool, name: str) -> Remote:
        try:
            host, port = split_address(name, gridftp.PORT if over_gridftp else wire.PORT)
            if self._known is not None:
                host, name = self._known[host], host
            elif name.startswith(".") or len(self._remotes) >= _HOST_LIMIT:  # Desktops look for .Trash and the like.
                raise LookupError(name)
            else:
                socket.getaddrinfo(host, port)
        except (ValueError, LookupError, OSError):
            raise wire.os_error(errno.ENOENT) from None
        if over_gridftp:
            return GridFtpRemote(name, (host, port), *self._timing)
        return ChirpRemote(name, (host, port), *self._timing, self._settings.logins)
