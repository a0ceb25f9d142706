"""Reads a dataset from another replica when its appliance fails. `agents.datapath.failover` chooses the replica."""

import errno
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from agents.control.protocol import Read
from agents.datapath.failover import FailedSites, ReplicaSearch
from agents.protocols.chirp.wire import Stat, os_error
from agents.remotes.accounts import Account
from agents.remotes.remote import Remote, RemoteFile, rest_of, without_retries

T = TypeVar("T")


class FailingOver(Remote):
    """A dataset on the appliance `origin`, with the dataset's other replicas behind it.

    `replicas` returns the dataset's sites, best first, and whether each has the whole dataset. `remote_at` returns
    the server through which to read a site's replica.
    """

    def __init__(
        self,
        origin: Remote,
        replicas: Callable[[], Mapping[str, bool]],
        remote_at: Callable[[str], Remote],
        failures: FailedSites,
    ) -> None:
        super().__init__(origin.name, origin.address, origin.timeout_s, 0.0)
        self._replicas, self._remote_at, self._failures = replicas, remote_at, failures

    def ask(self, request: Callable[[Remote], T], *, since_s: float | None = None, whole_only: bool = False) -> T:
        """Make a request of each replica in turn, until one answers. The timeout counts from `since_s`."""
        others = (site for site, is_whole in self._replicas().items() if is_whole or not whole_only)
        search = ReplicaSearch(self._failures, self.name, others, since_s or time.monotonic())
        while next_try := search.next_try(time.monotonic()):
            if next_try.pause_s:
                time.sleep(next_try.pause_s)
            try:
                with without_retries():
                    return request(self._remote_at(next_try.site))
            except FileNotFoundError:
                if next_try.site == self.name:
                    raise
                search.note_missing(next_try.site)
            except OSError as error:
                search.note_failure(_failed_host(error, next_try.site), time.monotonic())
        raise os_error(errno.EIO)

    def note_failure(self, error: OSError, site: str) -> None:
        self._failures.note_failure(_failed_host(error, site), time.monotonic())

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

        return _FailingOverFile(self, path, open_on)


def _failed_host(error: OSError, site: str) -> str:
    """Return the host that an error blames. An error that is not the failure of a host is raised again."""
    if error.errno != errno.EIO:
        raise error
    return str(error.filename or site)


class _FailingOverFile(RemoteFile):
    """An open file that goes on from another replica, at the same offset, when a read fails."""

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
            self._dataset.note_failure(error, self._site)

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
