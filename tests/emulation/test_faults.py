import hashlib
import random

import pytest

from tests.faults import LAST_COPY, RECOVERIES, experiment
from tests.support import Results, cli, run


def test_each_fault_costs_what_it_does_in_the_simulator(write, tmp_path):
    cases = "".join(
        f"    - {{label: {name}, set: {{{', '.join(text.splitlines()[-2:])}}}}}\n"
        for name, (text, *_) in RECOVERIES.items()
    )
    cli("run", write(f"{LAST_COPY}vary:\n  fault:\n{cases}"), "--out", tmp_path / "out")
    jobs = {name: Results(tmp_path / "out", number).jobs["j"] for number, name in enumerate(RECOVERIES)}
    assert {name: int(job["attempts"]) for name, job in jobs.items()} == {
        name: each[2] for name, each in RECOVERIES.items()
    }
    assert {name: float(job["finished_s"]) for name, job in jobs.items()} == pytest.approx(
        {name: each[1] for name, each in RECOVERIES.items()}, abs=0.5
    )


def test_when_the_last_copy_is_gone_jobs_fail_naming_it_and_others_avoid_the_dead_appliance(write):
    results = run(write(LAST_COPY), status=1)
    assert results.jobs["j"]["reason"].startswith("no copy of only/0 is left: the appliance at near was lost")
    assert results.jobs["later"]["attempts"] == "0"
    assert {row["source"] for row in results.transfers if row["job"] == "spared"} == {"far"}


def test_a_program_reads_on_from_another_replica_and_a_pipeline_never_hides_a_lost_file(write):
    jobs = """
        {name: whole, command: cat /chirp/near/both/* | sha256sum},
        {name: cut, command: cat /chirp/near/only/0 | sha256sum}
    """
    results = run(write(experiment(jobs, "{at: 0.6 s, kill: near}")), status=1)
    assert results.output_of("whole").split()[0] == hashlib.sha256(random.Random("both/0").randbytes(10**6)).hexdigest()
    assert [row["source"] for row in results.transfers if row["job"] == "whole"] == ["near", "far"]
    assert results.jobs["cut"]["state"] == "failed"
    assert "only" in results.jobs["cut"]["reason"] and "could not be reached at near" in results.jobs["cut"]["reason"]
