"""Measures the simulator's speed beside SimGrid's Python API and, without `--quick`, its memory and scaling."""

import gc
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import TESTBED, Scorecard
from testbed.formats.experiment.bundled import find
from testbed.formats.experiment.study import Study
from testbed.results.log.saved_run import SavedRun
from testbed.results.metrics.summary import measure
from testbed.studies.single_run import execute_run

PEER_JOBS = 30_000
_LOAD_BALANCING = ("allocator=load-balancing", "expect=[]")


def beside_simgrid(score: Scorecard, folder: Path) -> None:
    """Run one model in both simulators.

    Each side is timed from its first event to its last. Ours also runs the broker and writes the log.
    """
    plain = ("topology.sites.grid.worker_cache=0 B", "warm_up=0 %", "datasets.items.files=30000")
    study = Study(find(Path("cache_aware")), [*_LOAD_BALANCING, *plain, f"jobs.job.count={PEER_JOBS}"])
    experiment = study.experiment(study.runs[0])
    jobs = [
        (spec.job.submit_s, [read.size_bytes for read in spec.job.inputs], spec.compute_s) for spec in experiment.specs
    ]
    (folder / "model.json").write_text(json.dumps({"workers": 4096, "rate_bps": 1_024_000, "jobs": jobs}))
    command = ["/usr/bin/python3", str(Path(__file__).with_name("simgrid_peer.py")), str(folder / "model.json")]
    peer = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    (folder / "runs").mkdir()
    began = time.perf_counter()
    execute_run(study, study.runs[0], experiment, folder, gc.freeze)
    own_s = time.perf_counter() - began
    response_s = measure(SavedRun(folder / "runs" / study.runs[0].name))["mean_response_s"] or 0
    same = abs(response_s / peer["mean_response_s"] - 1) < 1e-4
    score.add(
        "the same model", f"mean response {response_s:.2f} s against {peer['mean_response_s']:.2f} s", "equal", same
    )
    rates = (
        f"{PEER_JOBS / own_s:,.0f} jobs/s against {PEER_JOBS / peer['run_s']:,.0f}, {peer['run_s'] / own_s:.1f} times"
    )
    score.add("4,096 workers, beside SimGrid", rates, "5 times", peer["run_s"] >= 5 * own_s)


def whole_command(jobs: int, folder: Path) -> tuple[float, int]:
    """Return the CPU time and the peak memory of `testbed run`, from reading the file to writing the report."""
    settings = [*_LOAD_BALANCING, f"jobs.job.count={jobs}", f"datasets.items.files={round(1.086 * jobs)}"]
    flags = [word for setting in settings for word in ("--set", setting)]
    command = [*TESTBED, "run", "cache_aware", "--out", str(folder / str(jobs)), *flags]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def main() -> None:
    score = Scorecard()
    with tempfile.TemporaryDirectory() as folder:
        beside_simgrid(score, Path(folder))
        if "--quick" not in sys.argv:
            (tenth_s, _), (whole_s, peak_bytes) = (whole_command(jobs, Path(folder)) for jobs in (100_000, 1_000_000))
            score.add("memory for a million jobs", f"{peak_bytes / 1e9:.2f} GB", "4 GB", peak_bytes < 4e9)
            times = f"{whole_s:.0f} s against {tenth_s:.1f} s, {whole_s / tenth_s:.1f} times"
            score.add("ten times the jobs", times, "12 times", whole_s <= 12 * tenth_s)
    score.exit()


if __name__ == "__main__":
    main()
