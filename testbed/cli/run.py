"""`testbed run`."""

import gc
import importlib
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from testbed import runner
from testbed.cli.output import JOB_FAILED, console
from testbed.formats.run_files import MANIFEST, RUNS
from testbed.formats.study import Study
from testbed.model import events
from testbed.model.errors import Error
from testbed.model.experiment import Experiment
from testbed.results.recording import new_results_folder

_LINE_EVERY_S = 10.0


def run_study(path: Path, settings: Sequence[str], out: Path | None) -> int:
    study = Study(path, settings)
    runner.check_study(study)
    results = new_results_folder(out, study.name)
    # The report's libraries load while the first hosts start, and are out of the way before any time is taken.
    loading = threading.Thread(target=importlib.import_module, args=("testbed.cli.report",))
    loading.start()

    def on_ready() -> None:
        loading.join()
        gc.freeze()  # Or a full collection would hold the broker up in mid-run.

    try:
        for number, run in enumerate(study.runs, 1):
            gc.unfreeze()
            gc.collect()  # Or the last run's broker would be frozen again with this one's.
            experiment = study.experiment(run)
            with _progress(f"run {run.name} ({number} of {len(study.runs)})", experiment) as on_events:
                runner.execute(study, run, experiment, results, on_ready, on_events)
    except (Error, KeyboardInterrupt):
        loading.join()
        if any(results.glob(f"{RUNS}/*/{MANIFEST}")):
            _report(results)
        raise
    study.forget()
    del experiment  # A large one would otherwise be held beside its records.
    gc.unfreeze()
    gc.collect()
    return 0 if _report(results) else JOB_FAILED


def _report(results: Path) -> bool:
    from testbed.cli.report import announce
    from testbed.results.expectations import outcomes
    from testbed.results.publish import compare, publish

    comparison = compare([results], with_tables=True)
    announce(comparison, publish(comparison, results))
    missed = any(outcome.status == "missed" for outcome in outcomes(comparison.runs))
    return all(run.succeeded for run in comparison.runs) and not missed


@contextmanager
def _progress(title: str, experiment: Experiment) -> Iterator[Callable[[Sequence[events.Event]], None]]:
    """A bar at a terminal; otherwise a line now and then."""
    total, noun = (len(experiment.tasks), "jobs") if experiment.tasks else (experiment.request_count, "workflows")
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    status = TextColumn("{task.fields[status]}", markup=False)
    at_terminal = sys.stderr.isatty()
    bar = Progress(*columns, status, console=console(stderr=True), refresh_per_second=2, disable=not at_terminal)
    task = bar.add_task(title, total=total, status="starting")
    running: set[str] = set()
    ended = failed = 0
    printed_at = time.monotonic()

    def on_events(happened: Sequence[events.Event]) -> None:
        nonlocal ended, failed, printed_at
        for event in happened:
            if type(event) is events.JobStarted:
                running.add(event.job)
            elif type(event) is events.OutputLost:
                ended -= 1
            elif type(event) is events.JobRequeued:
                running.discard(event.job)
            elif type(event) is events.JobFinished or type(event) is events.JobAbandoned:
                running.discard(event.job)
                ended, failed = ended + 1, failed + bool(event.reason)
            elif noun == "workflows":
                ended += isinstance(event, events.GroupBooked | events.GroupRejected)
        text = f"{len(running)} running, {failed} failed, at {happened[-1].t:,.1f} s"
        if at_terminal:
            bar.update(task, completed=ended, status=text)
        elif isinstance(happened[-1], events.RunEnded) or time.monotonic() - printed_at > _LINE_EVERY_S:
            printed_at = time.monotonic()
            print(f"{title}: {ended}/{total} {noun} ended, {text}", file=sys.stderr)

    with bar if at_terminal else nullcontext():
        yield on_events
