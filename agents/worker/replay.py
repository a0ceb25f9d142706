"""The reads and requests by which a synthetic job replays a program: seeks, listings and other round trips."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

from agents.control.protocol import Read
from agents.datapath.read_ahead import ReadRun
from agents.system.folders import MOUNT_POINT

# A shorter sleep would overshoot by much of its length, so short pauses are saved up.
_SHORTEST_PAUSE_S = 0.002


class Replayer:
    """The replayer of one job. `compute` spends some seconds, and returns for how long it was frozen meanwhile."""

    def __init__(self, compute: Callable[[float], float]) -> None:
        self._compute = compute
        self._request_count = 0
        self._owed_s = 0.0
        # The time that has passed in computing between reads, and the part of it for which the job was frozen.
        self.paused_s = self.frozen_s = 0.0

    def make_requests(self, site: str, count: int) -> None:
        """Make round trips to a site, by looking up names that it does not have. Such answers are never remembered."""
        for _ in range(count):
            self._request_count += 1
            with suppress(FileNotFoundError):
                os.stat(f"{MOUNT_POINT}/{site}/.replayed-request-{self._request_count}")

    def read(self, path: str, read: Read) -> None:
        """Make the recorded reads. They already include the kernel's read-ahead, so they go around its page cache."""
        if read.get("lists_folder"):
            os.listdir(os.path.dirname(path))
        fd = os.open(path, os.O_RDONLY | os.O_DIRECT)
        try:
            for run in read["runs"]:
                self._read_run(fd, ReadRun(*run))
        finally:
            os.close(fd)

    def _read_run(self, fd: int, run: ReadRun) -> None:
        read_bytes = max(1, -(-run.size_bytes // run.reads))
        offsets = range(run.offset, run.end, read_bytes)
        for offset in offsets:
            size_bytes = min(read_bytes, run.end - offset)
            if len(os.pread(fd, size_bytes, offset)) < size_bytes:
                raise OSError("the file ends before the range to read does")
            self._pause(run.compute / len(offsets))

    def _pause(self, duration_s: float) -> None:
        self._owed_s += duration_s
        if self._owed_s >= _SHORTEST_PAUSE_S:
            began = time.monotonic()
            frozen_s = self._compute(self._owed_s)
            took_s = time.monotonic() - began
            self._owed_s -= took_s - frozen_s
            self.paused_s += took_s
            self.frozen_s += frozen_s
