"""Delay, jitter and loss for kernels without netem.

A packet that leaves a site is routed into that site's tun device. This process holds it for the whole
route's delay and writes it back; rates and queues stay in the kernel, hop by hop. The cost is per frame,
so the devices pass TCP's 64 kB frames whole.
"""

import fcntl
import heapq
import mmap
import os
import random
import select
import struct
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from testbed.engines.emulation.plan import HOST_BITS, Impairment

DEVICE = "delay"

_TUNSETIFF, _TUNSETOFFLOAD = 0x400454CA, 0x400454D0
_IFF_TUN, _IFF_NO_PI, _IFF_VNET_HDR = 0x0001, 0x1000, 0x4000
_TUN_F_CSUM, _TUN_F_TSO4, _TUN_F_TSO_ECN = 0x01, 0x02, 0x08
# After the 10 bytes of offload header and 16 of the IP header.
_DESTINATION = struct.Struct("!26xI")
_LARGEST_FRAME_BYTES = 65_600
_READS_AT_ONCE = 32
# The kernel may overrun a sleep by a thousandth of its length.
_LONGEST_SLEEP_S = 0.01


@dataclass(slots=True)
class Path:
    """The impairments of a route's hops, added up."""

    delay_s: float
    jitters_s: list[float]
    loss: float
    last_due: float = 0.0

    @classmethod
    def through(cls, hops: Sequence[Impairment]) -> "Path":
        surviving = 1.0
        for hop in hops:
            surviving *= 1 - hop.loss
        return cls(sum(hop.delay_s for hop in hops), [hop.jitter_s for hop in hops if hop.jitter_s], 1 - surviving)


def open_device() -> int:
    """Make the tun device in the present network namespace."""
    fd = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(fd, _TUNSETIFF, struct.pack("16sH22x", DEVICE.encode(), _IFF_TUN | _IFF_NO_PI | _IFF_VNET_HDR))
    fcntl.ioctl(fd, _TUNSETOFFLOAD, _TUN_F_CSUM | _TUN_F_TSO4 | _TUN_F_TSO_ECN)
    return fd


class Counters:
    """Frames released and their summed lateness, in memory that a forked reader shares."""

    def __init__(self) -> None:
        self.values = memoryview(mmap.mmap(-1, 16)).cast("d")

    def read(self) -> tuple[int, float]:
        return int(self.values[0]), self.values[1]


def take_priority(pid: int) -> bool:
    """Put the line ahead of busy neighbours, where that is allowed."""
    try:
        os.sched_setscheduler(pid, os.SCHED_FIFO, os.sched_param(1))
    except PermissionError:
        return False
    return True


def carry(devices: Mapping[int, Mapping[int, Path]], counters: Counters, seed: int) -> None:
    """Run for ever. `devices` gives, for each open device, the path to each site by its address prefix."""
    with suppress(OSError), open("/proc/self/timerslack_ns", "w") as slack:
        slack.write("1")
    rng = random.Random(f"{seed}/delay-line")
    readable = select.epoll()
    for fd in devices:
        readable.register(fd, select.EPOLLIN)
    held: list[tuple[float, int, int, bytes]] = []
    arrivals, totals, clock = 0, counters.values, time.monotonic
    while True:
        while held and (late_s := clock() - held[0][0]) >= 0:
            _, _, fd, frame = heapq.heappop(held)
            os.write(fd, frame)
            totals[0] += 1
            totals[1] += late_s
        # epoll's own timeout is in whole milliseconds; select's is in microseconds.
        select.select([readable], [], [], min(max(held[0][0] - clock(), 0), _LONGEST_SLEEP_S) if held else None)
        for fd, _ in readable.poll(0):
            paths = devices[fd]
            for _ in range(_READS_AT_ONCE):
                try:
                    frame = os.read(fd, _LARGEST_FRAME_BYTES)
                except BlockingIOError:
                    break
                path = paths.get(_DESTINATION.unpack_from(frame)[0] >> HOST_BITS)
                if path is None or (path.loss and rng.random() < path.loss):
                    continue
                due = clock() + path.delay_s
                if path.jitters_s:  # Jitter never reorders.
                    due = path.last_due = max(path.last_due, due + sum(rng.uniform(-j, j) for j in path.jitters_s))
                arrivals += 1
                heapq.heappush(held, (due, arrivals, fd, frame))
