"""The processes that a job leaves behind end with the job, and no sooner."""

import os
import subprocess

import pytest

from tests.nobody import AS_NOBODY, NOBODY, in_open_view
from tests.support import COMMAND_WITHOUT_REPORT, Results

# Each marker is the length of a sleep, by which `ps` finds it.
DETACHING = """
jobs:
  - name: neighbour
    command: |
      (setsid sleep 4100 &)
      until [ -e /chirp/home/outputs/checker/done ]; do sleep 0.1; done
      ps -eo args | grep -x 'sleep 4100'
    timeout: 60 s
  - name: ends
    command: |
      setsid sleep 4201 &
      (setsid sh -c 'sleep 4202 &' &)
      nohup setsid sleep 4203 &
      setsid sh -c 'while :; do setsid sleep 4204 & sleep 0.05; done' &
      until [ "$(ps -eo args | sort -u | grep -cx 'sleep 420[1-4]')" = 4 ]; do sleep 0.05; done
  - name: times-out
    after: ends
    command: (setsid sleep 4205 &); sleep 4206
    timeout: 0.5 s
  - name: signalled
    after: ends
    command: (setsid sleep 4207 &); kill -TERM 0
  - name: stops-its-daemon
    after: ends
    command: pid=$(setsid sleep 4208 >/dev/null & echo $!); kill $pid; while kill -0 $pid; do sleep 0.05; done
    timeout: 20 s
  - name: checker
    after: stops-its-daemon
    command: ps -eo args | grep -x 'sleep 42[0-9][0-9]'; touch $TESTBED_OUT/done
"""


def assert_only_the_neighbours_daemon_lived_on(results):
    assert results.output_of("checker") == ""
    assert results.output_of("neighbour") == "sleep 4100\n"
    failed = {name: row["exit_code"] for name, row in results.jobs.items() if row["state"] != "done"}
    assert failed == {"times-out": "-9", "signalled": "-15"}


@pytest.mark.parametrize("as_nobody", [False, True])
def test_a_jobs_detached_children_end_with_it_and_its_neighbours_live_on(write, tmp_path, as_nobody):
    path = write("topology: {sites: {home: {workers: 1, cpus: 2, storage: 1 MB}}}" + DETACHING)
    command = [*COMMAND_WITHOUT_REPORT, "run", path, "--out", tmp_path / "out"]
    if as_nobody:
        if os.geteuid():
            pytest.skip("becoming another user needs root")
        os.chown(tmp_path, NOBODY, NOBODY)
        command = in_open_view([*AS_NOBODY, *command], tmp_path)
    assert subprocess.run(command).returncode == 1
    assert_only_the_neighbours_daemon_lived_on(Results(tmp_path / "out"))
