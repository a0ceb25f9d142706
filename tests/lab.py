"""Starts `testbed serve` and `testbed mount` as a user does, and ends them."""

import os
import re
import shutil
import signal
import subprocess
from contextlib import ExitStack

import pytest

from tests.support import COMMAND, wait_until


class Served:
    """A `testbed serve` process."""

    def __init__(self, lab, folder, flags):
        self.lab, self.folder, self.flags = lab, folder, flags
        self.port = self.gridftp_port = 0
        folder.mkdir(exist_ok=True)
        self.start()

    def _spawn(self, *before):
        ports = ["--listen", f"127.0.0.1:{self.port}", "--gridftp", str(self.gridftp_port)]
        return self.lab.spawn(*before, *COMMAND, "serve", self.folder, *ports, *self.flags)

    def restart_when_killed(self):
        """Arrange now for the server to start again once it is killed.

        Starting a process later would close that process's copies of open files, and so wait for the dead server.
        """
        self._spawn("sh", "-c", f'while kill -0 {self.process.pid} 2>/dev/null; do sleep 0.1; done; exec "$@"', "sh")

    def start(self):
        self.process = self._spawn()
        self.port, self.gridftp_port = map(int, re.findall(r"port (\d+)", self.process.stdout.readline()))
        self.host, self.url = f"127.0.0.1:{self.port}", f"ftp://127.0.0.1:{self.gridftp_port}"

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)  # Its threads run on for a moment after the signal.

    def kill(self):
        self.process.kill()
        self.process.wait()


class Lab(ExitStack):
    """A folder in which servers and mounts are started as a user does. All of them end with the lab."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.prefix = folder, []

    def isolate(self):
        """From now on, run everything in a network namespace with no way out: the peers call public catalogues."""
        if os.geteuid():
            pytest.skip("the real peers are run in a network namespace, which needs root")
        holder = self.spawn("unshare", "--net", "sh", "-c", "ip link set lo up; echo; exec sleep 3600")
        holder.stdout.readline()
        self.prefix = [
            "nsenter",
            f"--net=/proc/{holder.pid}/ns/net",
            "env",
            "CATALOG_HOST=127.0.0.1",
            "GLOBUS_USAGE_OPTOUT=1",
        ]

    def spawn(self, *command):
        process = self.enter_context(
            subprocess.Popen([*self.prefix, *map(str, command)], stdout=subprocess.PIPE, text=True)
        )
        self.callback(process.terminate)
        return process

    def run(self, *command, succeeds=True):
        if not shutil.which(str(command[0])):
            pytest.skip(f"{command[0]} is not installed; scripts/setup test installs it")
        finished = subprocess.run(
            [*self.prefix, *map(str, command)], cwd=self.folder, capture_output=True, text=True, timeout=100
        )
        assert (finished.returncode == 0) == succeeds, finished.stdout + finished.stderr
        return finished.stdout + finished.stderr

    def serve(self, *flags, name="served"):
        return Served(self, self.folder / name, flags)

    def mount(self, *flags, name="mnt"):
        if not os.access("/dev/fuse", os.R_OK | os.W_OK):
            pytest.skip("/dev/fuse cannot be opened")
        point = self.folder / name
        point.mkdir()
        self.agent = self.spawn(*COMMAND, "mount", point, *flags)
        wait_until(lambda: os.path.ismount(point))
        return point
