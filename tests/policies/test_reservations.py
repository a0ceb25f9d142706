"""The `reservations` planner, and the broker's handling of bookings."""

import itertools
import json
from collections import defaultdict

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from testbed.model.errors import InputError
from tests.support import REPOSITORY, Results, cli

GRID = """
topology:
  sites: {big: {workers: 1, cpus: 8}, small: {workers: 2, cpus: 4}}
  links: [{between: [big, small], rate: unlimited}]
allocator: {name: reservations, margin: 0 %}
"""


def job_entry(name, cpus, length_s, **more):
    return {"name": name, "cpus": cpus, "compute": f"{length_s} s", "estimate": f"{length_s} s", **more}


def booking(simulate, *jobs, settings=()):
    return simulate(f"{GRID}jobs: {json.dumps(jobs)}", *settings)


def placed(run):
    return {name: (job.worker, job.started_s) for name, job in run.jobs.items() if job.final_attempt}


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(
    seed=st.integers(0, 10**6),
    gap_s=st.sampled_from([5, 30]),
    synchronous=st.sampled_from([0, 33, 90]),
    placement=st.sampled_from(["earliest", "least-fragmenting"]),
)
@pytest.mark.slow
def test_no_slot_is_overbooked_and_no_workflow_breaks_a_dependency_or_its_deadline(
    simulate, seed, gap_s, synchronous, placement
):
    law = {
        "tasks": [1, 7],
        "cpus": [1, 2, 3, 4, 8],
        "duration": {"uniform": ["1 s", "30 s"]},
        "synchronous": f"{synchronous} %",
        **{key: {"mean": f"{gap_s} s", "deviation": "20 s"} for key in ("gap", "book_ahead", "slack")},
    }
    chosen = (f"seed={seed}", f"allocator.placement={placement}", "topology.sites.small.speed=[1, 2]")
    run = booking(simulate, {"count": 25, "generate": law}, settings=chosen)
    jobs = {spec.job.name: spec.job for spec in run.experiment.specs}
    booked = {each.job: each for event in run.logged("group_booked") for each in event.bookings}
    states = defaultdict(set)
    for name, job in jobs.items():
        states[job.group].add(run.jobs[name].state)
    assert all(each in ({"done"}, {"unplaced"}) for each in states.values())
    for name, own in booked.items():
        job = jobs[name]
        assert job.submit_s + job.book_ahead_s - 1e-6 <= own.start_s == pytest.approx(run.jobs[name].started_s)
        assert run.finished_s(name) - 1e-6 <= own.end_s <= job.deadline_s + 1e-6
        assert all(booked[parent].end_s <= own.start_s for parent in job.after)
        assert all(booked[partner].start_s == own.start_s for partner in job.together)
        beside = [
            each for each in booked.values() if each.worker == own.worker and each.start_s <= own.start_s < each.end_s
        ]
        assert sum(each.cpus for each in beside) <= run.saved.site_of[own.worker].cpus


def test_jobs_take_the_earliest_slot_on_the_largest_resource_and_start_together(simulate):
    run = booking(
        simulate,
        job_entry("first", 6, 10, book_ahead="5 s"),
        job_entry("a", 4, 3, workflow="w"),
        job_entry("b", 8, 4, workflow="w", after="a"),
        job_entry("c", 4, 2, workflow="w", together="b"),
    )
    assert placed(run) == {"first": ("big-w0", 5), "a": ("big-w0", 0), "b": ("big-w0", 15), "c": ("small-w0", 15)}


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ([job_entry("x", 8, 30, deadline="20 s")], "shape"),
        ([job_entry("x", 9, 1)], "shape"),
        ([job_entry("x", 8, 9, deadline="10 s")], "utilization"),
        ([job_entry("x", 8, 8, deadline="20 s")], "fragmentation"),
        ([job_entry("x", 8, 5, deadline="20 s", count=2), job_entry("y", 2, 5, deadline="20 s")], "unknown"),
    ],
)
def test_a_rejection_is_whole_and_has_its_cause(simulate, last, cause):
    """The large resource is free from 0 to 5 s and from 10 to 17 s; the small ones not at all."""
    taken = [
        job_entry("small", 4, 30, count=2, site="small"),
        job_entry("middle", 8, 5, book_ahead="5 s"),
        job_entry("end", 8, 13, book_ahead="17 s"),
    ]
    run = booking(simulate, *taken, *(job | {"workflow": "w"} for job in last), job_entry("after", 8, 5))
    assert [event.cause for event in run.logged("group_rejected")] == [cause]
    assert placed(run)["after"] == ("big-w0", 0)


