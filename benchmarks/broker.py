"""Benchmark of the bare broker: how many jobs a second it takes from submission to their end, on 4,096 workers."""

import heapq
import math
import time

from benchmarks.harness import Scorecard, experiment_file
from testbed.broker.broker import Broker
from testbed.broker.commands import StartAttempt
from testbed.formats.experiment.study import Study
from testbed.model.events import JobFinished, JobStarted
from testbed.plugins.loader import load_policy

JOBS = 200_000


def jobs_a_second(allocator: str, every: str) -> float:
    sites = {f"s{number}": {"workers": 256, "storage": "1 TB"} for number in range(16)}
    links = [{"between": ["s0", name], "rate": "1 Gbit/s", "rtt": "20 ms"} for name in list(sites)[1:]]
    content = {
        "topology": {"sites": sites, "links": links},
        "datasets": {"data": {"at": "s0", "files": 10_000, "size": "6 MB"}},
        "jobs": [{"count": JOBS, "every": every, "compute": "3000 s", "reads": {"dataset": "data", "per_job": 3}}],
        "allocator": allocator,
    }
    with experiment_file(content) as path:
        study = Study(path)
        experiment = study.experiment(study.runs[0])
    began = time.perf_counter()
    broker = Broker(experiment, load_policy(experiment))
    ends: list[tuple[float, str, str]] = []
    started = 0
    while not broker.finished:
        if (now := broker.wake_at) <= (ends[0][0] if ends else math.inf):
            output = broker.handle(now)
        else:
            now, job, worker = heapq.heappop(ends)
            output = broker.handle(now, JobFinished(now, job, 1, worker))
        for item in output:
            if isinstance(item, StartAttempt):
                started += 1
                broker.handle(now, JobStarted(now, item.spec.job.name, 1, item.worker))
                heapq.heappush(ends, (now + item.compute_s, item.spec.job.name, item.worker))
    assert started == JOBS
    return JOBS / (time.perf_counter() - began)


def main() -> None:
    score = Scorecard()
    for allocator in ("load-balancing", "random", "round-robin"):
        for load, every in (("73% load", "1 s"), ("all 200,000 queued at once", "0 s")):
            rate = jobs_a_second(allocator, every)
            score.add(f"{allocator}, {load}", f"{rate:,.0f} jobs/s", "20,000", rate >= 20_000)
    score.exit()


if __name__ == "__main__":
    main()
