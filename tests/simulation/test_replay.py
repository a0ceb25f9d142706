"""A replay makes the requests that its source's programs made, and carries its source's verdict."""

import json

import pytest

from testbed.model.events import FileRead, LinksSampled, LoggedRun, Transfer
from testbed.results.fidelity.verdict import judge
from testbed.results.log.saved_run import SavedRun
from tests.results.saved import GRID, ending, job, save

RTT_S = 0.1
WIDE = """
ideal_links: true
topology:
  sites: {a: {storage: 1 TB}, b: {workers: 1}}
  links: [{between: [a, b], rate: 80 Gbit/s, rtt: 100 ms}]
jobs: [{from: source}]
"""
SLOW = "topology.links.0.rate=80 Mbit/s"


def opened(*runs, file="d/0", file_bytes=10**8, **fields):
    runs = tuple(LoggedRun(*run) for run in runs)
    fields = {"size_bytes": sum(run.size_bytes for run in runs)} | fields
    return FileRead(file, file_bytes, min((run.offset for run in runs), default=0), runs=runs, **fields)


def seeks(count):
    return opened(*((10**6 * (count - number), 4096, 1, 0.0) for number in range(count)))


@pytest.fixture
def replay(load, simulate, tmp_path):
    def replay(*reads, settings=(), end=None, compute_s=0, **fields):
        happened = job("j", "b-w0", 0, 0, 1, compute_s, reads=reads, is_command=True, **fields)
        source = tmp_path / f"source{len(list(tmp_path.glob('source*')))}"
        save(source, load(GRID, "jobs=[{command: scan}]"), happened + (ending()[1:] if end is None else end))
        run = simulate(WIDE, f"jobs.0.from={source.name}", *settings)
        run.end, run.verdict = run.saved.done[0].end, judge(run.saved)
        run.concerns = " ".join(item.finding for item in run.verdict.concerns)
        return run

    return replay


def test_a_seek_pays_a_round_trip_but_no_lookup_or_open(replay):
    # Connecting, two lookups and the open.
    assert replay(seeks(20)).end.read_s == pytest.approx((4 + 20) * RTT_S, rel=0.01)
    assert replay(seeks(10), seeks(10)).end.read_s == pytest.approx((5 + 20) * RTT_S, rel=0.01)


def test_a_skip_within_the_read_ahead_is_free_and_what_was_read_ahead_in_vain_crosses_the_link(replay):
    run = replay(opened((0, 100_000, 1, 0.0), (150_000, 100_000, 1, 0.0)))
    assert run.end.read_s == pytest.approx(5 * RTT_S, rel=0.01)
    assert run.end.bytes_read == 200_000 and 500_000 < run.metrics["wan_bytes"] < 1_500_000


def test_a_second_open_finds_in_the_workers_cache_only_what_was_read(replay):
    run = replay(seeks(5), seeks(10), settings=["topology.sites.b.worker_cache=1 GB"])
    assert (run.end.bytes_from_cache, run.metrics["wan_bytes"]) == (5 * 4096, 10 * 4096)


def test_computing_between_reads_overlaps_with_reading_ahead(replay):
    run = replay(opened((0, 10**7, 100, 2.0), file_bytes=10**7), compute_s=3, settings=[SLOW])
    assert run.end.compute_s == pytest.approx(3)
    assert run.end.read_s == pytest.approx(5 * RTT_S, abs=0.02)  # The transfer's second is hidden.


def test_a_listing_saves_the_lookups_and_other_requests_pay_a_round_trip_each(replay):
    def small_files(**fields):
        return [opened((0, 100, 1, 0.0), file=f"d/{number}", file_bytes=100, **fields) for number in range(10)]

    assert replay(*small_files()).end.read_s == pytest.approx((2 + 20) * RTT_S, rel=0.01)
    assert replay(*small_files(listed=True)).end.read_s == pytest.approx((3 + 10) * RTT_S, rel=0.01)
    end = replay(opened((10**6, 100, 1, 0.0), requests=7), other_requests=3).end
    assert (end.read_s, end.write_s) == pytest.approx(((5 + 7) * RTT_S, 3 * RTT_S), rel=0.01)


def test_a_replay_goes_on_from_another_replica(replay):
    settings = [
        "topology.sites={a: {storage: 1 TB}, b: {workers: 1}, c: {storage: 1 TB}}",
        "topology.links=[{between: [a, b], rate: 1 Gbit/s, rtt: 0.1 s}, {between: [c, b], rate: 1 Gbit/s, rtt: 50 ms}]",
        "datasets={d: {at: [a, c]}}",
        "events=[{at: 0.7 s, kill: c}]",
    ]
    run = replay(seeks(20), settings=settings)
    assert [each.source for each in run.end.transfers] == ["c", "a"]
    assert run.metrics["wan_bytes"] == 20 * 4096


def test_the_sources_verdict_carries_over(replay):
    assert "was ok" in replay(seeks(2)).verdict.evidence[0].finding
    degraded, unknown = replay(seeks(2), end=ending(stray_drops=9)[1:]), replay(seeks(2), end=[])
    assert (degraded.verdict.status, unknown.verdict.status) == ("degraded", "unknown")
    assert "replays run 1, which was degraded" in degraded.concerns
    assert "which was unknown (the run was killed)" in unknown.concerns


def test_a_saved_replay_that_does_not_say_what_its_source_was_is_not_ok(replay):
    folder = replay(seeks(2)).saved.folder
    manifest = json.loads((folder / "manifest.json").read_text())
    del manifest["replayed"]
    (folder / "manifest.json").write_text(json.dumps(manifest))
    assert "whose verdict was not recorded" in judge(SavedRun(folder)).concerns[0].finding


@pytest.mark.parametrize(
    ("read", "fields", "reason"),
    [
        (opened(size_bytes=5000), {}, "did not record seeks"),
        (opened((0, 100, 1, 0.0), size_bytes=5000), {}, "more seeks than are recorded"),
        (opened((0, 5000, 1, 0.0)), {"side_by_side_s": 3.0}, "side by side"),
        (opened((0, 5000, 1, 0.0)), {"transfers": (Transfer("outputs/j/x", "b-w0", "a", 10**6, 0, 1),)}, "wrote while"),
        (opened((0, 5000, 1, 0.0)), {"end": [LinksSampled(1, 1, {"a>b": 10**6}), *ending()[1:]]}, "outside /chirp"),
    ],
)
def test_a_replay_that_cannot_be_faithful_says_why(replay, read, fields, reason):
    run = replay(read, **fields)
    assert run.end.bytes_read == 5000
    assert run.verdict.status == "degraded" and reason in run.concerns
