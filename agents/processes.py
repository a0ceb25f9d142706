"""Starting a process by fork alone, which costs a millisecond and shares the parent's memory."""

import os
import signal
import sys
import traceback
from collections.abc import Callable, Collection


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
