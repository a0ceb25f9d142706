"""Studies for which the machine has too little memory or disk space."""

import os
import subprocess

import pytest

from testbed.engines.needs import Needs
from testbed.model.errors import MachineError
from testbed.results.log.saved_run import SavedRun
from testbed.studies.room import require_room
from tests.support import COMMAND, cli

GRID = "topology: {sites: {a: {workers: 2}}}\n"


@pytest.mark.slow
def test_a_run_that_cannot_fit_the_disk_says_so_before_it_starts(emulator, write, tmp_path):
    refusal = cli("run", write(GRID + "jobs: [{count: 10, writes: 50 PB}]"), cwd=tmp_path, status=2).stderr
    assert "needs at least 500 PB of disk" in refusal
    assert os.listdir(tmp_path) == ["experiment.yaml"]


def test_a_run_that_cannot_fit_the_memory_is_refused_only_where_it_is_to_run(tmp_path):
    huge = [Needs(memory_bytes=1e15, kept_bytes=0)]
    require_room(huge, tmp_path, here=False)
    with pytest.raises(MachineError, match="at least 1 PB of memory"):
        require_room(huge, tmp_path, here=True)


@pytest.mark.parametrize("engine", ["simulate", "emulate"])
@pytest.mark.slow
def test_a_disk_that_fills_up_loses_nothing_that_was_recorded(emulator, write, tmp_path, engine):
    policy = """
        import contextlib
        from testbed import Allocator

        class Filling(Allocator):
            def place(self, job, grid):
                if job.index == %d:
                    with contextlib.suppress(OSError), open("small/hog", "wb") as hog:
                        hog.write(bytes(9 << 20))
                return next(iter(grid.idle), None)
    """
    filled_at = 2000 if engine == "simulate" else 40
    write(policy % filled_at, "filling.py")
    path = write(
        f"{GRID}jobs: [{{count: {2 * filled_at}, every: 20 ms}}]\nallocator: filling.py:Filling\nengine: {engine}"
    )
    script = 'mkdir small; mount -t tmpfs -o size=8M tmpfs small; "$@"; status=$?; cp -r small/out kept; exit $status'
    as_root = ["--map-root-user"] if os.geteuid() else []
    private = ["unshare", *as_root, "--mount", "sh", "-c", script, "sh"]
    ended = subprocess.run(
        [*private, *COMMAND, "run", path, "--out", "small/out"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (ended.returncode, "Traceback" in ended.stderr) == (2, False)
    assert "No space left on device. What it holds is kept" in ended.stderr
    cli("report", tmp_path / "kept")
    assert len(SavedRun(tmp_path / "kept/runs/1").done) > 0.7 * filled_at
