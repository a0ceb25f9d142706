"""Running things as an ordinary user, from tests that run as root."""

import sys
from pathlib import Path

from tests.support import REPOSITORY

NOBODY = 65534
AS_NOBODY = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]


def in_open_view(command, home, *more_steps):
    """Wraps a command in a private view with the devices' usual modes, in which `nobody` can work.

    Folders that only root may enter, on the way to the interpreter or the checkout, are opened in that view.
    """
    steps = ["mount -t tmpfs tmpfs /run"]
    for device, numbers in (("/dev/fuse", "10 229"), ("/dev/net/tun", "10 200")):
        steps.append(
            f"mknod -m 666 /run/{Path(device).name} c {numbers}; mount --bind /run/{Path(device).name} {device}"
        )
    needed = [Path(path).resolve() for path in (sys.base_prefix, sys.prefix, REPOSITORY, home)]
    closed = {parent for path in needed for parent in path.parents if not parent.stat().st_mode & 0o001}
    for number, path in enumerate(needed):
        steps.append(f"mkdir /run/{number}; mount --bind '{path}' /run/{number}")
    steps += [f"mkdir -p '{folder}'; mount -t tmpfs -o mode=755 tmpfs '{folder}'" for folder in sorted(closed)]
    for number, path in enumerate(needed):
        steps.append(f"mkdir -p '{path}'; mount --bind /run/{number} '{path}'")
    steps.append(f"cd '{home}'; export HOME='{home}' PATH=/usr/bin:/bin")
    steps += [*more_steps, 'exec "$@"']
    return ["unshare", "--mount", "sh", "-ec", "\n".join(["umask 022", *steps]), "sh", *command]
