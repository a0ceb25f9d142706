"""SimGrid's side of benchmarks.simulator. It runs under Debian's python3, with python3-simgrid.

Each job goes to an idle worker, fetches its files over that worker's own link, and computes.
"""

import json
import random
import sys
import time
from collections import deque
from pathlib import Path

import simgrid


def platform(workers: int, rate_bps: float) -> str:
    hosts = [(f"w{number}", f"{rate_bps}bps", "SHARED") for number in range(workers)] + [("store", "1Tbps", "FATPIPE")]
    return "".join(
        [
            '<?xml version="1.0"?><!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">',
            '<platform version="4.1"><zone id="grid" routing="Cluster">',
            *(f'<host id="{name}" speed="1f"/>' for name, _, _ in hosts),
            *(
                f'<link id="{name}" bandwidth="{rate}" latency="0s" sharing_policy="{way}"/>'
                for name, rate, way in hosts
            ),
            *(f'<host_link id="{name}" up="{name}" down="{name}"/>' for name, _, _ in hosts),
            "</zone></platform>",
        ]
    )


def main(path: Path) -> None:
    model = json.loads(path.read_text())
    path.with_suffix(".xml").write_text(platform(model["workers"], model["rate_bps"]))
    engine = simgrid.Engine(["peer", "--cfg=network/model:CM02", "--cfg=network/crosstraffic:0", "--log=root.t:error"])
    engine.load_platform(str(path.with_suffix(".xml")))
    store, rng = simgrid.Host.by_name("store"), random.Random(1)
    idle = [simgrid.Host.by_name(f"w{number}") for number in range(model["workers"])]
    waiting: deque[tuple[float, list[int], float]] = deque()
    responses = []

    def work(host: object) -> None:
        while waiting:
            submit_s, sizes, compute_s = waiting.popleft()
            for size_bytes in sizes:
                simgrid.Comm.sendto(store, host, size_bytes)
            simgrid.this_actor.execute(compute_s)
            responses.append(simgrid.Engine.clock - submit_s)
        idle.append(host)

    def submit() -> None:
        for job in model["jobs"]:
            submit_s, _, _ = job
            simgrid.this_actor.sleep_until(submit_s)
            waiting.append(job)
            if idle:
                position = rng.randrange(len(idle))
                idle[position], idle[-1] = idle[-1], idle[position]
                host = idle.pop()
                simgrid.Actor.create("job", host, work, host)

    simgrid.Actor.create("broker", store, submit)
    began = time.perf_counter()
    engine.run()
    print(json.dumps({"run_s": time.perf_counter() - began, "mean_response_s": sum(responses) / len(responses)}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
