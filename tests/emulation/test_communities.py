"""Matchmaking, staging, site caches and their kin, with real appliances and programs."""

import hashlib
import json
import os

import pytest

from tests.support import REPOSITORY, Results, cli, run

GRID = """
topology:
  sites:
    home: {storage: 1 GB}
    away: {workers: 2, storage: 1 GB}
  links: [{between: [home, away], rate: 80 Mbit/s, rtt: 20 ms}]
"""


def logged(results, kind):
    lines = (results.run / "events.jsonl").read_text().splitlines()
    return [event for event in map(json.loads, lines) if event["kind"] == kind]


def test_a_job_waits_for_its_data_to_be_staged_and_then_finds_it_through_nearest_storage(write, tmp_path):
    write("payload", "data/deep/real.db")
    os.symlink("deep/real.db", tmp_path / "data/link.db")
    results = run(
        write(
            GRID
            + """
datasets:
  cms: {at: home, from: data, advertise: {HasCMSData: true, CMSDataPath: /cms, Motto: "two words; $(touch hacked)"}}
events: [{at: 0.5 s, stage: cms, to: away, streams: 2}]
jobs:
  - name: sim
    requirements: NearestStorage.HasCMSData
    env: {STORE: $$(NearestStorage.Name)}
    command: >-
      cd /chirp/$$(NearestStorage.Name)$$(NearestStorage.CMSDataPath) && readlink link.db && cat link.db &&
      printf '[%s]' $$(NearestStorage.Motto) "$STORE" $$(Missing:none); touch new 2>/dev/null || echo read-only
  - {name: never, requirements: NearestStorage.Speed == 1 && OpSys == "linux", command: "true"}
"""
        ),
        status=1,
    )
    assert results.output_of("sim") == "deep/real.db\npayload[two words; $(touch hacked)][away][none]read-only\n"
    assert float(results.jobs["sim"]["started_s"]) > logged(results, "copy_ended")[0]["t"] > 0.5
    assert [(row["job"], row["source"], row["destination"]) for row in results.transfers] == [
        ("sim", "away", results.jobs["sim"]["worker"]),
        ("", "home", "away"),
    ]
    # The machine has a Speed, and its storage has none.
    assert results.jobs["never"]["state"] == "unplaced"
    assert "NearestStorage.Speed == 1 is undefined on 2 of 2 workers" in results.jobs["never"]["reason"]


def test_a_stale_match_is_killed_and_runs_again_without_seeing_an_error(write):
    results = run(
        write(
            GRID
            + """
datasets: {cms: {at: [home, away], files: 2, size: 1 kB, advertise: {HasCMSData: true}}}
events: [{at: 0.5 s, remove: cms, from: away}, {at: 2 s, stage: cms, to: away}]
jobs:
  - name: sim
    requirements: NearestStorage.HasCMSData
    command: >-
      echo $TESTBED_JOB >> $TESTBED_OUT/trace; test -e /chirp/away/cms/optional || echo no option; sleep 1.2;
      wc -c < /chirp/$$(NearestStorage.Name)/cms/1 || echo not found
  - {name: stranger, command: "sleep 1.2; test -e /chirp/away/cms/1 || echo not found"}
"""
        )
    )
    assert (results.jobs["sim"]["attempts"], results.output_of("sim")) == ("2", "no option\n1000\n")
    assert [event["reason"] for event in logged(results, "job_requeued")] == ["cms had gone from away"]
    assert (results.run / "logs/sim.attempt-1.out").read_text() == "no option\n"
    assert (results.run / "logs/sim.attempt-1.err").read_text() == ""
    assert [path.name for path in sorted((results.run / "outputs").iterdir())] == ["sim", "stranger"]
    assert (results.run / "outputs/sim/trace").read_text() == "sim\n"
    assert results.output_of("stranger") == "not found\n"


def test_concurrent_misses_share_one_fetch_and_the_site_cache_evicts(write, tmp_path):
    contents = {name: os.urandom(size) for name, size in {"a": 2_000_000, "b": 2_000_000, "huge": 3_500_000}.items()}
    (tmp_path / "data").mkdir()
    for name, content in contents.items():
        (tmp_path / "data" / name).write_bytes(content)
    results = run(
        write(
            GRID.replace("workers: 2, storage: 1 GB", "workers: 4, site_cache: 3 MB")
            + """
datasets: {d: {at: home, from: data}}
jobs:
  - {name: together, count: 4, command: md5sum < /chirp/home/d/a}
  - {name: hit, after: together, reads: [{file: d/a, length: 1 MB}]}
  - {name: huge, after: hit, command: md5sum < /chirp/home/d/huge}
  - {name: other, after: huge, reads: d/b}
  - {name: again, after: other, reads: d/a}
"""
        )
    )
    for job, name in {"together-0": "a", "together-3": "a", "huge": "huge"}.items():
        assert results.output_of(job).startswith(hashlib.md5(contents[name]).hexdigest())
    crossed = [(row["file"], row["destination"][:6]) for row in results.transfers if row["source"] == "home"]
    assert crossed == [("d/a", "away"), ("d/huge", "away-w"), ("d/b", "away"), ("d/a", "away")]
    assert int(results.summary["wan_bytes"]) == 9_500_000
    # Three jobs waited for the first one's miss, so only `hit` had a hit.
    assert float(results.summary["site_hit_ratio"]) == pytest.approx(1 / 16.5, abs=0.001)


