"""Records a link's packets in a pcap file. tcpdump would stop when the link goes down, and needs a real root."""

import errno
import math
import select
import socket
import struct
import time
from functools import partial

from agents.system.channel import Channel
from agents.system.processes import fork
from testbed.engines.emulation.inside.network.fabric import LinkEnd
from testbed.engines.emulation.inside.network.namespaces import network_of, widen_buffer
from testbed.engines.emulation.messages import Captured, CapturePlan
from testbed.model.errors import MachineError

_EVERY_PROTOCOL, _SOL_PACKET, _PACKET_STATISTICS, _SO_TIMESTAMPNS = 3, 263, 6, 35
_DRAIN_LIMIT_S = 1.0
_NANOSECOND_PCAP, _ETHERNET = 0xA1B23C4D, 1
_FILE_HEADER, _PACKET_HEADER, _TIMESPEC = struct.Struct("=IHHiIII"), struct.Struct("=IIII"), struct.Struct("@ll")


class Capture:
    """A process that records the packets at one end of a link. Times in its file are real seconds from its start."""

    def __init__(self, plan: CapturePlan, end: LinkEnd) -> None:
        self._plan = plan
        ours, theirs = socket.socketpair()
        with theirs, network_of(end.namespace.pid), socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as tap:
            tap.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
            widen_buffer(tap)
            tap.bind((end.interface, _EVERY_PROTOCOL))
            fork(partial(_record, plan, tap, Channel(theirs), time.time_ns()), keep=[tap.fileno(), theirs.fileno()])
        self._channel = Channel(ours)

    def finish(self) -> Captured:
        """End the capture, and return its counts."""
        try:
            self._channel.send("finish")
            return Captured(self._plan.path, *self._channel.receive())
        except ConnectionError:
            raise MachineError(f"{self._plan.path} could not be written; is the disk full?") from None


def _record(plan: CapturePlan, tap: socket.socket, channel: Channel, began_ns: int) -> None:
    kept, missed, finish_by = 0, 0, math.inf
    with open(plan.path, "wb") as file:
        written_bytes = file.write(_FILE_HEADER.pack(_NANOSECOND_PCAP, 2, 4, 0, 0, plan.snap_bytes, _ETHERNET))
        buffer = bytearray(plan.snap_bytes)
        while tap in (ready := select.select([tap, channel.socket], [], [])[0]) and time.monotonic() < finish_by:
            if channel.socket in ready:  # What came before the end is still to be read.
                finish_by = min(finish_by, time.monotonic() + _DRAIN_LIMIT_S)
            try:
                size_bytes, notes, _, _ = tap.recvmsg_into([buffer], 64, socket.MSG_TRUNC | socket.MSG_DONTWAIT)
            except OSError as error:
                if error.errno not in (errno.ENETDOWN, errno.EAGAIN):
                    raise
                continue
            seconds, nanoseconds = _TIMESPEC.unpack(notes[0][2])
            since = divmod(max(0, seconds * 10**9 + nanoseconds - began_ns), 10**9)
            record = _PACKET_HEADER.pack(*since, min(size_bytes, len(buffer)), size_bytes) + buffer[:size_bytes]
            if missed or written_bytes + len(record) > plan.limit_bytes:
                missed += 1
            else:
                kept += 1
                written_bytes += file.write(record)
    _, dropped = struct.unpack("II", tap.getsockopt(_SOL_PACKET, _PACKET_STATISTICS, 8))
    channel.receive()
    channel.send([kept, missed + dropped])
