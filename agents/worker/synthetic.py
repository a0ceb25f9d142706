"""The body of a job without a command: read, compute, send, write."""

import signal
import time
from collections.abc import Mapping
from typing import TypedDict

from agents.control.protocol import Read, StartAttemptOrder, Transfer
from agents.system.channel import Channel
from agents.system.folders import MOUNT_POINT
from agents.worker import messages

_CHUNK_BYTES = 128 << 10
_SLICE_S = 0.01


class Phases(TypedDict):
    read_s: float
    compute_s: float
    write_s: float
    error: str | None


class Performed(Phases):
    sent: list[Transfer]
    frozen_s: float


def perform(
    order: StartAttemptOrder, asking: Channel | None, receivers: Mapping[str, messages.ReceiverAddress]
) -> Performed:
    marks, sent, frozen_s = [time.monotonic()], [], 0.0
    path = error = None
    try:
        for index, read in enumerate(order["reads"]):
            if asking:
                asking.send(index)
            path = f"{MOUNT_POINT}/{asking.receive()['site'] if asking else read['sources'][0]}/{read['file']}"
            _read(path, read)
        if asking:
            asking.send(len(order["reads"]))  # The last one is free again.
        marks.append(time.monotonic())
        frozen_s = _compute(order["compute_s"], order["burn"], may_freeze=order["may_freeze"])
        marks.append(time.monotonic())
        for message in order["sends"]:
            path = message["worker"]
            sent.append(messages.send(message, receivers[path], order["peer_timeout_s"]))
        for path, size_bytes in order["writes"].items():
            _write(path, size_bytes)
    except OSError as failure:
        error = f"{path}: {failure.strerror or failure}"
    marks += [time.monotonic()] * (4 - len(marks))
    read_s, compute_s, write_s = marks[1] - marks[0], marks[2] - marks[1] - frozen_s, marks[3] - marks[2]
    return Performed(read_s=read_s, compute_s=compute_s, write_s=write_s, error=error, sent=sent, frozen_s=frozen_s)


def _read(path: str, read: Read) -> None:
    buffer = memoryview(bytearray(_CHUNK_BYTES))
    left = read["length"]
    with open(path, "rb", buffering=0) as file:
        file.seek(read["offset"])
        while left != 0 and (count := file.readinto(buffer[:left])):
            left = None if left is None else left - count
    if left:
        raise OSError(f"the file ends {left} bytes before the range to read does")


def _compute(duration_s: float, burn: bool, *, may_freeze: bool) -> float:
    """Returns for how long it was frozen. A sleep would run on meanwhile, so it is then taken in slices."""
    if not may_freeze:
        _spend(duration_s, burn)
        return 0.0
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCONT])
    frozen_s = 0.0
    while duration_s > 0:
        began, slice_s = time.monotonic(), min(duration_s, _SLICE_S)
        _spend(slice_s, burn)
        took_s = time.monotonic() - began
        lost_s = took_s - slice_s if signal.sigtimedwait([signal.SIGCONT], 0) else 0.0
        frozen_s, duration_s = frozen_s + lost_s, duration_s - (slice_s if burn else took_s - lost_s)
    return frozen_s


def _spend(duration_s: float, burn: bool) -> None:
    if burn:
        until = time.process_time() + duration_s
        while time.process_time() < until:
            sum(range(1000))
    elif duration_s:
        time.sleep(duration_s)


def _write(path: str, size_bytes: int) -> None:
    zeros = memoryview(bytes(_CHUNK_BYTES))
    with open(path, "wb", buffering=0) as file:
        while size_bytes:
            size_bytes -= file.write(zeros[:size_bytes])
