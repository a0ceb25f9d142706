"""The first code to run on a real machine: it unpacks the agents, and at the end removes them and all that they made.

This file is sent as text, so it imports nothing of ours until it has unpacked. Its syntax is old, so that an old Python
can say that it is too old.
"""

import ctypes
import io
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import traceback
import zipfile

GREETING = "grid-testbed-host"
# The name of a link to /chirp, made if that mount is in no namespace and so will not vanish by itself.
_MOUNT_LINK = "mounted"
_SET_CHILD_SUBREAPER = 36


def main(parent: str, archive_bytes: int, machine: str) -> None:
    """Unpack the agents into a new folder under `parent`, run the supervisor, and clean up after it.

    The archive follows on standard input. The psutil in the archive is built for the architecture `machine`.
    """
    if sys.version_info[:2] < (3, 11) or sys.platform != "linux":
        sys.exit(
            "it has Python "
            + sys.version.split()[0]
            + " on "
            + sys.platform
            + "; name 3.11 or later, on Linux, with python:"
        )
    archive = zipfile.ZipFile(io.BytesIO(sys.stdin.buffer.read(archive_bytes)))
    for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda _number, _frame: sys.exit(1))
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # So that no job's child escapes the end.
    try:
        folder = tempfile.mkdtemp(prefix="testbed-", dir=os.path.expanduser(parent) or None)
    except OSError as error:
        sys.exit("no folder can be made there: " + str(error) + "; choose another with folder:")
    try:
        is_native = os.uname().machine == machine
        archive.extractall(
            folder + "/code", [name for name in archive.namelist() if is_native or not name.startswith("psutil")]
        )
        sys.path.insert(0, folder + "/code")
        pid = os.fork()
        if pid == 0:
            _supervise(folder)
        os.waitpid(pid, 0)
    finally:
        for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_IGN)
        _end_descendants()
        if os.path.islink(folder + "/" + _MOUNT_LINK):
            subprocess.call(["fusermount", "-uqz", os.readlink(folder + "/" + _MOUNT_LINK)])
        _remove(folder)


def _supervise(folder: str) -> None:
    """Run the supervisor in the forked process. This never returns."""
    try:
        for number in (signal.SIGHUP, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        try:
            from agents.ssh_host.supervisor import supervise
        except ImportError as error:
            print(str(error) + "; install it there with: pip install --user psutil", file=sys.stderr, flush=True)
        else:
            print("\n" + GREETING, flush=True)
            supervise(folder, folder + "/" + _MOUNT_LINK)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


def _end_descendants() -> None:
    while True:
        with open("/proc/self/task/" + str(os.getpid()) + "/children") as listed:
            children = [int(pid) for pid in listed.read().split()]
        if not children:
            return
        for pid in children:
            os.kill(pid, signal.SIGKILL)
        os.wait()


def _remove(folder: str) -> None:
    for path, folders, _ in os.walk(folder):
        for inner in (os.path.join(path, name) for name in folders):
            if not os.path.islink(inner):  # A job may have left a folder that cannot be written.
                os.chmod(inner, 0o700)
    shutil.rmtree(folder, ignore_errors=True)
