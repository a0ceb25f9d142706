"""The errors that are shown to users as a message, without a traceback."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

Key = tuple[str | int, ...]


class Error(Exception):
    """Bad input, a faulty policy, or a machine that lacks something. Its text says where, and how to mend it."""


class InputError(Error):
    """A mistake in what the user gave. `key` and `place` are filled in on the way out, by who knows them."""

    def __init__(self, problem: str, *key: str | int, place: str = "") -> None:
        super().__init__(problem)
        self.problem = problem
        self.key: Key = key
        self.place = place

    def __str__(self) -> str:
        return ": ".join(part for part in (self.place, dotted(self.key), self.problem) if part)


class MachineError(Error):
    """This machine lacks something, or the emulator failed on it."""


class PolicyError(Error):
    """An allocator or a planner raised, or proposed the impossible."""


@contextmanager
def under(*key: str | int) -> Iterator[None]:
    """Say which part of a file the input errors raised inside belong to."""
    try:
        yield
    except InputError as error:
        if not error.place:
            error.key = key + error.key
        raise


def dotted(key: Key) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).removeprefix(".")


def suggestion(wrong: str, choices: Iterable[str]) -> str:
    known = list(choices)
    if close := difflib.get_close_matches(wrong, known[:5000], n=1, cutoff=0.7):
        return f'did you mean "{close[0]}"?'
    if not known:
        return "there are none"
    return "choose from " + ", ".join(known[:20]) + (", ..." if len(known) > 20 else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
