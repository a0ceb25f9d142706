"""File locks as they are written in our extension of Chirp. No I/O."""

from enum import StrEnum
from typing import NamedTuple

from agents.protocols.chirp.wire import number

# The last byte of a lock that reaches past any end of the file.
LAST_BYTE = (1 << 63) - 1


class LockMode(StrEnum):
    """The hold that a lock request asks for."""

    SHARED = "shared"
    EXCLUSIVE = "exclusive"
    UNLOCKED = "unlocked"


class LockKind(StrEnum):
    """The family that a lock belongs to. As on Linux, a `flock` lock never conflicts with a lock on a range."""

    FLOCK = "flock"
    # A range of bytes, as `fcntl` locks it.
    RANGE = "range"
    # A range of a file that programs use as shared memory. Two machines cannot share memory, so any lock that another
    # client holds on the file conflicts with this one.
    MEMORY = "memory"


class Lock(NamedTuple):
    """A lock that is held or asked for, on the bytes from `first` to `last`.

    `owner` tells one client's holders apart. `pid` is only passed on to whoever asks who holds the lock.
    """

    kind: LockKind
    mode: LockMode
    first: int
    last: int
    owner: int
    pid: int

    @classmethod
    def parse(cls, kind: str, mode: str, first: str, last: str, owner: str, pid: str) -> "Lock":
        """Return the lock that these words describe. Raises ValueError."""
        start = number(first)
        end = number(last, least=start)
        return cls(LockKind(kind), LockMode(mode), start, end, number(owner, (1 << 64) - 1), number(pid, 1 << 31))
