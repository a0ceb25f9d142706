"""Writes a run's record from chosen events, so that its judgement can be checked by hand."""

from testbed.formats.saved_runs.run_files import Manifest
from testbed.model import events
from testbed.results.judged_run import JudgedRun
from testbed.results.log.recording import Recorder
from testbed.results.log.saved_run import SavedRun

GRID = """
topology:
  sites: {a: {workers: 1, storage: 1 TB}, b: {workers: 1}}
  links: [{between: [a, b], rate: 8 Mbit/s, rtt: 100 ms}]
jobs: [{count: 2}]
"""


def job(name, worker, submitted_s, started_s, read_s, compute_s, size_bytes=0, **fields):
    transfers = (events.Transfer("d/0", "a", worker, size_bytes, started_s, started_s + read_s),) if size_bytes else ()
    fields = {"bytes_read": size_bytes, "transfers": transfers, "read_s": read_s, "compute_s": compute_s} | fields
    return [
        events.JobSubmitted(submitted_s, name, 1),
        events.JobPlaced(submitted_s, name, worker),
        events.JobStarted(started_s, name, 1, worker),
        events.JobFinished(started_s + read_s + compute_s, name, 1, worker, **fields),
    ]


def two_jobs(**fields):
    """Return events: one job reads across the link for 11 s and computes for 9; another waits, then reads at home."""
    return job("far", "b-w0", 0, 0, 11, 9, 10**7, **fields) + job("near", "a-w0", 2, 4, 1, 5, 3 * 10**7)


def ending(foreign_cores=0.0, **changes):
    calm = {"busy_cores": 0.1, "saturated_share": 0.0, "frames": 1000, "lateness_real_s": 0.05, "stray_drops": 0}
    return [
        events.LinksSampled(11, 11, {"a>b": 10_456_000, "a>": 41_800_000}),
        events.MachineSampled(20, 20, **calm | changes),
        events.RunEnded(20, "complete", foreign_cores=foreign_cores),
    ]


def save(results, experiment, happened, name="1", varied=None):
    (results / "runs").mkdir(parents=True, exist_ok=True)
    manifest = Manifest.of(experiment, "study", name, varied or {}, {})
    with Recorder(results / "runs" / name, manifest, lambda event: None, lambda: None) as recorder:
        recorder.record(*happened)
    return JudgedRun.of(SavedRun(results / "runs" / name))
