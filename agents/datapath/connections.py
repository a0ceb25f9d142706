"""When a connection is opened, and when an open one is used again."""

from collections import defaultdict
from collections.abc import Callable
from typing import Generic, TypeVar

Connection = TypeVar("Connection")


class SharedConnections(Generic[Connection]):
    """A worker's connections: one to each server, opened at its first use and shared by all the worker's jobs."""

    __slots__ = ("_connect", "opened")

    def __init__(self, connect: Callable[[str], Connection]) -> None:
        self._connect = connect
        self.opened: dict[str, Connection] = {}

    def to(self, server: str) -> Connection:
        if (connection := self.opened.get(server)) is None:
            # If two threads come at once, both get the same connection.
            connection = self.opened.setdefault(server, self._connect(server))
        return connection


class ConnectionPool(Generic[Connection]):
    """A site cache's connections: one for each request under way, so that no request waits behind another's file.

    The connection that was given back last is used first, since its TCP window is the most likely to be still open.
    """

    def __init__(self, connect: Callable[[str], Connection]) -> None:
        self._connect = connect
        self._idle: dict[str, list[Connection]] = defaultdict(list)

    def take(self, server: str) -> Connection:
        try:
            return self._idle[server].pop()
        except IndexError:
            return self._connect(server)

    def give_back(self, server: str, connection: Connection) -> None:
        self._idle[server].append(connection)
