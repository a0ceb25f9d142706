"""Parts of a policy that live at the sites and talk to each other. An engine gives them their network and clock."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, Protocol

PORT = 8080
MESSAGE_LIMIT_BYTES = 4 << 20
# HTTP's status for a service that did not answer.
UNREACHABLE = 504

Work = Coroutine[Any, Any, None]


class Refusal(Exception):
    """An answer other than success, with its HTTP status."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Signal(Protocol):
    def set(self) -> None: ...

    async def wait(self, limit_s: float) -> bool:
        """Whether it was set in time."""


class Net(Protocol):
    """All that a service may do besides thinking. Times are the experiment's."""

    def now(self) -> float: ...

    def signal(self) -> Signal: ...

    def spawn(self, work: Work) -> None: ...

    async def call(self, site: str, path: str, body: bytes, limit_s: float) -> bytes:
        """Raises Refusal."""

    async def spend(self, duration_s: float) -> None:
        """Account for thinking that a real host has just done, and a simulated one has not."""


class Service(ABC):
    @abstractmethod
    async def run(self, net: Net) -> None:
        """From time 0 on. It comes before any request."""

    @abstractmethod
    async def answer(self, path: str, body: bytes) -> bytes:
        """Raises Refusal."""


async def sleep(net: Net, duration_s: float) -> None:
    await net.signal().wait(duration_s)


async def together(net: Net, works: Iterable[Work], enough: Callable[[], bool] = lambda: False) -> None:
    """Until all have ended or, after one has, there is `enough`. The rest then go on by themselves."""
    left, ended = 0, net.signal()

    async def one(work: Work) -> None:
        nonlocal left
        await work
        left -= 1
        if not left or enough():
            ended.set()

    for work in works:
        left += 1
        net.spawn(one(work))
    while left and not await ended.wait(3600):
        pass
