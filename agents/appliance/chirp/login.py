"""The server's side of Chirp's logins."""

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
    """Return the client's subject, or None if the client must try another method."""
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
    elif method == "address":
        name = client
    else:
        name = _confirmed_host_name(client)
    if name is None:
        say("no")
        return None
    say(f"yes\nyes\n{method}\n{name}")
    return f"{method}:{name}"


def _maker_of(path: str) -> str | None:
    try:
        found = os.lstat(path)
    except OSError:
        return None
    with suppress(OSError):
        os.unlink(path)
    # The file must be new, and not someone else's that was linked or moved here.
    fresh = (
        stat.S_ISREG(found.st_mode)
        and (found.st_nlink, found.st_size) == (1, 0)
        and found.st_ctime - found.st_mtime < 1
    )
    return user_name(found.st_uid) if fresh else None


def _confirmed_host_name(address: str) -> str | None:
    """Return the address's name if the name leads back to it. Whoever holds an address may give it any name."""
    with suppress(OSError, UnicodeError):
        name = socket.gethostbyaddr(address)[0].lower()
        if address in (found[4][0] for found in socket.getaddrinfo(name, None)) and "*" not in name:
            return name
    return None
