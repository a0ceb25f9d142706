"""Running a user's Python file: a topology or a policy."""

import importlib.machinery
import importlib.util
import sys
import traceback
import zlib
from pathlib import Path
from typing import Any

from testbed.formats.text import read_bytes
from testbed.formats.user_files import note_use
from testbed.model.errors import InputError


def run_script(path: Path) -> dict[str, Any]:
    """The names that the file binds. It may import the modules beside it, as when it is run by itself."""
    source = read_bytes(path)
    resolved = path.resolve()
    spec = importlib.machinery.ModuleSpec(f"_testbed_script_{zlib.crc32(bytes(resolved))}", None)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    module.__file__ = str(resolved)
    if str(resolved.parent) not in sys.path:
        sys.path.append(str(resolved.parent))
    try:
        exec(compile(source, resolved, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(resolved)]
        line = lines[-1] if lines else getattr(error, "lineno", 1)
        problem = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(problem, place=f"{path}:{line}") from error
    for name, other in list(sys.modules.items()):
        # Only those that were found in the script's own folder, since an environment may lie under it too.
        file, top = getattr(other, "__dict__", {}).get("__file__") or "", name.partition(".")[0]
        if top not in ("testbed", "agents") and file.startswith(
            (f"{resolved.parent}/{top}.", f"{resolved.parent}/{top}/")
        ):
            note_use(path.parent / Path(file).relative_to(resolved.parent))
    return vars(module)