def test_asynchronous_output_frees_the_worker_but_not_the_jobs_that_wait_for_it(write):
    results = run(
        write(
            GRID.replace("workers: 2", "workers: 1")
            + """
jobs:
  - {name: first, writes: {big: 10 MB}, async_output: true}
  - {name: second, command: "mkdir $TESTBED_OUT/d; echo kept > $TESTBED_OUT/d/note; exit 3", async_output: true}
  - {name: reader, reads: first/big, command: "wc -c < {file}"}
"""
        ),
        status=1,
    )
    times = {name: [float(job[key]) for key in ("started_s", "finished_s")] for name, job in results.jobs.items()}
    assert times["second"][0] < 0.9 < 1.0 < times["first"][1] < times["reader"][0]
    assert results.output_of("reader") == "10000000\n"
    assert (results.run / "outputs/second/d/note").read_text() == "kept\n"
    assert ("outputs/first/big", "away", "home") in [tuple(row.values())[1:4] for row in results.transfers]


def test_a_duplicate_outruns_a_straggler_and_an_evicted_job_starts_afresh(write):
    results = run(
        write(
            GRID.replace("workers: 2", "workers: 3")
            + """
events: [{at: 0.4 s, leave: away-w1}]
allocator: round-robin
jobs:
  - name: straggler
    duplicate_after: 0.2 s
    command: echo $TESTBED_WORKER | tee $TESTBED_OUT/by; [ $TESTBED_WORKER != away-w0 ] || sleep 60
  - {name: evicted, compute: 1 s, writes: 1 kB}
"""
        )
    )
    assert results.output_of("straggler") == (results.run / "outputs/straggler/by").read_text() == "away-w2\n"
    assert results.jobs["evicted"]["attempts"] == "2"
    assert 1.4 < float(results.summary["makespan_s"]) < 20
    assert sorted(event["reason"] for event in logged(results, "attempt_aborted")) == [
        "another attempt finished first",
        "away-w1 left and evicted it",
    ]
    assert (results.run / "outputs/evicted/output").stat().st_size == 1000


def test_replicas_are_real_files_and_a_failed_copy_leaves_none(write):
    listing = "ls /chirp/away/d /chirp/away/slow 2>/dev/null | xargs"
    results = run(
        write(
            GRID.replace("workers: 2, storage: 1 GB}", "workers: 1, storage: 3 MB}\n    far: {storage: 1 GB}").replace(
                "20 ms}]", "20 ms}, {between: [far, away], rate: 2 Mbit/s}]"
            )
            + f"""
datasets:
  d: {{spread: [away, home], files: 6, size: 300 kB}}
  big: {{at: home, size: 1.7 MB}}
  slow: {{at: far, files: 8, size: 100 kB}}
replication: lru
events: [{{at: 0 s, stage: slow, to: away}}, {{at: 0.5 s, remove: slow, from: far}}]
jobs:
  - name: fill
    submit: 2 s
    reads: [d/1, d/3]
    command: md5sum < {{file}}; md5sum < /chirp/home/d/1; echo {{file}}
  - {{name: before, after: fill, command: "{listing}"}}
  - {{name: push, after: before, reads: [d/1, big/0]}}
  - {{name: later, after: push, command: "{listing}"}}
"""
        ),
        status=1,  # The staging fails.
    )
    copy, master, path = results.output_of("fill").splitlines()
    assert (copy, path) == (master, "/chirp/away/d/1")
    assert results.output_of("before") == "/chirp/away/d: 0 1 2 3 4\n"
    assert results.output_of("later") == "/chirp/away/d: 0 1 2 4\n"
    assert [bool(event["reason"]) for event in logged(results, "copy_ended")] == [True, False, False, False]
    assert "between appliances failed, such as slow to away" in results.report


def test_the_cms_experiment_keeps_its_order_in_small(tmp_path):
    """A tenth of the workers and of the link, and a tenth of the database."""
    small = [
        *("vary.case=[uw-remote, uw-stage, uw-local]", "jobs.cms.count=20", "jobs.cms.compute=40 s", "scale.time=60"),
        *("topology.sites.uw.workers=10", "topology.sites.infn.workers=0", "datasets.cms.files.db.files=43"),
        *("topology.links.0.rate=2.1 Mbit/s", "topology.links.0.queue=400 kB"),
        "expect=[{metric: makespan_s, order: [uw-local, uw-stage, uw-remote], by: 10 %}]",
    ]
    settings = [word for setting in small for word in ("--set", setting)]
    printed = cli("run", REPOSITORY / "workloads/cms.yaml", "--out", tmp_path / "out", *settings).stdout
    assert "1 of 1 expectation met" in printed
    remote, staged, local = (int(Results(tmp_path / "out", number).summary["wan_bytes"]) for number in range(3))
    assert (local, remote - local, staged - local) == (20 * 2_172_500, 20 * 6_900_000, 5_400_000 + 43 * 701_400)
