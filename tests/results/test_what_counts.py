"""Which jobs and attempts a run's figures describe."""

import pytest

from testbed.results.judged_run import JudgedRun

READERS = """
topology:
  sites: {store: {storage: 1 GB}, farm: {workers: 2}}
  links: [{between: [store, farm], rate: 1 Gbit/s, rtt: 400 ms}]
datasets: {d: {at: store, size: 1 kB}}
jobs: [{name: reader, count: 9, every: 5 s, reads: d/0}]
"""


def test_a_warm_up_of_less_than_one_job_is_no_warm_up(simulate):
    run = simulate(READERS, "warm_up=10 %")
    assert run.metrics == simulate(READERS).metrics
    assert "is less than one job, so every job counts" in JudgedRun.of(run.saved).likely_mistakes[0]


def test_a_warm_up_is_not_cut_short_by_floating_point(simulate):
    run = simulate(READERS, "warm_up=58 %", "jobs.reader.count=50")
    assert run.metrics["wan_bytes"] == 21_000


def test_a_warm_up_after_which_no_job_is_submitted_is_no_warm_up(simulate):
    jobs = "jobs=[{name: good, reads: d/0}, {name: bad, compute: 9 s, timeout: 1 s}, {count: 8, after: bad}]"
    run = simulate(READERS, "warm_up=50 %", jobs)
    assert run.metrics["wan_bytes"] == 1000
    assert "would leave no job to measure" in JudgedRun.of(run.saved).likely_mistakes[0]


def test_a_duplicate_that_starts_after_the_winner_has_ended_leaves_the_winners_times(simulate):
    run = simulate(READERS, "jobs=[{name: twice, compute: 3 s, duplicate_after: 3.1 s}]")
    job, (winner, loser) = run.jobs["twice"], run.logged("job_started")
    assert loser.t > run.finished_s("twice")
    assert (job.worker, job.started_s, job.attempts) == (winner.worker, pytest.approx(0.2, abs=0.01), 2)
