"""Runs a job's command, and ends every process that the command leaves behind."""

import ctypes
import os
import signal
import time
from collections.abc import Mapping
from contextlib import suppress

from agents.system.processes import kill_descendants

_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None).prctl
# A killed process is gone within a millisecond, unless it is waiting for an answer from /chirp.
_LONGEST_WAIT_S = 0.2


def run_command(command: str, environment: Mapping[str, str]) -> int:
    """Run a shell command as a child of this process, and return its exit code, which is negative for a signal.

    This process adopts the command's orphans. So even a daemon stays among its descendants, which tells the daemon
    from the processes of other jobs. The shell cannot adopt them itself, since they must be found after it has ended.
    """
    _prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    shell = os.posix_spawn(
        "/bin/sh",
        ["sh", "-c", command],
        environment,
        setpgroup=0,  # So that the command's `kill 0` spares this process.
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these, and exec would keep that.
    )
    ended, status = os.wait()
    while ended != shell:
        ended, status = os.wait()
    _end_leftovers()
    return os.waitstatus_to_exitcode(status)


def _end_leftovers() -> None:
    with suppress(ChildProcessError):  # No child is left.
        os.waitpid(-1, os.WNOHANG)
        kill_descendants()
        deadline = time.monotonic() + _LONGEST_WAIT_S
        while time.monotonic() < deadline:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                time.sleep(0.001)