def test_an_overrun_delays_the_others_or_is_killed(simulate):
    jobs = (job_entry("long", 8, 10) | {"compute": "14 s"}, job_entry("next", 8, 5, deadline="16 s"))
    delayed = booking(simulate, *jobs)
    assert placed(delayed)["next"] == ("big-w0", 14)
    assert delayed.saved.ending.policy_metrics == {"late_starts": 1, "overruns": 1, "missed_deadlines": 1}
    killed = booking(simulate, *jobs, settings=["allocator.overrun=kill"])
    assert placed(killed) == {"next": ("big-w0", 10)}
    assert killed.jobs["long"].reason.startswith("it overran its booking of 10 s")


def test_partners_wait_for_each_other_when_one_is_held_up(simulate):
    late = job_entry("late", 1, 2, workflow="w") | {"compute": "6 s"}
    run = booking(
        simulate,
        late,
        job_entry("a", 1, 1, workflow="w", after="late"),
        job_entry("b", 1, 1, workflow="w", together="a"),
    )
    assert placed(run)["a"][1] == placed(run)["b"][1] == 6


@pytest.mark.parametrize(
    ("jobs", "settings", "message"),
    [
        ([job_entry("a", 1, 1), job_entry("b", 1, 1, together="a")], [], "only if they have the same workflow"),
        (
            [job_entry("a", 1, 1, workflow="w"), job_entry("b", 1, 1, workflow="w", together="a", after="a")],
            [],
            "wait for each other, or for jobs that they start together with",
        ),
        ([job_entry("a", 1, 1, deadline="1 s")], ["allocator=random"], "deadline: only a planner can honour this"),
        ([{"generate": {}, "compute": "1 s"}], [], "compute: this cannot be combined with generate:"),
    ],
)
def test_what_cannot_be_honoured_is_refused(simulate, jobs, settings, message):
    with pytest.raises(InputError, match=message):
        booking(simulate, *jobs, settings=settings)


def test_booking_alone_gives_the_answers_of_a_full_run(simulate):
    study = (REPOSITORY / "workloads/fragmentation.yaml", "jobs.0.count=150")
    alone, full = simulate(*study), simulate(*study, "jobs.0.book_only=false")
    assert not alone.jobs
    for kind in ("group_booked", "group_rejected", "schedule_sampled"):
        assert alone.logged(kind) == full.logged(kind) != []
    assert all(one.t <= other.t for one, other in itertools.pairwise(alone.logged("group_booked")))


@pytest.mark.slow
def test_the_papers_workload_in_small_and_its_report(tmp_path):
    smaller = ("jobs.0.count=2500", "repeats=1", "allocator.sample_every=1", "expect=[]")
    cli("run", "fragmentation", "--out", tmp_path / "out", *(word for each in smaller for word in ("--set", each)))
    summary = (tmp_path / "out/summary.csv").read_text()
    results = Results(tmp_path / "out")
    assert 0.4 < float(results.summary["rejection_ratio"]) < 0.65, summary
    assert 0.15 < float(results.summary["half_load_rejection_ratio"]) < 0.42
    assert all(f"<b>{name}.</b>" in results.report for name in ("Bookings", "The schedule over time", "Rejections"))
