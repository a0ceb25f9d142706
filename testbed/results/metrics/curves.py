"""The curves that a run's charts draw, thinned so that they can be kept after the run's records are dropped."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from testbed.results.log.saved_run import SavedRun

_MOST_POINTS = 1500

Curve = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Curves:
    """The four curves of a run, each as its x values and its y values.

    `completed` and `workers_busy` are counts against time. `responses` and `transfers` are cumulative distributions of
    durations.
    """

    completed: Curve
    workers_busy: Curve
    responses: Curve
    transfers: Curve

    @classmethod
    def of(cls, run: SavedRun) -> "Curves":
        completions = np.sort([0.0, *(attempt.finished_s for attempt in run.done)])
        return cls(
            _thinned(completions, np.arange(len(completions))),
            _workers_busy(run),
            _cumulative(attempt.response_s for attempt in run.done if not attempt.warm_up),
            _cumulative(each.finished_s - each.started_s for each in run.transfers if each.file),
        )


def _thinned(xs: np.ndarray, ys: np.ndarray) -> Curve:
    kept = np.unique(np.linspace(0, len(xs) - 1, min(len(xs), _MOST_POINTS)).astype(int))
    return xs[kept], ys[kept]


def _cumulative(values: Iterable[float]) -> Curve:
    ordered = np.sort(np.fromiter(values, float))
    ordered = np.concatenate([ordered[:1], ordered])
    return _thinned(ordered, np.linspace(0, 1, len(ordered)))


def _workers_busy(run: SavedRun) -> Curve:
    attempts = [*run.finished, *run.aborted]
    times = np.array([*(attempt.end.t for attempt in attempts), *(attempt.started_s for attempt in attempts)])
    # Ends come before starts in `times`, so at one moment a worker is freed before it is taken again.
    order = np.argsort(times, kind="stable")
    running: Counter[str] = Counter()
    counts = [0]
    for position in order.tolist():
        worker = attempts[position % len(attempts)].end.worker
        was_busy = running[worker] > 0
        running[worker] += 1 if position >= len(attempts) else -1
        busy = counts[-1]
        if running[worker] > 0 and not was_busy:
            busy += 1
        elif was_busy and running[worker] <= 0:
            busy -= 1
        counts.append(busy)
    return _thinned(np.concatenate([[0.0], times[order]]), np.array(counts))
