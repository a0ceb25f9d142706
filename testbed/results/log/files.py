"""Replacing a file of results atomically."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from testbed.model.errors import MachineError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft to write, which then takes the file's place, so that a full disk leaves the old file whole."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        path.parent.mkdir(exist_ok=True)
        yield draft
        draft.replace(path)
    except OSError as error:
        raise MachineError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if draft.exists():
            draft.unlink()
