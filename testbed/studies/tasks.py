"""What a Dask worker does: it hands each run to a process of the study's own.

So a worker's threads really run side by side, an emulation has a main thread, and no module of one study's policies is
ever found by the next study.
"""

import subprocess
import sys
import threading
from multiprocessing import Pipe

_EXIT_LIMIT_S = 120.0


class _Helper:
    def __init__(self, bundle: bytes) -> None:
        self.line, theirs = Pipe()
        their_lifeline, self._lifeline = Pipe(duplex=False)
        with theirs, their_lifeline:
            inherited = [theirs.fileno(), their_lifeline.fileno()]
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "testbed.studies.helper", *map(str, inherited)],
                pass_fds=inherited,
                stdin=subprocess.DEVNULL,
                start_new_session=True,
            )
        self.line.send_bytes(bundle)

    def end(self) -> None:
        self._lifeline.close()
        self.process.wait(_EXIT_LIMIT_S)


_helpers: dict[tuple[str, int], _Helper] = {}


def hold(bundle: bytes) -> bytes:
    """As a task, so that the scheduler can give it again when the workers that had it are lost."""
    return bundle


def carry_out(number: int, study: str, bundle: bytes) -> bytes:
    key = study, threading.get_ident()
    if key not in _helpers or _helpers[key].process.poll() is not None:
        _helpers[key] = _Helper(bundle)
    helper = _helpers[key]
    try:
        helper.line.send(number)
        return helper.line.recv_bytes()
    except (EOFError, OSError):
        raise ChildProcessError(
            f"its process ended with status {helper.process.wait()}, perhaps for want of memory"
        ) from None


def finish(study: str) -> None:
    for key in [key for key in _helpers if key[0] == study]:
        _helpers.pop(key).end()
