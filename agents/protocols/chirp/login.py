"""The client's side of Chirp's logins."""

import os
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress

METHODS = ("unix", "hostname", "address")


def log_in(connection: socket.socket, hear: Callable[[], bytes], methods: Sequence[str]) -> None:
    """Try each method in turn. Raises PermissionError if the server takes none."""
    for method in methods:
        # A distant server could pass on the challenge of a local one, and so log in there as us.
        if method == "unix" and connection.getsockname()[0] != connection.getpeername()[0]:
            continue
        connection.sendall(f"{method}\n".encode())
        if hear() != b"yes":
            continue
        admitted = _meet_challenge(connection, hear) if method == "unix" else hear() == b"yes"
        if admitted:
            finish(hear)
            return
    raise PermissionError(f"the server took none of the logins {', '.join(methods)}")


def finish(hear: Callable[[], bytes]) -> None:
    """Read the three lines that end a successful login."""
    _yes, _method, _name = hear(), hear(), hear()


def _meet_challenge(connection: socket.socket, hear: Callable[[], bytes]) -> bool:
    path = hear()
    try:
        # The server chooses the path, so nothing but an empty file of the usual name is made.
        if not os.path.basename(path).startswith(b"challenge.") or not os.path.isabs(path):
            raise PermissionError
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    except (OSError, ValueError):
        connection.sendall(b"no\n")
        return False
    try:
        connection.sendall(b"yes\n")
        return hear() == b"yes"
    finally:
        with suppress(OSError):
            os.unlink(path)
