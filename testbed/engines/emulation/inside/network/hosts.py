"""Mininet's hosts and links, made without a shell on each host or a command for each link."""

import os
import re
import subprocess
from collections import deque
from collections.abc import Iterable
from typing import IO, Any, Protocol

from mininet.link import Intf, Link
from mininet.net import Mininet
from mininet.node import Host

from testbed.engines.emulation.inside.network.namespaces import move_to_host, network_of
from testbed.engines.emulation.machine import program
from testbed.model.errors import MachineError

_BATCHES_AT_ONCE = 8
_BATCH_LIMIT_S = 300


class Place(Protocol):
    """A network namespace, by the process that holds it."""

    @property
    def name(self) -> str: ...

    @property
    def pid(self) -> int: ...


class _Seal:
    name, pid = "the emulator's own network", 1


SEAL: Place = _Seal()


class GridHost(Host):  # type: ignore[misc]
    """Its namespaces are held by `sleep`: a shell costs 22 ms, a terminal and 2 MB."""

    @classmethod
    def setup(cls) -> None:
        """The machine has been checked; Mininet's own check wants programs that are not used."""

    def startShell(self, mnopts: str | None = None) -> None:
        command = [program("mnexec"), "-dnp", "sleep", "infinity"]
        self._holder = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        self.pid = self._holder.pid

    def wait_until_made(self) -> None:
        assert self._holder.stdout
        with self._holder.stdout as announcement:
            if not announcement.readline():
                raise MachineError(f"mnexec could not make the host {self.name}")

    def move_in(self) -> None:
        move_to_host(self.pid, self.name)

    def cmd(self, *words: object, **_options: Any) -> str:
        command = " ".join(map(str, words[0] if isinstance(words[0], list) else words))
        streams: dict[str, Any] = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        return str(subprocess.run(command, shell=True, text=True, preexec_fn=self.move_in, **streams).stdout)


class _Interface(Intf):  # type: ignore[misc]
    def config(self, **_settings: Any) -> None:
        """Interfaces are made and configured in batches."""

    def isUp(self, setUp: bool = False) -> bool:
        return "state UP" in self.cmd("ip link show", self.name)


class GridLink(Link):  # type: ignore[misc]
    """Mininet's record of a veth pair that a batch makes."""

    def __init__(self, one: GridHost, other: GridHost, **names: Any) -> None:
        super().__init__(one, other, **names | {"intf": _Interface, "fast": True})

    @classmethod
    def makeIntfPair(cls, *_arguments: Any, **_options: Any) -> None:
        pass


def new_mininet() -> Mininet:
    Mininet.inited = True  # Its first-time set-up rewrites the machine's sysctls.
    return Mininet(host=GridHost, link=GridLink, controller=None, build=False)


def run_batches(tool: str, batches: Iterable[tuple[Place, list[str]]]) -> None:
    """Give each host's lines to `ip`, `tc` or `nft` on that host. Any refusal is an error."""
    command = [program(tool), "--file" if tool == "nft" else "-batch", "-"]
    running: deque[tuple[Place, list[str], subprocess.Popen[str]]] = deque()

    def collect() -> None:
        host, lines, process = running.popleft()
        process.wait(_BATCH_LIMIT_S)
        assert process.stderr
        with process.stderr as errors:
            complaint = " ".join(errors.read().split())
        if process.returncode:
            explained = re.sub(r"Command failed -:(\d+)", lambda line: f"({lines[int(line[1]) - 1]})", complaint)
            raise MachineError(f"on {host.name}, {tool} refused: {explained}")

    for host, lines in batches:
        if lines:
            with network_of(host.pid), _script(lines) as script:
                running.append(
                    (host, lines, subprocess.Popen(command, stdin=script, stderr=subprocess.PIPE, text=True))
                )
        if len(running) >= _BATCHES_AT_ONCE:
            collect()
    while running:
        collect()


def _script(lines: list[str]) -> IO[str]:
    script = open(os.memfd_create("batch"), "w+")  # noqa: SIM115
    script.write("\n".join(lines) + "\n")
    script.seek(0)
    return script
