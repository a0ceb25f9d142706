"""Measures the path to another machine: its round trip by echo, and its rate by one TCP stream."""

import socket
import socketserver
import statistics
import time
from contextlib import suppress

from agents.control.peers import is_secret
from agents.system.processes import fork
from agents.system.sockets import listen, reset_at_close, send_at_once

_ECHO, _STREAM = b"?", b"!"
_ECHOES, _SLICES = 7, 5
_TIMEOUT_S = 15.0
# These bound the load on somebody's real network.
_LONGEST_SETTLING_S, _LONGEST_STREAM_S = 8.0, 20.0


def start_server(secret: str, ports: range | None) -> int:
    """Start the server that `measure` connects to, in a process of its own. Returns its port."""

    class Session(socketserver.StreamRequestHandler):
        """One client's connection: the secret, any number of echoes, and then perhaps a stream of zeros."""

        timeout, disable_nagle_algorithm = _TIMEOUT_S, True

        def handle(self) -> None:
            with suppress(OSError):
                if is_secret(self.rfile.read(len(secret)), secret):
                    while (request := self.rfile.read(1)) == _ECHO:
                        self.wfile.write(_ECHO)
                    until, zeros = time.monotonic() + _LONGEST_STREAM_S, bytes(1 << 18)
                    while request == _STREAM and time.monotonic() < until:
                        self.wfile.write(zeros)

    def serve() -> None:
        server = socketserver.ThreadingTCPServer(("", 0), Session, bind_and_activate=False)
        server.socket = listener
        server.serve_forever(poll_interval=3600)

    with listen("", ports) as listener:
        fork(serve, keep=[listener.fileno()])
        return int(listener.getsockname()[1])


def measure(address: tuple[str, int], secret: str, *, with_rate: bool) -> dict[str, float]:
    """Measure the path from the server at `address` to this machine. `bytes_per_s` counts payload only."""
    with socket.create_connection(address, _TIMEOUT_S) as connection:
        send_at_once(connection)
        reset_at_close(connection)
        connection.sendall(secret.encode())
        round_trip_s = statistics.median(_echo(connection) for _ in range(_ECHOES))
        if not with_rate:
            return {"round_trip_s": round_trip_s}
        connection.sendall(_STREAM)
        _receive(connection, min(0.3 + 30 * round_trip_s, _LONGEST_SETTLING_S))
        # The median of several slices, so that one recovery from a loss does not count.
        rates = [_receive(connection, min(max(0.2, 2 * round_trip_s), 2.0)) for _ in range(_SLICES)]
        return {"round_trip_s": round_trip_s, "bytes_per_s": statistics.median(rates)}


def _echo(connection: socket.socket) -> float:
    """Return the time of one round trip."""
    began = time.monotonic()
    connection.sendall(_ECHO)
    if connection.recv(1) != _ECHO:
        raise ConnectionResetError("something else answers there")
    return time.monotonic() - began


def _receive(connection: socket.socket, duration_s: float) -> float:
    """Receive for `duration_s`, and return the bytes per second."""
    buffer, received, began = bytearray(1 << 18), 0, time.monotonic()
    while time.monotonic() < began + duration_s:
        if not (count := connection.recv_into(buffer)):
            raise ConnectionResetError("the stream ended early")
        received += count
    return received / (time.monotonic() - began)
