"""Background traffic: TCP streams between two hosts that do nothing else."""

import math
import os
import signal
import socket
import struct
import threading
import time
from contextlib import suppress
from functools import partial

from agents.system.processes import fork
from agents.system.sockets import reset_at_close
from testbed.engines.emulation.inside.network.hosts import GridHost
from testbed.engines.emulation.inside.network.namespaces import network_of
from testbed.engines.emulation.inside.network.network import EmulatedNetwork
from testbed.engines.emulation.messages import StartTraffic

_SO_MAX_PACING_RATE = 47
_CHUNK_BYTES = 256 << 10
_RETRY_S = 0.1


class Traffic:
    """A process that sends and discards one event's background traffic, until it is stopped."""

    def __init__(self, network: EmulatedNetwork, plan: StartTraffic) -> None:
        source, target = network.host(plan.source), network.host(plan.target)
        with network_of(target.pid), socket.create_server(("", 0), backlog=plan.streams) as listener:
            address = (plan.target, listener.getsockname()[1])
            self._pid = fork(partial(_run, source, listener, address, plan), keep=[listener.fileno()])

    def stop(self) -> None:
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)


def _run(source: GridHost, listener: socket.socket, address: tuple[str, int], plan: StartTraffic) -> None:
    source.move_in()
    for _ in range(plan.streams):
        threading.Thread(target=_send, args=(address, plan.bytes_per_s / plan.streams)).start()
    while True:
        stream, _ = listener.accept()
        threading.Thread(target=_discard, args=(stream,)).start()


def _send(address: tuple[str, int], bytes_per_s: float) -> None:
    zeros = bytes(_CHUNK_BYTES)
    while True:
        with suppress(OSError), socket.socket() as stream:
            reset_at_close(stream)
            if bytes_per_s < math.inf:
                stream.setsockopt(socket.SOL_SOCKET, _SO_MAX_PACING_RATE, struct.pack("Q", math.ceil(bytes_per_s)))
            stream.connect(address)
            while True:
                stream.sendall(zeros)
        time.sleep(_RETRY_S)


def _discard(stream: socket.socket) -> None:
    buffer = bytearray(_CHUNK_BYTES)
    with stream, suppress(OSError):
        while stream.recv_into(buffer, 0, socket.MSG_WAITALL | socket.MSG_TRUNC):
            pass
