"""Resumes an interrupted study, and refuses to go on with a study whose files or settings have changed."""

import hashlib
import itertools
import json
from collections.abc import Collection
from importlib import metadata
from pathlib import Path
from typing import Any

from testbed.formats.experiment.runs import Run
from testbed.formats.experiment.study import Study
from testbed.formats.saved_runs.run_files import EVENTS, RUNS, is_complete
from testbed.model.errors import InputError

_IDENTITY_FILE = "study.json"
_INTERRUPTED_FOLDER = "interrupted"


def _digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class FileSnapshot:
    """A record of the study's files as they were when it began.

    Each run reads the files anew, so an edit between runs would mix two experiments in one mean.
    """

    def __init__(self, files: Collection[Path]) -> None:
        self._known = {path: (path.stat().st_mtime_ns, _digest_of(path)) for path in files if path.is_file()}

    def require_unchanged(self) -> None:
        for path, (modified_ns, digest) in self._known.items():
            if not path.is_file() or (path.stat().st_mtime_ns != modified_ns and _digest_of(path) != digest):
                raise InputError("it has changed since the study began; undo that, or start anew", place=str(path))


def _identity(study: Study, files: Collection[Path]) -> dict[str, object]:
    """Return what must be the same for a study to resume. Of a dataset's folder, only names and sizes count."""
    digests = []
    for path in (path for path in files if path.exists()):
        if path.is_dir():
            listed = sorted(
                (str(each.relative_to(path)), each.stat().st_size) for each in path.rglob("*") if each.is_file()
            )
            digest = hashlib.sha256(json.dumps(listed).encode()).hexdigest()
        else:
            digest = _digest_of(path)
        digests.append(f"{path.name} {digest}")
    return {
        "settings": list(study.settings),
        "files": sorted(set(digests)),
        "version": metadata.version("grid-testbed"),
    }


def begin(results: Path, study: Study, files: Collection[Path]) -> None:
    """Record the study's identity in its new folder of results, so that it can be resumed."""
    (results / _IDENTITY_FILE).write_text(json.dumps(_identity(study, files), indent=2) + "\n")


def resume(results: Path, study: Study, files: Collection[Path]) -> list[Run]:
    """Return the runs that are still to do. What those runs had recorded is set aside, and never overwritten."""
    try:
        before = json.loads((results / _IDENTITY_FILE).read_text())
    except (OSError, ValueError):
        raise InputError("no study was begun here, so there is none to resume", place=f"--out {results}") from None
    now = json.loads(json.dumps(_identity(study, files)))
    if before != now:
        problem = f"this study cannot be resumed, since {_difference(before, now)}; start a new one"
        raise InputError(problem, place=f"--out {results}")
    runs_left = [run for run in study.runs if not is_complete(results / RUNS / run.name / EVENTS)]
    for run in runs_left:
        if (results / RUNS / run.name).exists():
            _set_aside(results / RUNS / run.name, results / _INTERRUPTED_FOLDER)
    return runs_left


def _difference(before: dict[str, Any], now: dict[str, Any]) -> str:
    """Say in words how two identities of a study differ."""
    if before["settings"] != now["settings"]:
        return f"it ran with the settings {before['settings']}"
    changed = sorted({entry.rpartition(" ")[0] for entry in set(before["files"]) ^ set(now["files"])})
    if changed:
        return f"{', '.join(changed)} has changed since"
    return f"it ran under version {before['version']}"


def _set_aside(run_folder: Path, interrupted: Path) -> None:
    """Move a run's folder into `interrupted`, under the first number that is free."""
    interrupted.mkdir(exist_ok=True)
    targets = (interrupted / f"{run_folder.name}.{number}" for number in itertools.count(1))
    run_folder.rename(next(target for target in targets if not target.exists()))
