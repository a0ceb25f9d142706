"""Shows how far a run or a study has come: a bar at a terminal, and otherwise a line now and then."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from testbed.cli.output import console
from testbed.model import events
from testbed.model.resolved.experiment import Experiment

_LINE_EVERY_S = 10.0

# Given how many have ended, what else there is to say, and whether that is the last of it.
Show = Callable[[int, str, bool], None]


@contextmanager
def showing(title: str, total: int, noun: str) -> Iterator[Show]:
    at_terminal = sys.stderr.isatty()
    bar = Progress(
        *(TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()),
        TextColumn("{task.fields[status]}", markup=False),
        console=console(stderr=True),
        refresh_per_second=2,
        disable=not at_terminal,
    )
    task, printed_at = bar.add_task(title, total=total, status="starting"), time.monotonic()

    def show(ended: int, status: str, is_last: bool) -> None:
        nonlocal printed_at
        if at_terminal:
            bar.update(task, completed=ended, status=status)
        elif is_last or time.monotonic() - printed_at > _LINE_EVERY_S:
            printed_at = time.monotonic()
            print(f"{title}: {ended}/{total} {noun} ended{f', {status}' * bool(status)}", file=sys.stderr)

    with bar if at_terminal else nullcontext():
        yield show


@contextmanager
def following(title: str, experiment: Experiment) -> Iterator[Callable[[Sequence[events.Event]], None]]:
    total, noun = (len(experiment.specs), "jobs") if experiment.specs else (experiment.request_count, "workflows")
    running: set[str] = set()
    ended = failed = 0

    def on_events(happened: Sequence[events.Event]) -> None:
        nonlocal ended, failed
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
        status = f"{len(running)} running, {failed} failed, at {happened[-1].t:,.1f} s"
        show(ended, status, isinstance(happened[-1], events.RunEnded))

    with showing(title, total, noun) as show:
        yield on_events
