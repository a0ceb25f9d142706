"""Which server a path under the mount means."""

import errno
import socket
from collections.abc import Mapping, Sequence

from agents.chirp import wire
from agents.gridftp import client as gridftp
from agents.pfs.chirp_remote import ChirpRemote
from agents.pfs.gridftp_remote import GridFtpRemote
from agents.pfs.remote import Remote
from agents.sockets import split_address

# Under this unlisted name, hosts are read over GridFTP. A testbed's /gridftp is a link to it.
GRIDFTP = ".gridftp"
_HOST_LIMIT = 10_000


class Hosts:
    """With `known` addresses those are all the hosts; without, any HOST or HOST:PORT that resolves is one."""

    def __init__(
        self, known: Mapping[str, str] | None, logins: Sequence[str], patience_s: float, remember_s: float
    ) -> None:
        self._known, self._logins, self._timing = known, logins, (patience_s, remember_s)
        self._remotes: dict[tuple[bool, str], Remote] = {}

    def names(self) -> list[str]:
        return list(self._known or dict.fromkeys(name for _, name in list(self._remotes)))

    def forget_attributes(self) -> None:
        for remote in list(self._remotes.values()):
            remote.forget_all()

    def locate(self, path: str) -> tuple[Remote, str]:
        over_gridftp = path.startswith(f"/{GRIDFTP}/")
        name, _, rest = path[len(GRIDFTP) + 2 if over_gridftp else 1 :].partition("/")
        key = over_gridftp, name.lower()
        return self._remotes.get(key) or self._remotes.setdefault(key, self._new_remote(*key)), f"/{rest}"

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
        return ChirpRemote(name, (host, port), *self._timing, self._logins)
