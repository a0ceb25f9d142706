"""`testbed init`, which writes a starter experiment and the JSON Schema for editors."""

import json
import shlex
from importlib import resources
from pathlib import Path

from testbed.formats.experiment.json_schema import json_schema
from testbed.model.errors import InputError

_SCHEMA = "testbed.schema.json"


def write_starter(path: Path) -> None:
    starter = resources.files("testbed.formats.experiment").joinpath("starter.yaml").read_text(encoding="utf-8")
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(f"# yaml-language-server: $schema={_SCHEMA}\n{starter}")
        path.with_name(_SCHEMA).write_text(json.dumps(json_schema(), indent=1) + "\n", encoding="utf-8")
    except FileExistsError:
        raise InputError("it exists, and is never overwritten; name another file", place=str(path)) from None
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}", place=str(error.filename or path)) from None
    print(f"Wrote {path}, and {_SCHEMA} for your editor. Next: testbed run {shlex.quote(str(path))}")
