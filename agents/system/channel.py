"""Messages between processes, sent as lines of JSON."""

import json
import socket
from collections import deque
from typing import Any

LINE_LIMIT_BYTES = 256 << 20


def encode(message: object) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


class Channel:
    """One end of a blocking socket that carries JSON messages. A closed peer raises ConnectionError."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._partial = bytearray()
        self._ready: deque[Any] = deque()

    def send(self, message: object) -> None:
        self.socket.sendall(encode(message))

    def receive(self) -> Any:
        while not self._ready:
            self._ready.extend(self.receive_available())
        return self._ready.popleft()

    def receive_available(self) -> list[Any]:
        """Read once and return the messages that this completed."""
        data = self.socket.recv(1 << 16)
        if not data:
            raise ConnectionResetError("the peer closed the control connection")
        self._partial += data
        if len(self._partial) > LINE_LIMIT_BYTES:
            raise ConnectionAbortedError("the peer sent an oversized control message")
        if b"\n" not in data:
            return []
        *lines, self._partial = self._partial.split(b"\n")
        return [json.loads(line) for line in lines]
