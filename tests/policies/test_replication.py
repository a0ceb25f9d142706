"""The replication policies, and the broker's checks on their answers."""

import pytest

from testbed.model.errors import PolicyError
from testbed.policies.replication.ehr import storage_value
from tests.support import REPOSITORY

GRID = """
ideal_links: true
topology:
  sites:
    master: {storage: 1 GB, region: far}
    a: {workers: 1, storage: 2 MB, region: r, cluster: one}
    b: {workers: 1, storage: 2 MB, region: r, cluster: one}
    c: {workers: 1, storage: 2 MB, region: r, cluster: two}
  links:
    - {between: [master, a], rate: 8 Mbit/s}
    - {between: [a, b], rate: 800 Mbit/s}
    - {between: [a, c], rate: 80 Mbit/s}
datasets: {d: {at: master, files: {x: 1 MB, y: 1 MB, z: 1 MB, double: 2 MB}}}
"""


def reading(simulate, policy, requests, *settings):
    """Run one job for each SITE:FILE word of `requests`, 100 s apart. Return the run and the replicas that are left."""
    words = [word.split(":") for word in requests.split()]
    jobs = [f"{{site: {site}, submit: {100 * n} s, reads: d/{file}}}" for n, (site, file) in enumerate(words)]
    run = simulate(f"{GRID}replication: {policy}\njobs: [{', '.join(jobs)}]", *settings)
    held = [f"{event.site}:{event.name[2:]}" for event in run.logged("copy_started")]
    for event in run.logged("replica_evicted"):
        held.remove(f"{event.site}:{event.file[2:]}")
    return run, " ".join(sorted(held))


@pytest.mark.parametrize(
    ("policy", "requests", "held"),
    [
        ("none", "a:x a:x", ""),
        ("lru", "a:x a:x a:y a:z", "a:y a:z"),
        ("lru", "a:x a:y a:x a:z", "a:x a:z"),
        ("lfu", "a:x a:x a:y a:z", "a:x a:z"),
        ("ehr", "a:x b:x", "a:x b:x"),  # It fits.
        ("ehr", "a:x b:y b:z b:x", "a:x b:y b:z"),  # The LAN has it.
        ("ehr", "b:y a:x a:y a:z", "a:x a:z b:y"),  # What the LAN has twice goes first, however recent.
        ("ehr", "c:y a:x a:y a:z", "a:x a:z c:y"),  # Then what the region has twice.
        ("ehr", "a:x a:y a:z", "a:x a:y"),  # Worth no more than what it would push out.
        ("ehr", "a:x a:x a:y a:z a:z", "a:x a:z"),
        # Worth 2 and 3 together are worth as much as two and a half requests for a file twice their size.
        ("ehr", "a:x a:x a:y a:y a:y a:double a:double", "a:x a:y"),
        ("ehr", "a:x a:x a:y a:y a:y a:double a:double a:double", "a:double"),
    ],
)
def test_what_each_policy_keeps(simulate, policy, requests, held):
    assert reading(simulate, policy, requests)[1] == held


def test_a_copy_is_taken_from_the_lan_then_the_region_then_anywhere(simulate):
    run, _ = reading(simulate, "lru", "c:x b:x a:x")
    assert [each.transfer.source for each in run.saved.copied] == ["master", "c", "b"]
    assert run.metrics["site_hit_ratio"] == 0
    assert reading(simulate, "lru", "a:x a:x")[0].metrics["site_hit_ratio"] == 0.5


def test_a_job_that_waits_for_anothers_replica_has_no_hit(simulate):
    jobs = "jobs: [{site: a, count: 2, reads: d/x}, {site: a, submit: 100 s, reads: d/x}]"
    run = simulate(f"{GRID}replication: lru\n{jobs}", "topology.sites.a.workers=2")
    assert len(run.saved.copied) == 1
    assert run.metrics["site_hit_ratio"] == pytest.approx(1 / 3)


def test_recency_swamps_frequency_in_the_storage_value():
    values = [storage_value(6000, 60 * last, count) for last, count in ((98, 4), (99, 1), (90, 50))]
    assert values == pytest.approx([2.25, 2.0, 10.02])


def test_an_appliance_with_one_slot_serves_in_turn(simulate):
    jobs = "jobs: [{name: a, site: a, reads: d/x}, {name: b, site: b, reads: d/y}]"
    shared, in_turn = simulate(GRID + jobs), simulate(GRID + jobs, "topology.sites.master.storage_slots=1")
    assert [shared.finished_s(job) for job in "ab"] == pytest.approx([2, 2])
    assert [in_turn.finished_s(job) for job in "ab"] == pytest.approx([1, 2])


def test_jobs_that_miss_together_share_a_copy_and_a_file_being_read_stays(simulate):
    jobs = "jobs: [{count: 2, site: a, reads: d/double}, {name: late, site: a, submit: 5 s, reads: d/x}]"
    run = simulate(
        f"{GRID}replication: lru\n{jobs}",
        "topology.sites.a.workers=3",
        "topology.sites.a.lan=1 Mbit/s",
        "topology.sites.a.storage_rate=1 Gbit/s",
    )
    assert [copy.name for copy in run.logged("copy_started")] == ["d/double"]
    assert run.jobs["late"].final_attempt.transfers[0].source == "master"


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("source(self, *_): return 'c'", "chose to read d/x from 'c', which does not hold it"),
        ("destination(self, *_): return 'moon'", "which has no storage"),
        ("victims(self, *_): return ['own/0']", "chose to evict own/0 from a, where it is a master"),
        ("victims(self, *_): return []", "chose to evict too little"),
        ("victims(self, *_): return 1 / 0", "replication mine.py:Mine, on job job0, raised ZeroDivisionError"),
    ],
)
def test_a_policy_that_asks_the_impossible_ends_the_run(simulate, write, method, message):
    storing = "    def destination(self, file, site, storage): return site"
    write(f"import testbed\nclass Mine(testbed.Replication):\n{storing}\n    def {method}", "mine.py")
    with pytest.raises(PolicyError, match=message):
        reading(simulate, "mine.py:Mine", "a:x", "datasets.own={at: a, size: 2 MB}")


@pytest.mark.slow
def test_ehr_beats_lru_which_beats_none_where_storage_is_scarce(simulate):
    fewer = ("case=20-GB", "jobs.data.count=60", "jobs.compute.count=60")
    ehr, lru, none = (
        simulate(REPOSITORY / "workloads/ehr.yaml", *fewer, f"replication={name}").metrics["mean_response_s"]
        for name in ("ehr", "lru", "none")
    )
    assert ehr < 0.9 * lru < 0.9 * none
