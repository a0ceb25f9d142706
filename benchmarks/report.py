"""Measures how reading jobs and reporting scale, from 10,000 jobs to 100,000, and checks the report in Chromium.

The page is checked at 10 jobs and at 100,000. Given a folder as its argument, the benchmark leaves there each page as
printed, and as a reader with deuteranopia sees it.
"""

import os
import random
import subprocess
import sys
from pathlib import Path

from benchmarks.browser import open_in_chromium
from benchmarks.harness import TESTBED, Scorecard, experiment_file

_USUAL_JOBS = 10_000
EXPERIMENT = {
    "engine": "simulate",
    "topology": {
        "sites": {"centre": {"storage": "1 PB"}, "campus": {"copies": 4, "workers": 25, "site_cache": "20 GB"}},
        "links": [{"between": ["centre", "campus"], "rate": "1 Gbit/s", "rtt": "20 ms"}],
    },
    "jobs": [{"from": "jobs.csv"}],
    "events": [{"at": "20 s", "link": ["centre", "campus0"], "set": {"rate": "500 Mbit/s"}, "for": "3000 s"}],
}


def write_jobs(path: Path, count: int) -> None:
    rng = random.Random(1)
    rows = (f"j{n};{n};{rng.expovariate(1 / 60):.1f};/store/{rng.randrange(count // 5)};50" for n in range(count))
    path.write_text("\n".join(["Job;Submit (s);Run time (s);Input;Size (MB)", *rows]).replace(".", ","))


def cost(*arguments: object) -> tuple[float, int]:
    """Run `testbed` with these arguments, and return its CPU time in seconds and its peak memory in bytes."""
    process = subprocess.Popen([*TESTBED, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    assert not status, arguments
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss << 10


def main() -> None:
    card, costs = Scorecard(), {}
    with experiment_file(EXPERIMENT) as path:
        for count in (10, _USUAL_JOBS, 10 * _USUAL_JOBS):
            write_jobs(path.with_name("jobs.csv"), count)
            run, study = path.with_name(f"run-{count}"), path.with_name(f"study-{count}")
            cost("run", path, "--out", run)
            costs[count] = {"reading": cost("check", path), "reporting": cost("report", run)}
            if count != _USUAL_JOBS:
                varied = ["--set", "vary.allocator=[random, load-balancing]", "--set", "repeats=2"]
                cost("run", path, "--out", study, *varied)
                for folder in (run, study):
                    check_page(card, folder)
    for step, (usual_s, usual_bytes) in costs[_USUAL_JOBS].items():
        large_s, large_bytes = costs[10 * _USUAL_JOBS][step]
        card.add(f"{step}, time", f"{large_s:.1f} s against {usual_s:.1f} s", "12 times", large_s <= 12 * usual_s)
        memory = f"{large_bytes / 1e6:.0f} MB against {usual_bytes / 1e6:.0f} MB"
        card.add(f"{step}, memory", memory, "12 times", large_bytes <= 12 * usual_bytes)
    card.exit()


def check_page(card: Scorecard, folder: Path) -> None:
    page = folder / "report.html"
    visit, size_bytes = open_in_chromium(page, "deuteranopia"), page.stat().st_size
    faults = f"{len(visit.complaints)} errors, {len(visit.requests)} requests, {visit.overflow_px} px cut off in print"
    is_sound = size_bytes < 5e6 and not (visit.complaints or visit.requests or visit.overflow_px)
    card.add(f"the page of {folder.name}", f"{size_bytes / 1e6:.2f} MB, {faults}", "5 MB, and none", is_sound)
    for kept in sys.argv[1:]:
        Path(kept).mkdir(parents=True, exist_ok=True)
        Path(kept, f"{folder.name}.pdf").write_bytes(visit.pdf)
        Path(kept, f"{folder.name}.png").write_bytes(visit.png)


if __name__ == "__main__":
    main()
