"""What a study began with, so that it goes on, or is resumed, only with the same."""

import hashlib
import itertools
import json
from collections.abc import Collection
from importlib import metadata
from pathlib import Path

from testbed.formats.experiment.runs import Run
from testbed.formats.experiment.study import Study
from testbed.formats.saved_runs.run_files import EVENTS, RUNS, is_complete
from testbed.model.errors import InputError

_RECORD, _SET_ASIDE = "study.json", "interrupted"


def _digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class FilesAsBegun:
    """Runs read the study's files anew, so an edit meanwhile would mix two experiments in one mean."""

    def __init__(self, files: Collection[Path]) -> None:
        self._known = {path: (path.stat().st_mtime_ns, _digest_of(path)) for path in files if path.is_file()}

    def require_unchanged(self) -> None:
        for path, (modified_ns, digest) in self._known.items():
            if not path.is_file() or (path.stat().st_mtime_ns != modified_ns and _digest_of(path) != digest):
                raise InputError("it has changed since the study began; undo that, or start anew", place=str(path))


def _identity(study: Study, files: Collection[Path]) -> dict[str, object]:
    """A dataset's folder is known by its files' names and sizes."""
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
    (results / _RECORD).write_text(json.dumps(_identity(study, files), indent=2) + "\n")


def resume(results: Path, study: Study, files: Collection[Path]) -> list[Run]:
    """The runs that are still to do. What they had recorded is set aside, and never overwritten."""
    try:
        before = json.loads((results / _RECORD).read_text())
    except (OSError, ValueError):
        raise InputError("no study was begun here, so there is none to resume", place=f"--out {results}") from None
    now = json.loads(json.dumps(_identity(study, files)))
    if before != now:
        changed = sorted({line.rpartition(" ")[0] for line in set(before["files"]) ^ set(now["files"])})
        difference = (
            f"{', '.join(changed)} has changed since" if changed else f"it ran under version {before['version']}"
        )
        if before["settings"] != now["settings"]:
            difference = f"it ran with the settings {before['settings']}"
        raise InputError(f"this study cannot be resumed, since {difference}; start a new one", place=f"--out {results}")
    left = [run for run in study.runs if not is_complete(results / RUNS / run.name / EVENTS)]
    for folder in (folder for run in left if (folder := results / RUNS / run.name).exists()):
        (results / _SET_ASIDE).mkdir(exist_ok=True)
        places = (results / _SET_ASIDE / f"{folder.name}.{number}" for number in itertools.count(1))
        folder.rename(next(place for place in places if not place.exists()))
    return left
