"""The message in which a cluster's worker sends one run's results back to the client."""

import io
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

from testbed.formats.saved_runs.run_files import RUNS
from testbed.model.errors import MachineError
from testbed.results.judged_run import JudgedRun


@dataclass
class RunOutcome:
    """The results of one run on a cluster, or the reason why the run failed."""

    # The run's folder, as a compressed tar file.
    archive: bytes = b""
    # A run is judged where it ran, so that the client has only the report left to do. None means that the run failed.
    judged: JudgedRun | None = None
    problem: str = ""

    def save(self, results: Path) -> None:
        """Unpack the run's folder into `results`, either whole or not at all."""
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
