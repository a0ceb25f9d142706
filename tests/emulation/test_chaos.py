import hashlib
import random
from collections import Counter

import psutil
import pytest

from testbed.formats.saved_runs.run_files import read_events
from testbed.results.log.saved_run import SavedRun
from tests.chaos import ROUNDS, assert_nothing_was_lost, chaotic
from tests.support import machine_state, run


@pytest.mark.parametrize("seed", range(ROUNDS or 3))
def test_random_faults_lose_no_job_corrupt_no_file_and_leave_nothing(write, load, tmp_path, monkeypatch, seed):
    text, mild = chaotic(seed, commands=True)
    monkeypatch.setenv("TESTBED_CHAOS_MARK", str(tmp_path))
    before = machine_state()
    folder = run(write(text), status=None).run
    saved = SavedRun(folder)
    assert_nothing_was_lost(saved, mild)

    log = list(read_events(folder / "events.jsonl"))
    endings = Counter(event.job for event in log if event.kind in ("job_finished", "job_abandoned"))
    endings -= Counter(event.job for event in log if event.kind == "output_lost")
    assert endings == Counter(spec.job.name for spec in load(text).specs)

    for name in (span.end.job for span in saved.done):
        if name.startswith("c-"):
            content = random.Random(f"d/{name[2:]}").randbytes(400_000)
            assert (folder / "outputs" / name / "copy").read_bytes() == content
            assert (folder / "logs" / f"{name}.out").read_text().split()[0] == hashlib.sha256(content).hexdigest()
        elif name.startswith("j-"):
            assert (folder / "outputs" / name / "output").read_bytes() == bytes(60_000)

    assert {path.name for path in (folder / "outputs").iterdir()} <= set(saved.jobs)
    assert not (folder / "scratch").exists()
    assert machine_state() == before
    environments = (process.info["environ"] or {} for process in psutil.process_iter(["environ"]))
    assert not [each for each in environments if each.get("TESTBED_CHAOS_MARK") == str(tmp_path)]
