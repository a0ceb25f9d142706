"""The body of a job without a command: read, compute, send, write."""

import time
from typing import TypedDict

from agents.control import MOUNT_POINT, Channel, Order, Read, Transfer
from agents.worker import messages

_CHUNK_BYTES = 128 << 10


class Phases(TypedDict):
    read_s: float
    compute_s: float
    write_s: float
    error: str | None


def perform(order: Order, asking: Channel | None, sent: list[Transfer]) -> Phases:
    marks = [time.monotonic()]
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
        _compute(order["compute_s"], order["burn"])
        marks.append(time.monotonic())
        for message in order["sends"]:
            path = message["worker"]
            sent.append(messages.send(message))
        for path, size_bytes in order["writes"].items():
            _write(path, size_bytes)
    except OSError as failure:
        error = f"{path}: {failure.strerror or failure}"
    marks += [time.monotonic()] * (4 - len(marks))
    return Phases(read_s=marks[1] - marks[0], compute_s=marks[2] - marks[1], write_s=marks[3] - marks[2], error=error)


def _read(path: str, read: Read) -> None:
    buffer = memoryview(bytearray(_CHUNK_BYTES))
    left = read["length"]
    with open(path, "rb", buffering=0) as file:
        file.seek(read["offset"])
        while left != 0 and (count := file.readinto(buffer[:left])):
            left = None if left is None else left - count
    if left:
        raise OSError(f"the file ends {left} bytes before the range to read does")


def _compute(duration_s: float, burn: bool) -> None:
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
