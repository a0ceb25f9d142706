"""The allocators that weigh caches and links: the partitioning schemes, ASJS, earliest-finish and stage-or-remote."""

import pytest

from testbed.policies.placement.asjs import cluster_scores, computing_power
from testbed.policies.placement.data_partitioning import Ring
from testbed.policies.placement.resource_partitioning import CountingBloomFilter
from tests.support import REPOSITORY

GRID = """
ideal_links: true
topology: {sites: {a: {workers: 16, lan: 8 Mbit/s, worker_cache: 100 MB, storage: 1 TB, storage_rate: unlimited}}}
datasets: {d: {at: a, files: {big: 5 MB, middle: 3 MB, other: 3 MB, tiny: 10 kB}}}
"""


def workers_of(simulate, allocator, *reads, seed=3):
    jobs = ", ".join(f"{{name: j{n}, submit: {n * 100} s, reads: {each}}}" for n, each in enumerate(reads))
    run = simulate(f"{GRID}jobs: [{jobs}]\nallocator: {allocator}\nseed: {seed}")
    return [job.worker for job in run.jobs.values()], run


@pytest.mark.parametrize(
    "allocator", ["data-partitioning", "data-partitioning-all-items", "resource-partitioning", "earliest-finish"]
)
def test_a_job_goes_to_the_idle_worker_that_has_its_data(simulate, allocator):
    workers, run = workers_of(simulate, allocator, *["d/big"] * 6)
    assert len(set(workers)) == 1
    assert run.metrics["worker_hit_ratio"] == pytest.approx(5 / 6)


def test_the_largest_item_alone_decides_unless_all_are_asked_about(simulate):
    reads = ("d/big", "[d/middle, d/other]", "[d/big, d/middle, d/other]")
    largest, _ = workers_of(simulate, "data-partitioning", *reads)
    every, _ = workers_of(simulate, "data-partitioning-all-items", *reads)
    assert largest[2] == largest[0] != largest[1]
    assert every[2] == every[1] != every[0]


def test_small_items_are_not_listed(simulate):
    workers, run = workers_of(simulate, "data-partitioning", *["d/tiny"] * 8)
    assert len(set(workers)) > 3
    assert run.saved.ending.policy_metrics["directory_bytes"] == 8 * 212


@pytest.mark.parametrize("name", ["data-partitioning", "resource-partitioning"])
def test_a_delay_makes_the_directory_stale(simulate, name):
    workers, _ = workers_of(simulate, f"{{name: {name}, delay: 250 s}}", *["d/big"] * 4, seed=1)
    assert workers[3] == workers[0] not in workers[1:3]


def test_messages_are_charged_as_the_paper_counts_them(simulate):
    def busy_bytes(allocator):
        return (
            workers_of(simulate, allocator, "d/big", "d/big")[1].saved.ending.policy_metrics["directory_busy_s"] * 1e6
        )

    assert busy_bytes("load-balancing") == pytest.approx(2 * 212)
    # Query, holder list at both its ends, answer and load reports; and the insertion that the second job finds.
    assert busy_bytes("data-partitioning") == pytest.approx(2 * (150 + 2 * 50 + 3 * 54) + 2 * 4 + 150)
    # Two levels make three ends. A query has two hashes of 11 bits.
    assert busy_bytes("resource-partitioning") == pytest.approx(2 * (2 * 3 * 310 + 3 * 53 + 54))
    assert busy_bytes("{name: resource-partitioning, access_points: 2}") == pytest.approx(
        2 * (2 * 5 * 310 + 3 * 53 + 54)
    )


def test_a_counting_filter_forgets_only_what_is_removed():
    bloom = CountingBloomFilter(8)
    for positions, step in (([1, 2], 1), ([2, 5], 1), ([7, 7], 1), ([1, 2], -1), ([7, 7], -1)):
        bloom.change(positions, step)
    assert bloom.bits == 1 << 2 | 1 << 5


def test_a_new_directory_takes_only_its_own_share():
    before, after = Ring(range(8)), Ring(range(9))
    moved = [after.owner(item) for item in map(str, range(2000)) if before.owner(item) != after.owner(item)]
    assert set(moved) == {8}
    assert 120 < len(moved) < 330


