"""Chirp's wire format, in the cctools dialect. No I/O."""

import errno
import os
import re
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

# cctools stops at 1024; this holds two escaped paths of the longest length that Linux allows.
LINE_LIMIT_BYTES = 32 << 10
BLOCK_LIMIT_BYTES = 16 << 20

_ERRNO_OF_CODE = {
    -1: errno.EPERM,
    -2: errno.EACCES,
    -3: errno.ENOENT,
    -4: errno.EEXIST,
    -5: errno.EFBIG,
    -6: errno.ENOSPC,
    -7: errno.ENOMEM,
    -8: errno.EINVAL,
    -9: errno.EMFILE,
    -10: errno.EBUSY,
    -11: errno.EAGAIN,
    -12: errno.EBADF,
    -13: errno.EISDIR,
    -14: errno.ENOTDIR,
    -15: errno.ENOTEMPTY,
    -16: errno.EXDEV,
    -22: errno.ESPIPE,
    -23: errno.ENOTSUP,
    -24: errno.ENAMETOOLONG,
}
_CODE_OF_ERRNO: dict[int | None, int] = {system: code for code, system in _ERRNO_OF_CODE.items()}
_CODE_OF_ERRNO |= {errno.EPERM: -2, errno.EROFS: -2, errno.EDQUOT: -6, errno.ENODATA: -3, errno.ENFILE: -9}

_UNSAFE = re.compile(rb"[\x00-\x20%\\\x7f]")
_OPEN_FLAGS = {"c": os.O_CREAT, "t": os.O_TRUNC, "a": os.O_APPEND, "x": os.O_EXCL, "s": os.O_SYNC}


class Stat(NamedTuple):
    dev: int
    ino: int
    mode: int
    nlink: int
    uid: int
    gid: int
    rdev: int
    size: int
    blksize: int
    blocks: int
    atime: int
    mtime: int
    ctime: int

    @classmethod
    def of(cls, result: os.stat_result) -> "Stat":
        mode, ino, dev, nlink, uid, gid, size, *times = result
        return cls(
            dev, ino, mode, nlink, uid, gid, result.st_rdev, size, result.st_blksize, result.st_blocks, *map(int, times)
        )


class StatFs(NamedTuple):
    type: int
    bsize: int
    blocks: int
    bfree: int
    bavail: int
    files: int
    ffree: int


class ConnectionLost(OSError):
    """No answer came, so what became of the request is unknown. Programs see it as an I/O error."""

    def __init__(self, why: str, *, timed_out: bool = False) -> None:
        super().__init__(errno.EIO, why)
        self.timed_out = timed_out

    @classmethod
    def of(cls, cause: Exception) -> "ConnectionLost":
        if isinstance(cause, TimeoutError | BlockingIOError):
            return cls("the server does not answer", timed_out=True)
        return cls(getattr(cause, "strerror", None) or str(cause) or "the server closed the connection")


def number(word: str, most: int = (1 << 63) - 1, *, least: int = 0) -> int:
    if not least <= int(word) <= most:
        raise ValueError(f"{word} is out of range")
    return int(word)


def os_error(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def error_of(code: int) -> OSError:
    return os_error(_ERRNO_OF_CODE.get(code, errno.EIO))


def code_of(error: OSError) -> int:
    # Not -127, "unknown": real clients take that for a broken connection and retry until they time out.
    return _CODE_OF_ERRNO.get(error.errno, -8)


def line(*words: str | int) -> bytes:
    """A request, or a reply of numbers. Each word is escaped, so a name stays one word."""
    return b" ".join([b"%d" % word if isinstance(word, int) else escape(word) for word in words]) + b"\n"


def escape(word: str) -> bytes:
    """Only what must be: cctools does not decode a link's target, and its lines are short."""
    return _UNSAFE.sub(lambda byte: b"%%%02X" % byte[0][0], os.fsencode(word))


def words_of(request: bytes) -> list[str]:
    return [os.fsdecode(unquote_to_bytes(word)) for word in request.split()]


def flag_letters(flags: int) -> str:
    access = {os.O_RDONLY: "r", os.O_WRONLY: "w"}.get(flags & os.O_ACCMODE, "rw")
    return access + "".join(letter for letter, bits in _OPEN_FLAGS.items() if flags & bits == bits)


def open_flags(letters: str) -> int:
    flags = os.O_RDONLY if "w" not in letters else os.O_RDWR if "r" in letters else os.O_WRONLY
    for letter in letters:
        flags |= _OPEN_FLAGS.get(letter, 0)
    return flags
