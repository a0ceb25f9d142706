import gzip
import hashlib
import os
import random
import sys
import tarfile

import pytest

from tests.support import Results, cli, run

GRID = """
topology:
  sites: {home: {workers: 1, storage: 100 MB}, away: {workers: 1}}
  links: [{between: [home, away], rate: 40 Mbit/s, rtt: 20 ms}]
"""


def snapshot(folder):
    return {
        path.relative_to(folder): (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


def test_real_programs_read_a_users_folder_rightly_at_the_links_pace(write, tmp_path):
    data, big = tmp_path / "data", random.Random(1).randbytes(10_000_000)
    (data / "deep/er").mkdir(parents=True)
    (data / "big").write_bytes(big)
    small = {"a b.fa": b"spaces", "$(touch hacked)'.fa": b"quotes", "é%41.fa": b"", os.fsdecode(b"\xff.fa"): b"bytes"}
    for name, content in small.items():
        (data / "deep" / name).write_bytes(content)
    (data / "deep/er/link").symlink_to("../a b.fa")
    before = snapshot(data)
    jobs = """
datasets: {mine: {at: home, from: ./data}}
jobs:
  - {name: hash, site: away, command: sha256sum /chirp/home/mine/big}
  - {name: tar, site: away, command: "tar -C /chirp/home/mine -cf $TESTBED_OUT/all.tar ."}
  - {name: pack, site: home, each: mine/deep/*.fa, command: "gzip -c {file} > $TESTBED_OUT/{name}.gz"}
  - {name: vandal, site: home, command: "! rm /chirp/home/mine/big && ! touch /chirp/home/mine/new"}
"""
    results = run(write(GRID + jobs))
    assert results.output_of("hash").split()[0] == hashlib.sha256(big).hexdigest()
    assert 2.05 < results.duration_s("hash") < 4
    assert results.bytes_moved_by("hash") == int(results.jobs["hash"]["bytes_read"]) == len(big)
    with tarfile.open(results.run / "outputs/tar/all.tar") as archive:
        assert archive.extractfile("./big").read() == big
        assert {name: archive.extractfile(f"./deep/{name}").read() for name in small} == small
        assert archive.getmember("./deep/er/link").linkname == "../a b.fa"
    assert {path.stem: gzip.decompress(path.read_bytes()) for path in results.run.glob("outputs/pack-*/*")} == small
    assert snapshot(data) == before
    assert not (tmp_path / "hacked").exists()


def test_a_job_reads_over_gridftp_and_another_stages_a_copy(write, tmp_path):
    content = random.Random(2).randbytes(3_000_000)
    write("", "data/sub dir/empty")
    (tmp_path / "data/big").write_bytes(content)
    (tmp_path / "data/sub dir/link").symlink_to("../big")
    jobs = f"""
datasets: {{d: {{at: home, from: data}}}}
jobs:
  - {{name: ftp, site: away, command: "sha256sum < '/gridftp/home/d/sub dir/link'; ls /gridftp/home/d/sub*"}}
  - {{name: seek, site: away, command: "tail -c 5 /gridftp/home/d/big | od -An -tx1; ! touch /gridftp/home/x"}}
  - {{name: stage, site: home, command: "{sys.executable} -m testbed stage ftp://home/d ftp://away/copy"}}
  - {{name: compare, after: stage, site: home, command: "diff -r --no-dereference data /chirp/away/copy"}}
"""
    results = run(write(GRID + jobs), "--set", "topology.sites.away.storage=4 MB")
    assert results.output_of("ftp").split() == [hashlib.sha256(content).hexdigest(), "-", "empty", "link"]
    assert results.bytes_moved_by("ftp") == len(content)
    assert results.duration_s("ftp") > 0.6
    assert bytes.fromhex(results.output_of("seek")) == content[-5:]


def test_a_programs_threads_pay_their_round_trips_together_from_its_first_run(write):
    jobs = """
datasets: {d: {at: home, files: 20, size: 1 kB}}
jobs: [{name: first, site: away, cwd: /chirp/home/d, command: "seq 0 19 | xargs -P20 -n1 cat | wc -c"}]
"""
    results = run(write(GRID.replace("20 ms", "200 ms") + jobs))
    assert results.output_of("first") == "20000\n"
    assert 0.8 < results.duration_s("first") < 3.5  # In turn, the lookups alone would take 4 s.


def test_only_a_declared_cache_saves_a_second_crossing(write):
    jobs = """
datasets: {d: {at: home, files: 3, size: 1 MB}}
jobs:
  - {name: twice, site: away, command: cat /chirp/home/d/0 /chirp/home/d/0 | wc -c}
  - {name: again, site: away, reads: [d/0, d/1, d/2, d/0]}
  - {name: last, site: away, reads: [d/2]}
vary: {topology.sites.away.worker_cache: [0 B, 2 MB]}
"""
    bare = run(write(GRID + jobs))
    cached = Results(bare.folder, 1)
    assert [bare.bytes_moved_by(job) / 1e6 for job in bare.jobs] == [2, 4, 1]
    assert [cached.bytes_moved_by(job) / 1e6 for job in cached.jobs] == [1, 3, 0]
    assert (bare.summary["wan_bytes"], cached.summary["wan_bytes"]) == ("7000000", "4000000")
    assert float(cached.summary["worker_hit_ratio"]) == pytest.approx(3 / 7, abs=1e-5)
    assert bare.output_of("twice") == cached.output_of("twice") == "2000000\n"


def test_jobs_that_share_a_worker_are_each_charged_their_own_transfers(write):
    jobs = """
datasets: {d: {at: home, size: 3 MB}}
jobs:
  - {name: j, count: 2, site: away, command: setsid -w cat /chirp/home/d/0 | wc -c}
  - {name: range, site: away, reads: {file: d/0, offset: 1 MB, length: 500 kB}}
"""
    results = run(write(GRID + jobs), "--set", "topology.sites.away.cpus=3")
    assert [results.bytes_moved_by(job) for job in results.jobs] == [3_000_000, 3_000_000, 500_000]
    assert float(results.jobs["j-1"]["started_s"]) < float(results.jobs["j-0"]["finished_s"])


def test_files_flow_from_job_to_job_and_outputs_come_back(write):
    jobs = """
datasets: {d: {spread: [home, away], files: 2, size: 10 kB}}
jobs:
  - {name: make, site: away, reads: d, compute: 0.3 s, writes: {part: 300 kB}}
  - {name: use, site: home, reads: part, command: "wc -c < {file}; ls /chirp/home/d"}
"""
    results = run(write(GRID + jobs), "--set", "topology.sites.away.storage=1 MB")
    assert results.output_of("use").split() == ["300000", "0"]
    assert (results.run / "outputs/make/part").stat().st_size == 300_000
    assert [(row["file"], row["source"], row["destination"]) for row in results.transfers[:3]] == [
        ("d/0", "home", "away-w0"),
        ("d/1", "away", "away-w0"),
        ("outputs/make/part", "away-w0", "home"),
    ]
    assert 0.3 <= float(results.jobs["make"]["compute_s"]) < 0.6


def test_a_command_gets_its_folder_environment_and_measurements(write, tmp_path):
    (tmp_path / "sub").mkdir()
    jobs = """
jobs:
  - {name: plain, command: 'pwd; echo $INHERITED; yes | head -1; cat'}
  - {name: own, count: 1, cwd: sub, env: {X: a b}, command: 'pwd; echo "$X" {index} $TESTBED_JOB'}
  - {name: heavy, command: "head -c 200000000 /dev/zero | tail -c 150000000 | (sleep 2; cksum)"}
  - {name: burn, compute: 0.4 s, burn: true}
  - name: files
    command: >
      cd $TESTBED_OUT && mkdir -p a/b && echo one > a/f && echo two >> a/f && mv a/f a/b/g && ln -s b/g a/l
      && truncate -s 7 a/b/g && cp /bin/true t && ./t && rm t && ! rmdir a && cat a/l
"""
    results = run(write(GRID + jobs), env=os.environ | {"INHERITED": "kept"})
    assert results.output_of("plain").split() == [str(tmp_path), "kept", "y"]
    assert (results.run / "logs/plain.err").read_text() == ""
    assert results.output_of("own-0") == f"{tmp_path}/sub\na b 0 own-0\n"
    assert 100e6 < int(results.jobs["heavy"]["peak_memory_bytes"]) < 300e6
    assert float(results.jobs["burn"]["cpu_real_s"]) == pytest.approx(0.4, abs=0.1)
    assert results.output_of("files") == "one\ntwo"
    assert "burning CPU" in results.report


def test_jobs_that_fail_hang_or_fit_nowhere_are_reported_and_the_run_ends(write):
    jobs = """
jobs:
  - {name: fails, command: "echo so far > $TESTBED_OUT/partial; echo why >&2; exit 3"}
  - {name: hangs, timeout: 0.5 s, command: "trap '' TERM; setsid sleep 600 & sleep 600"}
  - {name: crashes, command: "kill -SEGV $$"}
  - {name: overflows, site: home, command: "head -c 3000000 /dev/zero > $TESTBED_OUT/big"}
  - {name: wide, cpus: 2}
  - {name: orphan, after: fails}
  - {name: fine}
"""
    results = run(write(GRID + jobs), "--set", "topology.sites.home.storage=1 MB", status=1)
    assert {name: (job["state"], job["reason"]) for name, job in results.jobs.items()} == {
        "fails": ("failed", "exit status 3"),
        "hangs": ("failed", "killed at its timeout of 500 ms"),
        "crashes": ("failed", "ended by signal 11 (Segmentation fault)"),
        "overflows": ("failed", "exit status 1"),
        "wide": ("unplaced", "it needs 2 CPUs, and the largest worker has 1"),
        "orphan": ("unplaced", "it waits for fails, which failed"),
        "fine": ("done", ""),
    }
    assert (results.run / "outputs/fails/partial").read_text() == "so far\n"
    assert (results.run / "logs/fails.err").read_text() == "why\n"
    assert "No space left" in (results.run / "logs/overflows.err").read_text()
    assert (results.summary["jobs_done"], results.summary["jobs_failed"]) == ("1", "6")


def test_a_lost_workers_job_runs_again_elsewhere_and_the_run_is_degraded(write):
    command = "test $TESTBED_WORKER = away-w0 || (sleep 0.5; kill -9 $PPID)"
    jobs = f"allocator: round-robin\njobs: [{{name: j, command: '{command}'}}]"
    results = run(write(GRID + jobs))
    assert [results.jobs["j"][key] for key in ("state", "worker", "attempts")] == ["done", "away-w0", "2"]
    assert results.summary["fidelity"] == "degraded"


def test_a_scaled_run_reports_unscaled_figures_and_records_its_settings(write):
    jobs = """
datasets: {d: {at: home, size: 50 MB}}
jobs: [{name: j, site: away, submit: 5 s, reads: d/0, compute: 10 s}]
scale: {time: 10, data: 10}
tcp: {congestion: reno}
"""
    results = run(write(GRID + jobs), "--set", "topology.links.0.rtt=100 ms")
    job = results.jobs["j"]
    assert (job["submitted_s"], job["bytes_read"], results.summary["wan_bytes"]) == ("5.0", "50000000", "50000000")
    assert float(job["compute_s"]) == pytest.approx(10, rel=0.15)
    assert 10.4 < float(job["io_s"]) < 18
    assert results.manifest["network"]["congestion"] == "reno"
    assert results.manifest["network"]["real_links"]["home>away"]["delay_s"] == 0.005


def test_an_allocators_fault_ends_the_run_and_keeps_what_was_measured(write, tmp_path):
    policy = """
        from testbed import Allocator

        class Brittle(Allocator):
            def place(self, job, grid):
                return {"first": grid.idle[0]}[job.name]
    """
    write(policy, "brittle.py")
    path = write(GRID + "allocator: brittle.py:Brittle\njobs: [{name: first}, {name: second, after: first}]")
    complaint = cli("run", path, "--out", tmp_path / "out", status=2).stderr
    assert "allocator brittle.py:Brittle, on job second, raised KeyError" in complaint
    results = Results(tmp_path / "out")
    assert (results.jobs["first"]["state"], results.summary["outcome"]) == ("done", "aborted")
