"""Jobs that share files under /chirp, on one worker and on several."""

import shutil

import pytest

from tests.support import run

GRID = """
    topology:
      sites: {home: {storage: 1 GB}, away: {workers: %d, cpus: %d}}
      links: [{between: [home, away], rate: 1 Gbit/s, rtt: 2 ms}]
    datasets: {input: {at: home, files: 2, size: 200 kB}}
"""
# Each job waits until both have come this far, so that they have the file open together.
MEET = """
import glob, os, time
def meet(stage):
    open(f"{stage}.{os.getpid()}", "w").close()
    while len(glob.glob(f"{stage}.*")) < 2:
        time.sleep(0.01)
"""


def test_two_jobs_map_the_same_inputs_and_each_fetches_them(write):
    program = """
import mmap
files = [open(f"/chirp/home/input/{number}", "rb") for number in range(2)]
meet("opened")
shared = mmap.mmap(files[0].fileno(), 0, access=mmap.ACCESS_READ)
private = mmap.mmap(files[1].fileno(), 0, access=mmap.ACCESS_COPY)
meet("mapped")
print(len(shared[:] + private[:]))
"""
    write(MEET + program, "map.py")
    results = run(write(GRID % (1, 2) + "    jobs: [{name: map, count: 2, command: python3 map.py}]"))
    assert [results.output_of(job) for job in results.jobs] == ["400000\n"] * 2
    assert [results.bytes_moved_by(job) for job in results.jobs] == [400_000] * 2


def test_two_jobs_that_read_one_output_together_each_fetch_it(write):
    program = """
file = open("/chirp/home/outputs/make/f", "rb")
meet("opened")
print(len(file.read()))
meet("read")
"""
    write(MEET + program, "read.py")
    jobs = """
    jobs:
      - {name: make, command: head -c 200000 /dev/zero > $TESTBED_OUT/f}
      - {name: read, count: 2, after: make, command: python3 read.py}
    """
    results = run(write(GRID % (1, 2) + jobs))
    assert [results.bytes_moved_by(job) for job in results.jobs] == [200_000] * 3


def test_a_dataset_takes_only_shared_locks_and_a_rename_out_of_it_leaves_the_target(write):
    write(
        """
        cd $TESTBED_OUT
        flock --shared /chirp/home/input/0 echo shared
        flock /chirp/home/input/0 echo exclusive 2>&1
        echo result > kept
        python3 -c 'import os; os.replace("/chirp/home/input/0", "kept")' < kept 2>/dev/null || cat kept
        """,
        "job.sh",
    )
    results = run(write(GRID % (1, 1) + "    jobs: [{name: job, command: sh job.sh}]"))
    shared, exclusive, kept = results.output_of("job").splitlines()
    assert (shared, kept) == ("shared", "result")
    assert exclusive.endswith("No locks available")


@pytest.mark.parametrize(
    ("workers", "cpus", "journal", "guard"),
    [(2, 1, "delete", "flock lock"), (1, 2, "wal", "")],
    ids=["two workers with flock", "one worker in WAL mode"],
)
def test_sqlite_keeps_every_row_of_two_jobs(write, workers, cpus, journal, guard):
    if not shutil.which("sqlite3"):
        pytest.skip("sqlite3 is not installed; scripts/setup test installs it")
    insert = f"{guard} sqlite3 -cmd '.timeout 60000' db 'insert into t values (1)'"
    jobs = f"""
    jobs:
      - name: make
        command: sqlite3 $TESTBED_OUT/db 'pragma journal_mode={journal}; create table t (x)'
      - name: add
        count: 2
        after: make
        command: cd /chirp/home/outputs/make; for n in $(seq 10); do {insert} || exit; done
      - name: count
        after: add
        command: sqlite3 /chirp/home/outputs/make/db 'pragma integrity_check; select count(*) from t'
    """
    assert run(write(GRID % (workers, cpus) + jobs)).output_of("count").split() == ["ok", "20"]
