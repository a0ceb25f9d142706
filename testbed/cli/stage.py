"""`testbed stage`."""

import sys
from urllib.parse import unquote

from agents.control.peers import GRIDFTP_PORT
from agents.protocols.gridftp.staging import Location, stage
from agents.system.sockets import split_address
from testbed.cli.output import JOB_FAILED, flag
from testbed.model.errors import counted
from testbed.model.units import format_size

_TIMEOUT_S = 60.0


def stage_copy(source: str, target: str, streams: int) -> int:
    ends = _location("SOURCE", source), _location("TARGET", target)
    try:
        staged = stage(*ends, streams, _TIMEOUT_S)
    except OSError as error:
        print(f"testbed: {error.filename}: {error.strerror}", file=sys.stderr)
        return JOB_FAILED
    files, links = counted(staged.files, "file"), counted(staged.links, "link")
    print(f"Staged and verified {files} of {format_size(staged.size_bytes)}, and {links}.")
    return 0


def _location(role: str, url: str) -> Location:
    with flag(role, url):
        if not url.startswith("ftp://"):
            raise ValueError("expected ftp://HOST[:PORT]/path")
        host, _, path = url.removeprefix("ftp://").partition("/")
        return Location(split_address(host, GRIDFTP_PORT), "/" + unquote(path, errors="surrogateescape").strip("/"))
