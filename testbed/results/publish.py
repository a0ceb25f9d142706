"""Builds everything that is derived from saved runs: the tables and the report."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from testbed.model.errors import InputError
from testbed.results.comparison import DEFAULT_METRIC, Comparison
from testbed.results.judged import JudgedRun
from testbed.results.report.page import render
from testbed.results.saved_run import read_runs
from testbed.results.tables import write_run_tables, write_summary

REPORT = "report.html"


def compare(
    sources: Sequence[Path], metric: str = DEFAULT_METRIC, baseline: str | None = None, *, with_tables: bool = False
) -> Comparison:
    """With several folders, each one's name becomes the value of the key `results`.

    Runs are read one at a time, so `with_tables` is the only chance to write their jobs.csv and transfers.csv.
    """
    folders = list({source.resolve(): source for source in sources}.values())
    names = [folder.resolve().name for folder in folders]
    labels = names if len(set(names)) == len(names) else map(str, folders)
    runs = []
    for folder, label in zip(folders, labels, strict=True):
        for saved in read_runs(folder):
            runs.append(JudgedRun.of(saved, label if len(folders) > 1 else None))
            if with_tables:
                with _writing(folder):
                    write_run_tables(saved)
            saved.keep_only_what_is_drawn()
    return Comparison(runs, metric, baseline)


def publish(comparison: Comparison, folder: Path) -> Path:
    """Write summary.csv and the report into `folder`."""
    with _writing(folder):
        write_summary(folder / "summary.csv", comparison.runs)
        (folder / REPORT).write_text(render(comparison), encoding="utf-8")
    return folder / REPORT


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write the report: {error.strerror}", place=str(error.filename or folder)) from None
