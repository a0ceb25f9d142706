"""What comes back from a run on a cluster."""

import io
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

from testbed.formats.saved_runs.run_files import RUNS
from testbed.model.errors import MachineError
from testbed.results.judged_run import JudgedRun


@dataclass
class Outcome:
    """`archive` holds the run's folder. It was `judged` where it ran, so that only the report is left to do in turn."""

    archive: bytes = b""
    judged: JudgedRun | None = None
    problem: str = ""

    def save(self, results: Path) -> None:
        """Whole or not at all."""
        try:
            with (
                tempfile.TemporaryDirectory(dir=results) as arriving,
                tarfile.open(fileobj=io.BytesIO(self.archive)) as tar,
            ):
                tar.extraction_filter = lambda member, _path: member  # A worker is trusted as much as its pickles.
                tar.extractall(arriving)
                for folder in Path(arriving).iterdir():
                    folder.rename(results / RUNS / folder.name)
        except OSError as error:
            raise MachineError(f"cannot write to {results}: {error.strerror}") from None
