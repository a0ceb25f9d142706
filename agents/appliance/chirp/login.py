"""The server's side of Chirp's logins. Each gives a subject, or None for the client to try another."""

import os
import pwd
import secrets
import socket
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress

Say = Callable[[str], None]
Hear = Callable[[], str]


def own_subject() -> str:
    return f"unix:{user_name(os.geteuid())}"


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def log_in(method: str, client: str, say: Say, hear: Hear) -> str | None:
    if method not in ("address", "hostname", "unix"):
        say("no")
        return None
    say("yes")
    if method == "unix":
        path = os.path.join(tempfile.gettempdir(), f"challenge.{secrets.token_hex(16)}")
        say(path)
        if hear() != "yes":
            return None
        name = _maker_of(path)
    else:
        name = client if method == "address" else _confirmed_host_name(client)
    say("no" if name is None else f"yes\nyes\n{method}\n{name}")
    return name and f"{method}:{name}"


def _maker_of(path: str) -> str | None:
    try:
        found = os.lstat(path)
    except OSError:
        return None
    with suppress(OSError):
        os.unlink(path)
    # Not someone else's file, linked or moved here.
    fresh = (
        stat.S_ISREG(found.st_mode)
        and (found.st_nlink, found.st_size) == (1, 0)
        and found.st_ctime - found.st_mtime < 1
    )
    return user_name(found.st_uid) if fresh else None


def _confirmed_host_name(address: str) -> str | None:
    """Whoever holds an address may give it any name, so the name must lead back to it."""
    with suppress(OSError, UnicodeError):
        name = socket.gethostbyaddr(address)[0].lower()
        if address in (found[4][0] for found in socket.getaddrinfo(name, None)) and "*" not in name:
            return name
    return None
