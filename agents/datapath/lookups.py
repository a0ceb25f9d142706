"""Looking paths up: the parts of a path that cost a lookup each, and how long the answers are remembered."""

import itertools
from typing import Generic, TypeVar

Attributes = TypeVar("Attributes")

_MOST_PATHS = 100_000


def parts_of(path: str) -> list[str]:
    """Return the paths that the kernel looks up on its way to this one: "a/b/c" gives "a", "a/b" and "a/b/c"."""
    return list(itertools.accumulate(path.split("/"), "{}/{}".format))


class RememberedPaths(Generic[Attributes]):
    """The attributes that a worker has learnt of one appliance's paths. Each is trusted for `lifetime_s`."""

    __slots__ = ("_known", "_lifetime_s")

    def __init__(self, lifetime_s: float) -> None:
        self._lifetime_s = lifetime_s
        # For each path, its attributes and the time at which they expire.
        self._known: dict[str, tuple[Attributes, float]] = {}

    def get(self, path: str, now: float) -> Attributes | None:
        """Return the path's attributes, or None if the appliance must be asked."""
        known = self._known.get(path)
        return known[0] if known and now < known[1] else None

    def last_known(self, path: str) -> Attributes | None:
        """Return the path's attributes even if they have expired."""
        known = self._known.get(path)
        return known[0] if known else None

    def remember(self, path: str, attributes: Attributes, now: float) -> None:
        if len(self._known) >= _MOST_PATHS:
            self.forget_all()
        self._known[path] = attributes, now + self._lifetime_s

    def correct(self, path: str, attributes: Attributes) -> None:
        """Change what is remembered of a path, without trusting it for any longer."""
        if known := self._known.get(path):
            self._known[path] = attributes, known[1]

    def forget(self, path: str) -> None:
        self._known.pop(path, None)

    def forget_all(self) -> None:
        self._known = {}
