"""A bug of ours stops a run with its traceback. It never passes for a fault of the grid."""

import subprocess
import sys

import pytest

ONE_JOB = "{topology: {sites: {a: {workers: 2}}}, jobs: [{compute: 1 s}]}"
# Each bug is planted in the broker's process, before the command runs.
BUGS = {
    "in reading a report": (
        "from testbed.engines.live.reports import ReportTranslator; ReportTranslator.reports = lambda *_: {}['bug']",
        "KeyError: 'bug'",
    ),
    "in a callback": (
        "from testbed.engines.live.driver import _Driver; once = iter([0]); "
        "_Driver._on_sample = lambda *_: 1 / next(once, 1)",
        "ZeroDivisionError",
    ),
    "that crashes a worker": (
        "from testbed.engines.live.control_server import ControlServer as Server; send = Server.send; "
        "Server.send = lambda self, host, _: send(self, host, {'kind': 'bug'})",
        "crashed:\nTraceback",
    ),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_bug_aborts_the_run_and_no_worker_is_blamed(write, tmp_path, bug):
    planting, expected = BUGS[bug]
    program = f"{planting}; import runpy; runpy.run_module('testbed', run_name='__main__')"
    command = [sys.executable, "-c", program, "run", write(ONE_JOB), "--out", tmp_path / "out"]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert finished.returncode and "Traceback" in finished.stderr and expected in finished.stderr
    log = (tmp_path / "out/runs/1/events.jsonl").read_text()
    assert '"aborted"' in log and "worker_lost" not in log
