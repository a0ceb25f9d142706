"""Times a simulated study of 100 runs, from the command's start to its report, on two cores and on one."""

import os
import subprocess
import time
from pathlib import Path

from benchmarks.harness import TESTBED, Scorecard, experiment_file

STUDY = {
    "engine": "simulate",
    "topology": {
        "sites": {"centre": {"storage": "1 TB"}, "campus": {"copies": 4, "workers": 16, "worker_cache": "2 GB"}},
        "links": [{"between": ["centre", "campus"], "rate": "1 Gbit/s", "rtt": "20 ms"}],
    },
    "datasets": {"d": {"at": "centre", "files": 500, "size": "100 MB"}},
    "jobs": [
        {
            "count": 1000,
            "every": {"poisson": "1 s"},
            "reads": {"dataset": "d", "per_job": 2, "zipf": 0.9},
            "compute": {"exponential": "40 s"},
        }
    ],
    "vary": {"allocator": ["random", "round-robin", "load-balancing", "data-partitioning"]},
    "repeats": 25,
}


def timed(path: Path, cores: list[int]) -> tuple[float, bytes]:
    """Run the study on these cores only, and return the seconds that it took and its summary.csv."""
    out, began = path.with_name(f"on-{len(cores)}"), time.monotonic()
    pinned = ["taskset", "--cpu-list", ",".join(map(str, cores))]
    subprocess.run([*pinned, *TESTBED, "run", str(path), "--out", str(out)], check=True, capture_output=True)
    return time.monotonic() - began, (out / "summary.csv").read_bytes()


def main() -> None:
    card, cores = Scorecard(), sorted(os.sched_getaffinity(0))
    with experiment_file(STUDY) as path:
        one_s, alone = timed(path, cores[:1])
        two_s, spread = timed(path, cores[:2])
    card.add(
        "two cores against one",
        f"{two_s:.1f} s against {one_s:.1f} s: {one_s / two_s:.2f} times",
        "1.7",
        one_s >= 1.7 * two_s,
    )
    card.add("their rows", "the same" if alone == spread else "different", "the same", alone == spread)
    card.exit()


if __name__ == "__main__":
    main()
