"""Messages between jobs: bytes that one worker sends to another worker's receiver, which acknowledges them."""

import socket
import struct
import time
from contextlib import suppress
from dataclasses import dataclass, field

from agents.control.peers import MESSAGE_PORT, is_secret
from agents.control.protocol import Message, Transfer
from agents.system.channel import Channel
from agents.system.sockets import send_at_once, set_stall_limit
from agents.system.threads import in_background

_LENGTH = struct.Struct("!Q")
_CHUNK_BYTES = 256 << 10


@dataclass(frozen=True)
class ReceiverAddress:
    """The address at which a worker receives messages from other jobs, and the secret that a sender must give."""

    host: str
    port: int = MESSAGE_PORT
    secret: str = field(default="", repr=False)


def send(message: Message, receiver: ReceiverAddress, timeout_s: float) -> Transfer:
    """Send a message of zeros, and wait until the receiver has all of it."""
    began, zeros = time.monotonic(), memoryview(bytes(_CHUNK_BYTES))
    with socket.create_connection((receiver.host, receiver.port), timeout_s) as connection:
        set_stall_limit(connection, timeout_s)
        send_at_once(connection)
        connection.sendall(_LENGTH.pack(message["size_bytes"]) + receiver.secret.encode(), socket.MSG_MORE)
        for done_bytes in range(0, message["size_bytes"], _CHUNK_BYTES):
            connection.sendall(zeros[: message["size_bytes"] - done_bytes])
        if not connection.recv(1):
            raise ConnectionResetError(f"{message['worker']} did not take the message")
    return Transfer(
        file=f"to {message['job']}",
        server=message["worker"],
        upload=True,
        size_bytes=message["size_bytes"],
        started_at=began,
        finished_at=time.monotonic(),
    )


def receive_forever(own: ReceiverAddress, starter: Channel) -> None:
    """Accept messages, discard their bytes and acknowledge each. Tells `starter` once it is listening."""
    with socket.create_server(("", own.port), backlog=socket.SOMAXCONN) as listener:
        starter.send({"kind": "listening"})
        while True:
            in_background(_receive, listener.accept()[0], own.secret)


def _receive(connection: socket.socket, secret: str) -> None:
    buffer = bytearray(_CHUNK_BYTES)
    with connection, suppress(OSError, struct.error):
        (left,) = _LENGTH.unpack(connection.recv(_LENGTH.size, socket.MSG_WAITALL))
        if secret and not is_secret(connection.recv(len(secret), socket.MSG_WAITALL), secret):
            return
        while left and (count := connection.recv_into(buffer, min(left, _CHUNK_BYTES), socket.MSG_WAITALL)):
            left -= count
        if not left:
            connection.sendall(b"!")