@pytest.mark.slow
def test_the_schemes_keep_their_order_and_ratios_in_small(simulate):
    """The experiment is smaller still than cache_aware_small, with its catalogue shrunk to match."""
    smaller = ("jobs.job.count=4000", "datasets.items.files=4300", "topology.sites.grid.workers=64")
    slower = "jobs.job.every={hyper_exponential: [{share: 3.46 %, mean: 2400 s}, {share: 96.54 %, mean: 129 s}]}"
    names = ["data-partitioning", "resource-partitioning", "load-balancing", "round-robin", "random"]
    runs = [
        simulate(REPOSITORY / "workloads/cache_aware_small.yaml", *smaller, slower, f"allocator={name}")
        for name in names
    ]
    overheads = [run.metrics["mean_overhead_s"] for run in runs]
    assert overheads == sorted(overheads)
    assert 0.75 < overheads[0] / overheads[2] < 0.9
    assert (
        len(
            {
                tuple((job.submitted_s, round(job.final_attempt.end.compute_s, 4)) for job in run.jobs.values())
                for run in runs
            }
        )
        == 1
    )


def test_asjs_scores_follow_the_worked_example():
    clusters = [[(1000, 0.5), (2000, 0.25)], [(1000, 0.2), (800, 0.5)], [(3000, 0.2), (2000, 0.2)]]
    computing = [sum(computing_power(*resource) for resource in cluster) / 2 for cluster in clusters]
    assert cluster_scores([55, 60, 15], computing, 0.7) == pytest.approx([0.7917, 0.79, 0.475], abs=1e-4)
    assert cluster_scores([55, 60, 15], computing, 0.3) == pytest.approx([0.625, 0.51, 0.775])


CLUSTERS = """
topology:
  sites:
    a: {workers: 2, speed: [0.5, 1.5], storage: 1 TB}
    b: {workers: 2, speed: [0.8, 0.4]}
    c: {workers: 2, speed: [2.4, 1.6]}
  links:
    - {between: [a, b], rate: 100 Mbit/s, rtt: 2 ms}
    - {between: [a, c], rate: 10 Mbit/s, rtt: 2 ms}
    - {between: [b, c], rate: 20 Mbit/s, rtt: 2 ms}
datasets: {d: {at: a, size: 1 GB}}
allocator: asjs
"""


def test_asjs_sends_each_kind_of_job_to_its_cluster_and_follows_measured_use(simulate):
    run = simulate(CLUSTERS + "jobs: [{name: data, intensive: data}, {name: sums, submit: 1 s, intensive: compute}]")
    assert [job.worker for job in run.jobs.values()] == ["a-w1", "c-w0"]
    # The link from b to a is now full of another job's output.
    jobs = "jobs: [{site: b, writes: 1 GB}, {submit: 2 s, site: c}, {name: data, submit: 3 s, intensive: data}]"
    assert simulate(CLUSTERS + jobs).jobs["data"].worker.startswith("b")


def test_earliest_finish_weighs_speed_links_and_waiting(simulate):
    def worker_for(job, *settings):
        return simulate(f"{CLUSTERS}jobs: [{job}]", "allocator=earliest-finish", *settings).jobs["j"].worker

    assert worker_for("{name: j, estimate: 100 s}") == "c-w0"
    assert worker_for("{name: j, estimate: 100 s, reads: d/0}") == "a-w1"
    blocker = "{site: a, count: 2, compute: %d s, estimate: %d s}, {name: j, submit: 1 s, reads: d/0, estimate: 1 s}"
    assert worker_for(blocker % (5, 5), "topology.sites.a.speed=1").startswith("a")
    assert worker_for(blocker % (5000, 5000), "topology.sites.a.speed=1").startswith("b")


@pytest.mark.parametrize(("count", "stages"), [(3, False), (60, True)])
@pytest.mark.slow
def test_the_automatic_policy_is_as_good_as_the_better_fixed_choice(simulate, count, stages):
    smaller = [f"jobs.cms.count={count}", "topology.sites.uw.workers=10", "topology.links.0.rate=2 Mbit/s"]
    smaller += ["datasets.cms.files.db.files=100"]
    cases = ("uw-automatic", "uw-remote", "uw-stage")
    automatic, *fixed = (simulate(REPOSITORY / "workloads/cms.yaml", *smaller, f"case={case}") for case in cases)
    assert any(copy.name == "cms" for copy in automatic.saved.copies.values()) == stages
    assert automatic.metrics["makespan_s"] < 1.1 * min(run.metrics["makespan_s"] for run in fixed)
