"""Benchmark of earliest-finish: its mean response against the published allocators' on the simulated workloads."""

import csv
import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.harness import TESTBED, Scorecard

OURS = "earliest-finish"
_AWARE = ["load-balancing", "resource-partitioning", "data-partitioning", "data-partitioning-all-items", "asjs"]
_ALL = ["random", "round-robin", *_AWARE]
# Each workload's rivals, seeds and cases. Without worker caches the partitioning schemes are load balancing.
WORKLOADS = {
    "demo": (_ALL, 10, []),
    "cms": (["load-balancing", "asjs"], 3, ["vary.case=[uw-remote, both-remote, both-stage, both-local]"]),
    "ehr": (["random", "round-robin", "load-balancing", "asjs"], 3, ["case=default", "vary.replication=[none, ehr]"]),
    "cache_aware_small": (["data-partitioning", "data-partitioning-all-items"], 3, []),
}


def mean_responses(workload: str, rivals: list[str], seeds: int, cases: list[str]) -> dict[str, dict[str, float]]:
    settings = [*cases, f"vary.allocator=[{', '.join([OURS, *rivals])}]", f"repeats={seeds}", "expect=[]"]
    flags = [word for setting in settings for word in ("--set", setting)]
    found: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [*TESTBED, "run", workload, "--engine", "simulate", "--out", folder, *flags],
            capture_output=True,
            check=True,
        )
        with Path(folder, "summary.csv").open() as summary:
            for row in csv.DictReader(summary):
                case = " ".join([workload, *filter(None, map(row.get, ("case", "replication")))])
                found[case][row["allocator"]].append(float(row["mean_response_s"]))
    return {case: {name: statistics.fmean(values) for name, values in runs.items()} for case, runs in found.items()}


def main() -> None:
    score = Scorecard()
    for workload, choices in WORKLOADS.items():
        for case, means in mean_responses(workload, *choices).items():
            own = means.pop(OURS)
            best = min(means, key=means.__getitem__)
            measured = f"{own:.5g} s against {means[best]:.5g} s for {best}, {own / means[best] - 1:+.2%}"
            score.add(case, measured, "no worse", round(own / means[best], 4) <= 1)
    score.exit()


if __name__ == "__main__":
    main()
