"""Answers the kernel's first FUSE request in libfuse's place.

libfuse 2 never offers parallel lookups, so the kernel would look up one new name at a time in each folder, and a
program's threads would pay their round trips in turn. The kernel drops libfuse's own answer, which comes second.
"""

import os
import struct
from contextlib import suppress

_ATOMIC_O_TRUNC, _EXPORT_SUPPORT, _BIG_WRITES, _PARALLEL_DIROPS = 1 << 3, 1 << 4, 1 << 5, 1 << 18
# The rest is what libfuse 2.9 would say, given the mount's options.
_VERSION, _CALL_BYTES = (7, 19), 128 << 10
_ANSWER = struct.Struct("=IiQ IIIIHHI")
# Linux numbers a mount's requests from 2, and before 4.20 from 1.
_FIRST_REQUESTS = (2, 1)


def offer_parallel_lookups() -> None:
    """To be called from the `init` operation of this process's one mount."""
    flags = _ATOMIC_O_TRUNC | _EXPORT_SUPPORT | _BIG_WRITES | _PARALLEL_DIROPS
    for fd in map(int, os.listdir("/proc/self/fd")):
        for request in _FIRST_REQUESTS:
            with suppress(OSError):
                if os.readlink(f"/proc/self/fd/{fd}") == "/dev/fuse":
                    os.write(
                        fd, _ANSWER.pack(_ANSWER.size, 0, request, *_VERSION, _CALL_BYTES, flags, 0, 0, _CALL_BYTES)
                    )
                    return
