"""Logs in as `ssh` would. OpenSSH's own programs read its settings and known hosts, and paramiko does the rest."""

import logging
import os
import re
import socket
import subprocess
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import paramiko
from paramiko.hostkeys import HostKeyEntry

from agents.system.sockets import send_at_once
from testbed.model.errors import MachineError

_CONNECT_LIMIT_S = 15.0
_JUMP_LIMIT = 8

logging.getLogger("paramiko").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Login:
    """An open SSH connection, and the real host name that the user's SSH settings gave for the machine."""

    transport: paramiko.Transport
    hostname: str


class _UnknownHostKeyError(paramiko.SSHException):
    """The error for a host key that is not in known_hosts. Its text is the key's fingerprint."""


class _RefuseUnknown(paramiko.MissingHostKeyPolicy):
    """The paramiko policy that refuses any host key that is not in known_hosts."""

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        raise _UnknownHostKeyError(key.fingerprint)


def log_in(machine: str, undo: ExitStack, through: list[str] | None = None, depth: int = 0) -> Login:
    """Log in to a machine, and leave it to `undo` to close the connection.

    `through` replaces the jump hosts in the machine's own settings. `depth` counts the jumps so far.
    """
    settings = _settings_of(machine)
    hostname, port, user = settings["hostname"][0], int(settings["port"][0]), settings["user"][0]
    limit_s = next((float(text) for text in settings["connecttimeout"] if text.isdigit()), _CONNECT_LIMIT_S)
    known_as = next(iter(settings["hostkeyalias"]), hostname if port == 22 else f"[{hostname}]:{port}")
    client = paramiko.SSHClient()
    client.set_missing_host_key_policy(_RefuseUnknown())
    for key in _known_keys(known_as, settings):
        client.get_host_keys().add(known_as, key.get_name(), key)
    identities = (os.path.expanduser(_expanded(path, settings)) for path in settings["identityfile"])
    try:
        stream = _open_stream(machine, settings, through, limit_s, undo, depth)
        undo.enter_context(client)  # After the stream, so that the client is closed first.
        client.connect(
            known_as,
            username=user,
            sock=stream,
            key_filename=[path for path in identities if os.path.isfile(path)],  # type: ignore[arg-type]
            look_for_keys=False,
            allow_agent=settings["identityagent"] != ["none"],
            banner_timeout=limit_s,
            auth_timeout=limit_s,
        )
    except _UnknownHostKeyError as unknown:
        advice = f"check that {unknown} is its key, and accept it once with `ssh {machine}`"
        raise MachineError(f"{machine}: its host key is not in known_hosts; {advice}") from None
    except paramiko.BadHostKeyException as wrong:
        advice = f"someone may be in between; if it really has changed, run: ssh-keygen -R {known_as}"
        raise MachineError(
            f"{machine}: its host key, {wrong.key.fingerprint}, is not the one in known_hosts; {advice}"
        ) from None
    except (paramiko.SSHException, OSError, EOFError) as error:
        transport = client.get_transport()
        why = getattr(error, "strerror", None) or getattr(error, "text", None) or str(error)
        if transport and transport.initial_kex_done:
            advice = f"no password is asked for, so add your key with ssh-add, and try `ssh {machine}`"
            raise MachineError(f"{machine}: it let no key log in as {user}; {advice}") from None
        raise MachineError(f"{machine}: cannot connect to {hostname}, port {port}: {why or 'it hung up'}") from None
    transport = client.get_transport()
    assert transport
    return Login(transport, hostname)


def _openssh(*command: str) -> "subprocess.CompletedProcess[str]":
    try:
        return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=60)
    except FileNotFoundError:
        raise MachineError("this machine lacks OpenSSH; to mend it: sudo apt-get install openssh-client") from None


def _settings_of(machine: str) -> dict[str, list[str]]:
    """Ask `ssh` for a machine's settings. paramiko's own reader would silently skip Include, and much of Match."""
    has_port = re.search(r"^[^:]*:\d+$|\]:\d+$", machine)
    printed = _openssh("ssh", "-G", "--", f"ssh://{machine}" if has_port else machine)
    if printed.returncode:
        raise MachineError(f"{machine}: ssh cannot read its settings: {' '.join(printed.stderr.split())}")
    settings = defaultdict(list)
    for line in printed.stdout.splitlines():
        key, _, value = line.partition(" ")
        settings[key].append(value)
    return settings


def _expanded(text: str, settings: dict[str, list[str]]) -> str:
    """Replace ssh_config's tokens, such as %h, in `text`."""
    keys = {"h": "hostname", "p": "port", "r": "user", "n": "host"}
    values = {"%": "%", "d": os.path.expanduser("~")} | {token: "".join(settings[key]) for token, key in keys.items()}
    return re.sub("%(.)", lambda token: values.get(token[1], token[0]), text)


def _known_keys(name: str, settings: dict[str, list[str]]) -> list[paramiko.PKey]:
    """Return the keys that the known_hosts files hold for `name`, except the revoked keys."""
    files = " ".join(settings["userknownhostsfile"] + settings["globalknownhostsfile"]).split()
    found = (_openssh("ssh-keygen", "-F", name, "-f", os.path.expanduser(file)).stdout for file in files)
    lines = [line.split() for text in found for line in text.splitlines() if not line.startswith("#")]
    revoked = {words[3] for words in lines if words[0] == "@revoked"}
    entries = (
        HostKeyEntry.from_line(" ".join(words[:3])) for words in lines if words[0][0] != "@" and words[2] not in revoked
    )
    return [entry.key for entry in entries if entry and entry.key]


def _open_stream(
    machine: str, settings: dict[str, list[str]], through: list[str] | None, limit_s: float, undo: ExitStack, depth: int
) -> Any:
    """Open the stream that SSH will run over: through jump hosts, through a proxy command, or directly."""
    address = settings["hostname"][0], int(settings["port"][0])
    if jumps := through or [jump for text in settings["proxyjump"] for jump in text.split(",")]:
        if depth > _JUMP_LIMIT:
            raise MachineError(f"{machine}: its jump hosts lead to each other in a circle")
        jump = log_in(jumps[-1].removeprefix("ssh://"), undo, jumps[:-1], depth + 1)
        return jump.transport.open_channel("direct-tcpip", address, ("127.0.0.1", 0), timeout=limit_s)
    if settings["proxycommand"]:
        return undo.enter_context(paramiko.ProxyCommand(_expanded(settings["proxycommand"][0], settings)))
    connection = undo.enter_context(socket.create_connection(address, limit_s))
    send_at_once(connection)
    return connection
