"""The exit status of `testbed run`: after a failed staging, beside a running study, and for what is bundled."""

import subprocess

from tests.support import COMMAND_WITHOUT_REPORT, cli, rows, wait_until

STAGING = """
engine: simulate
topology:
  sites: {home: {storage: 1 GB, workers: 1}, away: {storage: 1 GB}}
  links: [{between: [home, away], rate: 8 Mbit/s}]
datasets: {d: {at: home, size: 100 MB}}
jobs: [{compute: 10 s}]
events: [{at: 1 s, stage: d, to: away}, {at: 5 s, kill: away}]
"""
WAITING_POLICY = """
import pathlib, time
from testbed import Allocator

class Waiting(Allocator):
    def place(self, job, grid):
        while not pathlib.Path(__file__).with_name("go").exists():
            time.sleep(0.05)
        return grid.workers[0]
"""


def test_a_failed_staging_gives_status_1(write, tmp_path):
    printed = cli("run", write(STAGING), "--out", tmp_path / "out", status=1).stdout
    assert "d to away: the appliance at away was lost" in " ".join(printed.split())


def test_a_study_resumes_only_once_its_process_has_died(write, tmp_path):
    write(WAITING_POLICY, "mine.py")
    path = write("engine: simulate\ntopology: {sites: {a: {workers: 1}}}\njobs: [{}]\nallocator: mine.py:Waiting")
    arguments = ["run", path, "--out", out := tmp_path / "out"]
    with subprocess.Popen([*COMMAND_WITHOUT_REPORT, *arguments]) as process:
        try:
            wait_until((out / "runs/1/events.jsonl").exists)
            assert "its study is still running" in cli(*arguments, "--resume", status=2, timeout=60).stderr
            assert not (out / "interrupted").exists()
        finally:
            process.kill()
    write("", "go")
    cli(*arguments, "--resume")
    assert [row["outcome"] for row in rows(out / "summary.csv")] == ["complete"]
