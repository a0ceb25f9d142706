"""Starts and kills processes. They start by fork alone, which costs a millisecond and shares the parent's memory."""

import os
import signal
import sys
import traceback
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path


def fork(body: Callable[[], int | None], keep: Collection[int] = ()) -> int:
    """Run `body` as the leader of a new session, with only the standard streams and `keep` open.

    The caller must have one thread. Returns the process id; `body`'s result is its exit status.
    """
    pid = os.fork()
    if pid:
        return pid
    status = 1
    try:
        os.setsid()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        low = 3
        for fd in sorted(keep):
            os.closerange(low, fd)
            low = fd + 1
        os.closerange(low, os.sysconf("SC_OPEN_MAX"))
        status = body() or 0
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
    finally:
        os._exit(status)


def family(pid: int) -> list[int]:
    """Return a process and its descendants. psutil would read every process on the machine to find them."""
    members = [pid]
    for member in members:
        with suppress(OSError):
            for children in Path(f"/proc/{member}/task").glob("*/children"):
                members += map(int, children.read_text().split())
    return members


def kill_family(leader: int) -> None:
    """Kill a process and its descendants."""
    _kill_all(lambda: family(leader))


def kill_descendants() -> None:
    """Kill the descendants of this process."""
    _kill_all(lambda: family(os.getpid())[1:])


def _kill_all(find: Callable[[], list[int]]) -> None:
    # All are stopped before any is killed, so that none forks out of sight, and no shell sees its child die and
    # carries on.
    stopped: dict[int, None] = {}
    while found := [pid for pid in find() if pid not in stopped]:
        _signal_each(found, signal.SIGSTOP)
        stopped |= dict.fromkeys(found)
    _signal_each(stopped, signal.SIGKILL)


def _signal_each(pids: Collection[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):  # A job may have started a program as another user.
            os.kill(pid, number)
