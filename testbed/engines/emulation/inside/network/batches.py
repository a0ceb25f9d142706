"""Runs `ip`, `tc` and `nft` in batches, with one process for all of a host's commands."""

import os
import re
import subprocess
from collections import deque
from collections.abc import Iterable
from typing import IO

from testbed.engines.emulation.inside.network.namespaces import Namespace, network_of
from testbed.engines.emulation.machine import program
from testbed.model.errors import MachineError

_BATCHES_AT_ONCE = 8
_BATCH_LIMIT_S = 300


def run_batches(tool: str, batches: Iterable[tuple[Namespace, list[str]]]) -> None:
    """Give each host's commands to `ip`, `tc` or `nft` on that host. Any refusal raises MachineError."""
    command = [program(tool), "--file" if tool == "nft" else "-batch", "-"]
    running: deque[tuple[Namespace, list[str], subprocess.Popen[str]]] = deque()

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
