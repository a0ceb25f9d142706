"""One attempt at a job: its process, its deadline and its measurements."""

import json
import math
import os
import signal
import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import IO

import psutil

from agents.control.protocol import Finished, Source, StartAttemptOrder, Usage
from agents.system.channel import Channel
from agents.system.processes import family, fork, kill_family
from agents.worker import synthetic
from agents.worker.messages import ReceiverAddress

_FIRST_SAMPLE_S = 0.02
_LONGEST_SAMPLE_GAP_S = 1.0


class Attempt:
    def __init__(
        self, order: StartAttemptOrder, mount: Channel, log_folder: str, receivers: Mapping[str, ReceiverAddress]
    ) -> None:
        self.order = order
        self.started_at = time.monotonic()
        self._mount = mount
        self._timed_out = False
        self._peak_memory_bytes: int | None = None
        self._deadline = self.started_at + (math.inf if order["timeout_s"] is None else order["timeout_s"])
        # A job without a command is our own code, whose memory says nothing.
        self._next_sample = math.inf if order["command"] is None else self.started_at + _FIRST_SAMPLE_S
        self._line, child = socket.socketpair()
        # The job's own process asks where its inputs are, and the worker passes that on.
        self.questions: Channel | None = None
        asking = None
        if order["located"]:
            self.questions, asking = map(Channel, socket.socketpair())
        # In memory, since it is read only once the job has ended, and may be more than a socket holds.
        self._account = open(os.memfd_create("account"), "w+")  # noqa: SIM115
        childs_ends = [child, asking.socket] if asking else [child]
        self._pid = fork(
            lambda: _become_job(order, child, self._account, asking, log_folder, receivers),
            [self._account.fileno(), *(end.fileno() for end in childs_ends)],
        )
        for end in childs_ends:
            end.close()
        self.exit_fd = os.pidfd_open(self._pid)
        planned = order["reads"] if order["command"] is None else []
        concerns = {"planned": planned, "guarded": order["guarded"], "fallbacks": order["fallbacks"]}
        mount.send({"kind": "begin", "leader": self._pid, **concerns})
        mount.receive()
        self._line.send(b"!")
        self._answered_at = time.monotonic()
        self._launch_s = self._answered_at - self.started_at

    @property
    def next_check(self) -> float:
        return min(self._deadline, self._next_sample)

    def check(self, now: float) -> None:
        if now >= self._deadline:
            self._timed_out, self._deadline = True, math.inf
            self.kill()
        elif now >= self._next_sample:
            self._next_sample = now + min(now - self.started_at, _LONGEST_SAMPLE_GAP_S)
            resident_bytes = 0
            for pid in family(self._pid):
                with suppress(psutil.Error):
                    resident_bytes += psutil.Process(pid).memory_info().rss
            self._peak_memory_bytes = max(self._peak_memory_bytes or 0, resident_bytes) or None

    def answer(self, source: Source) -> None:
        assert self.questions
        self._mount.send({"kind": "guard", "leader": self._pid, "guarded": {source["dataset"]: [source["site"]]}})
        self._mount.receive()
        self._answered_at = time.monotonic()
        with suppress(ConnectionError):
            self.questions.send(source)

    def kill(self) -> None:
        kill_family(self._pid)

    def finish(self) -> Finished:
        """Collect the ended process, and end whatever it left running."""
        finished_at = time.monotonic()
        cpu = psutil.Process(self._pid).cpu_times()
        self.kill()
        exit_code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        os.close(self.exit_fd)
        if self.questions:
            self.questions.socket.close()
        self._mount.send({"kind": "end", "leader": self._pid})
        usage: Usage = self._mount.receive()
        ran_s = finished_at - self.started_at - self._launch_s
        # A command starts only once all its inputs have been located, which counts as reading.
        located_s = self._answered_at - self.started_at - self._launch_s if self.order["command"] is not None else 0.0
        phases = synthetic.Phases(
            read_s=min(located_s + usage["read_s"], ran_s),
            write_s=min(usage["write_s"], ran_s),
            compute_s=max(0.0, ran_s - located_s - usage["read_s"] - usage["write_s"]),
            error=None,
        )
        frozen_s = 0.0
        with self._line, self._account, suppress(ValueError):  # A command, or a killed job, says nothing.
            self._account.seek(0)
            told = json.load(self._account)
            usage["transfers"] += told.pop("sent", ())
            frozen_s = told.pop("frozen_s", 0.0)
            phases.update(told)
        accounted_s = phases["read_s"] + phases["compute_s"] + phases["write_s"] + frozen_s
        is_command = self.order["command"] is not None
        return Finished(
            kind="finished",
            job=self.order["job"],
            attempt=self.order["attempt"],
            at=finished_at,
            exit_code=exit_code,
            timed_out=self._timed_out,
            launch_s=max(0.0, finished_at - self.started_at - accounted_s),
            overrun_s=0.0 if is_command or exit_code else max(0.0, phases["compute_s"] - self.order["compute_s"]),
            cpu_s=cpu.user + cpu.system + cpu.children_user + cpu.children_system,
            peak_memory_bytes=self._peak_memory_bytes,
            usage=usage,
            **phases,
        )


def _become_job(
    order: StartAttemptOrder,
    line: socket.socket,
    account: IO[str],
    asking: Channel | None,
    log_folder: str,
    receivers: Mapping[str, ReceiverAddress],
) -> int:
    line.recv(1)  # Nothing may touch /chirp before the agent knows whose job this is.
    if order["spool"]:
        with suppress(OSError):  # Writing to it will then say what is wrong.
            os.makedirs(order["spool"])
    if order["command"] is None:
        phases = synthetic.perform(order, asking, receivers)
        account.write(json.dumps(phases))
        account.flush()
        return 1 if phases["error"] else 0
    command = order["command"]
    for index in range(len(order["reads"])):
        if asking:
            asking.send(index)
            command = asking.receive()["command"] or command
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for fd, suffix in ((1, "out"), (2, "err")):
            log = f"{log_folder}/{order['log']}.{suffix}"
            os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666), fd)
        os.chdir(order["cwd"])
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would keep that.
            signal.signal(number, signal.SIG_DFL)
        environment = os.environ | {"PWD": order["cwd"]} | order["env"]
        os.execve("/bin/sh", ["sh", "-c", command], environment)
    except OSError as error:
        account.write(json.dumps({"error": f"could not start: {error}"}))
        account.flush()
        return 127
