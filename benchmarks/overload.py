"""Checks that overloaded runs are called degraded, and that they run well at the scale that the report suggests."""

import os
import re
import subprocess
from contextlib import ExitStack
from typing import Any

from benchmarks.harness import Scorecard, run


def transfers(flows: int, rate: str, size: str, loss: str = "0 %") -> dict[str, Any]:
    sites = {"home": {"storage": "1 TB", "lan": "100 Gbit/s"}, "away": {"workers": flows, "lan": "100 Gbit/s"}}
    return {
        "topology": {"sites": sites, "links": [{"between": list(sites), "rate": rate, "rtt": "4 ms", "loss": loss}]},
        "datasets": {"data": {"at": "home", "size": size}},
        "jobs": [{"count": flows, "reads": "data/0"}],
    }


def overloaded(score: Scorecard, what: str, experiment: dict[str, Any]) -> None:
    row, printed = run(experiment)
    score.add(
        what, f"{row['fidelity']}, makespan {float(row['makespan_s']):.2f} s", "degraded", row["fidelity"] == "degraded"
    )
    advice = re.search(r"Try scale: {time: (\S+), data: (\S+)}", printed)
    if advice is None:
        score.add(what, printed, "a scale that fits", False)
        return
    row, _ = run(experiment | {"scale": {"time": float(advice[1]), "data": float(advice[2])}})
    measured = f"{row['fidelity']}, makespan {float(row['makespan_s']):.2f} s"
    score.add(f"{what}, at the suggested time: {advice[1]}", measured, "ok", row["fidelity"] == "ok")


def main() -> None:
    score = Scorecard()
    overloaded(score, "one flow at 100 Gbit/s", transfers(1, "100 Gbit/s", "2 GB"))
    overloaded(score, "100 flows at 10 Gbit/s", transfers(100, "10 Gbit/s", "20 MB"))
    overloaded(score, "50 flows of single packets at 2 Gbit/s", transfers(50, "2 Gbit/s", "10 MB", loss="0.001 %"))
    modest = transfers(4, "100 Mbit/s", "10 MB")
    row, _ = run(modest)
    score.add("4 flows at 100 Mbit/s", row["fidelity"], "ok", row["fidelity"] == "ok")
    alone_s, cores = float(row["makespan_s"]), len(os.sched_getaffinity(0))
    computing = {
        "topology": {"sites": {"home": {"workers": cores}}},
        "jobs": [{"count": cores, "compute": "1 s", "burn": True}],
    }
    with ExitStack() as hogs:
        for _ in range(2 * cores):
            # The kernel may share the CPUs out by session, and each job has a session of its own.
            hog = subprocess.Popen(["timeout", "120", "sha256sum", "/dev/zero"], start_new_session=True)
            hogs.enter_context(hog)
            hogs.callback(hog.terminate)
        row, _ = run(modest)
        slower = float(row["makespan_s"]) / alone_s - 1
        met = row["fidelity"] == "degraded" or slower < 0.2
        score.add("the same beside CPU hogs", f"{row['fidelity']}, {slower:+.0%}", "within 20%, or degraded", met)
        row, printed = run(computing)
    met = row["fidelity"] == "degraded" and "Other programs" in printed
    score.add("computing jobs beside CPU hogs", row["fidelity"], "degraded, and blamed on them", met)
    score.exit()


if __name__ == "__main__":
    main()
