"""What the benchmarks share: running the product as a user does, and printing figures beside their targets."""

import csv
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

TESTBED = [sys.executable, "-m", "testbed"]


@contextmanager
def experiment_file(experiment: dict[str, Any]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "benchmark.yaml")
        path.write_text(json.dumps(experiment))
        yield path


def run(experiment: dict[str, Any] | Path, *settings: str) -> tuple[dict[str, str], str]:
    """The run's row of summary.csv, and what the command printed, as one line."""
    with experiment_file({} if isinstance(experiment, Path) else experiment) as written:
        out, path = written.with_name("results"), experiment if isinstance(experiment, Path) else written
        flags = [word for setting in settings for word in ("--set", setting)]
        command = [*TESTBED, "run", str(path), "--out", str(out), *flags]
        printed = subprocess.run(command, capture_output=True, text=True, check=True)
        with open(out / "summary.csv") as summary:
            return next(csv.DictReader(summary)), " ".join(printed.stdout.split())


class Scorecard:
    def __init__(self) -> None:
        self._missed = False

    def add(self, what: str, measured: str, target: str, met: bool) -> None:
        self._missed |= not met
        print(f"{'met   ' if met else 'MISSED'}  {what}: {measured}  [target: {target}]", flush=True)

    def exit(self) -> NoReturn:
        sys.exit(self._missed)
