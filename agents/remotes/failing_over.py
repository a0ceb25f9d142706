"""A dataset on one appliance, read from another replica when that one fails."""

import errno
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from agents.control.protocol import Read
from agents.datapath.failover import RETRIES, Avoidance
from agents.protocols.chirp.wire import Stat, os_error
from agents.remotes.accounts import Account
from agents.remotes.remote import Remote, RemoteFile, rest_of, without_retries

T = TypeVar("T")


class FailingOver(Remote):
    """`replicas` gives the dataset's sites, best first, and whether each has it whole."""

    def __init__(
        self,
        origin: Remote,
        replicas: Callable[[], Mapping[str, bool]],
        way_to: Callable[[str], Remote],
        avoidance: Avoidance,
    ) -> None:
        super().__init__(origin.name, origin.address, origin.timeout_s, 0.0)
        self._replicas, self._way_to, self._avoidance = replicas, way_to, avoidance

    def ask(self, request: Callable[[Remote], T], *, since_s: float | None = None, whole_only: bool = False) -> T:
        since_s = since_s or time.monotonic()
        others = (site for site, whole in self._replicas().items() if whole or not whole_only)
        sites, failed = list(dict.fromkeys([self.name, *others])), False
        while site := self._avoidance.choose(sites, since_s, time.monotonic()):
            if failed and self._avoidance.avoids(site, time.monotonic(), since_s):
                time.sleep(self.timeout_s / RETRIES)
            try:
                with without_retries():
                    return request(self._way_to(site))
            except FileNotFoundError:
                if site == self.name:
                    raise
                sites.remove(site)
            except OSError as error:
                failed = True
                self.blame(error, site)
        raise os_error(errno.EIO)

    def blame(self, error: OSError, site: str) -> None:
        """Raises any error that is not the failure of a host."""
        if error.errno != errno.EIO:
            raise error
        self._avoidance.note_failure(error.filename or site, time.monotonic())

    def _lstat(self, path: str) -> Stat:
        def look(remote: Remote) -> Stat | None:
            try:
                return remote.stat(path)
            except FileNotFoundError:
                if not self._replicas().get(remote.name):
                    raise
                return None  # A whole replica is as good a witness as the origin.

        if (found := self.ask(look)) is None:
            raise os_error(errno.ENOENT)
        return found

    def _listing(self, path: str) -> dict[str, Stat]:
        return self.ask(lambda remote: remote.listing(path), whole_only=True)

    def readlink(self, path: str) -> str:
        return self.ask(lambda remote: remote.readlink(path))

    def holds(self, path: str) -> bool:
        return self.ask(lambda remote: remote.holds(path))

    def open(self, path: str, flags: int, mode: int, account: Account, planned: Read | None) -> RemoteFile:
        def open_on(remote: Remote, offset: int | None) -> RemoteFile:
            rest = planned if planned is None or offset is None else rest_of(planned, offset)
            return remote.open(path, flags, mode, account, rest)

        return _File(self, path, open_on)


class _File(RemoteFile):
    def __init__(self, dataset: FailingOver, path: str, open_on: Callable[[Remote, int | None], RemoteFile]) -> None:
        self.path, self._dataset, self._open_on = path, dataset, open_on
        self._site, self._copy = dataset.ask(lambda remote: (remote.name, open_on(remote, None)))
        self.stat = self._copy.stat

    def read(self, offset: int, size: int, file_size: int, *, afresh: bool) -> bytes:
        began = time.monotonic()
        try:
            with without_retries():
                return self._copy.read(offset, size, file_size, afresh=afresh)
        except OSError as error:
            self._dataset.blame(error, self._site)

        def read_from(remote: Remote) -> bytes:
            copy = self._open_on(remote, offset)
            self._copy.close()
            self._site, self._copy = remote.name, copy
            if copy.stat.size != self.stat.size:
                raise os_error(errno.ESTALE)
            return copy.read(offset, size, file_size, afresh=False)

        return self._dataset.ask(read_from, since_s=began)

    def close(self) -> None:
        self._copy.close()
