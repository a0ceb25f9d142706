"""Calls to a plug-in, whose failures become messages that name it."""

import traceback
from collections.abc import Callable
from typing import Any, TypeVar

from testbed.model.errors import PolicyError

T = TypeVar("T")


class Guard:
    def __init__(self, role: str, name: str) -> None:
        self.name, self._role = name, role

    def call(self, method: Callable[..., T], job: str | None, *arguments: Any) -> T:
        try:
            return method(*arguments)
        except (Exception, SystemExit) as error:
            own_frames = traceback.extract_tb(error.__traceback__)[1:]
            where = f" at {own_frames[0].filename}:{own_frames[0].lineno}" if own_frames else ""
            raise self.fault(job, f"raised {type(error).__name__}: {error}{where}") from error

    def fault(self, job: str | None, problem: str) -> PolicyError:
        return PolicyError(f"{self._role} {self.name}{f', on job {job},' if job else ''} {problem}")
