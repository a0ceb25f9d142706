"""Where the files that an experiment names are, and which of them a study has used."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from testbed.model.errors import InputError

_used: ContextVar[set[Path] | None] = ContextVar("used", default=None)
# On a cluster's worker, the folder that stands for the root of the machine on which the study began, and its home.
mirror: ContextVar[tuple[Path, Path] | None] = ContextVar("mirror", default=None)


def locate(folder: Path, name: str) -> Path:
    """A path as a file in `folder` wrote it."""
    if (copy := mirror.get()) and name.startswith(("/", "~/")):
        root, home = copy
        return root / (home / name[2:] if name[0] == "~" else Path(name)).relative_to("/")
    return folder / os.path.expanduser(name)


@contextmanager
def noting_use() -> Iterator[set[Path]]:
    used: set[Path] = set()
    before = _used.set(used)
    try:
        yield used
    finally:
        _used.reset(before)


def note_use(path: Path) -> None:
    if (used := _used.get()) is not None:
        used.add(path.absolute())


def walk_sent(folder: Path, names: Sequence[str]) -> Iterator[tuple[Path, str]]:
    """These files and folders with all that is in them, and the name of each within `folder`."""
    for name in map(os.path.normpath, names):
        if os.path.isabs(name) or name.split("/")[0] in ("..", "~") or not (folder / name).exists():
            raise InputError(f'"{name}" is not in the experiment file\'s folder', "send")
        yield (top := (folder / name).resolve()), name
        yield from ((path, os.path.normpath(name / path.relative_to(top))) for path in sorted(top.rglob("*")))
