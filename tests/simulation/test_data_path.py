"""The simulator's use of caches and connections, and the broker's estimates of them."""

import pytest

POLICIES = """
from testbed import Allocator

class Estimating(Allocator):
    def place(self, job, grid):
        self.add_metric("estimated_s", grid.transfer_time(job.inputs[0], grid.workers[0]))
        self.add_metric("available_bps", grid.available_bps("home", "away"))
        return grid.workers[0]

class ThreeAndOne(Allocator):
    def place(self, job, grid):
        return grid.workers[job.index // 3]
"""


@pytest.fixture(autouse=True)
def policies(write):
    write(POLICIES, "mine.py")


def grid(away, link="rate: 80 Mbit/s, rtt: 50 ms", files="files: 12, size: 5 MB"):
    return f"""
topology:
  sites: {{home: {{storage: 1 TB}}, away: {{{away}}}}}
  links: [{{between: [home, away], {link}}}]
datasets: {{d: {{at: home, {files}}}}}
"""


def test_an_idle_second_cpu_changes_nothing(simulate):
    one, two = (simulate(grid(f"workers: 1, cpus: {cpus}") + "jobs: [{reads: d, writes: 3 MB}]") for cpus in (1, 2))
    assert two.metrics["makespan_s"] == pytest.approx(one.metrics["makespan_s"], rel=1e-6)


def test_the_jobs_of_one_worker_share_one_tcp_window(simulate):
    jobs = "tcp: {window: 50 kB}\njobs: [{count: 4, reads: 'd/{index}'}]"
    together, apart = (simulate(grid(away) + jobs) for away in ("workers: 1, cpus: 4", "workers: 4"))
    assert (together.metrics["makespan_s"], apart.metrics["makespan_s"]) == pytest.approx((20, 5), rel=0.06)


def test_a_worker_gets_one_share_of_a_link_however_many_of_its_jobs_read(simulate):
    text = (
        grid("workers: 2, cpus: 3", files="files: 4, size: 100 MB") + "jobs: [{name: j, count: 4, reads: 'd/{index}'}]"
    )
    run = simulate(text, "allocator=mine.py:ThreeAndOne", "ideal_links=true")
    assert [run.finished_s(f"j-{index}") for index in range(4)] == pytest.approx([40, 40, 40, 20], rel=0.02)


def test_a_lookup_waits_behind_what_another_job_has_requested(simulate):
    jobs = "jobs: [{reads: d/large}, {name: small, submit: 3 s, reads: d/small}]"
    shared, own = (
        simulate(grid(away, files="files: {large: 100 MB, small: 1 kB}") + jobs).jobs["small"].final_attempt.io_s
        for away in ("workers: 1, cpus: 2", "workers: 2")
    )
    assert shared > 1.5 * own


def test_a_partly_cached_file_is_completed_and_a_range_does_not_shrink_it(simulate):
    tail, middle = "{file: d/0, offset: 1 MB, length: 4 MB}", "{file: d/0, offset: 2 MB, length: 1 kB}"
    run = simulate(grid("workers: 1, worker_cache: 6 MB") + f"jobs: [{{reads: [{tail}, d/0, {middle}, d/0]}}]")
    assert [each.size_bytes for each in run.saved.transfers] == [4e6, 1e6]
    assert [event.held_bytes for event in run.logged("cache_changed")] == [5e6]


def test_a_killed_job_leaves_what_had_arrived_in_the_cache(simulate):
    jobs = "jobs: [{reads: d/0, timeout: 0.6 s}, {submit: 1 s, reads: d/0}]"
    run = simulate(grid("workers: 1, worker_cache: 6 MB") + jobs)
    first, second = (each.size_bytes for each in run.saved.transfers)
    assert (first > 0, first + second) == (True, 5e6)


@pytest.mark.parametrize("setting", ["replication=none", "replication=lru", "allocator=earliest-finish"])
def test_a_clean_copy_is_preferred_to_a_nearer_lossy_one(simulate, setting):
    text = """
    topology:
      sites: {near: {storage: 1 GB}, far: {storage: 1 GB}, here: {workers: 1, storage: 1 GB}}
      links:
        - {between: [near, here], rate: 200 Mbit/s, rtt: 30 ms, loss: 2 %}
        - {between: [far, here], rate: 100 Mbit/s, rtt: 80 ms}
    datasets: {d: {at: [near, far], size: 50 MB}}
    jobs: [{reads: d}]
    """
    assert {each.source for each in simulate(text, setting).saved.transfers} - {"here"} == {"far"}


@pytest.mark.parametrize(
    ("away", "link", "length"),
    [
        ("workers: 1", "rate: 80 Mbit/s, rtt: 20 ms", "100 MB"),
        ("workers: 1", "rate: 80 Mbit/s, rtt: 20 ms, loss: 1 %", "100 MB"),
        ("workers: 1, site_cache: 1 GB", "rate: 80 Mbit/s, rtt: 20 ms", "1 MB"),
        ("workers: 1, site_cache: 50 MB", "rate: 80 Mbit/s, rtt: 20 ms", "60 MB"),
    ],
    ids=["plain", "lossy", "a range through the site cache", "too large for the site cache"],
)
def test_an_allocators_estimate_is_what_the_read_takes(simulate, away, link, length):
    jobs = f"jobs: [{{name: j, reads: [{{file: d/0, offset: 0 B, length: {length}}}]}}]"
    run = simulate(grid(away, link, "size: 100 MB") + jobs, "allocator=mine.py:Estimating")
    assert run.saved.ending.policy_metrics["estimated_s"] == pytest.approx(run.jobs["j"].final_attempt.io_s, rel=0.05)


def test_the_available_rate_counts_loss(simulate):
    text = grid("workers: 1", "rate: 80 Mbit/s, rtt: 100 ms, loss: 1 %") + "jobs: [{reads: d/0}]"
    metrics = simulate(text, "allocator=mine.py:Estimating").saved.ending.policy_metrics
    assert metrics["available_bps"] == pytest.approx(1.48e6, rel=0.02)


def test_jobs_that_start_together_on_one_connection_do_not_end_together(simulate):
    run = simulate(grid("workers: 1, cpus: 4") + "jobs: [{name: j, count: 4, reads: 'd/{index}'}]")
    ends_s = sorted(run.finished_s(f"j-{index}") for index in range(4))
    assert ends_s[0] < 0.9 * ends_s[-1]
