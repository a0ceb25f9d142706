"""Turns a client's path into a place on disk, without ever leaving the served folders.

Each directory is opened from the one before it and links are followed by hand, so no rename or link made
meanwhile can lead the walk astray.
"""

import errno
import os
import posixpath
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from agents.protocols.chirp.wire import os_error

# The appliance's own files, and those of cctools, which clients can neither see nor name. cctools keeps all
# of `.__*` for itself, but rsync needs such a name to write an `__init__.py`.
ACL_FILE, ALLOCATION_FILE, PART_PREFIX = ".__acl", ".__alloc", ".__part."
is_own = re.compile(r"\.__((acl|alloc|uuid)(\.new)?|(part|ticket)\.[0-9a-f]{32})").fullmatch
_LINK_LIMIT = 40
_DEPTH_LIMIT = 256
_DIRECTORY = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW


@dataclass(frozen=True)
class Folder:
    """A folder of this machine, shown at the top of a store without being copied.

    A `hidden` file is shown after all if the folder `copies` has it. An `internal` folder is not listed, and
    its space is not counted.
    """

    path: str
    writable: bool = False
    hidden: frozenset[str] = frozenset()
    copies: str | None = None
    internal: bool = False

    def hides(self, inner: str) -> bool:
        return inner in self.hidden and not (self.copies and os.path.lexists(f"{self.copies}/{inner}"))


@dataclass
class Place:
    """A name in an open directory. `directories` leads from the folder's top to it. The top itself is named `.`.

    Only the store's root is `managed`: attached folders never hold the appliance's own files.
    """

    path: str
    inner: str
    name: str
    directories: list[int]
    folder: Folder
    managed: bool

    @property
    def parent(self) -> int:
        return self.directories[-1]

    def lstat(self) -> os.stat_result:
        return os.lstat(self.name, dir_fd=self.parent)

    def existing(self) -> os.stat_result | None:
        with suppress(FileNotFoundError):
            return self.lstat()
        return None

    def shows(self, name: str) -> bool:
        """Return whether a client may see this entry of the directory that was entered."""
        own = self.managed and is_own(name)
        return not (own or "\n" in name or self.folder.hides(posixpath.join(self.inner, name)))

    def enter(self) -> Self:
        """Move into the directory that this place names."""
        if self.name != ".":
            self.directories.append(os.open(self.name, _DIRECTORY, dir_fd=self.parent))
            self.name = "."
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        while self.directories:
            os.close(self.directories.pop())


class Tree:
    """The folders that a store shows as one tree: its root, and the folders attached at the top."""

    def __init__(self, root: str, attached: Mapping[str, Folder]) -> None:
        self.root = Folder(os.path.realpath(root), writable=True)
        self.attached = attached

    def resolve(self, path: str, follow: bool, at_dead_end: Callable[[Place], None]) -> Place:
        """Return the place of a path. With `follow`, a final link is followed too.

        `at_dead_end` is called with the place where a walk failed, and may raise another error.
        """
        relative = posixpath.normpath("/" + path.lstrip("/"))[1:]
        for _ in range(_LINK_LIMIT):
            found = self._walk(relative, follow, at_dead_end)
            if isinstance(found, Place):
                return found
            relative = found
        raise os_error(errno.ELOOP)

    def _walk(self, relative: str, follow: bool, at_dead_end: Callable[[Place], None]) -> Place | str:
        """Return the place, or the path to try instead if a link was met."""
        names = relative.split("/") if relative else []
        if len(names) > _DEPTH_LIMIT:
            raise os_error(errno.ENAMETOOLONG)
        folder = self.attached.get(names[0], self.root) if names else self.root
        managed = folder is self.root
        start = 0 if managed else 1
        if managed and any(map(is_own, names)):
            raise os_error(errno.EACCES)
        if folder.hides(inner := "/".join(names[start:])):
            raise os_error(errno.ENOENT)
        if folder.copies and inner in folder.hidden:
            folder = Folder(folder.copies)
        place = Place(f"/{relative}", inner, ".", [os.open(folder.path, os.O_PATH | os.O_DIRECTORY)], folder, managed)
        try:
            for depth in range(start, len(names)):
                place.enter().name = names[depth]
                if (follow or depth < len(names) - 1) and (target := _target_of(place)) is not None:
                    place.__exit__()
                    return _through_link(names[:depth], target, names[depth + 1 :])
        except BaseException:
            with place:
                if place.directories:
                    at_dead_end(place)
            raise
        return place


def _target_of(place: Place) -> str | None:
    try:
        return os.readlink(place.name, dir_fd=place.parent)
    except OSError:  # No link. If it is not even there, the next step will say so.
        return None


def _through_link(before: list[str], target: str, after: list[str]) -> str:
    relative = posixpath.normpath(posixpath.join(".", *before, target, *after))
    if relative.split("/")[0] in ("", ".."):
        raise os_error(errno.EACCES)
    return "" if relative == "." else relative


def read_own(directory: int, name: str) -> str | None:
    try:
        fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=directory)
    except FileNotFoundError:
        return None
    with open(fd, encoding="utf-8", errors="surrogateescape") as file:
        return file.read()


def write_own(directory: int, name: str, text: str) -> None:
    """Replace one of the appliance's own files, whole or not at all. The caller keeps other writers out."""
    fd = os.open(f"{name}.new", os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600, dir_fd=directory)
    with open(fd, "w", encoding="utf-8", errors="surrogateescape") as file:
        file.write(text)
        file.flush()
        os.fsync(fd)
    os.rename(f"{name}.new", name, src_dir_fd=directory, dst_dir_fd=directory)


def path_of(fd: int) -> str:
    """Return a path to an open file or directory, for the calls that take no descriptor."""
    return f"/proc/self/fd/{fd}"
