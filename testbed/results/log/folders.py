"""Making a folder of results, and finding the runs in such a folder."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from testbed.formats.saved_runs.run_files import MANIFEST, RUNS
from testbed.model.errors import InputError


def unused_results_folder(name: str) -> Path:
    """Make and return a new, empty folder under ./results."""
    stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
    for suffix in itertools.chain([""], (f"-{number}" for number in itertools.count(2))):
        with making(), suppress(FileExistsError):  # Another run began in the same second.
            (folder := Path("results", stem + suffix)).mkdir(parents=True)
            break
    return folder


def new_results_folder(chosen: Path | None, name: str) -> Path:
    """Claim a folder that holds nothing: `chosen`, or else a new folder under ./results."""
    folder = chosen or unused_results_folder(name)
    with making():
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            advice = "choose another"
            if (folder / RUNS).is_dir():
                advice += ", or go on with its study by --resume"
            raise InputError(f"it is not empty, and results are never overwritten; {advice}", place=f"--out {folder}")
        (folder / RUNS).mkdir(parents=True)
    return folder


@contextmanager
def making() -> Iterator[None]:
    """Report a failure to make a file or a folder as a bad choice of `--out`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot make {error.filename}: {error.strerror}; choose another folder with --out") from None


def run_folders(results: Path) -> list[Path]:
    if not (manifests := sorted(results.glob(f"{RUNS}/*/{MANIFEST}"))):
        raise InputError(
            f"no results here; name the folder that `testbed run` made, which holds {RUNS}/", place=str(results)
        )
    return [manifest.parent for manifest in manifests]
