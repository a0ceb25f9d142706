"""A run's row of summary.csv. A figure that the log cannot support is None, never a guess."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable

from testbed.results.saved_run import SavedRun

Metrics = dict[str, float | None]


def measure(run: SavedRun) -> Metrics:
    states = Counter(job.state for job in run.jobs.values())
    counts: Metrics = {"jobs_done": states["done"], "jobs_failed": states["failed"] + states["unplaced"]}
    makespan_s = max((span.end.t for span in run.spans), default=None)
    completions = sorted(span.end.t for span in run.done)
    cpus = sum(site.workers * site.cpus for site in run.network.sites.values())
    read_bytes = sum(span.end.bytes_read for span in run.spans)
    figures: Metrics = {
        "makespan_s": makespan_s,
        "p95_completion_s": completions[math.ceil(95 * len(completions) / 100) - 1] if completions else None,
        "mean_response_s": _mean(span.response_s for span in run.done),
        "mean_overhead_s": _mean(span.response_s - span.end.compute_s for span in run.done),
        "utilization": sum(span.cpus * span.busy_s for span in run.spans) / (cpus * makespan_s) if makespan_s else None,
        "wan_bytes": sum(
            transfer.size_bytes
            for transfer in run.transfers
            if run.site_of[transfer.source] is not run.site_of[transfer.destination]
        ),
        "worker_hit_ratio": sum(span.end.bytes_from_cache for span in run.spans) / (read_bytes or 1),
        "site_hit_ratio": _bytes_from_own_site(run) / (read_bytes or 1),
    }
    # The jobs that ended first are no fair sample, so a run that stopped early has only its counts.
    return counts | (figures if run.outcome == "complete" else dict.fromkeys(figures))


def _bytes_from_own_site(run: SavedRun) -> float:
    """Read-ahead fetches more than some jobs read, so each job's reading is shared out by what it fetched."""
    total = 0.0
    for span in run.spans:
        downloads = [transfer for transfer in span.end.transfers if transfer.destination == span.end.worker]
        own_site = run.site_of[span.end.worker].name
        if near_bytes := sum(transfer.size_bytes for transfer in downloads if transfer.source == own_site):
            share = near_bytes / sum(transfer.size_bytes for transfer in downloads)
            total += share * (span.end.bytes_read - span.end.bytes_from_cache)
    return total


def _mean(values: Iterable[float]) -> float | None:
    listed = list(values)
    return statistics.fmean(listed) if listed else None
