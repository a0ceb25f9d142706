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
    """Kill a process, its process group and its descendants."""
    # The whole group goes first, so that no shell sees its child die and carries on. The descendants follow, since
    # some may have left the group.
    for target in (-leader, *family(leader)):
        with suppress(ProcessLookupError):
            os.kill(target, signal.SIGKILL)
