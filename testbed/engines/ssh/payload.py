"""Packs the agents and their libraries, which are sent to each machine at the start of a run."""

import functools
import importlib.util
import io
import os
import zipfile
from importlib import metadata
from pathlib import Path

from agents.ssh_host import bootstrap

# pyftpdlib needs the backports from Python 3.12 on, which a machine may have though this one does not.
_PACKAGES = ("agents", "psutil", "pyftpdlib")
_BACKPORTS = {"asyncore": "pyasyncore", "asynchat": "pyasynchat"}


@functools.cache
def _archive() -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in _PACKAGES:
            spec = importlib.util.find_spec(name)
            assert spec and spec.origin
            top = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
            for path in sorted(top.rglob("*")) if top.is_dir() else [top]:
                if path.suffix in (".py", ".so") and not {"tests", "test"} & set(path.relative_to(top).parts):
                    archive.writestr(str(path.relative_to(top.parent)), path.read_bytes())
        for name, package in _BACKPORTS.items():
            for file in metadata.files(package) or ():
                if file.parts[0].startswith(name) and file.suffix == ".py":
                    archive.writestr(str(file), file.read_binary())
    return packed.getvalue()


def start_command(python: str, folder: str) -> tuple[str, bytes]:
    """Return the command that starts the supervisor in any shell, and the bytes to send it first."""
    call = f"main({folder!r}, {len(_archive())}, {os.uname().machine!r})"
    source = f"{Path(bootstrap.__file__).read_text()}\n{call}\n".encode()
    return (
        f'{python} -E -B -c "import sys; del sys.path[0]; exec(sys.stdin.buffer.read({len(source)}))"',
        source + _archive(),
    )
