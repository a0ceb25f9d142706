"""Calls to a plug-in, whose failures become messages that name it."""

import traceback
from collections.abc import Callable
from typing import Any, TypeVar

from testbed.model.errors import PolicyError

T = TypeVar("T")
_MOST_FRAMES = 5


class Guard:
    def __init__(self, role: str, name: str) -> None:
        self.name, self._role = name, role

    def call(self, method: Callable[..., T], job: str | None, *arguments: Any) -> T:
        try:
            return method(*arguments)
        except (Exception, SystemExit) as error:
            raise self.fault(job, f"raised {type(error).__name__}: {error}{_place_of(error)}") from error

    def fault(self, job: str | None, problem: str) -> PolicyError:
        return PolicyError(f"{self._role} {self.name}{f', on job {job},' if job else ''} {problem}")


def _place_of(error: BaseException) -> str:
    """The calls in the plug-in's own folder, innermost first."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = (frame for frame in frames if frame.filename.rpartition("/")[0] == frames[0].filename.rpartition("/")[0])
    places = list(dict.fromkeys(f"{frame.filename}:{frame.lineno}" for frame in own))
    return f" at {', called from '.join(reversed(places[-_MOST_FRAMES:]))}" * bool(places)
