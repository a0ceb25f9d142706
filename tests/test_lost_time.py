"""Real jobs that the machine holds back are named, with the cause. These runs are kept away from those that time links.

Other tests may add to any job's loss, so only what holds on a busy machine is asserted.
"""

import os
import re
import sys

import pytest

from testbed.results.fidelity.lost_time import Cause, job_losses
from testbed.results.fidelity.verdict import judge
from testbed.results.log.saved_run import SavedRun
from tests.support import run

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("emulator")]


def findings(results):
    return {item.subject: item.finding for item in judge(SavedRun(results.run)).concerns}


def lost_shares(results, cause):
    return {loss.name: loss.by_cause[cause] / loss.took_s for loss in job_losses(SavedRun(results.run))}


@pytest.mark.parametrize(
    "program",
    [
        pytest.param(f"{sys.executable} -S -c 'import time\\nwhile time.process_time() < 0.2: pass'", id="one process"),
        pytest.param("for i in $(seq 60); do head -c 500000 /dev/zero | cksum; done", id="short-lived children"),
    ],
)
def test_programs_that_share_a_core_are_named_and_a_sleeper_is_not(write, program):
    path = write(f"""
        topology: {{sites: {{a: {{workers: 6}}}}}}
        jobs:
          - {{name: busy, count: 5, command: "{program}"}}
          - {{name: sleeper, command: sleep 2.5}}
    """)
    core = min(os.sched_getaffinity(0))
    results = run(path, preexec_fn=lambda: os.sched_setaffinity(0, {core}))
    shares = lost_shares(results, Cause.CPU)
    assert shares.pop("sleeper") < 0.4 < min(shares.values())
    assert re.match(r"\d jobs \(busy-", findings(results)["CPU"])
    assert results.summary["fidelity"] == "degraded"
    assert float(results.jobs["busy-0"]["lost_s"]) > 0.4 * results.duration_s("busy-0")


def test_jobs_that_share_the_disk_lose_time_and_one_alone_does_not(write, tmp_path):
    try:
        os.close(os.open(tmp_path / "probe", os.O_CREAT | os.O_WRONLY | os.O_DIRECT))
    except OSError:
        pytest.skip("the temporary folder takes no direct writes")
    program = "dd if=/dev/zero of=$TESTBED_JOB bs=8M count=12 oflag=direct conv=fsync; rm $TESTBED_JOB"
    results = run(
        write(f"""
            topology: {{sites: {{a: {{workers: 5}}}}}}
            jobs:
              - {{name: alone, command: "{program}"}}
              - {{name: five, count: 5, after: alone, command: "{program}"}}
        """)
    )
    shares = lost_shares(results, Cause.DISK)
    assert shares.pop("alone") < 0.05
    assert max(shares.values()) > 0.15
    assert results.summary["fidelity"] == "degraded"


def test_small_files_and_cache_hits_that_our_agent_paces_are_named(write):
    results = run(
        write("""
            topology: {sites: {a: {workers: 1, storage: 1 GB, lan: 40 Gbit/s, worker_cache: 1 GB}}}
            datasets: {d: {at: a, files: 10, size: 3 MB}}
            jobs:
              - {name: miss, count: 10, reads: "d/{index}"}
              - {name: hit, count: 10, after: miss, reads: d}
        """)
    )
    assert min(lost_shares(results, Cause.AGENTS).values()) > 0.15
    assert findings(results)["/chirp agents"].startswith(("20 jobs", "19 jobs"))
