"""The control protocol between the broker and a worker or a copier.

Times are readings of the sender's monotonic clock. Sizes and durations are real, not the experiment's.
"""

import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Literal, NotRequired, TypedDict

from agents.system.channel import Channel
from agents.system.sockets import send_at_once

VERSION = 1
HEARTBEAT_S = 5.0
# Long, because a congested link may hold messages back through several TCP timeouts.
SILENCE_LIMIT_S = 120.0


@dataclass(frozen=True)
class Contact:
    """With `rejoin_s`, an agent that loses the broker keeps trying to come back, with that limit on each try."""

    address: tuple[str, int]
    secret: str = field(repr=False)
    heartbeat_s: float = HEARTBEAT_S
    rejoin_s: float | None = None


class Hello(TypedDict):
    kind: Literal["hello"]
    version: int
    secret: str
    host: str
    congestion: str


class Heartbeat(TypedDict):
    """The broker answers each, and says after how long a silence to give it up."""

    kind: Literal["heartbeat"]
    limit_s: NotRequired[float]


class Fallbacks(TypedDict):
    """For each dataset its sites, best first, and whether each has it whole; and the sites that are lost."""

    sites: Mapping[str, Mapping[str, bool]]
    lost: Sequence[str]


class Read(TypedDict):
    file: str
    sources: list[str]
    offset: int
    length: int | None


class Message(TypedDict):
    job: str
    worker: str
    size_bytes: int


class StartAttemptOrder(TypedDict):
    """Run a job: its `command` if it has one, else its reads, its computing, its sends and its writes.

    If `located`, it asks for each input's `Source` first. It is killed if a dataset has gone from a site that
    `guarded` gives for it. `log` is the stem of a command's log files, and `spool` a folder to make first.
    """

    kind: Literal["start"]
    job: str
    attempt: int
    command: str | None
    cwd: str
    env: dict[str, str]
    reads: list[Read]
    compute_s: float
    burn: bool
    sends: list[Message]
    writes: dict[str, int]
    timeout_s: float | None
    log: str
    located: bool
    guarded: dict[str, list[str]]
    fallbacks: Fallbacks | None
    spool: str | None
    may_freeze: bool
    peer_timeout_s: float


class Source(TypedDict):
    """Where to read the input that was asked for. `command` replaces the order's, which named another copy."""

    kind: Literal["source"]
    job: str
    attempt: int
    site: str
    dataset: str
    command: str | None


class CopyPart(TypedDict):
    source: str
    path: str
    target: str
    skipped: list[str]


class CopyOrder(TypedDict):
    """Fetch `files`, all or none, by copying each part."""

    kind: Literal["copy"]
    copy: int
    dataset: str
    files: list[str]
    parts: list[CopyPart]
    streams: int


class CancelOrder(TypedDict):
    kind: Literal["cancel"]
    copy: int
    files: list[str]


class RemoveOrder(TypedDict):
    kind: Literal["remove"]
    dataset: str
    files: list[str] | None


class SendOrder(TypedDict):
    """Move a job's `folder`, which is in SITE_FOLDER, to `target` at another `site`."""

    kind: Literal["send"]
    job: str
    attempt: int
    folder: str
    site: str
    target: str


class Started(TypedDict):
    kind: Literal["started"]
    job: str
    attempt: int
    at: float


class Transfer(TypedDict):
    file: str
    server: str
    upload: bool
    size_bytes: int
    started_at: float
    finished_at: float


class FileRead(TypedDict):
    file: str
    file_bytes: int
    offset: int
    size_bytes: int


class Usage(TypedDict):
    """What the /chirp agent did for one job. `site_fetches` went to the site's cache; `vanished` killed it."""

    transfers: list[Transfer]
    site_fetches: list[Transfer]
    site_miss_bytes: int
    reads: list[FileRead]
    vanished: str | None
    read_s: float
    write_s: float
    bytes_read: int
    bytes_from_cache: int
    agent_cpu_s: float
    lookup_cpu_s: float
    cache_changes: dict[str, int]


class Finished(TypedDict):
    kind: Literal["finished"]
    job: str
    attempt: int
    at: float
    exit_code: int
    timed_out: bool
    error: str | None
    read_s: float
    compute_s: float
    write_s: float
    launch_s: float
    overrun_s: float
    cpu_s: float
    peak_memory_bytes: int | None
    usage: Usage


@contextmanager
def connect_to_broker(broker: Contact, host: str, limit_s: float = SILENCE_LIMIT_S) -> Iterator[Channel]:
    with socket.create_connection(broker.address, limit_s) as connection:
        connection.settimeout(SILENCE_LIMIT_S)
        send_at_once(connection)
        congestion = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, 16).rstrip(b"\0").decode()
        channel = Channel(connection)
        channel.send(Hello(kind="hello", version=VERSION, secret=broker.secret, host=host, congestion=congestion))
        yield channel


def serve_broker(broker: Contact, host: str, serve: Callable[[Channel], None]) -> None:
    """Serve the broker until it is lost, and then again each time that it is found, if the contact says so."""
    limit_s = SILENCE_LIMIT_S
    while True:
        with suppress(OSError), connect_to_broker(broker, host, limit_s) as channel:
            serve(channel)
        if broker.rejoin_s is None:
            return
        limit_s = broker.rejoin_s
        time.sleep(limit_s / 20)
