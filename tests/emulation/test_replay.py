"""A real program that seeks is replayed with its round trips, on either engine."""

import json

import pytest

from testbed.results.fidelity.verdict import judge
from tests.support import run

GRID = """
topology:
  sites: {home: {storage: 1 GB}, away: {workers: 1}}
  links: [{between: [home, away], rate: 200 Mbit/s, rtt: 100 ms}]
"""
PROGRAM = """
import os

for name in os.listdir("/chirp/home/d/small"):
    open(f"/chirp/home/d/small/{name}", "rb").read()
for number in range(3):
    os.path.exists(f"/chirp/home/d/absent-{number}")
file = os.open("/chirp/home/d/large", os.O_RDONLY)
for number in range(12):
    os.pread(file, 50_000, (number * 5 + 1) % 13 * 2_000_000)
"""


def test_a_program_that_seeks_is_replayed_with_its_round_trips_and_its_verdict(write, simulate):
    write(PROGRAM, "seek.py")
    source = """
datasets: {d: {at: home, files: {large: 30 MB, small: {files: 4, size: 2 kB}}}}
jobs: [{name: seek, command: python3 seek.py}]
"""
    real = run(write(GRID + source, "real.yaml"))
    # Without its last line the source is a run that was killed, whose verdict is unknown.
    log = real.run / "events.jsonl"
    log.write_text("".join(line for line in log.open() if json.loads(line)["kind"] != "run_ended"))
    again = run(write(GRID + "jobs: [{from: real-results}]", "again.yaml"))
    modelled, chained = (simulate(GRID + f"jobs: [{{from: {name}-results}}]") for name in ("real", "again"))

    io_s = float(real.jobs["seek"]["io_s"])
    assert io_s > 2.4
    assert float(again.jobs["seek"]["io_s"]) == pytest.approx(io_s, rel=0.1)
    assert again.summary["fidelity"] != "ok"
    for replay in (modelled, chained):
        assert replay.saved.done[0].io_s == pytest.approx(io_s, rel=0.1)
        assert replay.metrics["wan_bytes"] == int(again.summary["wan_bytes"]) == int(real.summary["wan_bytes"])
        assert "which was unknown (the run was killed)" in judge(replay.saved).concerns[0].finding
