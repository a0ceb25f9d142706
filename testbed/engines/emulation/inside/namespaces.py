"""The system calls that give the seal its own root, and reach into its hosts and their processes."""

import ctypes
import os
import socket
import subprocess
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from testbed.engines.emulation.machine import program

_CLONE_NEWUTS = 0x04000000
_MS_BIND, _MS_REC, _MS_UNBINDABLE, _MS_PRIVATE = 1 << 12, 1 << 14, 1 << 17, 1 << 18
_MNT_DETACH = 2
_PIDFD_GETFD, _SO_RCVBUFFORCE = 438, 33
_WIDE_BUFFER_BYTES = 32 << 20

_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: str | int | None) -> None:
    if getattr(_libc, function)(*(os.fsencode(each) if isinstance(each, str) else each for each in arguments)):
        number = ctypes.get_errno()
        raise OSError(number, f"{function}{arguments}: {os.strerror(number)}")


def _bind(source: Path, target: Path) -> None:
    _call("mount", str(source), str(target), None, _MS_BIND | _MS_REC, None)


def detach(mount_point: str) -> None:
    _call("umount2", mount_point, _MNT_DETACH)


def make_private_root(scratch: str, mount_point: str, links: dict[str, str], files: dict[str, str]) -> None:
    """Become a tree that shows the machine's own, plus `mount_point` and `links`, and with `files` replaced."""
    working_folder = os.getcwd()
    root = Path(scratch, "root")
    root.mkdir()
    _call("mount", "tmpfs", str(root), "tmpfs", 0, "mode=755")
    _call("mount", None, str(root), None, _MS_UNBINDABLE, None)  # Or the new root would contain itself.
    for entry in Path("/").iterdir():
        if str(entry) in (mount_point, *links):
            continue
        if entry.is_symlink():
            (root / entry.name).symlink_to(os.readlink(entry))
        else:
            (root / entry.name).mkdir() if entry.is_dir() else (root / entry.name).touch()
            _bind(entry, root / entry.name)
    _call("mount", None, str(root), None, _MS_PRIVATE, None)
    (root / mount_point[1:]).mkdir()
    for path, target in links.items():
        (root / path[1:]).symlink_to(target)
    os.chdir(root)
    subprocess.run([program("pivot_root"), ".", mount_point[1:]], check=True)
    detach(mount_point)
    os.chdir(working_folder)
    for path, content in files.items():
        if os.path.exists(path):
            replacement = Path("/", f".{os.path.basename(path)}")
            replacement.write_text(content)
            _bind(replacement, Path(path))


def _join(pid: int | str, kind: str) -> None:
    with open(f"/proc/{pid}/ns/{kind}", "rb") as namespace:
        _call("setns", namespace.fileno(), 0)


def borrow_descriptor(pid: int, fd: int) -> int:
    with open(os.pidfd_open(pid), "rb") as process:
        if (own := int(_libc.syscall(_PIDFD_GETFD, process.fileno(), fd, 0))) < 0:
            raise OSError(ctypes.get_errno(), "pidfd_getfd")
    return own


def widen_buffer(receiver: socket.socket) -> None:
    """To the machine's limit, or past it for the real root."""
    receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _WIDE_BUFFER_BYTES)
    with suppress(PermissionError):
        receiver.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _WIDE_BUFFER_BYTES)


def processes_on(holders: Collection[int]) -> set[int]:
    """All that run on the hosts that these hold, except the holders."""
    networks, found = {os.readlink(f"/proc/{pid}/ns/net") for pid in holders}, set()
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            if pid not in holders and os.readlink(f"/proc/{pid}/ns/net") in networks:
                found.add(pid)
    return found


def move_to_host(pid: int, name: str) -> None:
    """Move this process for good onto the host that `pid` holds: its network, its mounts and its name."""
    working_folder = os.getcwd()
    _join(pid, "net")
    _join(pid, "mnt")
    os.chdir(working_folder)
    _call("unshare", _CLONE_NEWUTS)
    socket.sethostname(name)


@contextmanager
def network_of(pid: int) -> Iterator[None]:
    """Sockets, devices, sysctls and child processes made inside belong to the host that `pid` holds."""
    _join(pid, "net")
    try:
        yield
    finally:
        _join(1, "net")
