"""Calls to a plug-in's methods, whose failures become errors that name the plug-in."""

import traceback
from collections.abc import Callable
from typing import Any, TypeVar

from testbed.model.errors import PolicyError

T = TypeVar("T")
_MOST_FRAMES = 5


class PluginCaller:
    """The caller of one plug-in's methods. `role` is the key that chose the plug-in, such as "allocator"."""

    def __init__(self, role: str, name: str) -> None:
        self.name, self._role = name, role

    def call(self, method: Callable[..., T], job: str | None, *arguments: Any) -> T:
        """Call a method, and raise PolicyError if it raises anything. `job` is only named in that error."""
        try:
            return method(*arguments)
        except (Exception, SystemExit) as error:
            raise self.fault(job, f"raised {type(error).__name__}: {error}{_where_raised(error)}") from error

    def fault(self, job: str | None, problem: str) -> PolicyError:
        """Return the error that blames the plug-in for a problem."""
        on_job = f", on job {job}," if job else ""
        return PolicyError(f"{self._role} {self.name}{on_job} {problem}")


def _where_raised(error: BaseException) -> str:
    """Describe the error's calls that lie in the plug-in's own folder, innermost first."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    if not frames:
        return ""
    folder = frames[0].filename.rpartition("/")[0]
    own = (frame for frame in frames if frame.filename.rpartition("/")[0] == folder)
    places = list(dict.fromkeys(f"{frame.filename}:{frame.lineno}" for frame in own))
    return " at " + ", called from ".join(reversed(places[-_MOST_FRAMES:]))
