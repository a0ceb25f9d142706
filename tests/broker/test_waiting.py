"""Jobs that must wait: behind narrower jobs, or for a worker that is absent."""

import pytest

from testbed.results.comparison.comparison import Comparison
from testbed.results.comparison.findings import findings
from testbed.results.judged_run import JudgedRun
from tests.combinations import POLICIES

STREAM = """
topology:
  sites: {farm: {workers: 1, cpus: 3}, other: {workers: 1, cpus: 3}}
  links: [{between: [farm, other], rate: 1 Gbit/s}]
jobs:
  - {name: small, site: farm, count: 30, every: 4 s, compute: 9 s}
  - {name: big, site: farm, submit: 1 s, cpus: 3, compute: 1 s}
"""
ONE_WORKER = """
topology: {sites: {lab: {workers: 1}}}
jobs: [{name: late, submit: 10 s, compute: 1 s, estimate: 1 s}]
"""
NAMES = [each.name for each in POLICIES]


def findings_of(run):
    return " ".join(findings(Comparison([JudgedRun.of(run.saved)])))


@pytest.mark.parametrize("records", ["all", "jobs"])
def test_the_findings_name_a_wide_job_that_narrow_ones_overtook(simulate, records):
    run = simulate(STREAM, f"records={records}")
    assert run.jobs["big"].started_s == pytest.approx(125, abs=0.01)
    assert "job big waited 124 s, and was overtaken by 29 later jobs" in findings_of(run)


@pytest.mark.parametrize("setting", ["allocator=round-robin", "jobs.big.cpus=1", "jobs.big.site=other"])
def test_jobs_that_kept_their_order_or_did_not_compete_are_not_named(simulate, setting):
    assert "overtake" not in findings_of(simulate(STREAM, setting))


def test_the_findings_name_an_application_that_smaller_ones_overtook(simulate):
    jobs = "[{name: first, compute: 9 s}, {name: big, count: 2, submit: 1 s}, {name: last, submit: 2 s, compute: 20 s}]"
    run = simulate("topology: {sites: {lab: {workers: 2}}}\nallocator: zonal\njobs: " + jobs)
    assert "job big-0 waited 21 s, and was overtaken by 1 later job" in findings_of(run)


@pytest.mark.parametrize("allocator", NAMES)
def test_a_job_waits_for_a_worker_that_joins_again(simulate, allocator):
    run = simulate(ONE_WORKER, f"allocator={allocator}", "events=[{at: 5 s, leave: lab}, {at: 60 s, join: lab}]")
    assert run.jobs["late"].state == "done"
    assert run.jobs["late"].started_s == pytest.approx(60, abs=0.1)


@pytest.mark.parametrize("allocator", ["load-balancing", "reservations", "zonal"])
def test_a_job_does_not_wait_for_a_worker_that_was_sent_away_for_good(simulate, allocator):
    presence = "topology.sites.lab.comes_and_goes={present: 3 s, absent: 3 s}"
    run = simulate(ONE_WORKER, f"allocator={allocator}", presence, "events=[{at: 5 s, leave: lab}]")
    assert run.jobs["late"].state == "unplaced"
    assert run.saved.last_s < 11


def test_earlier_comings_and_goings_do_not_count_against_a_job(simulate):
    presence = "topology.sites.lab.comes_and_goes={present: 5 s, absent: 45 s}"
    runs = [simulate(ONE_WORKER, presence, "jobs.late.submit=10 h", f"seed={seed}") for seed in range(3)]
    assert [run.jobs["late"].state for run in runs] == ["done"] * 3
    assert max(run.jobs["late"].started_s for run in runs) > 36_001


def test_other_workers_comings_and_goings_do_not_count_against_a_job(simulate):
    run = simulate("""
        topology:
          sites:
            rare: {workers: 1, comes_and_goes: {present: 20 s, absent: 2 h}}
            restless: {workers: 1, comes_and_goes: {present: 0.3 s, absent: 0.3 s}}
          links: [{between: [rare, restless], rate: 1 Gbit/s}]
        jobs: [{name: patient, site: rare}]
        seed: 2
    """)
    assert run.jobs["patient"].state == "done"
    assert len(run.logged("worker_left")) > 1000


def test_a_job_waits_for_a_worker_that_is_both_away_and_out_of_hours(simulate):
    presence = "topology.sites.lab.comes_and_goes={present: 5 min, absent: 3 h}"
    run = simulate(ONE_WORKER, presence, "jobs.late.requirements=ClockHour >= 12")
    assert run.jobs["late"].state == "done"


def test_a_booked_job_waits_for_its_worker(simulate):
    settings = ["allocator=reservations", "jobs.late.book_ahead=10 s"]
    run = simulate(ONE_WORKER, *settings, "events=[{at: 15 s, leave: lab}, {at: 30 s, join: lab}]")
    assert run.jobs["late"].started_s == pytest.approx(30, abs=0.1)
    run = simulate(ONE_WORKER, *settings, "events=[{at: 15 s, leave: lab}]")
    assert run.jobs["late"].reason == "it was booked on lab-w0, which has left"


ZONES = """
topology:
  sites: {home: {storage: 1 GB}, zone: {workers: 3, speed: [3, 2, 1]}}
  links: [{between: [home, zone], rate: 1 Gbit/s, rtt: 100 ms}]
allocator: {name: zonal, evaluation: 10 ms}
jobs: [{name: app, count: 2, submit: 10 s, compute: 1 s}]
"""


@pytest.mark.parametrize("flat", ["true", "false"])
@pytest.mark.parametrize("event", ["at: 1 s, kill", "at: 1 s, leave", "at: 10.02 s, leave"])
def test_zones_pass_over_a_worker_that_has_gone_even_while_they_were_choosing(simulate, flat, event):
    run = simulate(ZONES, f"allocator.flat={flat}", f"events=[{{{event}: zone-w0}}]")
    assert {(job.state, job.worker) for job in run.jobs.values()} == {("done", "zone-w1"), ("done", "zone-w2")}


def test_zones_reject_an_application_if_any_of_its_jobs_has_requirements(simulate):
    run = simulate(ZONES, "jobs.app.requirements=ProcId == 1 || Speed < 2")
    assert "cannot have a site or requirements" in run.jobs["app-0"].reason
