"""Records what a job asks of /chirp, in enough detail to replay the job without its program."""

import enum
import threading
import time
from collections import Counter
from collections.abc import Hashable, Sequence

from agents.control.protocol import FileRead, Transfer
from agents.datapath.lookups import parts_of
from agents.datapath.read_ahead import ReadRun

# These bound one attempt's record, in memory and in the log.
MOST_RUNS = 10_000
_MOST_PATHS = 100_000


class Asked(enum.Enum):
    """What a call asked of a server, other than to read or write an open file."""

    LOOKUP = "the attributes of a path, which are then remembered"
    MISSING = "the attributes of a path that does not exist"
    LISTING = "the names in a folder, with their attributes"
    OPEN = "to open a file for reading"
    OTHER = "anything else that takes a round trip"


class Trace:
    """One job's opens with their runs of sequential reads, and a count of the job's other requests.

    A path here is a path on a server, without the leading slash.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # Each open that has been read from, with its server.
        self._reads: list[tuple[str, FileRead]] = []
        self._run_count = 0
        # By server and path.
        self._lookups: Counter[tuple[str, str]] = Counter()
        self._listings: Counter[tuple[str, str]] = Counter()
        # By server.
        self._requests: Counter[str] = Counter()
        # The calls under way, counted by the open file or the thread that each is for.
        self._callers: Counter[Hashable] = Counter()
        self._changed_at = time.monotonic()
        # For how long no call was under way before the latest call began.
        self._idle_s = 0.0
        # The time by which the calls would have been longer, had they been made one after another.
        self.side_by_side_s = 0.0

    def call_began(self, caller: Hashable) -> None:
        with self._lock:
            elapsed_s = self._advance()
            if not self._callers:
                self._idle_s = elapsed_s
            self._callers[caller] += 1

    def call_ended(self, caller: Hashable) -> None:
        with self._lock:
            self._advance()
            self._callers[caller] -= 1
            if not self._callers[caller]:
                del self._callers[caller]

    def _advance(self) -> float:
        now = time.monotonic()
        elapsed_s, self._changed_at = now - self._changed_at, now
        self.side_by_side_s += max(0, len(self._callers) - 1) * elapsed_s
        return elapsed_s

    def note_request(self, asked: Asked, server: str, path: str) -> None:
        place = server, path
        with self._lock:
            if asked is Asked.LOOKUP and (not path or self._was_listed(server, path)):
                return
            if asked in (Asked.OPEN, Asked.OTHER) or len(self._lookups) + len(self._listings) >= _MOST_PATHS:
                self._requests[server] += 1
            elif asked is Asked.LISTING:
                self._listings[place] += 1
            elif asked is Asked.MISSING or place not in self._lookups:
                self._lookups[place] += 1

    def _was_listed(self, server: str, path: str) -> bool:
        return (server, path.rpartition("/")[0]) in self._listings

    def first_read(self, server: str, path: str, file_bytes: int, offset: int, *, is_declared: bool) -> FileRead:
        """Begin the record of an open file. A declared read is one range, and so needs no runs."""
        read = FileRead(
            file=path, file_bytes=file_bytes, offset=offset, size_bytes=0, runs=[], listed=False, requests=0
        )
        with self._lock:
            if not is_declared:
                read["runs"].append(ReadRun(offset, 0, 0, 0.0))
                read["listed"] = self._was_listed(server, path)
            self._requests[server] -= 1  # Replaying the read opens the file.
            self._reads.append((server, read))
        return read

    def note_read(self, read: FileRead, offset: int, size_bytes: int) -> None:
        """Add a read to an open file's record. Past MOST_RUNS, only the open file's total goes on growing."""
        with self._lock:
            read["offset"] = min(read["offset"], offset)
            read["size_bytes"] += size_bytes
            idle_s, self._idle_s = self._idle_s, 0.0
            if not (size_bytes and (runs := read["runs"])):
                return
            last = ReadRun(*runs[-1])
            if offset == last.end:
                # The time before a run's first read cannot overlap with reading ahead.
                runs[-1] = _joined(last, ReadRun(offset, size_bytes, 1, idle_s if last.reads else 0.0))
            elif len(runs) > 1 and (ReadRun(*runs[-2]).end, last.offset) == (offset, offset + size_bytes):
                # The kernel reads ahead in several threads, so two neighbouring reads may arrive swapped.
                runs[-2:] = [_joined(_joined(ReadRun(*runs[-2]), ReadRun(offset, size_bytes, 1, idle_s)), last)]
                self._run_count -= 1
            elif self._run_count < MOST_RUNS:
                runs.append(ReadRun(offset, size_bytes, 1, 0.0))
                self._run_count += 1

    def summary(self, transfers: Sequence[Transfer]) -> tuple[list[FileRead], int]:
        """Return the opens that were read from, and the number of other requests to servers that were not read from.

        The other requests are those that replaying the reads and the uploads among `transfers` would not make again.
        A server's other requests are counted in its first open.
        """
        with self._lock:
            reads = [(server, read.copy()) for server, read in self._reads if read["size_bytes"]]
            lookups, listings, requests = self._lookups.copy(), self._listings.copy(), self._requests.copy()
            for _, read in reads:
                read["runs"] = read["runs"].copy()
        files = {(server, read["file"]) for server, read in reads}
        files |= {(each["server"], each["file"]) for each in transfers if each["upload"] and each["size_bytes"]}
        lookups.subtract({(server, part) for server, path in files for part in parts_of(path)})
        listings.subtract({(server, read["file"].rpartition("/")[0]) for server, read in reads if read["listed"]})
        requests = +requests
        for (server, _), count in (+lookups + listings).items():
            requests[server] += count
        for server, read in reads:
            read["requests"] = requests.pop(server, 0)
        return [read for _, read in reads], requests.total()


def _joined(first: ReadRun, second: ReadRun) -> ReadRun:
    return ReadRun(
        first.offset, first.size_bytes + second.size_bytes, first.reads + second.reads, first.compute + second.compute
    )
