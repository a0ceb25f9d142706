"""The SSH connection to one of the user's machines: requests to its supervisor, heartbeats, and copying files."""

import itertools
import json
import pickle
import shlex
import shutil
import subprocess
import tarfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import paramiko

from agents.ssh_host.bootstrap import GREETING
from agents.ssh_host.supervisor import LENGTH
from agents.system.channel import LINE_LIMIT_BYTES
from agents.system.threads import in_background
from testbed.engines.live.control_server import AgentCrashError
from testbed.engines.ssh import payload
from testbed.engines.ssh.clock import Clock
from testbed.engines.ssh.login import log_in
from testbed.model.constants import HEARTBEATS_IN_A_TIMEOUT
from testbed.model.errors import MachineError
from testbed.model.file.inventory import MachineEntry
from testbed.model.units import format_duration

_START_LIMIT_S = 120.0
_FIRST_CLOCK_READINGS = 8
_BROKEN = (OSError, EOFError, paramiko.SSHException)


class Machine(ExitStack):
    """One of the user's machines, from logging in until it has removed all that the run put there.

    The future `failed` gets, as its result, a MachineError if the machine is lost, or any exception in our own code at
    either end. `on_relayed` is given the bytes that the machine's agents send to the broker.
    """

    def __init__(self, name: str, settings: MachineEntry, timeout_s: float) -> None:
        super().__init__()
        self.name, self.settings, self._timeout_s = name, settings, timeout_s
        self.failed: Future[Exception] = Future()
        self.on_relayed: Callable[[int, bytes], None] = lambda _number, _data: None
        self.clock = Clock()
        self._numbers, self._sending, self._failing = itertools.count(), threading.Lock(), threading.Lock()
        self._awaited: dict[int, Future[Any]] = {}
        self._last_stderr: deque[str] = deque(maxlen=3)
        self._closing = threading.Event()

    def connect(self) -> None:
        """Log in, start the supervisor, and read the machine's clock."""
        login = log_in(self.name, self)
        self._transport, self.address = login.transport, self.settings.address or login.hostname
        command, first_bytes = payload.start_command(self.settings.python, self.settings.folder)
        with self._explaining("its agents could not be started"):
            self._channel = self._transport.open_session(timeout=_START_LIMIT_S)
            self._channel.exec_command(command)
            self._stderr_reader = in_background(self._read_stderr)
            self.callback(self._hang_up)
            self._answers = self._channel.makefile("rb")
            stuck = threading.Timer(_START_LIMIT_S, self._transport.close)
            stuck.start()
            self.callback(stuck.cancel)
            with suppress(OSError):  # If the program has ended, its own error says more.
                self._channel.sendall(first_bytes)
            # A login script may print anything first.
            if GREETING.encode() not in map(bytes.strip, iter(self._answers.readline, b"")):
                raise EOFError
            stuck.cancel()
        self._heard_at = time.monotonic()
        in_background(self._read_answers)
        in_background(self._send_heartbeats)
        self.facts: dict[str, Any] = self.ask("greet", self._timeout_s).result()
        self.folder = Path(self.facts.pop("folder"))
        for _ in range(_FIRST_CLOCK_READINGS):
            self._read_clock().result()

    def _hang_up(self) -> None:
        """Close the connection, and wait for the exit status, which comes only once the machine has cleaned up."""
        self._closing.set()
        if not self.failed.done():
            with suppress(*_BROKEN):
                self._channel.shutdown_write()
            self._channel.status_event.wait(self._timeout_s)

    @contextmanager
    def _explaining(self, failure: str) -> Iterator[None]:
        """Turn a broken connection inside the block into a MachineError that begins with `failure`."""
        try:
            yield
        except _BROKEN as error:
            if self.failed.done():
                raise self.failed.result() from None
            if hasattr(self, "_stderr_reader") and isinstance(error, EOFError):
                self._stderr_reader.join(1)
            raise MachineError(
                f"{self.name}: {failure}: {' '.join(self._last_stderr) or error or 'it hung up'}"
            ) from None

    def _lose(self, problem: str) -> None:
        self._fail(MachineError(f"{self.name}: {problem}"))

    def _fail(self, error: Exception) -> None:
        with self._failing:
            if self.failed.done():
                return
            self.failed.set_result(error)
            awaited, self._awaited = self._awaited, {}
        for reply in awaited.values():
            reply.set_exception(error)
        self._transport.close()

    # Requests

    def ask(self, request: str, *arguments: object) -> Future[Any]:
        """Send the supervisor a request, and return its future answer."""
        number, reply = next(self._numbers), Future[Any]()
        with self._failing:
            if self.failed.done():
                raise self.failed.result()
            self._awaited[number] = reply
        self._send(number, request, arguments)
        return reply

    def tell(self, request: str, *arguments: object) -> None:
        """Send the supervisor a request that has no answer. If the request fails, the machine counts as lost."""
        self._send(None, request, arguments)

    def _send(self, number: int | None, request: str, arguments: tuple[object, ...]) -> None:
        pickled = pickle.dumps((number, request, arguments), protocol=5)
        with self._sending, suppress(*_BROKEN):  # The thread that reads answers will report the break.
            self._channel.sendall(LENGTH.pack(len(pickled)) + pickled)

    def _read_answers(self) -> None:
        try:
            while (answer := self._next_answer()) is not None:
                self._heard_at = time.monotonic()
                self._take_answer(answer)
        except Exception as error:  # It is ours, and must not pass for a lost machine.
            self._fail(error)
        if not self._closing.is_set():
            self._lose(" ".join(["the SSH connection was lost.", *self._last_stderr, "Its agents end by themselves."]))

    def _next_answer(self) -> Any:
        """Return the supervisor's next message, or None if the connection has ended or carries something else."""
        try:
            answer = json.loads(self._answers.readline(LINE_LIMIT_BYTES))
        except (*_BROKEN, ValueError):
            return None
        return answer if isinstance(answer, dict) else None

    def _take_answer(self, answer: Any) -> None:
        if answer.get("kind") == "crashed":
            raise AgentCrashError(self.name, answer)
        if "relay" in answer:
            self.on_relayed(answer["relay"], answer["data"].encode("latin-1"))
        elif (reply := self._awaited.pop(answer.get("request"), None)) is None:
            self._lose(answer.get("problem", "it answered what was not asked"))
        elif "problem" in answer:
            reply.set_exception(MachineError(f"{self.name}: {' '.join([answer['problem'], *self._last_stderr])}"))
        else:
            reply.set_result(answer["value"])

    def _read_stderr(self) -> None:
        with suppress(*_BROKEN):
            for line in self._channel.makefile_stderr("rb"):
                self._last_stderr.append(bytes(line).decode(errors="replace").strip()[:300])

    def _send_heartbeats(self) -> None:
        while not self._closing.wait(min(self._timeout_s / HEARTBEATS_IN_A_TIMEOUT, 2.0)) and not self.failed.done():
            if time.monotonic() - self._heard_at > self._timeout_s:
                self._lose(f"it has not answered for {format_duration(self._timeout_s)}. Its agents end by themselves.")
            elif not self._sending.locked() and self._channel.send_ready():
                with suppress(MachineError):
                    self._read_clock()

    def _read_clock(self) -> Future[float]:
        def note(done: Future[float]) -> None:
            if not done.exception():
                self.clock.note(asked_at, done.result(), time.monotonic())

        asked_at = time.monotonic()
        reply = self.ask("read_clock")
        reply.add_done_callback(note)
        return reply

    # Files

    def upload(self, target: str, files: Iterable[tuple[Path, str]]) -> None:
        """Copy files to the machine.

        Each of `files` is a path here and its name under `target`. A folder is copied without its contents.
        """
        self.ask("make_folders", [target]).result()
        with self._explaining(f"{target} could not be copied there"), self._tar(target, "-xzf -") as stream:
            with tarfile.open(fileobj=stream.makefile("wb", 0), mode="w|gz") as archive:
                for path, name in files:
                    archive.add(path, name, recursive=False)
            stream.shutdown_write()

    def download(self, source: str, target: Path) -> None:
        """Copy a folder from the machine. The tar program unpacks it, since tar lets no name or link lead outside."""
        command = ["tar", "--no-same-owner", "-C", str(target), "-xzf", "-"]
        with self._explaining(f"{source} could not be fetched"), self._tar(source, "-czf - .") as stream:
            with subprocess.Popen(command, stdin=subprocess.PIPE) as unpacking:
                assert unpacking.stdin
                shutil.copyfileobj(stream.makefile("rb"), unpacking.stdin)
            if unpacking.returncode:
                raise OSError(f"tar could not write to {target}")

    @contextmanager
    def _tar(self, folder: str, options: str) -> Iterator[paramiko.Channel]:
        with self._transport.open_session(timeout=self._timeout_s) as stream:
            stream.exec_command(f"tar -C {shlex.quote(str(self.folder / folder))} {options}")
            yield stream
            if stream.recv_exit_status():
                raise OSError(stream.makefile_stderr("rb").read(300).decode(errors="replace").strip())
