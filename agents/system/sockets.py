"""Socket options, bulk sending and receiving, and address parsing, shared by the servers and the clients."""

import errno
import io
import os
import resource
import socket
import struct

# Small enough that no connection keeps a CPU or the disk from the others for long.
_SLICE_BYTES = 1 << 20


def set_stall_limit(connection: socket.socket, limit_s: float, receive_slices: int = 1) -> None:
    """Make a blocking call fail if it moves nothing for `limit_s`.

    Python's own timeout would limit a whole `sendall`. For `receive_slices`, see `read_body`.
    """
    connection.setblocking(True)
    for option, own_s in ((socket.SO_RCVTIMEO, limit_s / receive_slices), (socket.SO_SNDTIMEO, limit_s)):
        connection.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", int(own_s), int(own_s % 1 * 1e6)))


def send_at_once(connection: socket.socket) -> None:
    """Turn off Nagle's algorithm, which would add a round trip to a request that follows another."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def reset_at_close(connection: socket.socket) -> None:
    """Make closing reset the connection. Otherwise the kernel would go on delivering what is still buffered."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def allow_many_sockets() -> None:
    """Raise this process's limit on open files."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))


def send_file(connection: socket.socket, fd: int, offset: int, length: int) -> None:
    while length:
        sent = os.sendfile(connection.fileno(), fd, offset, min(length, _SLICE_BYTES))
        if not sent:
            raise ConnectionAbortedError("the file shrank while it was being sent")
        offset, length = offset + sent, length - sent


def read_body(stream: io.BufferedIOBase, connection: socket.socket, length: int, slices: int = 1) -> bytes:
    """Read `length` bytes, or fewer if the peer hangs up. `stream` is the connection's buffer.

    The kernel gathers the bytes, since waking up for each packet of a slow link would cost far more than the data. A
    call's time limit runs from its start and not from the last packet, so a stall is timed better by several short
    calls. `slices` is how many calls in a row may time out.
    """
    parts = [stream.read1(length) or b""] if length else []
    left = length - sum(map(len, parts))
    stalls = 0
    while left and parts[-1]:
        try:
            parts.append(connection.recv(left, socket.MSG_WAITALL))
        except BlockingIOError:
            stalls += 1
            if stalls == slices:
                raise
        else:
            left, stalls = left - len(parts[-1]), 0
    return b"".join(parts)


def listen(host: str, ports: range | None, backlog: int = socket.SOMAXCONN) -> socket.socket:
    """Listen on the first free port of `ports`, or on any port if there is no range."""
    for port in ports or [0]:
        try:
            return socket.create_server((host, port), family=family_of(host), backlog=backlog)
        except OSError as error:
            if error.errno != errno.EADDRINUSE or not ports:
                raise
    raise OSError(errno.EADDRINUSE, "every one of the ports that it may use is taken; give it more")


def family_of(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def plain_address(host: str) -> str:
    """Return an address without the prefix that maps IPv4 into IPv6."""
    return host.removeprefix("::ffff:")


def split_address(text: str, default_port: int) -> tuple[str, int]:
    """Parse HOST, HOST:PORT or [IPV6]:PORT, or raise ValueError."""
    host, colon, port = text.rpartition(":")
    if not colon or text.endswith("]"):
        host, port = text, str(default_port)
    is_port = port.isascii() and port.isdigit() and int(port) < 65536
    lacks_brackets = ":" in host and not host.startswith("[")
    if not host or not is_port or lacks_brackets:
        raise ValueError(f'"{text}" is not HOST or HOST:PORT')
    return host.strip("[]"), int(port)
