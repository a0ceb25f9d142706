"""The model of reads that a program has not declared: which reads stream on, and which wait for a round trip."""

import bisect
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from agents.datapath.read_ahead import KEPT_BEHIND_BYTES, ReadAheadPlan, ReadRun
from agents.datapath.read_plan import Piece


class Miss(NamedTuple):
    """Sequential reads that the worker's cache lacks. Read-ahead stops at `limit`, where the cache has the file."""

    start: int
    end: int
    read_bytes: int
    compute_s: float
    limit: int


@dataclass(slots=True)
class Stream:
    """Misses that one stretch of read-ahead serves, because each begins within what has already been requested."""

    misses: list[Miss]
    # Where the requests have reached after the first read, and after the last.
    first_requested_to: int
    requested_to: int

    @property
    def start(self) -> int:
        return self.misses[0].start

    @property
    def needed_to(self) -> int:
        return max(miss.end for miss in self.misses)

    @property
    def compute_s(self) -> float:
        return sum(miss.compute_s for miss in self.misses)


def misses_of(runs: Sequence[ReadRun], pieces: Sequence[Piece], compute_s: float) -> deque[Miss]:
    """Return the parts of the runs that must be fetched. `pieces` is the plan of a read of the whole file."""
    misses: deque[Miss] = deque()
    ends = [piece.end for piece in pieces]
    for run in runs:
        read_bytes = -(-run.size_bytes // run.reads)
        for piece in pieces[bisect.bisect_right(ends, run.offset) : bisect.bisect_left(ends, run.end) + 1]:
            start, end = max(run.offset, piece.start), min(run.end, piece.end)
            if not piece.cached:
                own_compute_s = compute_s * run.compute * (end - start) / run.size_bytes
                misses.append(Miss(start, end, min(read_bytes, end - start), own_compute_s, piece.end))
    return misses


def next_stream(misses: deque[Miss], window_after: Callable[[int], int], *, is_first: bool) -> Stream:
    """Return the stream that the first of the misses begins.

    `window_after` gives the read-ahead window once the stream has delivered so many bytes. `is_first` says that
    nothing has been read of the open file yet.
    """
    plan, first = ReadAheadPlan(None), misses[0]
    if is_first and not first.start:
        plan.note_sequential_read(first.read_bytes)
    else:
        plan.restart_at(first.start)
    plan.next_blocks(first.start + first.read_bytes, first.limit, window_after(0))
    stream = Stream([], plan.requested_to, plan.requested_to)
    kept_from = first.start
    for miss in misses:
        if not kept_from <= miss.start <= plan.requested_to:
            break
        unread_bytes = miss.end - miss.start
        if not stream.misses:
            unread_bytes -= miss.read_bytes
        stream.misses.append(miss)
        if unread_bytes:
            # Only a miss's last read decides how far the requests reach, so the reads before it are passed over.
            plan.note_sequential_read(unread_bytes)
            plan.requested_to = max(plan.requested_to, miss.end - miss.read_bytes)
            plan.next_blocks(miss.end, miss.limit, window_after(miss.end - first.start))
        kept_from = max(kept_from, miss.end - miss.read_bytes - KEPT_BEHIND_BYTES)
    stream.requested_to = plan.requested_to
    return stream
